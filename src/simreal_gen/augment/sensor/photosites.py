"""From light to raw values: colour filters, noise and saturation, and the generators of noise."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32, int32, uint32, uint64

from simreal_gen.augment.sensor.buffers import packed, scratch
from simreal_gen.augment.sensor.metering import LUMA
from simreal_gen.core.arrays import Array, Rgb
from simreal_gen.core.kernels.jit import inline, kernel

# The channel of each site of a 2 x 2 tile: RGGB.
BAYER = np.array([[0, 1], [1, 2]])

_FOUR_BYTES_MEAN = float32(4 * 127.5)
_FOUR_BYTES_SCALE = float32((4 * (256**2 - 1) / 12) ** -0.5)
# A sum of four bytes has too thin tails. This odd polynomial is fitted to normal quantiles.
_Z1, _Z3, _Z5 = float32(0.96775), float32(0.004), float32(0.0019)


class Noise(NamedTuple):
    """One image's noise levels and seeds.

    In raw units, where 1 is the full well. Over time, variance = shot x signal + read^2.
    """

    shot: float = 0.0
    read: float = 0.0
    pixel_gain: float = 0.0  # the relative spread of the sites' sensitivities
    column: float = 0.0  # the spread of the columns' black levels
    frame_seed: int = 0
    pattern_seed: int = 0


def bayer_filters(sensitivity: Rgb) -> Array:
    """Return an RGGB tile (2, 2, 3): how much of each channel each site takes in."""
    return np.diag(sensitivity)[BAYER]


def mono_filters() -> Array:
    """Return the tile (2, 2, 3) of a mono sensor, whose sites all take in luma."""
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


@inline
def fill_normal(row: Array, seed: int, row_index: int) -> None:
    """Fill a float32 row with standard normal values that depend on the 32-bit seed and index.

    They come from a counter hash, which vectorises, never repeats and has no state.
    """
    # SplitMix64's finaliser gives each row two keys, so that no row is a shifted copy of another.
    key = (uint64(seed) << uint64(32)) + uint64(row_index) + uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> uint64(27))) * uint64(0x94D049BB133111EB)
    key ^= key >> uint64(31)
    first_key, second_key = uint32(key), uint32(key >> uint64(32))
    for x in range(len(row)):
        # Numba widens integers at every step: each cast keeps the lanes at 32 bits.
        bits = uint32(uint32(uint32(x) + first_key) * uint32(0x9E3779B1))
        bits = uint32(uint32(bits ^ (bits >> uint32(16)) ^ second_key) * uint32(0x21F0AAAD))
        bits = uint32(uint32(bits ^ (bits >> uint32(15))) * uint32(0x735A2D97))
        bits = uint32(bits ^ (bits >> uint32(15)))
        pairs = uint32((bits & uint32(0x00FF00FF)) + ((bits >> uint32(8)) & uint32(0x00FF00FF)))
        total = int32((pairs & uint32(0xFFFF)) + (pairs >> uint32(16)))
        z = (float32(total) - _FOUR_BYTES_MEAN) * _FOUR_BYTES_SCALE
        row[x] = z * (_Z1 + z * z * (_Z3 + z * z * _Z5))


@kernel
def white_noise(out: Array, seed: int) -> None:
    """Fill float32 (H, W) with independent standard normal values."""
    for y in range(len(out)):
        fill_normal(out[y], seed, y)


def smooth_noise(out: Array, sigma_px: float, seed: int) -> Array:
    """Fill float32 (H, W) with standard normal values that are alike over about `sigma_px`."""
    reach = int(np.ceil(2 * sigma_px))
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1, dtype=float32) / sigma_px) ** 2)
    taps /= np.linalg.norm(taps)
    # A margin keeps the variance at 1 up to the border.
    shape = (out.shape[0] + 2 * reach, out.shape[1] + 2 * reach)
    white, smooth = scratch("white noise", shape), scratch("smooth noise", shape)
    white_noise(white, seed)
    cv2.sepFilter2D(white, -1, taps, taps, dst=smooth)
    out[:] = smooth[reach:-reach, reach:-reach]
    return out
