"""Sorts a detector's mistakes into five types, and measures the AP that each type costs.

The cost of a type is the AP gained if those mistakes alone were put right, as in TIDE (Bolya et
al., 2020). It is averaged over COCO's ten thresholds, so it is in the units of the headline AP.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.items import ImageLabels
from simreal_gen.evaluation.ap import IOU_THRESHOLDS, SIZES, Matches, box_ious, curve_area

TYPES = ("missed", "wrong_class", "loose_box", "duplicate", "background")
MISSED, WRONG_CLASS, LOOSE_BOX, DUPLICATE, BACKGROUND = range(5)
_TOUCHES, _FITS = 0.1, 0.5  # IoU
_OCCLUSION = {
    "under 40 % visible": (0, 0.4),
    "40 to 80 % visible": (0.4, 0.8),
    "over 80 % visible": (0.8, np.inf),
}


@dataclass(frozen=True, eq=False)
class Case:
    """One mistake at the score threshold where F1 peaks."""

    image: int
    part_id: int | None
    part_box: Array | None
    found_id: int | None = None
    found_box: Array | None = None
    score: float | None = None


class Failures:
    """The failure type and the target part of each detection, at each IoU threshold."""

    def __init__(self, matches: Matches, labels: Sequence[ImageLabels]) -> None:
        self.matches, self.labels = matches, labels
        self.hits, self.false, self.counted = matches.hits[0], matches.false[0], matches.counted[0]
        self.classes = np.unique(matches.part_ids[self.counted])
        self.part_boxes = np.concatenate([truth.boxes for truth in labels])
        ious, parts = self._nearest_parts()
        self.other_iou = ious[1]
        # int (T, D); -1 for no mistake, or no part
        self.types, self.targets = self._classify(ious, parts)
        self.found = self._per_part(self.hits, matches.parts)  # bool (T, P)
        near_miss = np.isin(self.types, (WRONG_CLASS, LOOSE_BOX))
        self.missed = self.counted & ~self.found & ~self._per_part(near_miss, self.targets)
        self.baseline = self._class_aps(self.hits, self.false)
        self.threshold = self._best_threshold()

    def _classify(self, ious: Array, parts: Array) -> tuple[Array, Array]:
        (same_iou, other_iou), (same_part, other_part) = ious, parts
        confused = (other_iou >= _FITS) & (other_iou > same_iou)
        rules = [confused, same_iou >= IOU_THRESHOLDS[:, None], same_iou >= _TOUCHES]
        types = np.select(rules, [WRONG_CLASS, DUPLICATE, LOOSE_BOX], BACKGROUND)
        targets = np.where(confused, other_part, np.where(same_iou >= _TOUCHES, same_part, -1))
        return np.where(self.false, types, -1), np.where(self.false, targets, -1)

    def _nearest_parts(self) -> tuple[Array, Array]:
        """Return the IoU and index (2, D) of each detection's best part: own class, other."""
        matches = self.matches
        ious, parts = np.zeros((2, len(matches.scores))), np.full((2, len(matches.scores)), -1)
        for image in np.unique(matches.images):
            rows = np.flatnonzero(matches.images == image)
            near = np.flatnonzero((matches.part_images == image) & self.counted)
            if len(near):
                overlap = box_ious(matches.boxes[rows], self.part_boxes[near])
                same = matches.obj_ids[rows, None] == matches.part_ids[near]
                both = np.array([overlap * same, overlap * ~same])
                ious[:, rows], parts[:, rows] = both.max(axis=2), near[both.argmax(axis=2)]
        return ious, parts

    def _per_part(self, chosen: Array, parts: Array) -> Array:
        marked = np.zeros((len(chosen), len(self.counted)), bool)
        marked[np.nonzero(chosen)[0], parts[chosen]] = True
        return marked

    def _class_aps(
        self, hits: Array, false: Array, obj_ids: Array | None = None, wanted: Array | None = None
    ) -> Array:
        """Return the APs (classes, T). A class with nothing left to find has AP 1."""
        obj_ids = np.broadcast_to(self.matches.obj_ids if obj_ids is None else obj_ids, hits.shape)
        wanted = np.broadcast_to(self.counted if wanted is None else wanted, self.found.shape)
        table = np.ones((len(self.classes), len(hits)))
        for row, obj_id in zip(table, self.classes, strict=True):
            positives = wanted[:, self.matches.part_ids == obj_id].sum(axis=1)
            for t in np.flatnonzero(positives):
                own = np.flatnonzero(obj_ids[t] == obj_id)
                row[t] = curve_area(hits[t, own][None], false[t, own][None], positives[t])[0]
        return table

    def _gain(self, kind: int, parts: Array, unmatched: Array) -> Array:
        """Return the AP gained (classes, T) by fixing one kind of mistake.

        Only mistakes on `parts` are fixed, and those among `unmatched` that are on no part.
        """
        if kind == MISSED:
            wanted = self.counted & ~(self.missed & parts)
            return self._class_aps(self.hits, self.false, wanted=wanted) - self.baseline
        fixed = (self.types == kind) & np.where(self.targets < 0, unmatched, parts[self.targets])
        hits, obj_ids = self.hits.copy(), np.tile(self.matches.obj_ids, (len(fixed), 1))
        for t in range(len(fixed)) if kind in (WRONG_CLASS, LOOSE_BOX) else ():
            # The best attempt at a part that is still wanted becomes a hit; the others vanish.
            # Correcting a class does not tighten a box.
            passes = (self.other_iou >= IOU_THRESHOLDS[t]) | (kind == LOOSE_BOX)
            tries = np.flatnonzero(fixed[t] & passes & ~self.found[t, self.targets[t]])
            best = tries[np.unique(self.targets[t, tries], return_index=True)[1]]
            hits[t, best], obj_ids[t, best] = True, self.matches.part_ids[self.targets[t, best]]
        return self._class_aps(hits, self.false & ~fixed, obj_ids) - self.baseline

    def _best_threshold(self) -> float:
        """Return the score threshold at which F1 peaks, at IoU 0.5."""
        scores = self.matches.scores
        true, wrong = np.cumsum(self.hits[0]), np.cumsum(self.false[0])
        f1 = 2 * true / (true + wrong + self.counted.sum())
        f1[:-1][scores[:-1] == scores[1:]] = -1  # a threshold cannot separate equal scores
        return float(scores[f1.argmax()]) if len(scores) else 0.0

    def _at_threshold(self) -> tuple[Array, Array, Array]:
        """Return each detection's type, and the parts found and missed, at IoU 0.5."""
        kept = self.matches.scores >= self.threshold
        types = np.where(kept, self.types[0], -1)
        found = self._per_part((self.hits[0] & kept)[None], self.matches.parts[:1])[0]
        tried = self._per_part(np.isin(types, (WRONG_CLASS, LOOSE_BOX))[None], self.targets[:1])[0]
        return types, found, self.counted & ~found & ~tried

    def summary(self) -> dict[str, Any]:
        """Return each type's AP cost: overall, by class, by size and by occlusion."""
        types, found, missed = self._at_threshold()
        kinds = range(len(TYPES))
        everywhere = np.ones(len(self.counted), bool), np.ones(len(types), bool)
        gains = np.array([self._gain(kind, *everywhere) for kind in kinds])
        counts = [missed.sum(), *((types == kind).sum() for kind in kinds[1:])]

        def row(parts: Array, costs: Any) -> dict[str, Any]:
            wanted = parts & self.counted
            return {
                "instances": int(wanted.sum()),
                "recall": float(found[wanted].mean()),
                "ap_cost": dict(zip(TYPES, map(float, costs), strict=True)),
            }

        def rows(groups: dict[str, tuple[Array, Array]]) -> list[dict[str, Any]]:
            return [
                {"name": name, **row(parts, [self._gain(k, parts, others).mean() for k in kinds])}
                for name, (parts, others) in groups.items()
                if (parts & self.counted).any()
            ]

        return {
            "score_threshold": self.threshold,
            "types": {
                name: {
                    "count": int(count),
                    "ap_cost": float(gain.mean()),
                    "ap50_cost": float(gain[:, 0].mean()),
                }
                for name, count, gain in zip(TYPES, counts, gains, strict=True)
            },
            "by_class": [
                {"id": obj_id, **row(self.matches.part_ids == obj_id, gains[:, place].mean(axis=1))}
                for place, obj_id in enumerate(self.classes.tolist())
            ],
            "by_size": rows(self._size_groups()),
            "by_occlusion": rows(self._occlusion_groups()),
        }

    def _size_groups(self) -> dict[str, tuple[Array, Array]]:
        areas = np.concatenate([truth.areas for truth in self.labels])
        own = self.matches.boxes[:, 2:].prod(axis=1)
        return {
            name: ((low <= areas) & (areas < high), (low <= own) & (own < high))
            for name, (low, high) in SIZES.items()
            if name != "all"
        }

    def _visibility(self) -> Array:
        """Return each part's visible share, or NaN where the labels do not say."""
        shares = [
            np.full(len(x), np.nan) if x.visib_fract is None else x.visib_fract for x in self.labels
        ]
        return np.concatenate(shares)

    def _occlusion_groups(self) -> dict[str, tuple[Array, Array]]:
        """Group the parts by visibility or, if the labels have none, by box overlap."""
        none, visible = np.zeros(len(self.matches.scores), bool), self._visibility()
        if not np.isnan(visible).any():
            return {
                name: ((low <= visible) & (visible < high), none)
                for name, (low, high) in _OCCLUSION.items()
            }
        covered = np.concatenate([covered_share(truth.boxes) for truth in self.labels])
        return {
            "box overlapped by over 30 %": (covered > 0.3, none),
            "box mostly free": (covered <= 0.3, none),
        }

    def worst(self, count: int) -> dict[str, list[Case]]:
        """Return the most confident mistakes of each type, and the most prominent misses."""
        types, _, missed = self._at_threshold()
        matches = self.matches
        areas = self.part_boxes[:, 2:].prod(axis=1)
        prominence = np.nan_to_num(self._visibility(), nan=1) ** 2 * areas
        parts = sorted(np.flatnonzero(missed).tolist(), key=lambda part: -prominence[part])
        cases = {TYPES[MISSED]: [Case(int(matches.part_images[p]), *self._part(p)) for p in parts]}
        for kind in range(1, len(TYPES)):
            cases[TYPES[kind]] = [
                Case(
                    int(matches.images[d]),
                    *self._part(self.targets[0, d]),
                    int(matches.obj_ids[d]),
                    matches.boxes[d],
                    float(matches.scores[d]),
                )
                for d in np.flatnonzero(types == kind)
            ]
        return {name: _diverse(found, count) for name, found in cases.items()}

    def _part(self, part: int) -> tuple[int | None, Array | None]:
        if part < 0:
            return None, None
        return int(self.matches.part_ids[part]), self.part_boxes[part]


def covered_share(boxes: Array) -> Array:
    """Return the largest share of each box that one other box covers."""
    shares = box_ious(boxes, boxes, np.ones(len(boxes), bool))
    np.fill_diagonal(shares, 0)
    return shares.max(axis=1, initial=0)


def _diverse(cases: list[Case], count: int) -> list[Case]:
    """Pick `count` varied cases: two of each pair of true and detected class, round by round."""
    seen: Counter[tuple[int | None, int | None]] = Counter()
    turns = []
    for case in cases:
        pair = case.part_id, case.found_id
        turns.append(seen[pair] // 2)
        seen[pair] += 1
    return [cases[index] for index in np.argsort(turns, kind="stable")[:count]]
