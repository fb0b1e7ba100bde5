"""What air, motion and glass do to light. Images are float32 (3, H, W), 1 at the sensor's white."""

import math

import cv2
import numpy as np
from numpy import float32

from simreal_gen.augment.buffers import packed, scratch
from simreal_gen.augment.metering import thumbnail
from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import kernel
from simreal_gen.scene.camera import Intrinsics

# Far above white, so that lamps still bloom, and low enough for float32 sums to keep the shadows.
BRIGHTEST = float32(1000)
# A narrow bloom and a wide veil, as shares of the image's longer side.
GLARE_SIGMAS = (0.015, 0.12)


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
    """From the principal point to the farthest corner pixel."""
    across = max(camera.cx, camera.width - 1 - camera.cx)
    return max(math.hypot(across, max(camera.cy, camera.height - 1 - camera.cy)), 1.0)


def shift_colours(light: Array, camera: Intrinsics, shift_px: float) -> None:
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
    """The shadow of one speck on the cover glass: a disc with a soft rim."""
    rows, columns = (
        slice(min(max(int(centre - radius_px), 0), size), min(int(centre + radius_px) + 1, size))
        for centre, size in zip((y_px, x_px), light.shape[1:], strict=True)
    )
    down, across = np.ogrid[rows, columns]
    inside = np.clip(2 - 2 * np.hypot(across - x_px, down - y_px) / radius_px, 0, 1)
    light[:, rows, columns] *= (1 - opacity * inside**2 * (3 - 2 * inside)).astype(float32)
