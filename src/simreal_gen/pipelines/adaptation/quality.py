"""How well a detector finds each single part: a score that needs far fewer images than AP."""

from dataclasses import replace

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.real.items import Labels, clip_boxes
from simreal_gen.datasets.real.shards import sample_item
from simreal_gen.evaluation.detections import Detections
from simreal_gen.evaluation.matching import box_ious
from simreal_gen.training.scales import Pyramid

_LOOSE, _TIGHT = 0.3, 0.9  # IoU
_MOSTLY = 0.8


def part_quality(labels: Labels, found: Detections) -> Array:
    """float64 (parts,), from 0 to 1: the best score of the right class, times its box's fit."""
    fit = (box_ious(found.boxes, labels.boxes) - _LOOSE) / (_TIGHT - _LOOSE)
    same_class = found.obj_ids[:, None] == labels.obj_ids
    return (fit.clip(0, 1) * same_class * found.scores[:, None]).max(axis=0, initial=0)


def sample_labels(sample: Sample, boxes: str) -> Labels:
    """The parts that count in a generated image."""
    labels = sample_item(sample, labelled=True).labels
    assert labels is not None
    if boxes == "visible" and labels.visible_boxes is not None:
        labels = replace(labels, boxes=labels.visible_boxes)
    return labels.select(~labels.ignore)


def window(
    rgb: Array, labels: Labels, quantile: float, pyramid: Pyramid, crop_px: int
) -> tuple[Array, Labels, float]:
    """A square around one part, the parts to find in it, and the scale to look at it.

    At that scale it is as large as a training crop, so it costs a fraction of a whole image.
    """
    sides = labels.boxes[:, 2:].max(axis=1)
    focus = int(quantile * len(labels))
    scale, image = pyramid.scale_for(float(sides[focus])), np.array(rgb.shape[1::-1])
    extent = np.minimum(int(max(crop_px / scale, 1.25 * sides[focus])), image)
    centre = labels.boxes[focus, :2] + labels.boxes[focus, 2:] / 2
    x, y = origin = np.clip(np.rint(centre - extent / 2), 0, image - extent).astype(int)
    boxes = clip_boxes(labels.boxes - (*origin, 0, 0), *extent)
    low, high = pyramid.size_range(scale)
    wanted = boxes[:, 2:].prod(axis=1) >= _MOSTLY * labels.boxes[:, 2:].prod(axis=1)
    wanted &= (low <= sides) & (sides <= high)
    wanted[focus] = True
    cut = rgb[y : y + extent[1], x : x + extent[0]]
    return cut, replace(labels, boxes=boxes).select(wanted), scale
