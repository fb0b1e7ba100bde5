"""Compares settings that were each trained with the same seeds and scored on the same images.

A mean AP is uncertain for two reasons: other seeds would give other models, and other images other
scores. Each gets its own Student's t margin, and the two add in quadrature (Banerjee's interval),
which errs on the wide side. With one seed only the second is known.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from simreal_gen.core.arrays import Array
from simreal_gen.evaluation.gap.performance import bootstrap_groups, resample_ap
from simreal_gen.evaluation.protocol import Evaluation

ALPHA = 0.05
# `unconfirmed` is beyond the images' noise while the seeds' is unknown; `unknown` has no interval.
Verdict = Literal["better", "worse", "within_noise", "unconfirmed", "unknown"]


@dataclass(frozen=True, eq=False)
class Measure:
    """One model's AP and AP50 from 0 to 1, with bootstrap samples of the AP."""

    ap: float
    ap50: float
    resampled: Array  # float64 (rounds,): AP on resampled images; empty if they are too few
    groups: int  # photos or scenes that were resampled

    @classmethod
    def of(cls, evaluation: Evaluation, stream: Sequence[int]) -> "Measure":
        """Bootstrap an evaluation. Equal seeds in `stream` resample the same images."""
        resampled = resample_ap(evaluation, np.random.default_rng(stream))[:, 0]
        groups = len(set(bootstrap_groups(evaluation.images)))
        return cls(evaluation.boxes.ap, evaluation.boxes.ap50, resampled, groups)

    @classmethod
    def mean(cls, measures: Sequence["Measure"]) -> "Measure":
        """Average the measures of several sets, or of several models on one set."""
        rounds = min(len(one.resampled) for one in measures)
        return cls(
            float(np.mean([one.ap for one in measures])),
            float(np.mean([one.ap50 for one in measures])),
            np.mean([one.resampled[:rounds] for one in measures], axis=0),
            min(one.groups for one in measures),
        )

    def __sub__(self, other: "Measure") -> "Measure":
        resampled = self.resampled - other.resampled
        return Measure(self.ap - other.ap, self.ap50 - other.ap50, resampled, self.groups)


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, of AP or of a difference in AP."""

    mean: float
    by_seed: tuple[float, ...]
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> Verdict:
        """What the interval of a difference shows. One seed never proves a setting better."""
        if self.interval is None:
            return "unknown"
        low, high = self.interval
        if low <= 0 <= high:
            return "within_noise"
        if len(self.by_seed) == 1:
            return "unconfirmed"
        return "better" if low > 0 else "worse"

    def with_verdict(self) -> dict[str, object]:
        """Return the fields and the verdict, as reports store a difference."""
        return asdict(self) | {"verdict": self.verdict}


class Comparison:
    """Confidence intervals for settings, given each one's measures in the order of the seeds.

    A few seeds say little about their own spread, so it is pooled over all settings, as in an
    analysis of variance. A setting that spreads more than that keeps its own.
    """

    def __init__(self, measures: Mapping[str, Sequence[Measure]]) -> None:
        self._measures = measures
        self._table = np.array([[one.ap for one in row] for row in measures.values()])

    def level(self, name: str) -> Estimate:
        """Return a setting's mean AP with its 95 % interval."""
        settings, seeds = self._table.shape
        deviations = self._table - self._table.mean(axis=1, keepdims=True)
        estimate = _estimate(self._measures[name], deviations, settings * (seeds - 1), ALPHA)
        if estimate.interval is None:
            return estimate
        low, high = estimate.interval
        return replace(estimate, interval=(max(low, 0.0), min(high, 1.0)))

    def difference(self, name: str, other: str, alpha: float = ALPHA) -> Estimate:
        """Return the AP of `name` minus that of `other`, paired by seed and by resample."""
        settings, seeds = self._table.shape
        pairs = zip(self._measures[name], self._measures[other], strict=True)
        residuals = self._table - self._table.mean(axis=1, keepdims=True)
        residuals -= residuals.mean(axis=0)  # what a seed does to all settings cancels
        freedom = (settings - 1) * (seeds - 1)
        return _estimate([a - b for a, b in pairs], math.sqrt(2) * residuals, freedom, alpha)

    def best_supported(self, baseline: str) -> str:
        """Return the best setting that beats `baseline` significantly, or else `baseline`.

        The best of several also gains from chance, so the level gets a Bonferroni correction.
        """
        others = [name for name in self._measures if name != baseline]
        gains = {name: self.difference(name, baseline, ALPHA / len(others)) for name in others}
        better = [name for name in others if gains[name].verdict == "better"]
        return max(better, key=lambda name: gains[name].mean, default=baseline)


def _estimate(
    measures: Sequence[Measure], deviations: Array, freedom: int, alpha: float
) -> Estimate:
    values, mean = [one.ap for one in measures], Measure.mean(measures)
    if len(mean.resampled) < 2:
        return Estimate(mean.ap, tuple(values), None)
    margin = stdtrit(mean.groups - 1, 1 - alpha / 2) * mean.resampled.std(ddof=1)
    if freedom:
        variance = max(float(np.square(deviations).sum()) / freedom, float(np.var(values, ddof=1)))
        margin = math.hypot(
            margin, stdtrit(freedom, 1 - alpha / 2) * (variance / len(values)) ** 0.5
        )
    return Estimate(mean.ap, tuple(values), (mean.ap - float(margin), mean.ap + float(margin)))
