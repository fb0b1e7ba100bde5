"""COCO's average precision, with BOP's rule for hidden parts, and bootstrap intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.items import Labels, Rle
from simreal_gen.datasets.real.masks import mask_ious
from simreal_gen.evaluation.detections import Detections
from simreal_gen.evaluation.matching import DEFAULT_CAP, IOU_THRESHOLDS, SIZES, Matches, match

_RECALLS = np.linspace(0, 1, 101)
_AT_50, _AT_75 = 0, 5  # places in IOU_THRESHOLDS


@dataclass(frozen=True)
class ClassScore:
    ap: float
    ap50: float
    instances: int


@dataclass(frozen=True)
class Scores:
    """From 0 to 1, averaged over the classes that have a part to find."""

    ap: float
    ap50: float
    ap75: float
    ap_small: float | None  # None where no part has this size
    ap_medium: float | None
    ap_large: float | None
    ar: float
    instances: int
    per_class: dict[int, ClassScore]


def box_ap(
    labels: Sequence[Labels], detections: Sequence[Detections], cap: int = DEFAULT_CAP
) -> Scores:
    """Score boxes. The two sequences run over the same images."""
    return summarize(match(labels, detections, cap))


def mask_ap(
    labels: Sequence[Labels],
    detections: Sequence[Detections],
    load_masks: Callable[[int], list[Rle]],
    cap: int = DEFAULT_CAP,
) -> Scores:
    """Score masks. `load_masks(i)` gives those of image i, in the order of its labels."""

    def overlaps(index: int, found: Detections, truth: Labels) -> Array:
        if not found.masks:
            return np.zeros((len(found), len(truth)))
        return mask_ious(found.masks, load_masks(index), truth.crowd)

    return summarize(match(labels, detections, cap, overlaps))


def curve_area(hits: Array, false: Array, positives: float) -> Array:
    """AP for each row of (rows, detections) counts, best score first, at COCO's 101 recalls."""
    true_so_far = np.cumsum(hits, axis=1, dtype=np.float64)
    seen = true_so_far + np.cumsum(false, axis=1)
    precision = np.zeros((len(hits), hits.shape[1] + 1))  # the last column: recall never reached
    np.divide(true_so_far, seen, out=precision[:, :-1], where=seen > 0)
    best_later = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    reached = [np.searchsorted(row / positives, _RECALLS) for row in true_so_far]
    return np.take_along_axis(best_later, np.array(reached), axis=1).mean(axis=1)


@dataclass(frozen=True, eq=False)
class _Ranking:
    """One class's detections, up to its last hit: later ones cannot change AP."""

    images: Array  # int (D,)
    hits: Array  # bool (T, D)
    false: Array  # bool (T, D)
    positives: Array  # int (images,)


def _rankings(matches: Matches, size: int) -> dict[int, _Ranking]:
    rankings = {}
    counted, any_hit = matches.counted[size], matches.hits[size].any(axis=0)
    for obj_id in np.unique(matches.part_ids[counted]).tolist():
        own = np.flatnonzero(matches.obj_ids == obj_id)
        own = own[: np.flatnonzero(any_hit[own]).max(initial=-1) + 1]
        images = matches.part_images[counted & (matches.part_ids == obj_id)]
        rankings[obj_id] = _Ranking(
            matches.images[own],
            matches.hits[size][:, own],
            matches.false[size][:, own],
            np.bincount(images, minlength=matches.image_count),
        )
    return rankings


def _table(rankings: dict[int, _Ranking]) -> Array:
    """float64 (classes, thresholds)."""
    return np.array([curve_area(r.hits, r.false, r.positives.sum()) for r in rankings.values()])


def summarize(matches: Matches) -> Scores:
    everything, *by_size = (_rankings(matches, size) for size in range(len(SIZES)))
    if not everything:
        raise SimrealError(
            "No labelled part is at least 10 % visible, so there is nothing to score."
        )
    table = _table(everything)
    small, medium, large = (float(_table(r).mean()) if r else None for r in by_size)
    recalls = [r.hits.sum() / len(IOU_THRESHOLDS) / r.positives.sum() for r in everything.values()]
    return Scores(
        ap=float(table.mean()),
        ap50=float(table[:, _AT_50].mean()),
        ap75=float(table[:, _AT_75].mean()),
        ap_small=small,
        ap_medium=medium,
        ap_large=large,
        ar=float(np.mean(recalls)),
        instances=int(matches.counted[0].sum()),
        per_class={
            obj_id: ClassScore(float(row.mean()), float(row[_AT_50]), int(ranking.positives.sum()))
            for (obj_id, ranking), row in zip(everything.items(), table, strict=True)
        },
    )


def bootstrap_ap(
    matches: Matches, groups: Sequence[int], rounds: int, rng: np.random.Generator
) -> Array:
    """float64 (rounds, 2): AP and AP50 of sets redrawn with replacement.

    Images with the same entry in `groups` are drawn together, as views of one scene must be.
    A draw without any part is left out.
    """
    rankings = _rankings(matches, 0).values()
    names, group_of_image = np.unique(groups, return_inverse=True)
    results = []
    for _ in range(rounds):
        drawn = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
        weights = drawn[group_of_image]
        rows = [
            curve_area(r.hits * weights[r.images], r.false * weights[r.images], positives)
            for r in rankings
            if (positives := float(r.positives @ weights))
        ]
        if rows:
            results.append((np.mean(rows), np.mean(rows, axis=0)[_AT_50]))
    return np.reshape(results, (-1, 2))
