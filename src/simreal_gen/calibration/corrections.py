"""Corrections that bring the statistics of generated images nearer to those of the frames.

Each takes the ranges that made the images, and returns those of them that it changes.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from simreal_gen.augment.sensor.isp import tone_table
from simreal_gen.calibration.blur import profile_table
from simreal_gen.calibration.findings import Albedo, rounded
from simreal_gen.calibration.forward import NOMINAL, light_of_level
from simreal_gen.calibration.image_statistics import PERCENTILES, ImageStats, SetStats
from simreal_gen.calibration.noise import FLOOR
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Normal, Uniform

Ranges = Mapping[str, Any]  # distributions by key

# A scene's own colours may be the cause of a difference in these as well as the camera. So each
# fit has limits, and its range reaches back to the usual value: least margin, low and high limit.
_AMBIGUOUS = {
    "gamma": (0.3, 2.1, 2.8),
    "contrast": (0.2, 0, 0.35),
    "saturation": (0.2, 0.6, 1.15),
}
_STOPS, _MIN_STOPS = np.linspace(-2, 2, 81), 0.5
# The weights of priors on the default values, against squared errors in grey levels.
_GAMMA_PULL, _CONTRAST_PULL = 100, 300
# A scene's rounded shapes and soft textures must not be made up for by harsh sharpening. These are
# the most that blur, sharpening and noise may leave their fit to the charts.
_BLUR_LEEWAY_PX, _SHARPENING_LEEWAY, _NOISE_LEEWAY = 0.15, 0.6, 3
_SMOOTH_PX = 0.45  # Less blur gives zipper artefacts, so more sharpening is better.
_PULL_TO_LAST = 1e-3
_DARK = 0.01  # linear; a channel that is darker than this shows sheen, not colour
_ALBEDOS = 0.003, 0.9


def ambiguous_range(name: str, fit: float | None = None) -> dict[str, Distribution]:
    """Return a range around `fit` that is wide enough to include the key's default.

    It is for the keys of `_AMBIGUOUS`, whose fit the scene's own colours may have biased.
    """
    usual, (margin, low, high) = getattr(NOMINAL, name).nominal, _AMBIGUOUS[name]
    fit = usual if fit is None else min(max(fit, low), high)
    margin = max(margin, abs(fit - usual))
    return {f"sensor.{name}": Uniform(*(round(fit + d, 2) for d in (-margin, margin, 0)))}


def _shifted(span: Uniform, by: float, low: float, high: float) -> Uniform:
    ends = np.clip(np.array(span.stated(), float) + by, low, high)
    return Uniform(*map(rounded, ends))


def scaled(span: Distribution, factor: float, low: float, high: float) -> Distribution:
    """Multiply a range by a factor, within bounds. A constant becomes a narrow range."""

    def moved(value: Any) -> float:
        return rounded(min(max(value * factor, low), high))

    if isinstance(span, Uniform):
        return type(span)(*map(moved, span.stated()))
    if isinstance(span, Normal):
        return Normal(moved(span.mean), rounded(span.std * factor), moved(span.nominal))
    if isinstance(span, Choice):
        return replace(span, options=list(map(moved, span.options)), nominal=moved(span.nominal))
    return Uniform(*(moved(span.nominal * end) for end in (0.75, 1.25, 1)))


def correct_levels(ranges: Ranges, real: ImageStats, ours: ImageStats, held: bool) -> Ranges:
    """Correct the exposure and, unless it is `held`, the tone curve, by grey levels."""
    if (key := "sensor.exposure_error_ev") not in ranges:
        return {}
    now = ranges["sensor.gamma"].nominal, ranges["sensor.contrast"].nominal
    table = tone_table(*now)
    roots = np.linspace(0, 1, len(table))
    exposed = np.interp(ours.levels, table, roots) * 2 ** (_STOPS[:, None] / 2)
    axes = (np.linspace(*_AMBIGUOUS[name][1:], 25) for name in ("gamma", "contrast"))
    options = []
    for gamma, contrast in [now] if held else product(*axes):
        levels = np.interp(exposed, roots, tone_table(gamma, contrast))
        costs = ((levels - real.levels) ** 2).mean(axis=1)
        costs += _GAMMA_PULL * (gamma - NOMINAL.gamma.nominal) ** 2
        costs += _CONTRAST_PULL * (contrast - NOMINAL.contrast.nominal) ** 2
        options.append((costs.min(), float(gamma), float(contrast), _STOPS[costs.argmin()]))
    _, gamma, contrast, stops = min(options)
    curve = {} if held else ambiguous_range("gamma", gamma) | ambiguous_range("contrast", contrast)
    return {key: _shifted(ranges[key], stops, -10, 10), **curve}


def narrowed_exposure(span: Uniform, real: SetStats, ours: SetStats) -> Uniform:
    """Narrow the exposure's range if generated highlights vary more than the frames'.

    The meter's readings also vary with what is in view, and generated scenes add that again.
    """
    spreads = []
    for images in (real, ours):
        highlights = [stats.levels[PERCENTILES.index(95)] for stats in images.stats]
        light = np.interp(np.percentile(highlights, (15, 85)), np.arange(256), light_of_level())
        spreads.append(math.log2((light[1] + _DARK) / (light[0] + _DARK)) + 0.1)
    share = min(max(spreads[0] / spreads[1], 0.7), 1)
    reaches = np.abs(np.array([span.low, span.high]) - span.nominal)
    below, above = np.maximum(share * reaches, np.minimum(reaches, _MIN_STOPS))
    return Uniform(rounded(span.nominal - below), rounded(span.nominal + above), span.nominal)


def correct_color(ranges: Ranges, real: ImageStats, ours: ImageStats) -> Ranges:
    changed: dict[str, Distribution] = {}
    for name, stops in zip(("warmth", "tint"), real.tones[1:] - ours.tones[1:], strict=True):
        if (key := f"sensor.{name}_error_ev") in ranges and math.isfinite(stops):
            changed[key] = _shifted(ranges[key], stops, -3, 3)
    if "sensor.saturation" in ranges:
        ratio = (real.saturation + 0.01) / (ours.saturation + 0.01)
        changed |= ambiguous_range("saturation", float(ranges["sensor.saturation"].nominal * ratio))
    return changed


def correct_edges(
    ranges: Ranges, real: ImageStats, ours: ImageStats, first: Ranges, jpeg_quality: int, held: bool
) -> Ranges:
    """Correct the blur and, unless it is `held`, the sharpening, by edge profiles.

    The new values change the chart's profile by as much as that of generated images is off.
    """
    off = real.edges[0] - ours.edges[0]
    if "sensor.blur_px" not in ranges or not np.isfinite(off).all():
        return {}
    color = ranges.get("sensor.color", NOMINAL.color).nominal
    blurs, amounts, table = profile_table(jpeg_quality, color)
    blur, sharpening = ranges["sensor.blur_px"], ranges.get("sensor.sharpening", NOMINAL.sharpening)
    row = np.abs(blurs - blur.nominal).argmin()
    column = np.abs(amounts - sharpening.nominal).argmin()
    costs = ((table - table[row, column] - off) ** 2).sum(axis=2)
    costs += (1e6 if held else _PULL_TO_LAST) * (amounts - amounts[column]) ** 2
    fit_px = first["sensor.blur_px"].nominal
    least_px = max(fit_px - _BLUR_LEEWAY_PX, min(fit_px + 0.1, _SMOOTH_PX))
    costs[(blurs < least_px) | (blurs > fit_px + _BLUR_LEEWAY_PX)] = np.inf
    amount = first.get("sensor.sharpening", NOMINAL.sharpening).nominal
    costs[:, np.abs(amounts - amount) > _SHARPENING_LEEWAY] = np.inf
    new_row, new_column = np.unravel_index(costs.argmin(), costs.shape)
    changed = {"sensor.blur_px": _shifted(blur, blurs[new_row] - blurs[row], 0, 8)}
    if not held:
        more = amounts[new_column] - amounts[column]
        changed["sensor.sharpening"] = _shifted(sharpening, more, 0, 5)
    return changed


def _noise_ratio(real: ImageStats, ours: ImageStats) -> float:
    """Return the median ratio of real to generated noise variance over the grey levels."""
    ratios = (real.flat_noise + FLOOR) / (ours.flat_noise + FLOOR)
    return float(np.median(ratios[known])) if (known := np.isfinite(ratios)).any() else 1.0


def correct_noise(ranges: Ranges, real: ImageStats, ours: ImageStats, first: Ranges) -> Ranges:
    if "sensor.shot_noise" not in ranges:
        return {}
    back = first["sensor.shot_noise"].nominal / ranges["sensor.shot_noise"].nominal
    factor = min(max(_noise_ratio(real, ours), back / _NOISE_LEEWAY), back * _NOISE_LEEWAY)
    steps = {
        "sensor.shot_noise": (factor, 1e-6, 0.1),
        "sensor.read_noise": (factor**0.5, 1e-5, 0.3),
    }
    return {key: scaled(ranges[key], *step) for key, step in steps.items() if key in ranges}


def linear_color(seen: Array) -> Array:
    """Return the median of a class's 8-bit colours (N, 3) in linear light."""
    return np.interp(np.median(seen, axis=0), np.arange(256), light_of_level())


def albedo_around(color: Array, seen: int) -> Albedo:
    """Return albedo ranges around a colour, wider if few parts were `seen`.

    `materials.brightness` and `tint` vary the colour further.
    """
    margin = math.exp(0.08 + 0.3 / math.sqrt(seen))
    ends = np.clip(color, *_ALBEDOS)[:, None] * (1 / margin, margin, 1)
    return tuple(LogUniform(*map(rounded, row.clip(max=1))) for row in ends)


def correct_albedo(albedo: Albedo, real: Array, ours: Array) -> Albedo:
    ratio = (linear_color(real) + _DARK) / (linear_color(ours) + _DARK)
    # With few of ours in view, the light of their scenes would decide.
    step = np.clip(ratio, 1 / 3, 3) ** (len(ours) / (len(ours) + 2))
    color = (np.array([channel.nominal for channel in albedo]) + _DARK) * step - _DARK
    # Scaled as a whole, so that a colour too bright to reach keeps its hue.
    return albedo_around(color * min(_ALBEDOS[1] / max(color.max(), _DARK), 1), len(real))
