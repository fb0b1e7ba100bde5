"""Moves detections from an upright photo to its stored pixels, where its labels were drawn."""

from dataclasses import replace

import numpy as np

from simreal_gen.datasets.real.items import ImageItem, Size
from simreal_gen.datasets.real.masks import from_pixels, to_pixels
from simreal_gen.datasets.real.orientation import orientation
from simreal_gen.datasets.real.photos import Photo
from simreal_gen.evaluation.detections import Detections

# For each EXIF quarter turn, the upright axes (x is 0) to mirror before x and y are exchanged.
_MIRRORED: dict[int, tuple[int, ...]] = {5: (), 6: (0,), 7: (0, 1), 8: (1,)}


def as_labelled(found: Detections, seen: Size | None, item: ImageItem) -> Detections:
    """Return the detections in the item's frame. `seen` is the size that the detector was given."""
    photo = item.load
    if not isinstance(photo, Photo) or photo.upright or seen != (item.height, item.width):
        return found
    axes, boxes = _MIRRORED[orientation(photo)], found.boxes.copy()
    for axis in axes:
        boxes[:, axis] = seen[axis] - boxes[:, axis] - boxes[:, axis + 2]
    masks = found.masks and [from_pixels(np.flip(to_pixels(m).T, axes)) for m in found.masks]
    return replace(found, boxes=boxes[:, [1, 0, 3, 2]], masks=masks)
