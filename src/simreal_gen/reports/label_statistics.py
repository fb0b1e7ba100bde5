"""Counts and histograms of a set's labels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.real.items import MIN_VISIBLE

_BINS = 10


@dataclass(frozen=True)
class Histogram:
    title: str
    labels: list[str]
    counts: list[int]


@dataclass
class LabelStatistics:
    """An instance counts as visible from `MIN_VISIBLE`."""

    visible_by_image: list[int] = field(default_factory=list)
    visib_fracts: list[float] = field(default_factory=list)
    sizes_px: list[float] = field(default_factory=list)  # root of a visible one's amodal box area
    distances_mm: list[float] = field(default_factory=list)
    instances_by_class: Counter[int] = field(default_factory=Counter)
    visible_by_class: Counter[int] = field(default_factory=Counter)

    def histograms(self) -> list[Histogram]:
        step = max(self.visible_by_image, default=0) // _BINS + 1
        edges = range(0, max(self.visible_by_image, default=0) + step + 1, step)
        return [
            _histogram("Visible instances in an image", self.visible_by_image, edges),
            _histogram("Visible share, %", np.multiply(self.visib_fracts, 100), range(0, 101, 10)),
            _histogram("Box size, px (root of the area)", self.sizes_px),
            _histogram("Distance from the camera, mm", self.distances_mm),
        ]


def label_statistics(samples: Iterable[Sample]) -> LabelStatistics:
    found = LabelStatistics()
    for sample in samples:
        visible = 0
        for pose, info in zip(sample.json("gt"), sample.json("gt_info"), strict=True):
            found.instances_by_class[pose["obj_id"]] += 1
            found.visib_fracts.append(info["visib_fract"])
            if info["visib_fract"] >= MIN_VISIBLE:
                visible += 1
                found.visible_by_class[pose["obj_id"]] += 1
                found.sizes_px.append(math.sqrt(info["bbox_obj"][2] * info["bbox_obj"][3]))
                found.distances_mm.append(math.hypot(*pose["cam_t_m2c"]))
        found.visible_by_image.append(visible)
    return found


def _histogram(
    title: str, values: Sequence[float] | np.ndarray, edges: Sequence[float] | None = None
) -> Histogram:
    if edges is None:
        edges = _round_edges(*np.percentile(values, (0, 99.5))) if len(values) else (0, 1)
    # The few values past the last edge go into the last bar.
    counts = np.histogram(np.minimum(values, edges[-1]), edges)[0]
    return Histogram(title, [f"{low:g}" for low, _ in pairwise(edges)], counts.tolist())


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least this large."""
    power = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _round_edges(low: float, high: float) -> list[float]:
    step = round_step(max(high - low, 1) / _BINS)
    return [step * i for i in range(math.floor(low / step), math.floor(high / step) + 2)]
