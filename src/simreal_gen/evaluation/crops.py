"""Square cut-outs around parts, framed alike in real and synthetic images."""

from collections.abc import Sequence

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.items import Labels

_MIN_VISIBLE = 0.5


def square_around(box: Array, margin: float) -> tuple[int, int, int]:
    """Left, top and side of a square that holds the box with `margin` of its size to spare."""
    side = max(round(max(box[2:]) * (1 + margin)), 8)
    return round(box[0] + (box[2] - side) / 2), round(box[1] + (box[3] - side) / 2), side


def cut_square(rgb: Array, square: tuple[int, int, int], size: int) -> Array:
    """uint8 (size, size, 3), grey where the square leaves the image."""
    left, top, side = square
    result = np.full((size, size, 3), 114, np.uint8)
    low = np.clip((left, top), 0, rgb.shape[1::-1])
    high = np.clip((left + side, top + side), 0, rgb.shape[1::-1])
    (x0, y0), (x1, y1) = (
        np.rint((end - (left, top)) * size / side).astype(int) for end in (low, high)
    )
    if x1 > x0 and y1 > y0:
        result[y0:y1, x0:x1] = resize(rgb[low[1] : high[1], low[0] : high[0]], x1 - x0, y1 - y0)
    return result


def resize(rgb: Array, width: int, height: int) -> Array:
    method = cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(rgb, (int(width), int(height)), interpolation=method)


def plain_parts(truth: Labels) -> Array:
    """Indices of the parts that show enough of themselves to be compared."""
    shown = ~truth.ignore & (truth.boxes[:, 2:].min(axis=1) >= 4)
    return np.flatnonzero(
        shown if truth.visib_fract is None else shown & (truth.visib_fract >= _MIN_VISIBLE)
    )


def pick_parts(labels: Sequence[Labels], count: int, rng: np.random.Generator) -> list[list[int]]:
    """For each image, its share of `count` plain parts drawn from the whole set."""
    pool = [(image, part) for image, truth in enumerate(labels) for part in plain_parts(truth)]
    picked: list[list[int]] = [[] for _ in labels]
    for index in sorted(rng.permutation(len(pool))[:count]):
        picked[pool[index][0]].append(int(pool[index][1]))
    return picked
