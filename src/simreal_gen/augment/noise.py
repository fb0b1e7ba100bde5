"""Gaussian noise from a counter hash: it vectorises, never repeats and has no state."""

import cv2
import numpy as np
from numpy import float32, int32, uint32, uint64

from simreal_gen.augment.buffers import scratch
from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, kernel

_FOUR_BYTES_MEAN = float32(4 * 127.5)
_FOUR_BYTES_SCALE = float32((4 * (256**2 - 1) / 12) ** -0.5)
# A sum of four bytes has too thin tails. This odd polynomial is fitted to normal quantiles.
_Z1, _Z3, _Z5 = float32(0.96775), float32(0.004), float32(0.0019)


@inline
def fill_normal(row: Array, seed: int, row_index: int) -> None:
    """Fill a float32 row with standard normal values that depend on the 32-bit seed and index."""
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
