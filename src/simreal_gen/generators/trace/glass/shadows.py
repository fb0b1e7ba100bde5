"""The shadows of clear parts: the share of a surface's light that is lost on the way through them.

They are faint, so one probe for each block of 4 x 4 pixels finds those of lamps. Those in the
light of the sky and the room are noisier and softer: their probes are sparser, and blurred first.
"""

import math

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.jit import device_kernel, inline
from simreal_gen.core.kernels.simd import BLOCK, Floats, Ints, Mask, Vec3, dot, where
from simreal_gen.generators.rays.hits import HitPlanes, Hits, KernelCamera, in_image
from simreal_gen.generators.trace.glass.optics import Optics, transmittance
from simreal_gen.generators.trace.glass.probes import (
    bell,
    grid_shape,
    probed_pixels,
    probes_within,
    read_probe,
    seen_at,
    store_block3,
)
from simreal_gen.generators.trace.lamps import shadow_ray
from simreal_gen.generators.trace.light_cache import (
    LightCache,
    World,
    bounced_light,
    offset_origin,
    scatter,
)
from simreal_gen.generators.trace.sky import sample_diffuse

# Planes of the probes: where each lies, all light that comes its way, and what is lost of it.
_POSITION, _NORMAL, _LIGHT, _LOST, _PLANES = 0, 3, 6, 9, 12
_SPACING, _RADIUS = 4, 8  # of the lamps' probes and their filter, in pixels
_AMBIENT_SPACING, _AMBIENT_RADIUS = 2, 14  # in the lamps' probes
# A probe's two random numbers grow by these with its column, its row and each new sample.
_U_STEPS, _V_STEPS = (0.2996, 0.601, 0.7548777), (0.7505, 0.7009, 0.5698403)


def shadowed(
    world: World, cache: LightCache, optics: Optics, hits: Hits, samples: int, image: Array | None
) -> Array:
    """Return an image of some hits, darkened by the clear parts, as padded float32 (3, H, W).

    Without an image, the hits are taken for white matt surfaces.
    """
    device, camera, planes = hits.device, hits.kernel_camera, hits.planes
    probes = device.empty((_PLANES, *grid_shape(planes, _SPACING)), np.float32)
    ambient = device.empty((_PLANES, *grid_shape(planes, _SPACING * _AMBIENT_SPACING)), np.float32)
    device.launch(_cast_ambient, world, cache, optics, camera, planes, 2 * samples, ambient)
    device.launch(_cast_lamps, world, optics, camera, planes, samples, ambient, probes)
    out = device.empty((3, *planes.ids.shape), np.float32)
    device.launch(
        _darken, camera, planes, probes, image is None, out if image is None else image, out
    )
    return out


@inline
def _lattice(row: Ints, column: Ints, turn: int, steps: tuple[float, float, float]) -> Floats:
    return simd.fraction(column * steps[0] + row * steps[1] + simd.floats(turn) * steps[2])


@inline
def _from_lamp(
    world: World, lamp: np.void, origin: Vec3, normal: Vec3, u: Floats, v: Floats, mask: Mask
) -> tuple[Vec3, Vec3, Floats]:
    """Return a lamp's light if nothing were clear, and the direction and distance it comes from."""
    share, lit = shadow_ray(world.tracer, lamp, origin, normal, u, v, mask)
    towards = simd.broadcast(lamp["centre"]) - origin
    towards += simd.broadcast(lamp["across"]) * (2.0 * u - 1.0)
    towards += simd.broadcast(lamp["along"]) * (2.0 * v - 1.0)
    light = simd.broadcast(lamp["radiance"]) * where(lit, share, 0.0)
    return light, simd.normalize(towards), simd.sqrt(dot(towards, towards))


@inline
def _from_anywhere(
    world: World, cache: LightCache, origin: Vec3, normal: Vec3, u: Floats, v: Floats, mask: Mask
) -> tuple[Vec3, Vec3, Floats]:
    """Return the same for the sky and other surfaces."""
    direction, weight, sky = sample_diffuse(world.sky, normal, u, v)
    mask &= weight > 0.0
    bounce = scatter(world, origin, direction, mask)
    light = where(bounce.instance < 0, sky, bounced_light(world, cache, bounce))
    far = where(bounce.instance < 0, math.inf, bounce.distance)
    return where(mask, light * weight, 0.0), direction, far


@inline
def _place(
    camera: KernelCamera, planes: HitPlanes, spacing: int, y: int, x: int, probes: Array
) -> tuple[Vec3, Vec3, Floats]:
    """Store where a block of probes lie. Return their rays' origins, their normals and depths."""
    down, across = probed_pixels(y, x, spacing)
    at, inside = down * planes.ids.shape[1] + across, in_image(camera, down, across)
    position, normal, depth = seen_at(camera, planes, at, inside)
    store_block3(probes, _POSITION, y, x, position)
    store_block3(probes, _NORMAL, y, x, normal)
    return offset_origin(position, normal, depth), normal, depth


@device_kernel
def _cast_ambient(
    world: World,
    cache: LightCache,
    optics: Optics,
    camera: KernelCamera,
    planes: HitPlanes,
    samples: int,
    probes: Array,
) -> None:
    for y, x in simd.grid(probes.shape[1], probes.shape[2], BLOCK, BLOCK):
        row, column = simd.block_pixels(y, x)
        origin, normal, depth = _place(camera, planes, _SPACING * _AMBIENT_SPACING, y, x, probes)
        whole = lost = simd.grey(0.0)
        for turn in range(world.seed % 64, world.seed % 64 + samples):
            u, v = _lattice(row, column, turn, _U_STEPS), _lattice(row, column, turn, _V_STEPS)
            light, direction, far = _from_anywhere(world, cache, origin, normal, u, v, depth > 0.0)
            passed = transmittance(optics, origin, direction, far, dot(light, light) > 0.0)
            # The surface that the light comes from lies in their shadow too.
            passed *= where(far < math.inf, simd.mix(1.0, passed, 0.6), 1.0)
            whole += light
            lost += light * (1.0 - passed)
        store_block3(probes, _LIGHT, y, x, whole / samples)
        store_block3(probes, _LOST, y, x, lost / samples)


@device_kernel
def _cast_lamps(
    world: World,
    optics: Optics,
    camera: KernelCamera,
    planes: HitPlanes,
    samples: int,
    ambient: Array,
    probes: Array,
) -> None:
    for y, x in simd.grid(probes.shape[1], probes.shape[2], BLOCK, BLOCK):
        row, column = simd.block_pixels(y, x)
        origin, normal, depth = _place(camera, planes, _SPACING, y, x, probes)
        pixel_m = depth * _AMBIENT_SPACING / camera.lens.fx
        whole, lost = _average(
            ambient, _AMBIENT_SPACING, _AMBIENT_RADIUS, y, x, origin, normal, pixel_m
        )
        for turn in range(world.seed % 64, world.seed % 64 + samples):
            u, v = _lattice(row, column, turn, _U_STEPS), _lattice(row, column, turn, _V_STEPS)
            for index in range(len(world.lamps)):
                lamp = world.lamps[index]
                light, direction, far = _from_lamp(world, lamp, origin, normal, u, v, depth > 0.0)
                passed = transmittance(optics, origin, direction, far, dot(light, light) > 0.0)
                whole += light / samples
                lost += light * (1.0 - passed) / samples
        store_block3(probes, _LIGHT, y, x, whole)
        store_block3(probes, _LOST, y, x, lost)


@inline
def _average(
    probes: Array,
    spacing: int,
    radius: int,
    y: int,
    x: int,
    position: Vec3,
    normal: Vec3,
    pixel_m: Floats,
) -> tuple[Vec3, Vec3]:
    """Average the probes on a block's surfaces: the light, and what is lost of it."""
    light = lost = simd.grey(0.0)
    weights, steepness = simd.floats(1e-20), 0.25 / max(pixel_m, 1e-12)
    reach = radius * 4 // 5  # the rest of the bell weighs next to nothing
    for down in probes_within(reach, y, spacing, probes.shape[1]):
        for across in probes_within(reach, x, spacing, probes.shape[2]):
            off_plane = abs(dot(read_probe(probes, _POSITION, down, across) - position, normal))
            aligned = max(dot(read_probe(probes, _NORMAL, down, across), normal), 0.0)
            # A sliver that no probe lies on takes those around it.
            alike = max(1.0 - off_plane * steepness, 0.0) * aligned * aligned + 1e-3
            weight = alike * bell(y, x, down, across, spacing, simd.floats(radius))
            light += read_probe(probes, _LIGHT, down, across) * weight
            lost += read_probe(probes, _LOST, down, across) * weight
            weights += weight
    return light / weights, lost / weights


@device_kernel
def _darken(
    camera: KernelCamera, planes: HitPlanes, probes: Array, white: bool, image: Array, out: Array
) -> None:
    height, width = planes.ids.shape
    for y, x in simd.grid(height, width, BLOCK, BLOCK):
        row, column = simd.block_pixels(y, x)
        inside = in_image(camera, row, column)
        position, normal, depth = seen_at(camera, planes, row * width + column, inside)
        pixel_m = depth / camera.lens.fx
        light, lost = _average(probes, _SPACING, _RADIUS, y, x, position, normal, pixel_m)
        passed = 1.0 - lost / (light + 1e-30)
        if not white:
            light = simd.gather3(image, row * camera.width + column, image[0].size, inside)
        store_block3(out, 0, y, x, where(depth > 0.0, light * passed, light))
