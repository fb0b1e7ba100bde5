"""Haze, blur and lens effects. Images are float32 (3, H, W), 1 at the sensor's white."""

import math

import cv2
import numpy as np
from numpy import float32

from simreal_gen.augment.sensor.buffers import packed, scratch
from simreal_gen.augment.sensor.metering import thumbnail
from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline, kernel
from simreal_gen.scene.camera import Intrinsics

# Far above white, so that lamps still bloom, and low enough for float32 sums to keep the shadows.
BRIGHTEST = float32(1000)
# A narrow bloom and a wide veil, as shares of the image's longer side.
GLARE_SIGMAS = (0.015, 0.12)

MAX_SIGMA_PX = 8.0
_MARGIN = 32  # beyond the widest tent, and whole cache lines
# The planes of a `tents` array. A tent's weight k pixels from its centre is peak - slope x k.
_NEARNESS, _PEAK, _SLOPE = range(3)


def expose_through_haze(
    radiance: Array, gain: float, depth_m: Array, density_per_m: float, air: Array, out: Array
) -> None:
    """Scale by `gain`, and fade to the colour `air` by Beer and Lambert's law.

    What has no depth counts as far away as the farthest surface.
    """
    far_m = float32(depth_m.max() if density_per_m else 0)
    air, clear = packed(air), scratch("weights", radiance.shape[2:])
    _fade(radiance, float32(gain), packed(depth_m), far_m, float32(density_per_m), air, clear, out)


@kernel
def _fade(
    radiance: Array,
    gain: float,
    depth_m: Array,
    far_m: float,
    density_per_m: float,
    air: Array,
    clear: Array,
    out: Array,
) -> None:
    one = float32(1)
    for y in range(depth_m.shape[0]):
        for x in range(len(clear)):
            # exp(-4t) from a short series, since a call to exp would not vectorise.
            t = float32(0.25) * density_per_m * (depth_m[y, x] if depth_m[y, x] > 0 else far_m)
            root = one / (one + t * (one + t * (float32(1 / 2) + t * float32(1 / 6))))
            clear[x] = (root * root) * (root * root)
        for c in range(3):
            airlight = air[c]
            for x in range(len(clear)):
                light = min(radiance[c, y, x] * gain, BRIGHTEST)
                out[c, y, x] = light * clear[x] + airlight * (one - clear[x])


def motion_blur(light: Array, length_px: float, angle_deg: float, out: Array) -> None:
    """Smear along a line that is centred on each pixel: labels hold at mid-exposure."""
    steps = 8 * math.ceil(length_px)
    along = ((np.arange(steps) + 0.5) / steps - 0.5) * length_px
    reach = math.ceil(length_px / 2)
    offsets = np.arange(-reach, reach + 1)
    across, down = (
        np.maximum(1 - np.abs(offsets[:, None] - along * part), 0)
        for part in (math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg)))
    )
    spread = np.einsum("ys,xs->yx", down, across)
    rows, columns = np.nonzero(spread > 1e-3 * spread.max())
    weights = spread[rows, columns] / spread[rows, columns].sum()
    _sum_shifted(light, rows - reach, columns - reach, packed(weights), out)


@kernel
def _sum_shifted(light: Array, down: Array, across: Array, weights: Array, out: Array) -> None:
    """A sparse filter. The border repeats outwards."""
    _, height, width = light.shape
    for c in range(3):
        for y in range(height):
            row = out[c, y]
            for x in range(width):
                row[x] = 0
            for tap in range(len(weights)):
                source = light[c, min(max(y + down[tap], 0), height - 1)]
                weight, shift = weights[tap], min(max(across[tap], -width), width)
                first, last = max(-shift, 0), min(width - shift, width)
                for x in range(first):
                    row[x] += weight * source[0]
                for x in range(last - first):
                    row[np.uint64(first + x)] += weight * source[np.uint64(first + shift + x)]
                for x in range(last, width):
                    row[x] += weight * source[width - 1]


def corner_radius_px(camera: Intrinsics) -> float:
    """The distance from the principal point to the farthest corner pixel."""
    across = max(camera.cx, camera.width - 1 - camera.cx)
    return max(math.hypot(across, max(camera.cy, camera.height - 1 - camera.cy)), 1.0)


def shift_colors(light: Array, camera: Intrinsics, shift_px: float) -> None:
    """Lateral chromatic aberration: at the corner red lies `shift_px` out and blue as far in."""
    moved = scratch("plane", light.shape[1:])
    for channel, shift in ((0, shift_px), (2, -shift_px)):
        scale = math.exp(shift / corner_radius_px(camera))
        zoom = np.array([[scale, 0, camera.cx * (1 - scale)], [0, scale, camera.cy * (1 - scale)]])
        size = camera.width, camera.height
        cv2.warpAffine(light[channel], zoom, size, moved, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        light[channel] = moved


def add_glare(light: Array, share: float) -> None:
    """Scatter a share of all light into a bloom and a veil."""
    small = thumbnail(light)
    halo = scratch("plane", light.shape[1:])
    for plane, small_plane in zip(light, small, strict=True):
        bloom, veil = (
            cv2.GaussianBlur(small_plane, (0, 0), sigma * max(small_plane.shape))
            for sigma in GLARE_SIGMAS
        )
        cv2.resize((bloom + veil) * (share / 2), halo.shape[::-1], halo)
        cv2.scaleAdd(plane, 1 - share, halo, plane)


def vignette(light: Array, camera: Intrinsics, corner_loss: float) -> None:
    """Darken by the cos^4 law, scaled so that the farthest corner loses `corner_loss`."""
    steepness = ((1 - corner_loss) ** -0.5 - 1) / corner_radius_px(camera) ** 2
    down = steepness * (np.arange(camera.height) - camera.cy) ** 2
    across = steepness * (np.arange(camera.width) - camera.cx) ** 2
    _fall_off(light, packed(1 + down), packed(across))


@kernel
def _fall_off(light: Array, down: Array, across: Array) -> None:
    for c in range(3):
        for y in range(len(down)):
            for x in range(len(across)):
                secant_squared = down[y] + across[x]
                light[c, y, x] /= secant_squared * secant_squared


def add_dust(light: Array, x_px: float, y_px: float, radius_px: float, opacity: float) -> None:
    """Add the shadow of one speck on the cover glass: a disc with a soft rim."""
    rows, columns = (
        slice(min(max(int(centre - radius_px), 0), size), min(int(centre + radius_px) + 1, size))
        for centre, size in zip((y_px, x_px), light.shape[1:], strict=True)
    )
    down, across = np.ogrid[rows, columns]
    inside = np.clip(2 - 2 * np.hypot(across - x_px, down - y_px) / radius_px, 0, 1)
    light[:, rows, columns] *= (1 - opacity * inside**2 * (3 - 2 * inside)).astype(float32)


def defocus(
    light: Array, depth_m: Array, focus_m: float, defocus_px: float, blur_px: float, out: Array
) -> None:
    """Blur float32 (3, H, W) into `out` as a lens does, by depth. Depth 0 stands for infinity.

    It makes two passes of a tent filter whose width varies by pixel. Two pixels exchange light by
    the tent of the nearer one. So a blurred foreground spreads over a sharp background, a sharp
    part leaves no halo on a blurred background, and no light is lost.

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
    """Fill `tents` with each pixel's triangular blur kernel, as wide as its defocus needs.

    A tent of half-width n has variance (n^2 - 1) / 6; a mix of two neighbours has any other.
    """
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
    """Blur `light` by each pixel's own kernel: vertically into `row`, then across into `out`.

    `row` and `weights` have margins of zeros.
    """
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
