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
# The planes of a `tents` array. A tent's weight k pixels from its centre is peak - slope x k.
_NEARNESS, _PEAK, _SLOPE = range(3)


def defocus(
    light: Array, depth_m: Array, focus_m: float, defocus_px: float, blur_px: float, out: Array
) -> None:
    """Blur float32 (3, H, W) into `out`. Depth 0 stands for infinity.

    The spread's variance is blur_px^2 + (defocus_px x (focus_m / depth - 1))^2 along each axis.
    """
    _, height, width = light.shape
    tents = scratch("tents", (height, 3, width))
    settings = float32(focus_m), float32(defocus_px), float32(blur_px)
    _fit_tents(packed(depth_m), *settings, tents)
    reaches = np.ceil(1 / tents[:, _PEAK].min(axis=1)).astype(np.int64) - 1
    # A row exchanges light with the rows within its own reach, and with those that reach it.
    widest = int(reaches.max())
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(reaches, widest), 2 * widest + 1)
    reaches = np.minimum(windows.max(axis=1), min(height, width) - 1)
    _blur(light, tents, reaches, scratch("row", (3, width)), scratch("weights", (width,)), out)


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
            tents[y, _NEARNESS, x] = nearness
            tents[y, _PEAK, x] = (one - mix) * narrow + mix * wide
            tents[y, _SLOPE, x] = (one - mix) * narrow * narrow + mix * wide * wide


@inline
def _pair_weights(here: Array, there: Array, shift: int, distance: int, weights: Array) -> None:
    """The weight between each pixel x of one row of tents and pixel x + shift of another."""
    apart = float32(distance)
    for x in range(here.shape[1] - shift):
        other = np.uint64(x + shift)
        own = here[_PEAK, x] - here[_SLOPE, x] * apart
        others = there[_PEAK, other] - there[_SLOPE, other] * apart
        weights[x] = max(
            others if there[_NEARNESS, other] > here[_NEARNESS, x] else own, float32(0)
        )


@inline
def _exchange(own: Array, other: Array, weights: Array, out: Array) -> None:
    for x in range(len(out)):
        out[x] += weights[x] * (other[x] - own[x])


@inline
def _copy_positive(source: Array, out: Array) -> None:
    for x in range(len(out)):
        out[x] = max(source[x], float32(0))


@kernel
def _blur(
    light: Array, tents: Array, reaches: Array, row: Array, weights: Array, out: Array
) -> None:
    _, height, width = light.shape
    for y in range(height):
        for c in range(3):
            _copy_positive(light[c, y], row[c])
        for other in range(max(y - reaches[y], 0), min(y + reaches[y] + 1, height)):
            if other != y:
                _pair_weights(tents[y], tents[other], 0, abs(other - y), weights)
                for c in range(3):
                    _exchange(light[c, y], light[c, other], weights, row[c])
        for c in range(3):
            _copy_positive(row[c], out[c, y])
        for k in range(1, reaches[y] + 1):
            _pair_weights(tents[y], tents[y], k, k, weights)
            for c in range(3):
                _exchange(row[c], row[c, k:], weights, out[c, y, : width - k])
                _exchange(row[c, k:], row[c], weights, out[c, y, k:])
