"""The compact detector's targets and losses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simreal_gen.core.arrays import Array
from simreal_gen.training.data.crops import Crop
from simreal_gen.training.models.detector import Batch

STRIDE = 8
_MIN_CENTRALITY = 0.1
MASK_PX = 32
_MASKS_PER_CROP = 4
_BOX_WEIGHT = 2.5
_TYPICAL_CELLS = 12  # the summed centrality of an instance whose cells weigh 1


def collate_compact(crops: Sequence[Crop], class_count: int, masks: bool) -> Batch:
    """Stack crops, with targets for the cells of the whole batch in one flat order."""
    parts = [_cell_targets(crop, class_count) for crop in crops]
    for index, part in enumerate(parts):
        part["cells"] += index * len(part["class_weights"])
    batch = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    batch["images"] = np.stack([crop.rgb for crop in crops])
    return batch | _mask_targets(crops) if masks else batch


def _cell_targets(crop: Crop, class_count: int) -> dict[str, Array]:
    owner, centrality, touched = assign_cells(crop.ids, crop.valid)
    cells = np.flatnonzero(owner >= 0)
    owner, centrality = owner[cells], centrality[cells]
    # AP counts instances, so a large part must not outweigh a small one by its area.
    mass = np.bincount(owner, centrality)[owner].astype(np.float32)
    class_weights = np.ones((touched.shape[1], class_count), np.float32)
    class_weights[:, list(crop.unlabelled)] = 0
    for index in np.flatnonzero(~crop.valid):
        class_weights[touched[index], crop.labels[index]] = 0
    class_weights[cells, crop.labels[owner]] = np.sqrt(_TYPICAL_CELLS / mass).clip(0.4, 3)
    return {
        "cells": cells,
        "labels": crop.labels[owner],
        "boxes": crop.boxes[owner],
        "cut": crop.cut[owner],
        "plateau": np.minimum(2 * centrality, 1),
        "box_weights": centrality * np.log1p(mass) / mass,
        "class_weights": class_weights,
    }


def assign_cells(ids: Array, valid: Array) -> tuple[Array, Array, Array]:
    """Assign cells to the `valid` (N,) instances of `ids` (H, W), which holds 1 + the instance.

    Cells are chosen on an instance's visible pixels: in a heap, and for a ring or a rod, the middle
    of its box shows something else. Returns, for cells in row-major order, each one's owner or -1,
    its centrality (1 at the owner's best cell), and bool (N, cells) for where each instance shows.
    """
    coverage = _coverage(ids, len(valid))
    owner = np.full(coverage.shape[1], -1, np.int64)
    centrality = np.zeros(coverage.shape[1], np.float32)
    chosen = np.flatnonzero(valid & coverage.any(axis=1))
    if len(chosen):
        affinity = _affinities(coverage[chosen], ids.shape[1] // STRIDE)
        best = affinity.max(axis=0)
        positive = best >= _MIN_CENTRALITY
        owner[positive] = chosen[affinity.argmax(axis=0)[positive]]
        centrality[positive] = best[positive]
        # Smallest first, each instance reserves its best free cell, so that none goes without.
        for row in np.argsort(coverage[chosen].sum(axis=1), kind="stable"):
            cell = affinity[row].argmax()
            if affinity[row, cell] > 0:
                owner[cell], centrality[cell] = chosen[row], 1.0
                affinity[:, cell] = 0
    return owner, centrality, coverage > 0


def _coverage(ids: Array, count: int) -> Array:
    """Return float64 (N, cells): the fraction of each cell that each instance fills."""
    height, width = ids.shape
    columns = width // STRIDE
    cells = height // STRIDE * columns
    y, x = np.divmod(np.flatnonzero(ids > 0), width)
    bins = (ids[y, x].astype(np.int64) - 1) * cells + y // STRIDE * columns + x // STRIDE
    return np.bincount(bins, minlength=count * cells).reshape(count, cells) / STRIDE**2


def _affinities(coverage: Array, columns: int) -> Array:
    """Rate each cell for each instance: its coverage times a Gaussian fitted to the instance.

    The Gaussian follows the visible pixels, and each instance's best cell gets 1.
    """
    y, x = np.divmod(np.arange(coverage.shape[1]), columns)
    share = coverage / coverage.sum(axis=1, keepdims=True)

    def mean(values: Array) -> Array:
        return (share * values).sum(axis=1, keepdims=True)

    dx, dy = x - mean(x), y - mean(y)
    # The added quarter keeps the Gaussian of a part within one row of cells from collapsing.
    xx, yy, xy = mean(dx * dx) + 0.25, mean(dy * dy) + 0.25, mean(dx * dy)
    distance2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
    affinity = coverage * np.exp(-0.5 * np.minimum(distance2, 50))
    return affinity / affinity.max(axis=1, keepdims=True)


def _mask_targets(crops: Sequence[Crop]) -> dict[str, Array]:
    """Sample a fixed number of mask regions, so that every rank and step runs the same kernels."""
    regions = []
    for index, crop in enumerate(crops):
        rng = np.random.default_rng(crop.seed)
        for instance in rng.permutation(np.flatnonzero(crop.valid & crop.has_masks)):
            box = crop.boxes[instance]
            # Predicted boxes are a little off, so the head must not rely on exact ones.
            box = box + rng.normal(0, 0.04, 4) * np.tile(box[2:] - box[:2], 2)
            regions.append((rng.random(), [index, *box], instance))
    regions.sort(key=lambda region: region[0])
    count = _MASKS_PER_CROP * len(crops)
    regions = regions[:count]
    masks = [_sample_mask(crops[row[0]].ids, instance + 1, row[1:]) for _, row, instance in regions]
    boxes = [region[1] for region in regions] or [[0, 0, 0, MASK_PX, MASK_PX]]
    return {
        "regions": np.resize(np.array(boxes, np.float32), (count, 5)),
        "masks": np.resize(np.array(masks, np.float32), (count, MASK_PX, MASK_PX)),
        "mask_weight": np.array(bool(masks), np.float32),
    }


def _sample_mask(ids: Array, value: int, box: Sequence[float]) -> Array:
    """Return the instance's coverage of each cell of a grid over the box."""
    steps = (np.arange(2 * MASK_PX) + 0.5) / (2 * MASK_PX)
    x = (box[0] + steps * (box[2] - box[0])).astype(int).clip(0, ids.shape[1] - 1)
    y = (box[1] + steps * (box[3] - box[1])).astype(int).clip(0, ids.shape[0] - 1)
    return (ids[y[:, None], x] == value).reshape(MASK_PX, 2, MASK_PX, 2).mean(axis=(1, 3))


def dense_losses(logits: Tensor, boxes: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Return the quality focal loss of logits (cells, classes) and GIoU loss of boxes (cells, 4).

    A cell's score learns the IoU of its own box, faded towards the instance's rim, so ranking
    by score puts the tightest box first.
    """
    cells, labels, truth = batch["cells"], batch["labels"], batch["boxes"]
    iou, giou = iou_and_giou(clip_cut_sides(boxes[cells], truth, batch["cut"]), truth)
    box_weights, class_weights = batch["box_weights"], batch["class_weights"]
    box_loss = ((1 - giou) * box_weights).sum() / box_weights.sum().clamp(min=1)

    quality = torch.zeros_like(logits)
    quality[cells, labels] = iou.detach() * batch["plateau"]
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    focal = entropy * (logits.sigmoid() - quality).square() * class_weights
    positives = (class_weights[cells, labels] * batch["plateau"]).sum()
    class_loss = focal.sum() / positives.clamp(min=_TYPICAL_CELLS)
    return {"class": class_loss * 2, "box": box_loss * _BOX_WEIGHT}


def clip_cut_sides(boxes: Tensor, truth: Tensor, cut: Tensor) -> Tensor:
    """Clip boxes to the truth on sides that the border cuts, so that overshooting costs nothing."""
    clipped = torch.cat([boxes.maximum(truth)[:, :2], boxes.minimum(truth)[:, 2:]], dim=1)
    return torch.where(cut, clipped, boxes)


def iou_and_giou(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU of each pair of boxes."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(dim=1)

    larger, smaller = boxes.maximum(truth), boxes.minimum(truth)
    shared = area(larger[:, :2], smaller[:, 2:])
    hull = area(smaller[:, :2], larger[:, 2:]) + 1e-6
    union = area(boxes[:, :2], boxes[:, 2:]) + area(truth[:, :2], truth[:, 2:]) - shared + 1e-6
    return shared / union, shared / union - (hull - union) / hull


def mask_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return cross-entropy plus Dice loss, which keeps a thin part from drowning in its box."""
    truth, probs = batch["masks"], logits.sigmoid()
    dice = 1 - (2 * (probs * truth).sum((1, 2)) + 1) / ((probs + truth).sum((1, 2)) + 1)
    entropy = functional.binary_cross_entropy_with_logits(logits, truth)
    return (entropy + dice.mean()) * batch["mask_weight"]
