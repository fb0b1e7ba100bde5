"""Tests of whether photos differ from generated images by more than a sample of these would."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, stdtrit

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.items import ImageSet

LEVEL = 0.001  # of one test, as a report makes some twenty
_TAIL = 0.025
_LEAST_PHOTOS, _MOST = 3, 0.75


@dataclass(frozen=True)
class SampleSizes:
    """How much each side can tell. Images of one scene are one draw."""

    photos: int
    views: int  # the most photos that may show one scene
    real_scenes: int
    synthetic_scenes: int

    @classmethod
    def of(cls, real: ImageSet, synthetic: ImageSet, views: int) -> "SampleSizes":
        """Photos do not say which show one scene, so as many may as a generated scene has views."""
        known = real.layout == "shards"
        scenes = _scenes(real) if known else math.ceil(len(real) / views)
        return cls(len(real), 1 if known else views, scenes, _scenes(synthetic))

    def at_most(self, images: int) -> "SampleSizes":
        """The sizes if only this many images of each side are measured."""
        counts = self.photos, self.views, self.real_scenes, self.synthetic_scenes
        return SampleSizes(*(min(count, images) for count in counts))


def _scenes(images: ImageSet) -> int:
    return len({item.scene_id for item in images})


def critical_t(draws: int, level: float = LEVEL) -> float:
    """Student's t for a one-sided test, with a spread that this many draws have given."""
    return float(stdtrit(draws - 1, 1 - level)) if draws > 1 else math.inf


def tail_shares(real: Array, synthetic: Array, margin: float) -> tuple[float, float]:
    """The shares of real values over `margin` below and above the synthetic middle 95 %."""
    low, high = np.quantile(synthetic, (_TAIL, 1 - _TAIL))
    return float((real < low - margin).mean()), float((real > high + margin).mean())


def significant_tails(
    real: Array, synthetic: Array, margin: float, sizes: SampleSizes
) -> tuple[bool, bool]:
    """Whether `tail_shares` are too large for chance, or most values lie far beyond all others."""
    scenes, draws = sizes.synthetic_scenes, sizes.real_scenes
    # A percentile of few scenes is uncertain, and so is the chance to lie beyond it.
    rank = 1 + _TAIL * (scenes - 1)
    counts = np.floor(draws * np.array(tail_shares(real, synthetic, margin)) + 1e-9)
    unlikely = _beta_binomial_tails(draws, rank, scenes + 1 - rank)[counts.astype(int)] < LEVEL
    low, high, widths = synthetic.min(), synthetic.max(), min(0.1 + 5 / scenes, 1.5)
    # What cannot fall below 0, such as brightness, varies by factors.
    least = low * (low / high) ** widths if low > 0 else low - (high - low) * widths
    far = np.mean([real < least - margin, real > high + (high - low) * widths + margin], axis=1)
    below, above = unlikely | ((far >= _MOST) & (sizes.photos >= _LEAST_PHOTOS))
    return bool(below), bool(above)


def _beta_binomial_tails(n: int, a: float, b: float) -> Array:
    """(n + 1,): the chance of at least each count. `scipy.stats` is slow to import."""
    k = np.arange(n + 1)
    logs = betaln(k + a, n - k + b) - betaln(a, b) - betaln(k + 1, n - k + 1) - math.log(n + 1)
    return np.exp(logs)[::-1].cumsum()[::-1]
