"""Anti-aliasing: four more rays through each pixel at an outline or a crease.

Such a ray is not shaded. It takes the colour of the nearby pixel that shows the same surface.
"""

import math

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.maths import clamp, dot, gather3, load3, rotate, translation
from simreal_gen.core.simd.memory import everywhere, gather, load
from simreal_gen.core.simd.types import (
    LANES,
    Floats,
    Ints,
    Mask,
    Vec3,
    bits,
    floats,
    ints,
    lane,
    lane_index,
    lowest_bit,
    swap_lanes,
    vec3,
    where,
)
from simreal_gen.generators.geometry import facing_normal
from simreal_gen.generators.hits import Eye, HitPlanes, in_image
from simreal_gen.generators.packets import COHERENT, intersect
from simreal_gen.generators.trace.light_cache import World
from simreal_gen.scene.lens import pixel_to_ray

_CREASE_COSINE = 0.8
_STEP_PX = 3.0  # a neighbour this many pixels' widths off the surface's plane is an outline
# A rotated square of offsets. With the centre, it is as wide as a Gaussian of 0.36 pixels.
_FAR, _NEAR = 0.54, 0.18
_RAYS = 4
_TILE_ROWS = 8  # edges are listed tile by tile, so that a packet's rays lie close together


def smooth_edges(world: World, eye: Eye, planes: HitPlanes, radiance: Array) -> None:
    """Anti-alias padded float32 (3, H, W) in place."""
    marks = np.zeros((planes.ids.shape[0] + 1, planes.ids.shape[1] // LANES + 1), np.int64)
    pixels = np.empty((2, planes.ids.size), np.int32)
    count = _find_edges(eye, planes, marks, pixels)
    smoothed = np.empty((count + _RAYS, 3), np.float32)
    _resample(world, eye, planes, pixels, count, radiance, smoothed)


@inline
def _point(planes: HitPlanes, y: int, x: int) -> Vec3:
    ray = vec3(load(planes.rays, (0, y, x)), load(planes.rays, (1, y, x)), 1.0)
    return ray * load(planes.depth, (y, x))


@inline
def _differs(eye: Eye, planes: HitPlanes, y: int, x: int, other_y: int, other_x: int) -> Mask:
    ids, normal = load(planes.ids, (y, x)), load3(planes.normals, 0, y, x)
    point = _point(planes, y, x)
    creased = dot(normal, load3(planes.normals, 0, other_y, other_x)) < _CREASE_COSINE
    off_plane = abs(dot(_point(planes, other_y, other_x) - point, normal))
    stepped = off_plane > point.z * (_STEP_PX / eye.lens.fx)
    differs = (ids != load(planes.ids, (other_y, other_x))) | ((ids != 0) & (creased | stepped))
    return differs & in_image(eye, ints(other_y), lane_index() + other_x)


@lane_kernel
def _find_edges(eye: Eye, planes: HitPlanes, marks: Array, pixels: Array) -> int:
    """List rows and columns of pixels that differ from a neighbour, and return their number."""
    height, width = planes.ids.shape
    for y in range(eye.height):
        for x in range(0, width, LANES):
            # A row's last 16 pixels compare leftwards, so as to stay within the planes.
            last = int(x + LANES == width)
            across = bits(_differs(eye, planes, y, x - last, y, x - last + 1))
            both = (across | (across << 1)) >> last
            marks[y, x // LANES] |= both & 0xFFFF
            marks[y, x // LANES + 1] |= both >> LANES
            if y + 1 < eye.height:
                down = bits(_differs(eye, planes, y, x, y + 1, x))
                marks[y, x // LANES] |= down
                marks[y + 1, x // LANES] |= down
    count = 0
    for top in range(0, height, _TILE_ROWS):
        for left in range(0, width, LANES // 2):
            for y in range(top, top + _TILE_ROWS):
                marked = (marks[y, left // LANES] >> (left % LANES)) & 0xFF
                while marked:
                    pixels[0, count], pixels[1, count] = y, left + lowest_bit(marked)
                    marked &= marked - 1
                    count += 1
    return count


@inline
def _mismatch(
    planes: HitPlanes, at: Ints, ids: Ints, normal: Vec3, depth: Floats, focal: float
) -> Floats:
    """How unlike a pixel is to what a ray met."""
    lanes = everywhere()
    turned = 1.0 - dot(gather3(planes.normals, at, planes.ids.size, lanes), normal)
    apart_px = abs(gather(planes.depth, at, lanes) - depth) * focal / max(depth, 1e-9)
    return where(gather(planes.ids, at, lanes) == ids, turned + min(apart_px * 0.03, 2.0), 8.0)


@lane_kernel
def _resample(
    world: World,
    eye: Eye,
    planes: HitPlanes,
    pixels: Array,
    count: int,
    radiance: Array,
    smoothed: Array,
) -> None:
    origin, width, size = translation(eye.world_from_camera), planes.ids.shape[1], planes.ids.size
    corner = lane_index() & 3
    step_x, step_y = (corner & 1) * 2 - 1, (corner & 2) - 1
    diagonal = step_x == step_y
    offset_x, offset_y = (
        where(diagonal, _FAR, _NEAR) * step_x,
        where(diagonal, _NEAR, _FAR) * step_y,
    )
    for start in range(0, count, LANES // _RAYS):
        index = start + (lane_index() >> 2)
        listed = index < count
        row, column = gather(pixels, index, listed), gather(pixels, index + size, listed)
        ray, exists = pixel_to_ray(eye.lens, column + offset_x, row + offset_y)
        direction = rotate(eye.world_from_camera, ray)
        hit = intersect(world.tracer, origin, direction, 0.0, math.inf, listed & exists, COHERENT)
        normal = rotate(eye.camera_from_world, facing_normal(world.normal_matrices, hit, direction))
        depth = where(hit.instance >= 0, hit.distance, 0.0)
        own = best = row * width + column
        least = floats(math.inf)
        for neighbour in range(4):
            at = clamp(row + step_y * (neighbour >> 1), 0, eye.height - 1) * width
            at += clamp(column + step_x * (neighbour & 1), 0, eye.width - 1)
            mismatch = _mismatch(planes, at, hit.instance + 1, normal, depth, eye.lens.fx)
            mismatch += 0.02 * ((neighbour + 1) >> 1)  # of equals, the nearest
            best, least = where(mismatch < least, at, best), min(mismatch, least)
        light = gather3(radiance, best, size, listed)
        light += swap_lanes(light, 1)
        light += swap_lanes(light, 2)
        light = (light + gather3(radiance, own, size, listed)) * (1 / (_RAYS + 1))
        for pixel in range(LANES // _RAYS):
            smoothed[start + pixel, 0] = lane(light.x, pixel * _RAYS)
            smoothed[start + pixel, 1] = lane(light.y, pixel * _RAYS)
            smoothed[start + pixel, 2] = lane(light.z, pixel * _RAYS)
    for pixel in range(count):
        for channel in range(3):
            radiance[channel, pixels[0, pixel], pixels[1, pixel]] = smoothed[pixel, channel]
