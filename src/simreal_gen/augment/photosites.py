"""From light to raw values: colour filters, noise and the full well."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from simreal_gen.augment.buffers import packed, scratch
from simreal_gen.augment.metering import LUMA
from simreal_gen.augment.noise import fill_normal
from simreal_gen.core.arrays import Array, Rgb
from simreal_gen.core.jit import kernel

# The channel of each site of a 2 x 2 tile: RGGB.
BAYER = np.array([[0, 1], [1, 2]])


class Noise(NamedTuple):
    """In raw units, where 1 is the full well. Over time, variance = shot x signal + read^2."""

    shot: float = 0.0
    read: float = 0.0
    pixel_gain: float = 0.0  # the relative spread of the sites' sensitivities
    column: float = 0.0  # the spread of the columns' black levels
    frame_seed: int = 0
    pattern_seed: int = 0


def bayer_filters(sensitivity: Rgb) -> Array:
    """(2, 2, 3): how much of each channel each site of a tile takes in."""
    return np.diag(sensitivity)[BAYER]


def mono_filters() -> Array:
    return np.tile(LUMA, (2, 2, 1))


def read_out(light: Array, filters: Array, noise: Noise, raw: Array) -> None:
    """Sample float32 (3, H, W) into `raw` (H, W), clipped at 1.

    Noise may take a value below 0, as it does above a real sensor's black level.
    """
    width = light.shape[2]
    filter_rows = np.tile(packed(filters.transpose(0, 2, 1)), (width + 1) // 2)
    levels = packed(np.array([noise.shot, noise.read, noise.pixel_gain, noise.column]))
    seeds = noise.frame_seed, noise.pattern_seed
    _read_out(light, packed(filter_rows), levels, *seeds, scratch("row", (3, width)), raw)


@kernel
def _read_out(
    light: Array,
    filter_rows: Array,
    levels: Array,
    frame_seed: int,
    pattern_seed: int,
    normals: Array,
    raw: Array,
) -> None:
    shot, read, pixel_gain, column = levels[0], levels[1], levels[2], levels[3]
    height, width = raw.shape
    by_frame, by_pixel, by_column = normals[0], normals[1], normals[2]
    fill_normal(by_column, pattern_seed, height)
    for y in range(height):
        fill_normal(by_frame, frame_seed, y)
        fill_normal(by_pixel, pattern_seed, y)
        filters = filter_rows[y & 1]
        for x in range(width):
            signal = filters[0, x] * light[0, y, x] + filters[1, x] * light[1, y, x]
            signal += filters[2, x] * light[2, y, x]
            signal = max(signal * (float32(1) + pixel_gain * by_pixel[x]), float32(0))
            signal += np.sqrt(shot * signal + read * read) * by_frame[x] + column * by_column[x]
            raw[y, x] = min(signal, float32(1))
