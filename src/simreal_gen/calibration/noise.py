"""Shot and read noise that make our sensor as noisy as the frames, at each grey level."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simreal_gen.calibration.findings import Finding, Plot, around_by_factor, rounded
from simreal_gen.calibration.forward import chart_frame, light_of_level, shoot, tabulate
from simreal_gen.calibration.noise_measures import (
    BAND,
    BLOCK,
    FLOOR,
    LEVELS,
    StillPair,
    band_of,
    flat_noise,
    measure_pair,
)
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Distribution, LogUniform
from simreal_gen.scene.frame import Frame

_LN_SHOT = np.linspace(math.log(1e-6), math.log(0.04), 11)
_LN_READ = np.linspace(math.log(1e-4), math.log(0.06), 8)
_CHART_BLOCKS = 24, 48


def fit_noise(
    singles: Sequence[Array], pairs: Sequence[StillPair], jpeg_quality: int, **sensor: Any
) -> Finding:
    """From still pairs if there are any, else from `flat_noise` of each frame."""
    curves = np.array([pair.noise for pair in pairs] or singles)
    bands = np.flatnonzero(np.isfinite(curves).any(axis=0))
    if not len(bands):
        return Finding("Noise", "The frames have too little between black and white.")
    # Texture only ever adds to a single frame's figure.
    measured = np.nanpercentile(curves[:, bands], 50 if pairs else 25, axis=0)
    chart = patches(pairs, bands, light_of_level()) if pairs else _wedge()

    def measure(ln_shot: float, ln_read: float) -> Array:
        keys = sensor | {"shot_noise": math.exp(ln_shot), "read_noise": math.exp(ln_read)}
        takes = [shoot(chart, jpeg_quality, take, **keys) for take in range(2 if pairs else 1)]
        curve = measure_pair(*takes).noise if pairs else flat_noise(*takes)
        return np.log(at_bands(bands, curve) + FLOOR)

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
    points, line = (np.c_[LEVELS[bands], np.sqrt(values)] for values in (measured, fitted))
    return Finding("Noise", text, keys, Plot("grey level", "noise measure, levels", points, line))


def at_bands(bands: Array, curve: Array) -> Array:
    """Heavy noise may empty a chart's darkest and brightest bands."""
    known = np.flatnonzero(np.isfinite(curve))
    return np.interp(bands, known, curve[known]) if len(known) else np.full(len(bands), 1e3)


def _light(levels: Array, lights: Array) -> Array:
    return np.interp(levels, np.arange(256), lights)


def _wedge() -> Frame:
    """Grey levels without steps, whose edges would count as detail."""
    height, width = (BLOCK * count for count in _CHART_BLOCKS)
    levels = np.linspace(LEVELS[0] - BAND / 2, LEVELS[-1] + BAND / 2, width)
    return chart_frame(np.tile(_light(levels, light_of_level()), (height, 1)))


def patches(pairs: Sequence[StillPair], bands: Array, lights: Array) -> Frame:
    """Blocks in the burst's own colours, since each channel has noise of its own."""
    colors = np.concatenate([pair.colors for pair in pairs])
    apart = np.abs(band_of(colors[None])[0] - bands[:, None])
    rng, count = np.random.default_rng(0), math.prod(_CHART_BLOCKS)
    picks = [rng.choice(np.flatnonzero(a == a.min()), count // len(bands) + 1) for a in apart]
    blocks = _light(colors[np.concatenate(picks)[:count]], lights).T.reshape(3, *_CHART_BLOCKS)
    return chart_frame(blocks.repeat(BLOCK, axis=1).repeat(BLOCK, axis=2))
