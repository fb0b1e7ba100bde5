"""Score a model on probe images, and estimate how much each range edge lowers that score.

The images form a random factorial design, so one regression tells the edges apart. Views of a scene
share an effect of their own, and recent rounds are pooled. Where the images say little, an estimate
stays near its prior, which expects more harm the further out an edge lies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.formats.shards import sample_item
from simreal_gen.datasets.real.items import ImageLabels, clip_boxes
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.evaluation.ap import box_ious
from simreal_gen.evaluation.detections import Detections
from simreal_gen.training.data.scales import Pyramid

_PRIOR_COST, _PRIOR_SPREAD = 0.03, 0.15  # the first at the usual width
_DECAY = 0.7  # a round's weight against the next: the model has changed since
_NEAR = 0.5  # even an edge at the nominal value differs from the images beside it
_SCENE_SHARE = 0.2  # the least share of the variance that is put down to scenes
_CONFIDENCE = 0.5  # standard errors: a wrong move is cheap, as the next round undoes it
_LOOSE_IOU, _TIGHT_IOU = 0.3, 0.9
_MIN_IN_CROP = 0.8  # of a box's area, for its part to count in a crop


class Probe(NamedTuple):
    """The model's score on one probe image."""

    scene: int
    edges: Sequence[str]  # the edges that it was drawn at
    parts: int
    score: float  # the mean of its parts' qualities
    expected: float  # from their classes, sizes and visibility alone


class ProbedRound(NamedTuple):
    probes: Sequence[Probe]
    reach: Mapping[str, float]  # of each edge from its nominal value, where 1 is the usual


class Cost(NamedTuple):
    """The relative drop in the model's score at a range's edge, against the range's inside."""

    mean: float
    error: float
    images: int


def expected_quality(quality: Array, obj_ids: Array, sizes_px: Array, visible: Array) -> Array:
    """Predict each part's quality from its class, size and visibility by ridge regression."""
    size = np.log(sizes_px.clip(1))
    size -= size.mean()
    classes = obj_ids[:, None] == np.unique(obj_ids)
    terms = np.column_stack([size, size**2, 3 * visible, 3 * visible**2, 0.5 * classes])
    terms -= terms.mean(axis=0)
    normal = terms.T @ terms + np.eye(terms.shape[1])
    return quality.mean() + terms @ np.linalg.solve(normal, terms.T @ quality)


def edge_costs(rounds: Sequence[ProbedRound], adjusted: bool) -> dict[str, Cost]:
    """Estimate the cost of each edge of the last round. Each round needs a score above 0.

    `adjusted` takes out what size and occlusion explain. That is most of the noise for an edge of
    light or sensor, and the very effect for one of the camera's place.
    """
    now = rounds[-1].reach
    columns = {edge: column for column, edge in enumerate(now)}
    blocks, targets, weights, scenes = [], [], [], []
    for age, (probes, reach) in enumerate(reversed(rounds)):
        block = np.zeros((len(probes), len(now)))
        for row, probe in enumerate(probes):
            for edge in columns.keys() & probe.edges:
                # Harm grows about with the square of the reach.
                block[row, columns[edge]] = ((reach[edge] + _NEAR) / (now[edge] + _NEAR)) ** 2
        parts, score, expected = np.array([probe[2:] for probe in probes]).T
        weight = parts / (parts + 2)
        loss = ((expected if adjusted else 0) - score) / np.average(score, weights=weight)
        blocks.append(block)
        targets.append(loss - np.average(loss, weights=weight))
        weights.append(weight / weight.mean() * _DECAY**age)
        scenes += [probe.scene for probe in probes]
    counts = (np.vstack(blocks) > 0).sum(axis=0).tolist()
    design = np.vstack([block - block.mean(axis=0) for block in blocks])
    prior = _PRIOR_COST * np.array(list(now.values())) ** 2
    groups = np.unique(scenes, return_inverse=True)[1]
    means, errors = _posterior(design, np.hstack(targets), np.hstack(weights), groups, prior)
    return dict(zip(now, map(Cost, means, errors, counts), strict=True))


def _posterior(
    design: Array, target: Array, weight: Array, groups: Array, prior: Array
) -> tuple[list[float], list[float]]:
    """Return posterior means and errors by generalized least squares, in two passes."""
    totals = np.bincount(groups, weight)
    in_group = (groups == np.arange(len(totals))[:, None]) * weight / totals[:, None]
    mean, fitted = prior, 0.0
    for _ in range(2):
        residual = target - design @ mean
        inflation = len(target) / max(len(target) - fitted, 1)
        variance = max(np.average(residual**2, weights=weight) * inflation, 1e-4)
        within = np.average((residual - (in_group @ residual)[groups]) ** 2, weights=weight)
        spare = len(target) - len(totals)
        within = within * len(target) / spare if spare else 0.0
        own = min(max(within, _SCENE_SHARE * variance), (1 - _SCENE_SHARE) * variance)
        # Taking this share of each scene's mean off its views makes them independent.
        share = (1 - np.sqrt(own / (own + totals * (variance - own))))[groups, None]
        both = np.column_stack([design, target])
        both = (both - share * (in_group @ both)[groups]) * np.sqrt(weight / own)[:, None]
        x, y = both[:, :-1], both[:, -1]
        covariance = np.linalg.inv(x.T @ x + np.eye(len(prior)) / _PRIOR_SPREAD**2)
        mean = covariance @ (x.T @ y + prior / _PRIOR_SPREAD**2)
        fitted = float(np.trace(covariance @ x.T @ x))
    return mean.tolist(), np.sqrt(np.diag(covariance)).tolist()


def edge_step(cost: Cost, tolerance: float) -> float:
    """Return the step for an edge, from 1 (widen) to -1 (narrow); 0 if its cost is unclear."""
    margin = abs(tolerance - cost.mean) - _CONFIDENCE * cost.error
    if not cost.images or margin <= 0:
        return 0.0
    return min(margin / tolerance, 1.0) * (1 if cost.mean < tolerance else -1)


def part_quality(labels: ImageLabels, found: Detections) -> Array:
    """Score how well each part is detected, from 0 to 1: the best confidence times box fit.

    It needs far fewer images than AP to be reliable.
    """
    fit = (box_ious(found.boxes, labels.boxes) - _LOOSE_IOU) / (_TIGHT_IOU - _LOOSE_IOU)
    same_class = found.obj_ids[:, None] == labels.obj_ids
    return (fit.clip(0, 1) * same_class * found.scores[:, None]).max(axis=0, initial=0)


def sample_labels(sample: Sample, boxes: str) -> ImageLabels:
    """Return the labels of a generated image, without the ignored ones."""
    labels = sample_item(sample, labelled=True).labels
    assert labels is not None
    if boxes == "visible" and labels.visible_boxes is not None:
        labels = replace(labels, boxes=labels.visible_boxes)
    return labels.select(~labels.ignore)


def probe_crop(
    rgb: Array, labels: ImageLabels, quantile: float, pyramid: Pyramid, crop_px: int
) -> tuple[Array, ImageLabels, float]:
    """Crop a square around one part. Return it, its labels, and the scale to detect at.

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
    wanted = boxes[:, 2:].prod(axis=1) >= _MIN_IN_CROP * labels.boxes[:, 2:].prod(axis=1)
    wanted &= (low <= sides) & (sides <= high)
    wanted[focus] = True
    cut = rgb[y : y + extent[1], x : x + extent[0]]
    return cut, replace(labels, boxes=boxes).select(wanted), scale
