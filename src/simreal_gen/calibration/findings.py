"""The result of a fit, and helpers that turn measured values into ranges, text and plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Distribution, LogUniform, Uniform

Values = Sequence[float] | Array
Albedo = tuple[Distribution, ...]  # linear red, green and blue


@dataclass(frozen=True, eq=False)
class Plot:
    """Measured points, and the fitted model's line through them."""

    x_label: str
    y_label: str
    points: Array  # (N, 2)
    line: Array | None = None  # (M, 2)
    image_size: tuple[int, int] | None = None  # if the points are pixels


@dataclass(frozen=True, eq=False)
class Finding:
    """The fitted ranges of one topic or, in `text`, why it stays at its defaults."""

    topic: str
    text: str
    keys: dict[str, Distribution] = field(default_factory=dict)  # the nominal value is the fit
    plot: Plot | None = None
    albedos: dict[str, Albedo] = field(default_factory=dict)  # `materials.colors`
    has_files: bool = False  # which the config names

    @property
    def is_fitted(self) -> bool:
        return bool(self.keys or self.albedos or self.has_files)


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def around(values: Values, margin: float, low: float, high: float) -> Uniform:
    """Return a range over the middle 90 % of the values plus a margin, clipped to bounds."""
    ends = np.percentile(values, (5, 95, 50)) + np.array([-margin, margin, 0])
    return Uniform(*map(rounded, np.clip(ends, low, high)))


def around_by_factor(values: Values, factor: float, low: float, high: float) -> LogUniform:
    """Return a log-uniform range like `around`, with a factor in place of the margin."""
    ends = np.percentile(values, (5, 95, 50)) * np.array([1 / factor, factor, 1])
    return LogUniform(*map(rounded, np.clip(ends, low, high)))


def span_text(values: Values, unit: str = "", digits: int = 2) -> str:
    """Format the median of the values and their middle 90 %."""
    low, middle, high = (f"{v:z.{digits}f}" for v in np.percentile(values, (5, 50, 95)))
    return f"{middle}{unit}" + ("" if low == high else f" (90 % from {low} to {high})")


def by_frame(values: Values, label: str) -> Plot:
    """Return a plot of one value for each frame, sorted."""
    ordered = np.sort(values)
    return Plot("frames, in rising order", label, np.c_[np.arange(len(ordered)) + 1, ordered])
