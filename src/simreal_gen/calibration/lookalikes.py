"""Finds what may be a part that has no box, by histogram backprojection (Swain and Ballard, 1991).

The threshold is that at which every boxed part in good view would have been found. So parts that
look like their surroundings make much of a frame suspect, and it is the texture that is lost.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.items import Labels
from simreal_gen.evaluation.crops import plain_parts

_WORKING_PX = 256
_BIN_WIDTHS = np.array([16, 8, 8])  # of L, a and b
_BINS = tuple(256 // _BIN_WIDTHS)
_LEAST_SHARE = 1e-5  # of pixels; a rarer colour than this is as likely in a part as outside
_SAFETY = 0.9  # of the weakest boxed part's score


def find_lookalikes(pictures: Sequence[Array], labels: Sequence[Labels]) -> list[Array]:
    """For uint8 RGB frames of one size, bool masks (H, W) of where an unboxed part may reach."""
    height, width = pictures[0].shape[:2]
    scale = min(_WORKING_PX / max(height, width), 1)
    colors = np.array([_color_bins(rgb, scale) for rgb in pictures])
    boxed = np.array([box_mask(scale * t.boxes, colors.shape[1:]) for t in labels])
    outside = _histogram(colors[~boxed])
    clear = [truth.select(plain_parts(truth)) for truth in labels]
    suspect = np.zeros(colors.shape, bool)
    for obj_id in np.unique(np.concatenate([truth.obj_ids for truth in clear])):
        boxes = [scale * truth.boxes[truth.obj_ids == obj_id] for truth in clear]
        suspect |= _like_class(colors, boxed, outside, boxes)
    return [cv2.resize(255 * mask.view(np.uint8), (width, height)) > 0 for mask in suspect]


def box_mask(boxes: Array, shape: Sequence[int], growth: float = 0) -> Array:
    """The pixels that boxes (N, 4) touch, with each side moved out by a share of its length."""
    mask = np.zeros(shape, bool)
    for corner, sides in boxes.reshape(-1, 2, 2):
        low, high = corner - growth * sides, corner + (1 + growth) * sides
        x0, y0, x1, y1 = np.r_[np.floor(low), np.ceil(high)].clip(0).astype(int)
        mask[y0:y1, x0:x1] = True
    return mask


def _like_class(colors: Array, boxed: Array, outside: Array, boxes: Sequence[Array]) -> Array:
    shape, sides = colors.shape[1:], np.concatenate(boxes)[:, 2:]
    middles = np.array([box_mask(own, shape, -0.25) for own in boxes])
    inside = _histogram(colors[middles])
    chance = (inside / (inside + outside + _LEAST_SHARE)).astype(np.float32)
    window = max(round(np.median(sides.min(axis=1)) / 3), 1)
    scores = np.array([cv2.blur(chance[frame], (window, window)) for frame in colors])
    peaks = [
        score[box_mask(box, shape)].max(initial=0)
        for score, own in zip(scores, boxes, strict=True)
        for box in own
    ]
    hits = (scores >= _SAFETY * min(peaks)) & ~boxed
    reach = np.ones((2 * round(np.median(sides.max(axis=1)) / 2) + 1,) * 2, np.uint8)
    return np.array([cv2.dilate(frame.view(np.uint8), reach) for frame in hits]) > 0


def _color_bins(rgb: Array, scale: float) -> Array:
    small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2Lab) // _BIN_WIDTHS
    return np.ravel_multi_index(tuple(lab.transpose(2, 0, 1)), _BINS).astype(np.int16)


def _histogram(bins: Array) -> Array:
    counts = np.bincount(bins, minlength=np.prod(_BINS)).reshape(_BINS)
    return gaussian_filter(counts / max(len(bins), 1), 0.6).ravel()
