"""Motion blur from velocities: the mean of an image moved to many instants of the exposure."""

import math
from typing import Any

import numpy as np
from numpy import float32

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, kernel, lane_kernel
from simreal_gen.core.simd.maths import gather3
from simreal_gen.core.simd.memory import load, store
from simreal_gen.core.simd.types import LANES, vec3, where
from simreal_gen.generators.hits import Eye, HitPlanes, Hits
from simreal_gen.scene.camera import Shutter
from simreal_gen.scene.lens import point_to_pixel

# Instants are at most a pixel of motion apart, up to this many.
MOST_INSTANTS = 64
_LEAST_PX = 0.25
# Anti-aliasing spreads a thing this far past its outline. That must move with it, or leave a ghost.
_FRINGE_PX = 2
_FAR_M = float32(1e30)


def add_streaks(radiance: Array, hits: Hits, velocities: Array, shutter: Shutter) -> Array:
    """Blur float32 (3, H, W) about the middle of each row's exposure, where the labels hold.

    `velocities` is float32 (ids, 3), against the camera and in its frame.
    """
    padded = np.empty_like(hits.planes.rays)
    lag = shutter.readout_s / hits.eye.height / shutter.exposure_s
    _measure(hits.eye, hits.planes, velocities * float32(shutter.exposure_s / 2), lag, padded)
    streaks = hits.crop(padded)
    longest_px = math.sqrt((streaks * streaks).sum(axis=0).max())
    if longest_px < _LEAST_PX:
        return radiance
    instants = min(max(math.ceil(longest_px), 2), MOST_INSTANTS)
    depth_m = np.where(hits.ids != 0, hits.depth_m, _FAR_M)
    for _ in range(_FRINGE_PX):
        depth_m, streaks = _widen(depth_m, streaks)
    blurred = np.zeros_like(radiance)
    _smear(radiance, depth_m, streaks, instants, blurred)
    return blurred


@lane_kernel
def _measure(eye: Eye, planes: HitPlanes, half_travel: Array, lag: float, out: Array) -> None:
    """Each pixel's streak, across and down. `lag` is one row's delay over the exposure."""
    for y in range(planes.ids.shape[0]):
        for x in range(0, planes.ids.shape[1], LANES):
            ids = load(planes.ids, (y, x))
            ray = vec3(load(planes.rays, (0, y, x)), load(planes.rays, (1, y, x)), 1.0)
            point = ray * load(planes.depth, (y, x))
            half = gather3(half_travel, ids * 3, 1, ids != 0)
            from_x, from_y, seen_first = point_to_pixel(eye.lens, point - half)
            to_x, to_y, seen_last = point_to_pixel(eye.lens, point + half)
            # What moves down the image keeps pace with the shutter, and is seen for longer.
            longer = 1.0 / max(1.0 - (to_y - from_y) * lag, 0.25)
            seen = seen_first & seen_last
            store(out, (0, y, x), where(seen, (to_x - from_x) * longer, 0.0))
            store(out, (1, y, x), where(seen, (to_y - from_y) * longer, 0.0))


@kernel
def _widen(depth_m: Array, streaks: Array) -> tuple[Array, Array]:
    """Each pixel takes the depth and the streak of the nearest of the 3 x 3 around it."""
    height, width = depth_m.shape
    nearest, taken = np.empty_like(depth_m), np.empty_like(streaks)
    for y in range(height):
        for x in range(width):
            best_y, best_x = y, x
            for row in range(max(y - 1, 0), min(y + 2, height)):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    if depth_m[row, column] < depth_m[best_y, best_x]:
                        best_y, best_x = row, column
            nearest[y, x] = depth_m[best_y, best_x]
            taken[0, y, x], taken[1, y, x] = streaks[0, best_y, best_x], streaks[1, best_y, best_x]
    return nearest, taken


@kernel
def _smear(radiance: Array, depth_m: Array, streaks: Array, instants: int, out: Array) -> None:
    _, height, width = radiance.shape
    nearest, shifts = np.empty_like(depth_m), np.empty_like(streaks)
    weight = float32(1 / instants)
    for instant in range(instants):
        share = float32((instant + 0.5) / instants - 0.5)
        _move(depth_m, streaks, share, nearest, shifts)
        for y in range(height):
            for x in range(width):
                across, down = shifts[0, y, x], shifts[1, y, x]
                if nearest[y, x] == np.inf:
                    # Laid bare. What lies behind is unknown, so the surface next to it stands in,
                    # unless that is in front.
                    across, down = share * streaks[0, y, x], share * streaks[1, y, x]
                    row = int(min(max(y - down + 0.5, 0), height - 1))
                    column = int(min(max(x - across + 0.5, 0), width - 1))
                    if depth_m[row, column] < 0.98 * depth_m[y, x]:
                        across = down = float32(0)
                _add_from(radiance, float32(x) - across, float32(y) - down, weight, out, y, x)


@inline
def _move(depth_m: Array, streaks: Array, share: float, nearest: Array, shifts: Array) -> None:
    """Where each pixel lands after a share of its streak. The nearest leaves its shift there."""
    height, width = depth_m.shape
    for y in range(height):
        for x in range(width):
            nearest[y, x] = np.inf
    for y in range(height):
        for x in range(width):
            across, down = share * streaks[0, y, x], share * streaks[1, y, x]
            to_x, to_y = x + across + 0.5, y + down + 0.5
            if 0 <= to_x < width and 0 <= to_y < height:
                row, column = int(to_y), int(to_x)
                if depth_m[y, x] < nearest[row, column]:
                    nearest[row, column] = depth_m[y, x]
                    shifts[0, row, column], shifts[1, row, column] = across, down


@inline
def _add_from(
    source: Array, from_x: Any, from_y: Any, weight: float, out: Array, y: int, x: int
) -> None:
    """Add a bilinear sample to one pixel. The border repeats outwards."""
    _, height, width = source.shape
    from_x = min(max(from_x, float32(0)), float32(width - 1))
    from_y = min(max(from_y, float32(0)), float32(height - 1))
    left, top = min(int(from_x), width - 2), min(int(from_y), height - 2)
    across, down = from_x - float32(left), from_y - float32(top)
    stay, above = float32(1) - across, float32(1) - down
    for c in range(3):
        upper = source[c, top, left] * stay + source[c, top, left + 1] * across
        lower = source[c, top + 1, left] * stay + source[c, top + 1, left + 1] * across
        out[c, y, x] += weight * (upper * above + lower * down)
