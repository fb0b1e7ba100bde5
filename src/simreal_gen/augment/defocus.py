"""Lens blur that depends on depth, as two passes of a tent filter whose width varies by pixel.

Two pixels exchange light by the tent of the nearer one. So a blurred foreground spreads over a
sharp background, a sharp part leaves no halo on a blurred background, and no light is lost.
"""

import numpy as np
from numpy import float32

from simreal_gen.augment.buffers import packed, scratch
from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, kernel

MAX_SIGMA_PX = 8.0
_MARGIN = 32  # beyond the widest tent, and whole cache lines
# The planes of a `tents` array. A tent's weight k pixels from its centre is peak - slope x k.
_NEARNESS, _PEAK, _SLOPE = range(3)


def defocus(
    light: Array, depth_m: Array, focus_m: float, defocus_px: float, blur_px: float, out: Array
) -> None:
    """Blur float32 (3, H, W) into `out`. Depth 0 stands for infinity.

    The spread's variance is blur_px^2 + (defocus_px x (focus_m / depth - 1))^2 along each axis.
    """
    _, height, width = light.shape
    tents = scratch("tents", (3, height, width))
    settings = float32(focus_m), float32(defocus_px), float32(blur_px)
    _fit_tents(packed(depth_m), *settings, tents)
    reaches = np.ceil(1 / tents[_PEAK].min(axis=1)).astype(np.int64) - 1
    # A row exchanges light with the rows within its own reach, and with those that reach it.
    widest = int(reaches.max())
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(reaches, widest), 2 * widest + 1)
    reaches = windows.max(axis=1)
    row, weights = (scratch(name, (3, width + 2 * _MARGIN)) for name in ("row", "weights"))
    row[:], weights[:] = 0, 0
    _blur(light, tents, reaches, row, weights, out)


@kernel
def _fit_tents(
    depth_m: Array, focus_m: float, defocus_px: float, blur_px: float, tents: Array
) -> None:
    """A tent of half-width n has variance (n^2 - 1) / 6; a mix of two neighbours has any other."""
    one = float32(1)
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            nearness = focus_m / depth_m[y, x] if depth_m[y, x] > 0 else float32(0)
            spread = defocus_px * (nearness - one)
            variance = min(blur_px * blur_px + spread * spread, float32(MAX_SIGMA_PX**2))
            squared = one + float32(6) * variance
            n = np.floor(np.sqrt(squared))
            mix = (squared - n * n) / (n + n + one)
            narrow, wide = one / n, one / (n + one)
            tents[_NEARNESS, y, x] = nearness
            tents[_PEAK, y, x] = (one - mix) * narrow + mix * wide
            tents[_SLOPE, y, x] = (one - mix) * narrow * narrow + mix * wide * wide


@inline
def _pair_weights(tents: Array, y: int, other_y: int, shift: int, weights: Array) -> None:
    """The weight between each pixel (x, y) and (x + shift, other_y); 0 past the right border."""
    for x in range(max(tents.shape[2] - shift, 0), tents.shape[2]):
        weights[x] = 0
    apart = float32(shift + abs(other_y - y))
    for x in range(tents.shape[2] - shift):
        other_x = np.uint64(x + shift)
        own = tents[_PEAK, y, x] - tents[_SLOPE, y, x] * apart
        others = tents[_PEAK, other_y, other_x] - tents[_SLOPE, other_y, other_x] * apart
        behind = tents[_NEARNESS, y, x] < tents[_NEARNESS, other_y, other_x]
        weights[x] = max(others if behind else own, float32(0))


@inline
def _exchange(
    own: Array, before: Array, to_before: Array, after: Array, to_after: Array, out: Array
) -> None:
    for x in range(len(out)):
        out[x] += to_before[x] * (before[x] - own[x]) + to_after[x] * (after[x] - own[x])


@inline
def _copy(source: Array, out: Array) -> None:
    for x in range(len(out)):
        out[x] = source[x]


@kernel
def _blur(
    light: Array, tents: Array, reaches: Array, row: Array, weights: Array, out: Array
) -> None:
    """Down into `row`, then across into `out`. `row` and `weights` have margins of zeros."""
    _, height, width = light.shape
    start, end = _MARGIN, _MARGIN + width
    first, second = weights[0, start:], weights[1, start:]
    for y in range(height):
        for c in range(3):
            _copy(light[c, y], row[c, start:end])
        for k in range(1, reaches[y] + 1):
            # Past the border a row meets itself, which changes nothing.
            up, down = y - k if y >= k else y, y + k if y + k < height else y
            _pair_weights(tents, y, up, 0, first)
            _pair_weights(tents, y, down, 0, second)
            for c in range(3):
                _exchange(
                    light[c, y], light[c, up], first, light[c, down], second, row[c, start:end]
                )
        for c in range(3):
            _copy(row[c, start:], out[c, y])
        for k in range(1, reaches[y] + 1):
            _pair_weights(tents, y, y, k, first)
            to_left = weights[0, start - k :]
            for c in range(3):
                left, right = row[c, start - k :], row[c, start + k :]
                _exchange(row[c, start:], left, to_left, right, first, out[c, y])
