"""Compares settings that were each trained with the same seeds and scored on the same images.

A mean AP is uncertain for two reasons: other seeds would give other models, and other images other
scores. Each gets its own Student's t margin, and the two add in quadrature (Banerjee's interval),
which errs on the wide side. With one seed only the second is known.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from simreal_gen.core.arrays import Array
from simreal_gen.evaluation.gap.performance import bootstrap_groups, redraw
from simreal_gen.evaluation.protocol import Evaluation

ALPHA = 0.05
# `unconfirmed` is beyond the images' noise while the seeds' is unknown; `unknown` has no interval.
Verdict = Literal["better", "worse", "within_noise", "unconfirmed", "unknown"]


@dataclass(frozen=True, eq=False)
class Measure:
    """One model's scores, from 0 to 1."""

    ap: float
    ap50: float
    redrawn: Array  # float64 (rounds,): AP on redrawn images; empty if they are too few
    groups: int  # photos or scenes that were redrawn

    @classmethod
    def of(cls, evaluation: Evaluation, stream: Sequence[int]) -> "Measure":
        """Models that are measured on one set with one `stream` share each round's images."""
        redrawn = redraw(evaluation, np.random.default_rng(stream))[:, 0]
        groups = len(set(bootstrap_groups(evaluation.images)))
        return cls(evaluation.boxes.ap, evaluation.boxes.ap50, redrawn, groups)

    @classmethod
    def mean(cls, measures: Sequence["Measure"]) -> "Measure":
        """Over several sets, or over several models on one set."""
        rounds = min(len(one.redrawn) for one in measures)
        return cls(
            float(np.mean([one.ap for one in measures])),
            float(np.mean([one.ap50 for one in measures])),
            np.mean([one.redrawn[:rounds] for one in measures], axis=0),
            min(one.groups for one in measures),
        )

    def __sub__(self, other: "Measure") -> "Measure":
        redrawn = self.redrawn - other.redrawn
        return Measure(self.ap - other.ap, self.ap50 - other.ap50, redrawn, self.groups)


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, of AP or of a difference in AP."""

    mean: float
    by_seed: tuple[float, ...]
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> Verdict:
        """Of a difference. One seed never shows that a setting is better."""
        if self.interval is None:
            return "unknown"
        low, high = self.interval
        if low <= 0 <= high:
            return "within_noise"
        if len(self.by_seed) == 1:
            return "unconfirmed"
        return "better" if low > 0 else "worse"

    def with_verdict(self) -> dict[str, object]:
        """A difference as reports store it."""
        return asdict(self) | {"verdict": self.verdict}


class Comparison:
    """Each setting's measures, in the order of the seeds.

    A few seeds say little about their own spread, so it is pooled over all settings, as in an
    analysis of variance. A setting that spreads more than that keeps its own.
    """

    def __init__(self, measures: Mapping[str, Sequence[Measure]]) -> None:
        self._measures = measures
        self._table = np.array([[one.ap for one in row] for row in measures.values()])

    def level(self, name: str) -> Estimate:
        """A setting's AP, with its 95 % interval."""
        settings, seeds = self._table.shape
        deviations = self._table - self._table.mean(axis=1, keepdims=True)
        estimate = _estimate(self._measures[name], deviations, settings * (seeds - 1), ALPHA)
        if estimate.interval is None:
            return estimate
        low, high = estimate.interval
        return Estimate(estimate.mean, estimate.by_seed, (max(low, 0.0), min(high, 1.0)))

    def difference(self, name: str, other: str, alpha: float = ALPHA) -> Estimate:
        """`name` less `other`, seed by seed and on the same redrawn images."""
        settings, seeds = self._table.shape
        pairs = zip(self._measures[name], self._measures[other], strict=True)
        residuals = self._table - self._table.mean(axis=1, keepdims=True)
        residuals -= residuals.mean(axis=0)  # what a seed does to all settings cancels
        freedom = (settings - 1) * (seeds - 1)
        return _estimate([a - b for a, b in pairs], math.sqrt(2) * residuals, freedom, alpha)

    def best_supported(self, baseline: str) -> str:
        """The best of the settings that clearly beat `baseline`, or else `baseline`.

        The best of several is lucky too, so the level is shared among them (Bonferroni).
        """
        others = [name for name in self._measures if name != baseline]
        gains = {name: self.difference(name, baseline, ALPHA / len(others)) for name in others}
        better = [name for name in others if gains[name].verdict == "better"]
        return max(better, key=lambda name: gains[name].mean, default=baseline)


def _estimate(
    measures: Sequence[Measure], deviations: Array, freedom: int, alpha: float
) -> Estimate:
    values, mean = [one.ap for one in measures], Measure.mean(measures)
    if len(mean.redrawn) < 2:
        return Estimate(mean.ap, tuple(values), None)
    margin = stdtrit(mean.groups - 1, 1 - alpha / 2) * mean.redrawn.std(ddof=1)
    if freedom:
        variance = max(float(np.square(deviations).sum()) / freedom, float(np.var(values, ddof=1)))
        margin = math.hypot(
            margin, stdtrit(freedom, 1 - alpha / 2) * (variance / len(values)) ** 0.5
        )
    return Estimate(mean.ap, tuple(values), (mean.ap - float(margin), mean.ap + float(margin)))
