"""Shades the pixels that show clear parts.

Each gets its own glint: what its first surface mirrors. What shows through takes many more rays,
so a grid of probes follows those first. Where their paths spread, as in a heap or on a rough part,
a pixel averages the probes around it. Where they stay sharp, it follows its own.
"""

import math
from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.device import Device
from simreal_gen.core.kernels.jit import device_kernel, inline
from simreal_gen.core.kernels.simd import BLOCK, LANES, Floats, Ints, Mask, Vec3, dot, gather, where
from simreal_gen.generators.rays.hits import HitPlanes, in_image
from simreal_gen.generators.rays.intersection import Hit
from simreal_gen.generators.rays.queries import SCATTERED, occluded
from simreal_gen.generators.trace.glass.backdrop import OpaqueView, shutter_shift, usual_light
from simreal_gen.generators.trace.glass.optics import Boundary, Optics, boundary_of, is_clear
from simreal_gen.generators.trace.glass.paths import (
    Pixels,
    Ray,
    follow,
    matt_share,
    split,
    weighted,
)
from simreal_gen.generators.trace.glass.probes import (
    bell,
    grid_shape,
    probed_pixels,
    probes_within,
    read_probe,
    seen_at,
    store_block3,
)
from simreal_gen.generators.trace.probes import MAX_RADIANCE

# Planes of the probes. The id is that of `HitPlanes`, or 0 where no clear part shows.
_LIGHT, _NORMAL, _BLUR_PX, _ID, _TRUST, _PLANES = 0, 3, 6, 7, 8, 9
_COVERED = 3  # the canvas's plane after red, green and blue
_SPACING = 3  # pixels between probes, with one sample
_MAIN_SURFACES, _SIDE_SURFACES = 12, 3  # that a path and its branch follow, after their first
# These and the weights of probes are fitted: judge a change with `benchmarks/glass.py`.
# They are in spacings: below the first blur a pixel follows its own path, the second is the
# radius of an average, and a probe's blur counts up to the last.
_SHARP, _RADIUS, _MAX_BLUR = 1.0, 7, 12
_GLARE = 0.08  # a probe counts half where it finds the usual light divided by this
_OVERLAP = 0.22  # the pixel filter's weight of each neighbour along an axis


class Front(NamedTuple):
    """The first surfaces of a view, clear or not."""

    planes: HitPlanes
    matt_light: Array  # padded float32 (3, H, W): what they would show if white and matt


class _Surface(NamedTuple):
    """The clear surfaces that 16 pixels show, and the rays that have come to them."""

    ray: Ray
    hit: Hit
    met: Boundary
    pixels: Pixels
    mask: Mask


def draw_clear(
    device: Device, backdrop: OpaqueView, optics: Optics, front: Front, samples: int
) -> None:
    """Draw the clear parts over the backdrop's radiance. More samples lie closer together."""
    spacing = max(round(_SPACING / samples**0.5), 1)
    probes = device.empty((_PLANES, *grid_shape(front.planes, spacing)), np.float32)
    turns = max(samples // _SPACING**2, 1)
    device.launch(_cast_probes, backdrop, optics, front, spacing, turns, probes)
    # With a margin of one pixel, for the pixel filter.
    canvas = device.zeros(
        (_COVERED + 1, *(side + 2 for side in front.planes.ids.shape)), np.float32
    )
    device.launch(_shade, backdrop, optics, front, spacing, probes, canvas)
    device.launch(_composite, canvas, backdrop.radiance)


@inline
def _first_surface(
    backdrop: OpaqueView, optics: Optics, front: Front, spacing: int, row: Ints, column: Ints
) -> _Surface:
    camera, planes = backdrop.camera, front.planes
    at = row * planes.ids.shape[1] + column
    instance = gather(planes.ids, at, in_image(camera, row, column)) - 1
    mask = is_clear(optics, instance)
    position, normal, depth = seen_at(camera, planes, at, mask)
    direction = simd.normalize(position - simd.translation(camera.world_from_camera))
    corners = gather(planes.corners, at, mask)
    u, v = (corners & 65535) * (1 / 65535), (corners >> 16) * (1 / 65535)
    pixels = Pixels(
        where(mask, depth, 1.0) / camera.lens.fx,
        simd.floats(spacing * spacing),
        shutter_shift(backdrop, row, column, mask),
        simd.gather3(front.matt_light, at, planes.ids.size, mask),
    )
    return _Surface(
        Ray(position, direction, simd.grey(1.0), simd.grey(0.0), simd.floats(0.0)),
        Hit(instance, gather(planes.triangles, at, mask), depth, u, v, normal),
        boundary_of(optics, instance, normal, ~mask, mask),
        pixels,
        mask,
    )


@inline
def _through(
    backdrop: OpaqueView, optics: Optics, first: _Surface, noise: Ints, mask: Mask
) -> tuple[Vec3, Floats]:
    """Return the light from behind first surfaces, before they dim it, and its blur in pixels."""
    pixels = first.pixels
    refracted = split(optics, first.ray, first.hit, first.met, pixels, noise, mask)[1]
    main = follow(
        backdrop, optics, weighted(refracted, simd.grey(1.0)), pixels, noise, _MAIN_SURFACES, mask
    )
    left = main.strongest_left
    branches = mask & (dot(left.weight, left.weight) > 0.0)
    side = follow(backdrop, optics, left, pixels, noise * 3, _SIDE_SURFACES, branches)
    # The rays that neither path took are shared between the two.
    others = main.left - left.weight
    light = main.radiance * (main.weight + 0.25 * others) + main.matt + side.matt
    light += where(branches, side.radiance * (side.weight + side.left + 0.75 * others), 0.0)
    return where(mask, simd.clamp(light, 0.0, MAX_RADIANCE), 0.0), main.blur_m / pixels.size_m


@device_kernel
def _cast_probes(
    backdrop: OpaqueView, optics: Optics, front: Front, spacing: int, turns: int, probes: Array
) -> None:
    for y, x in simd.grid(probes.shape[1], probes.shape[2], BLOCK, BLOCK):
        row, column = probed_pixels(y, x, spacing)
        first = _first_surface(backdrop, optics, front, spacing, row, column)
        light, blur_px = simd.grey(0.0), simd.floats(0.0)
        noise = (row << 16) + column + backdrop.world.seed
        for _ in range(turns if simd.any_lane(first.mask) else 0):
            noise = simd.scramble(noise + 1)
            found, blur_px = _through(backdrop, optics, first, noise, first.mask)
            light += found
        store_block3(probes, _LIGHT, y, x, light / turns)
        # The rare probe that finds a lamp would be a blotch, so bright ones count for less.
        usual = usual_light(backdrop, first.met.face_normal, first.mask) * (turns * turns)
        simd.store_block(probes, (_TRUST, y, x), 1.0 / min(1.0 + _GLARE * light.y / usual, 1e3))
        store_block3(probes, _NORMAL, y, x, first.met.face_normal)
        simd.store_block(probes, (_BLUR_PX, y, x), min(blur_px, _MAX_BLUR * spacing))
        simd.store_block(probes, (_ID, y, x), where(first.mask, first.hit.instance + 1.0, 0.0))


@inline
def _average(probes: Array, spacing: int, y: int, x: int, first: _Surface) -> tuple[Vec3, Floats]:
    """Average the light and blur of the probes around a block, most of all those of its faces."""
    light, blur_px, weights = simd.grey(0.0), simd.floats(0.0), simd.floats(1e-20)
    own, radius_px = first.hit.instance + 1.0, simd.floats(_RADIUS * spacing)
    for down in probes_within(_RADIUS * spacing, y, spacing, probes.shape[1]):
        for across in probes_within(_RADIUS * spacing, x, spacing, probes.shape[2]):
            if probes[_ID, down, across]:
                bend = 1.0 - dot(read_probe(probes, _NORMAL, down, across), first.met.face_normal)
                alike = where(own == probes[_ID, down, across], max(1.0 - bend * 15.0, 0.15), 0.07)
                alike *= probes[_TRUST, down, across]
                weight = alike * bell(y, x, down, across, spacing, radius_px)
                light += read_probe(probes, _LIGHT, down, across) * weight
                blur_px += probes[_BLUR_PX, down, across] * weight
                weights += weight
    return light / weights, blur_px / weights


@inline
def _glint(backdrop: OpaqueView, optics: Optics, ray: Ray, pixels: Pixels, mask: Mask) -> Vec3:
    """Return what first surfaces mirror. Other clear parts only keep bright lights from it."""
    path = follow(backdrop, optics, ray, pixels, simd.ints(0), 0, mask)
    limit = usual_light(backdrop, ray.direction, mask)
    bright = mask & (path.radiance.y > limit)
    clear = optics.clear_tracer
    bright &= occluded(clear, ray.origin, ray.direction, 0.0, math.inf, bright, SCATTERED)
    return path.radiance * path.weight * where(bright, limit / path.radiance.y, 1.0)


@device_kernel
def _shade(
    backdrop: OpaqueView, optics: Optics, front: Front, spacing: int, probes: Array, canvas: Array
) -> None:
    height, width = front.planes.ids.shape
    for y, x in simd.grid(height, width, BLOCK, BLOCK):
        if not simd.any_lane(is_clear(optics, simd.load_block(front.planes.ids, (y, x)) - 1)):
            continue
        row, column = simd.block_pixels(y, x)
        first, smooth = _first_surface(backdrop, optics, front, spacing, row, column), simd.ints(0)
        light, blur_px = _average(probes, spacing, y, x, first)
        sharpness = simd.clamp(2.0 - blur_px * 2.0 / (_SHARP * spacing), 0.0, 1.0)
        sharp = first.mask & (sharpness > 0.0)
        if simd.any_lane(sharp):
            own = _through(backdrop, optics, first, smooth, sharp)[0]
            light = simd.mix(light, own, sharpness)
        ray, hit, met, pixels, mask = first
        reflected, refracted = split(optics, ray, hit, met, pixels, smooth, mask)
        light = light * refracted.weight + matt_share(met, pixels)
        light += _glint(backdrop, optics, reflected, pixels, mask)
        store_block3(
            canvas, 0, y + 1, x + 1, where(first.mask, simd.clamp(light, 0.0, MAX_RADIANCE), 0.0)
        )
        simd.store_block(canvas, (_COVERED, y + 1, x + 1), simd.floats(first.mask))


@device_kernel
def _composite(canvas: Array, image: Array) -> None:
    """Draw the canvas over an image, each pixel overlapping its neighbours to smooth the edges."""
    for y, x in simd.grid(image.shape[1], image.shape[2], 1, LANES):
        light, covered = simd.grey(0.0), simd.floats(0.0)
        for down in range(3):
            for across in range(3):
                share = simd.floats(1 - 2 * _OVERLAP if down == 1 else _OVERLAP)
                share *= 1 - 2 * _OVERLAP if across == 1 else _OVERLAP
                light += simd.load3(canvas, 0, y + down, x + across) * share
                covered += simd.load(canvas, (_COVERED, y + down, x + across)) * share
        simd.store3(image, 0, y, x, light + simd.load3(image, 0, y, x) * max(1.0 - covered, 0.0))
