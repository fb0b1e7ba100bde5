"""`load_model`, which runs a trained model on frames in memory."""

import logging
import os
import threading
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import keep_freed_memory
from simreal_gen.evaluation.detections import Detections, size_advice
from simreal_gen.poses.cad import Cad
from simreal_gen.poses.finder import Sightings, place_parts
from simreal_gen.poses.patches import RgbdFrame
from simreal_gen.poses.results import PlacingOptions
from simreal_gen.scene.camera import LensModel
from simreal_gen.training.devices import Precision, choose_device
from simreal_gen.training.inference.folding import fold_batchnorm
from simreal_gen.training.inference.frame import CameraFrame, read_camera, read_frame
from simreal_gen.training.inference.prediction import Prediction
from simreal_gen.training.inference.predictor import (
    MAX_DETECTIONS,
    MIN_SCORE,
    predict_frame,
    prediction_dtype,
)
from simreal_gen.training.models.files import load_detector, read_info

log = logging.getLogger(__name__)

_PLACING = PlacingOptions()


class _Options(PlacingOptions):
    device: str
    min_score: float = Field(ge=0, le=1)
    max_detections: Count = Field(ge=1)
    thorough: bool
    precision: Precision


class Model:
    """A trained model. Call it with a frame."""

    warns_of_size = True  # until it has

    def __init__(self, folder: Path, options: _Options) -> None:
        self.folder, self._options = folder, options
        self._info, chosen = read_info(folder), choose_device(options.device)
        self._detector = load_detector(folder, self._info).eval()
        fold_batchnorm(self._detector, prediction_dtype(self._info, chosen, options.precision))
        self._detector.to(chosen)
        keep_freed_memory()
        self._lock = threading.Lock()
        self.classes: dict[int, str] = self._info.class_names
        self.info: dict[str, Any] = self._info.model_dump(mode="json")
        self.cad = Cad(folder, self.classes)

    def __call__(
        self,
        rgb: ArrayLike,
        depth_mm: ArrayLike | None = None,
        K: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        lens_model: LensModel = "opencv",
    ) -> Prediction:
        """Find the parts in an RGB (H, W, 3) or mono (H, W) frame of uint8 or uint16.

        `depth_mm` (H, W) is registered to it, with 0 or NaN for no reading. `K` is the camera's
        3 x 3 matrix, and `distortion` has OpenCV's coefficients. With those come poses and picks.
        """
        frame, options = read_frame(rgb, depth_mm, K), self._options
        height, width = frame.rgb.shape[:2]
        if self.warns_of_size and (advice := size_advice(self.info, width, height)):
            log.warning(f"The frame is {advice}")
            self.warns_of_size = False
        with self._lock:
            if frame.depth_mm is None:
                return self._detect(frame, options.min_score, options.max_detections)
            if obstacle := self.cad.obstacle():
                raise SimrealError(f"{obstacle} Without depth_mm, the model still finds parts.")
            seen = RgbdFrame(frame.rgb, frame.depth_mm, read_camera(frame, distortion, lens_model))
            # A part's less likely classes are its pose's rivals, so the limits apply after the fit.
            floor = min(options.min_score, MIN_SCORE)
            found = self._detect(frame, floor, max(options.max_detections, MAX_DETECTIONS))
            count = min(int((found.scores >= options.min_score).sum()), options.max_detections)
            mask = None if found.mask_grids is None else found.mask
            parts = Sightings(found.boxes, found.scores, found.class_ids, mask)
            placement = place_parts(self.cad, seen, parts, options, count)
            return replace(found, placement=placement).first(count, options.max_detections)

    def _detect(self, frame: CameraFrame, min_score: float, limit: int) -> Prediction:
        keys = min_score, limit, self._options.thorough, self._options.precision
        return predict_frame(self._detector, self._info, frame, *keys)


def load_model(
    folder: str | os.PathLike[str],
    device: str = "auto",
    min_score: float = MIN_SCORE,
    max_detections: int = MAX_DETECTIONS,
    thorough: bool = False,
    precision: Precision = "auto",
    cup_diameter_mm: float = _PLACING.cup_diameter_mm,
    min_fit_score: float = _PLACING.min_fit_score,
    min_pose_score: float = _PLACING.min_pose_score,
) -> Model:
    """Load the `out` folder of `train`. `docs/detector.md` describes the other arguments."""
    keys = {name: value for name, value in locals().items() if name != "folder"}
    return Model(Path(folder).expanduser(), load_config(_Options, keys))


class Predictor:
    """A model as evaluation takes it: from an RGB image to timed `Detections`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.model = load_model(*arguments, **options)
        self.model.warns_of_size = False  # The commands do, for all their images at once.
        self.classes, self.info = self.model.classes, self.model.info

    def __call__(self, rgb: Array, *depth_mm_and_camera: Any) -> Detections:
        if depth_mm_and_camera and not self.gives_poses:
            depth_mm_and_camera = ()
        found, time_s = self.timed(rgb, *depth_mm_and_camera)
        return found.detections(time_s)

    def timed(self, rgb: Array, *depth_mm_and_camera: Any) -> tuple[Prediction, float]:
        start = time.perf_counter()
        return self.model(rgb, *depth_mm_and_camera), time.perf_counter() - start

    @cached_property
    def gives_poses(self) -> bool:
        """Whether the model can use depth. One that cannot says so, once."""
        if obstacle := self.model.cad.obstacle():
            log.warning(f"The depth is not used. {obstacle}")
        return not obstacle
