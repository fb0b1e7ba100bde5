"""Runs a trained detector on whole images of any size."""

import os
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.items import Rle
from simreal_gen.datasets.real.masks import from_pixels
from simreal_gen.evaluation.detections import Detections
from simreal_gen.training.data.crops import resize
from simreal_gen.training.devices import choose_device
from simreal_gen.training.models.detector import Detector, Found
from simreal_gen.training.models.files import ModelInfo, load_detector, read_info
from simreal_gen.training.models.nms import (
    class_nms,
    clip_to_image,
    filter_by_size,
    fuse_passes,
    indices_of,
)

MIN_SCORE = 0.02
MAX_DETECTIONS = 300
_THOROUGH_ZOOMS = 0.8, 1.0, 1.25  # within the jitter of scale in training


class Predictor:
    """`predictor(rgb)` gives the detections in a uint8 (H, W, 3) RGB image, best first."""

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        device: str = "auto",
        min_score: float = MIN_SCORE,
        max_detections: int = MAX_DETECTIONS,
        thorough: bool = False,
    ) -> None:
        folder = Path(model_dir).expanduser()
        self._info = read_info(folder)
        self._limits = min_score, max_detections
        self._thorough = thorough
        self._detector = load_detector(folder, self._info).to(choose_device(device)).eval()
        self.classes: dict[int, str] = self._info.class_names
        self.info: dict[str, Any] = self._info.model_dump(mode="json")

    def __call__(self, rgb: Array) -> Detections:
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise SimrealError(f"Expected a uint8 (H, W, 3) image, not {rgb.dtype} {rgb.shape}.")
        return find_parts(self._detector, self._info, rgb, *self._limits, self._thorough)


@torch.inference_mode()
def find_parts(
    detector: Detector,
    info: ModelInfo,
    rgb: Array,
    min_score: float = MIN_SCORE,
    limit: int = MAX_DETECTIONS,
    thorough: bool = False,
) -> Detections:
    """Detect parts at all the model's scales, in float32. Boxes are clipped to the image."""
    start = time.perf_counter()
    height, width = rgb.shape[:2]
    found = (_detect_with_tta if thorough else _detect)(detector, info, rgb, min_score, limit)
    boxes = found.boxes.cpu().double().numpy().clip(0, (width, height) * 2)
    masks = None
    if found.masks is not None:
        grids = found.masks.cpu().numpy()
        masks = [paste_mask(*pair, width, height) for pair in zip(grids, boxes, strict=True)]
    return Detections(
        np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]),
        found.scores.cpu().double().numpy(),
        np.array(list(info.class_names), np.int64)[found.labels.cpu().numpy()],
        masks,
        time.perf_counter() - start,
    )


def _detect_with_tta(
    detector: Detector, info: ModelInfo, rgb: Array, min_score: float, limit: int
) -> Found:
    """Detect at three zooms (test-time augmentation), and fuse the results."""
    # Loose limits, so that a detection that one pass ranks low still gets its vote.
    floor, most = min(min_score, MIN_SCORE), max(limit, MAX_DETECTIONS)
    found = fuse_passes(
        [_detect(detector, info, rgb, floor, most, zoom) for zoom in _THOROUGH_ZOOMS]
    )
    return found.take(indices_of(found.scores >= min_score)[:limit])


def _detect(
    detector: Detector, info: ModelInfo, rgb: Array, min_score: float, limit: int, zoom: float = 1
) -> Found:
    """Detect at each of the model's scales, keeping the box sizes that the scale serves."""
    levels = [
        filter_by_size(
            _at_scale(detector, rgb, s * zoom, min_score, limit), *info.pyramid.size_range(s)
        )
        for s in info.pyramid.scales
    ]
    return class_nms(Found.join(levels), limit)


def _at_scale(detector: Detector, rgb: Array, scale: float, min_score: float, limit: int) -> Found:
    """Detect in the resized image, and return boxes in the original's pixels."""
    height, width = rgb.shape[:2]
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    image = torch.from_numpy(resize(np.ascontiguousarray(rgb), size))
    found = detector.detect(image.to(detector.backbone.mean.device), min_score, limit)
    back = found.boxes.new_tensor([width / size[0], height / size[1]] * 2)
    return clip_to_image(found._replace(boxes=found.boxes * back), back.new_tensor([width, height]))


def paste_mask(grid: Array, box: Array, width: int, height: int) -> Rle:
    """Stretch a grid of probabilities over its box, and return the image's mask as RLE."""
    (x0, y0), (x1, y1) = np.floor(box[:2] + 0.5).astype(int), np.floor(box[2:] + 0.5).astype(int)
    mask = np.zeros((height, width), bool, order="F")
    if x1 > x0 and y1 > y0:
        step = np.array(grid.shape[::-1]) / (box[2:] - box[:2])
        first = (np.array([x0, y0]) + 0.5 - box[:2]) * step - 0.5
        grid_from_pixel = np.array([[step[0], 0, first[0]], [0, step[1], first[1]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        probs = cv2.warpAffine(
            grid, grid_from_pixel, (x1 - x0, y1 - y0), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        mask[y0:y1, x0:x1] = probs > 0.5
    return from_pixels(mask)
