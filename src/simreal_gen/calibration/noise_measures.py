"""Measures of noise by grey level, in single frames and in pairs of still ones."""

import math
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.calibration.forward import luma
from simreal_gen.core.arrays import Array
from simreal_gen.core.picks import evenly_spaced

BLOCK = 8
BAND = 28  # grey levels
LEVELS = 16 + BAND * (np.arange(8) + 0.5)  # the middle of each band
# In grey levels squared. Below this, rounding or compression has left no noise to measure.
FLOOR = 0.02
_LEAST_BLOCKS = 24
_FLAT_PERCENTILE = 15
_COLORS = 2000
_MOST_UNREST = 8  # times the usual variance: in such a block something has moved


class StillPair(NamedTuple):
    # By band, the variance over time of means of 2 x 2 pixels. Those depend less than single
    # pixels do on a camera's sharpening and demosaicing.
    noise: Array
    grain: Array  # by band, ln of the variance of pixels over that of 4 x 4; sharpening raises it
    colors: Array  # float32 (N, 3): of some blocks, in levels


def _block_means(values: Array, side: int = BLOCK) -> Array:
    rows, columns = values.shape[0] // side, values.shape[1] // side
    whole = values[: rows * side, : columns * side]
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _block_variances(values: Array, side: int = BLOCK) -> Array:
    return np.maximum(_block_means(values**2, side) - _block_means(values, side) ** 2, 0)


def band_of(colors: Array) -> Array:
    """For float32 (H, W, 3) in levels. -1 where a channel is about to clip."""
    bands = np.floor((luma(colors) - LEVELS[0]) / BAND + 0.5)
    return np.where((colors.min(axis=2) < 8) | (colors.max(axis=2) > 245), -1, bands)


def _by_band(colors: Array, values: Array, percentile: float | None = None) -> Array:
    """A percentile, or the mean. NaN for a band with too few blocks."""
    bands = band_of(colors)
    groups = (values[bands == band] for band in range(len(LEVELS)))
    usual = np.mean if percentile is None else partial(np.percentile, q=percentile)
    return np.array([usual(g) if len(g) >= _LEAST_BLOCKS else np.nan for g in groups])


def flat_noise(rgb: Array) -> Array:
    """By band, the variance of fine detail in a frame's flattest blocks."""
    grey = luma(rgb)
    detail = _block_means((grey - cv2.GaussianBlur(grey, (3, 3), 0)) ** 2)
    return _by_band(_block_means(rgb.astype(np.float32)), detail, _FLAT_PERCENTILE)


def measure_pair(rgb: Array, other: Array) -> StillPair:
    colors, change = _block_means(rgb.astype(np.float32)), luma(rgb) - luma(other)
    fine, middle, coarse = (
        _block_variances(_block_means(change, side), BLOCK // side) / 2 for side in (1, 2, 4)
    )
    # Means, since the median of so few cells' variances is biased wherever a block has texture.
    calm = np.where((fine <= _MOST_UNREST * np.median(fine) + FLOOR)[..., None], colors, 0)
    grain = np.log((_by_band(calm, fine) + FLOOR) / (_by_band(calm, coarse) + FLOOR / 16))
    listed = colors.reshape(-1, 3)
    some = listed[evenly_spaced(len(listed), _COLORS)]
    return StillPair(_by_band(colors, middle, 50), grain, some)


def is_still(rgb: Array, other: Array) -> bool:
    """Whether two frames differ by noise alone: neither a copy, nor shaken, nor another scene."""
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
