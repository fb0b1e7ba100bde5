"""Fits shot and read noise, so that the sensor model is as noisy as the frames at each level."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.calibration.findings import Finding, Plot, around, around_by_factor, rounded
from simreal_gen.calibration.forward import (
    NOMINAL,
    chart_frame,
    light_of_level,
    luma,
    shoot,
    tabulate,
)
from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.config.distributions import Distribution, LogUniform
from simreal_gen.scene.frame import Frame

_BLOCK = 8
_BAND = 28  # grey levels
_LEVELS = 16 + _BAND * (np.arange(8) + 0.5)  # the middle of each band
# In grey levels squared. Below this, rounding or compression has left no noise to measure.
FLOOR = 0.02
_MIN_BLOCKS = 24
_FLAT_PERCENTILE = 15
_COLORS = 2000
_MAX_VARIANCE_RATIO = 8  # times the usual variance: in such a block something has moved

_LN_SHOT = np.linspace(math.log(1e-6), math.log(0.04), 11)
_LN_READ = np.linspace(math.log(1e-4), math.log(0.06), 8)
_CHART_BLOCKS = 24, 48

# For `refine_noise`.
_Values = dict[str, float]

_TAKES, _STEPS = 3, 3
_MIN_BANDS_FOR_A_CURVE = 4
_MODEL_ERROR = 0.04  # of the logarithm of a band's variance
_DENOISED = -0.15  # a grain this much finer than the model's without sharpening
# The unknowns, noises as logarithms: finite-difference step, bounds, and prior spread.
_UNKNOWNS = {
    "shot_noise": (0.3, math.log(1e-6), math.log(0.05), 10),
    "sharpening": (0.2, 0, 3, 10),
    "gamma": (0.2, 1.5, 3.3, 0.3),
    "contrast": (0.15, -0.3, 0.8, 0.2),
    "read_noise": (0.3, math.log(1e-5), math.log(0.1), 10),
}


class StillPair(NamedTuple):
    """The noise measured between two frames in which nothing moves."""

    # By band, the variance over time of means of 2 x 2 pixels. Those depend less than single
    # pixels do on a camera's sharpening and demosaicing.
    noise: Array
    grain: Array  # by band, ln of the variance of pixels over that of 4 x 4; sharpening raises it
    colors: Array  # float32 (N, 3): of some blocks, in levels


def _block_means(values: Array, side: int = _BLOCK) -> Array:
    rows, columns = values.shape[0] // side, values.shape[1] // side
    whole = values[: rows * side, : columns * side]
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _block_variances(values: Array, side: int = _BLOCK) -> Array:
    return np.maximum(_block_means(values**2, side) - _block_means(values, side) ** 2, 0)


def _band_of(colors: Array) -> Array:
    """Return the grey band of each colour (H, W, 3), or -1 where a channel is about to clip."""
    bands = np.floor((luma(colors) - _LEVELS[0]) / _BAND + 0.5)
    return np.where((colors.min(axis=2) < 8) | (colors.max(axis=2) > 245), -1, bands)


def _by_band(colors: Array, values: Array, percentile: float | None = None) -> Array:
    """Return a percentile, or the mean, of `values` in each band; NaN with too few blocks."""
    bands = _band_of(colors)
    groups = (values[bands == band] for band in range(len(_LEVELS)))
    usual = np.mean if percentile is None else partial(np.percentile, q=percentile)
    return np.array([usual(g) if len(g) >= _MIN_BLOCKS else np.nan for g in groups])


def flat_noise(rgb: Array) -> Array:
    """Return, for each grey band, the variance of fine detail in a frame's flattest blocks."""
    grey = luma(rgb)
    detail = _block_means((grey - cv2.GaussianBlur(grey, (3, 3), 0)) ** 2)
    return _by_band(_block_means(rgb.astype(np.float32)), detail, _FLAT_PERCENTILE)


def measure_pair(rgb: Array, other: Array) -> StillPair:
    colors, change = _block_means(rgb.astype(np.float32)), luma(rgb) - luma(other)
    fine, middle, coarse = (
        _block_variances(_block_means(change, side), _BLOCK // side) / 2 for side in (1, 2, 4)
    )
    # Means, since the median of so few cells' variances is biased wherever a block has texture.
    calm = np.where((fine <= _MAX_VARIANCE_RATIO * np.median(fine) + FLOOR)[..., None], colors, 0)
    grain = np.log((_by_band(calm, fine) + FLOOR) / (_by_band(calm, coarse) + FLOOR / 16))
    listed = colors.reshape(-1, 3)
    some = listed[evenly_spaced(len(listed), _COLORS)]
    return StillPair(_by_band(colors, middle, 50), grain, some)


def is_still(rgb: Array, other: Array) -> bool:
    """Return whether two frames differ by noise alone, and are not copies."""
    grey = luma(rgb)
    change = grey - luma(other)
    variances, contrast = _block_variances(change), _block_variances(grey)
    usual = float(np.median(variances))
    if usual < FLOOR:
        return False
    drift = np.percentile(np.abs(_block_means(change)), 80)
    at_edges = np.median(variances[contrast >= np.percentile(contrast, 90)])
    # Noise leaves most of the change within blocks, and does not gather at edges.
    return bool(drift < 1 + 0.5 * math.sqrt(usual) and at_edges < 3 * usual + 1)


def fit_noise(
    singles: Sequence[Array], pairs: Sequence[StillPair], jpeg_quality: int, **sensor: Any
) -> Finding:
    """Fit the noise to still pairs if there are any, else to each frame's `flat_noise`."""
    curves = np.array([pair.noise for pair in pairs] or singles)
    bands = np.flatnonzero(np.isfinite(curves).any(axis=0))
    if not len(bands):
        return Finding("Noise", "The frames have too little between black and white.")
    # Texture only ever adds to a single frame's figure.
    measured = np.nanpercentile(curves[:, bands], 50 if pairs else 25, axis=0)
    chart = _patches(pairs, bands, light_of_level()) if pairs else wedge()

    def measure(ln_shot: float, ln_read: float) -> Array:
        keys = sensor | {"shot_noise": math.exp(ln_shot), "read_noise": math.exp(ln_read)}
        takes = [shoot(chart, jpeg_quality, take, **keys) for take in range(2 if pairs else 1)]
        curve = measure_pair(*takes).noise if pairs else flat_noise(*takes)
        return np.log(_at_bands(bands, curve) + FLOOR)

    ln_shot, ln_read, table = tabulate(measure, _LN_SHOT, _LN_READ)
    # Not squared: a band that texture has spoilt must not drag the others along.
    costs = np.abs(table - np.log(measured + FLOOR)).mean(axis=2)
    usual_read = np.abs(ln_read - (1.09 * ln_shot[:, None] + 0.6)).argmin(axis=1)  # as automatic
    shot = int(costs[np.arange(len(ln_shot)), usual_read].argmin())
    read = int(usual_read[shot])
    own_read = len(bands) > 3 and costs.min() < 0.6 * costs[shot, read] - 0.02
    if own_read:
        shot, read = map(int, np.unravel_index(costs.argmin(), costs.shape))
    if np.median(table[shot, read] - table[0, 0]) < 0.3:
        return Finding(
            "Noise", "Rounding, compression or a denoiser has left too little of it to measure."
        )
    shot_noise = math.exp(ln_shot[shot])
    below, above = (1.5, 1.5) if pairs else (4, 2)
    ends = shot_noise / below, shot_noise * above, shot_noise
    keys: dict[str, Distribution] = {"sensor.shot_noise": LogUniform(*map(rounded, ends))}
    text = (
        f"From {len(pairs)} pair(s) of still frames."
        if pairs
        else "From flat areas, where fine texture counts as noise. A still burst is better."
    )
    if own_read:
        keys["sensor.read_noise"] = around_by_factor([math.exp(ln_read[read])], above, 1e-5, 0.3)
    else:
        text += " Read noise does not stand out, and follows shot noise."
    fitted = np.maximum(np.exp(table[shot, read]) - FLOOR, 0)
    points, line = (np.c_[_LEVELS[bands], np.sqrt(values)] for values in (measured, fitted))
    return Finding("Noise", text, keys, Plot("grey level", "noise measure, levels", points, line))


def _at_bands(bands: Array, curve: Array) -> Array:
    """Return a curve's values at `bands`, interpolating those that heavy noise has emptied."""
    known = np.flatnonzero(np.isfinite(curve))
    return np.interp(bands, known, curve[known]) if len(known) else np.full(len(bands), 1e3)


def _light(levels: Array, lights: Array) -> Array:
    return np.interp(levels, np.arange(256), lights)


def wedge() -> Frame:
    """Return a chart with a smooth grey ramp. The edges of steps would count as detail."""
    height, width = (_BLOCK * count for count in _CHART_BLOCKS)
    levels = np.linspace(_LEVELS[0] - _BAND / 2, _LEVELS[-1] + _BAND / 2, width)
    return chart_frame(np.tile(_light(levels, light_of_level()), (height, 1)))


def _patches(pairs: Sequence[StillPair], bands: Array, lights: Array) -> Frame:
    """Return a chart of blocks in the burst's own colours, as each channel has its own noise."""
    colors = np.concatenate([pair.colors for pair in pairs])
    apart = np.abs(_band_of(colors[None])[0] - bands[:, None])
    rng, count = np.random.default_rng(0), math.prod(_CHART_BLOCKS)
    picks = [rng.choice(np.flatnonzero(a == a.min()), count // len(bands) + 1) for a in apart]
    blocks = _light(colors[np.concatenate(picks)[:count]], lights).T.reshape(3, *_CHART_BLOCKS)
    return chart_frame(blocks.repeat(_BLOCK, axis=1).repeat(_BLOCK, axis=2))


def refine_noise(pairs: Sequence[StillPair], rough: Finding, color: str) -> Finding | None:
    """Fit noise, sharpening and the tone curve together, to a lossless still burst.

    Shot noise rises with light in a known way, so its course over the grey levels shows the curve.
    Fitted apart, a steep curve or strong sharpening would pass for more noise. `rough` is the fit
    under the nominal camera. Returns None if a denoiser has smoothed the grain.
    """
    curves = np.array([pair[:2] for pair in pairs])
    bands = np.flatnonzero(np.isfinite(curves).all(axis=1).any(axis=0))
    if not (len(bands) and rough.plot):
        return None
    measured = _logarithms(*np.nanmean(curves[:, :, bands], axis=0))
    sigmas = _standard_errors(pairs, bands, measured)
    model = partial(_modelled, pairs, bands, color)
    noise = {k.removeprefix("sensor."): math.log(v.nominal) for k, v in rough.keys.items()}
    if (measured - model(noise | {"sharpening": 0}))[len(bands) :].mean() < _DENOISED:
        return None
    curve = ("gamma", "contrast") if len(bands) >= _MIN_BANDS_FOR_A_CURVE else ()
    start = {name: getattr(NOMINAL, name).nominal for name in ("sharpening", *curve)}
    start["shot_noise"] = noise["shot_noise"]
    cost, best, fitted = _solve(model, measured, sigmas, start)
    # Keep read noise only if it lowers the cost: a flat curve in the shadows looks much the same.
    other = _solve(model, measured, sigmas, start | noise) if "read_noise" in noise else None
    if other and other[0] < cost:
        _, best, fitted = other
    keys: dict[str, Distribution] = {}
    for name, value in best.items():
        if name.endswith("_noise"):
            keys[f"sensor.{name}"] = around_by_factor([math.exp(value)], 1.5, 1e-6, 0.1)
        else:
            keys[f"sensor.{name}"] = around([value], 0.2, *_UNKNOWNS[name][1:3])
    text = f"From {len(pairs)} pair(s) of still frames, whose grain also shows the sharpening"
    text += " and the tone curve." if "gamma" in best else "."
    levels = np.sqrt(np.maximum(np.exp(fitted[: len(bands)]) - FLOOR, 0))
    plot = replace(rough.plot, line=np.c_[_LEVELS[bands], levels])
    return Finding("Noise", text, keys, plot)


def _logarithms(noise: Array, grain: Array) -> Array:
    return np.concatenate([np.log(noise + FLOOR), grain])


def _standard_errors(pairs: Sequence[StillPair], bands: Array, measured: Array) -> Array:
    """Return the errors of `measured`, larger near black, where the model is poor."""
    seen = _band_of(np.concatenate([pair.colors for pair in pairs])[None])
    blocks = np.maximum((seen == bands[:, None]).sum(axis=1), 1)
    reach = np.exp(measured[: len(bands)] / 2) / _LEVELS[bands]
    variances = [spread**2 / blocks + reach**2 + _MODEL_ERROR**2 for spread in (0.6, 1.2)]
    return np.sqrt(np.concatenate(variances))


def _modelled(pairs: Sequence[StillPair], bands: Array, color: str, values: _Values) -> Array:
    keys = {name: math.exp(v) if name.endswith("_noise") else v for name, v in values.items()}
    curve = [keys.get(name, getattr(NOMINAL, name).nominal) for name in ("gamma", "contrast")]
    chart = _patches(pairs, bands, light_of_level(*curve))
    takes = [shoot(chart, UNCOMPRESSED, take, color=color, **keys) for take in range(_TAKES)]
    found = [measure_pair(takes[take - 1], takes[take])[:2] for take in range(_TAKES)]
    return _logarithms(
        *np.mean([[_at_bands(bands, each) for each in two] for two in found], axis=0)
    )


def _solve(
    model: Callable[[_Values], Array], measured: Array, sigmas: Array, start: _Values
) -> tuple[float, _Values, Array]:
    """Fit by Gauss-Newton with bounds and priors. Return the cost, the values and their model."""
    from scipy.optimize import lsq_linear  # slow to import, and `preview` needs none

    steps, low, high, spreads = np.array([_UNKNOWNS[name] for name in start]).T
    first = values = np.array(list(start.values()), float)

    def at(values: Array) -> Array:
        return model(dict(zip(start, values.tolist(), strict=True)))

    fitted = at(values)
    for number in range(_STEPS):
        if number == 0 or "read_noise" in start:  # Otherwise it hardly changes.
            jacobian = np.array([at(values + step) - fitted for step in np.diag(steps)]).T / steps
        system = np.vstack([jacobian / sigmas[:, None], np.diag(1 / spreads)])
        errors = np.r_[(measured - fitted) / sigmas, (first - values) / spreads]
        change = lsq_linear(system, errors, (low - values, high - values)).x
        fitted = at(values := np.clip(values + change, low, high))
    errors = np.r_[(measured - fitted) / sigmas, (first - values) / spreads]
    return float(errors @ errors), dict(zip(start, values.tolist(), strict=True)), fitted
