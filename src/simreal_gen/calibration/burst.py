"""Noise, sharpening and the tone curve together, from the grain of a lossless still burst.

Shot noise rises with light in a known way, so its course over the grey levels shows the curve.
Fitted apart, a steep curve or strong sharpening would pass for more noise.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import lsq_linear

from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.calibration.findings import Finding, around, around_by_factor
from simreal_gen.calibration.forward import NOMINAL, light_of_level, shoot
from simreal_gen.calibration.noise import at_bands, patches
from simreal_gen.calibration.noise_measures import FLOOR, LEVELS, StillPair, band_of, measure_pair
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Distribution

Values = dict[str, float]

_TAKES, _STEPS = 3, 3
_LEAST_BANDS_FOR_A_CURVE = 4
_MODEL_ERROR = 0.04  # of the logarithm of a band's variance
_DENOISED = -0.15  # a grain this much finer than the model's without sharpening
# The unknowns, noises as logarithms: a step for slopes, limits, and the spread that is expected.
_UNKNOWNS = {
    "shot_noise": (0.3, math.log(1e-6), math.log(0.05), 10),
    "sharpening": (0.2, 0, 3, 10),
    "gamma": (0.2, 1.5, 3.3, 0.3),
    "contrast": (0.15, -0.3, 0.8, 0.2),
    "read_noise": (0.3, math.log(1e-5), math.log(0.1), 10),
}


def refine_noise(pairs: Sequence[StillPair], rough: Finding, color: str) -> Finding | None:
    """`rough` is the fit under the nominal camera. None if a denoiser has smoothed the grain."""
    curves = np.array([pair[:2] for pair in pairs])
    bands = np.flatnonzero(np.isfinite(curves).all(axis=1).any(axis=0))
    if not (len(bands) and rough.plot):
        return None
    measured = _logarithms(*np.nanmean(curves[:, :, bands], axis=0))
    doubts = _doubts(pairs, bands, measured)
    model = partial(_modelled, pairs, bands, color)
    noise = {k.removeprefix("sensor."): math.log(v.nominal) for k, v in rough.keys.items()}
    if (measured - model(noise | {"sharpening": 0}))[len(bands) :].mean() < _DENOISED:
        return None
    shaping = ("sharpening", "gamma", "contrast")[
        : 3 if len(bands) >= _LEAST_BANDS_FOR_A_CURVE else 1
    ]
    start = {name: getattr(NOMINAL, name).nominal for name in shaping}
    cost, best, fitted = _solve(
        model, measured, doubts, start | {"shot_noise": noise["shot_noise"]}
    )
    # Read noise must earn its place, as a flat curve in the shadows looks much the same.
    if (
        "read_noise" in noise
        and (other := _solve(model, measured, doubts, start | noise))[0] < cost
    ):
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
    plot = replace(rough.plot, line=np.c_[LEVELS[bands], levels])
    return Finding("Noise", text, keys, plot)


def _logarithms(noise: Array, grain: Array) -> Array:
    return np.concatenate([np.log(noise + FLOOR), grain])


def _doubts(pairs: Sequence[StillPair], bands: Array, measured: Array) -> Array:
    """Standard errors. Noise that reaches down to black is not modelled well."""
    seen = band_of(np.concatenate([pair.colors for pair in pairs])[None])
    blocks = np.maximum((seen == bands[:, None]).sum(axis=1), 1)
    reach = np.exp(measured[: len(bands)] / 2) / LEVELS[bands]
    variances = [spread**2 / blocks + reach**2 + _MODEL_ERROR**2 for spread in (0.6, 1.2)]
    return np.sqrt(np.concatenate(variances))


def _modelled(pairs: Sequence[StillPair], bands: Array, color: str, values: Values) -> Array:
    keys = {name: math.exp(v) if name.endswith("_noise") else v for name, v in values.items()}
    curve = [keys.get(name, getattr(NOMINAL, name).nominal) for name in ("gamma", "contrast")]
    chart = patches(pairs, bands, light_of_level(*curve))
    takes = [shoot(chart, UNCOMPRESSED, take, color=color, **keys) for take in range(_TAKES)]
    found = [measure_pair(takes[take - 1], takes[take])[:2] for take in range(_TAKES)]
    return _logarithms(*np.mean([[at_bands(bands, each) for each in two] for two in found], axis=0))


def _solve(
    model: Callable[[Values], Array], measured: Array, doubts: Array, start: Values
) -> tuple[float, Values, Array]:
    """By Gauss and Newton. Returns the cost, the values and their model."""
    steps, low, high, spreads = np.array([_UNKNOWNS[name] for name in start]).T
    first = values = np.array(list(start.values()), float)

    def at(values: Array) -> Array:
        return model(dict(zip(start, values.tolist(), strict=True)))

    fitted = at(values)
    for number in range(_STEPS):
        if number == 0 or "read_noise" in start:  # The other slopes hardly change.
            slopes = np.array([at(values + step) - fitted for step in np.diag(steps)]).T / steps
        system = np.vstack([slopes / doubts[:, None], np.diag(1 / spreads)])
        errors = np.r_[(measured - fitted) / doubts, (first - values) / spreads]
        change = lsq_linear(system, errors, (low - values, high - values)).x
        fitted = at(values := np.clip(values + change, low, high))
    errors = np.r_[(measured - fitted) / doubts, (first - values) / spreads]
    return float(errors @ errors), dict(zip(start, values.tolist(), strict=True)), fitted
