"""Shadow, bounce and reflection rays, from one pixel (a probe) of every 2 x 2.

Probes do not measure light itself, but the share of sky and lamp light that gets through, and
the light bounced from elsewhere. The shading pass works out unshadowed light at every pixel and
scales it, so that filtering the probes blurs neither textures nor highlights (Heitz et al. 2018).
Thresholds and weights are fitted to Cycles, as the denoiser's are.
"""

from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.device import Device
from simreal_gen.core.kernels.jit import device_kernel, inline
from simreal_gen.core.kernels.simd import Floats, Ints, Mask, Vec3, dot, gather, vec3, where
from simreal_gen.generators.rays.hits import HitPlanes, KernelCamera
from simreal_gen.generators.trace.ggx import lobe_axis, sample_reflection, schlick_weight
from simreal_gen.generators.trace.lamps import (
    aimed_at,
    basis_around,
    from_local,
    lamp_response,
    shadow_ray,
    to_local,
)
from simreal_gen.generators.trace.light_cache import (
    Bounce,
    LightCache,
    World,
    bounced_light,
    dithered,
    mean_light,
    offset_origin,
    scatter,
)
from simreal_gen.generators.trace.sky import diffuse_sky, glossy_sky, sample_diffuse, sky_along
from simreal_gen.generators.trace.surface import (
    COLOR,
    FINISH,
    NORMAL,
    SurfaceSample,
    unpack_surface,
)
from simreal_gen.generators.trace.tables import METAL

MARGIN = 16  # empty probes around the planes, so that filters need no bounds checks

# Planes of `Probes.guides`. The last two are a lobe's GGX alpha, or 0 where it is not needed.
POSITION, FACE_NORMAL, SHADING_NORMAL, SPACING, DIFFUSE_WIDTH, GLOSSY_WIDTH = 0, 3, 6, 9, 10, 11
# Planes of a lobe, which hold means over rays: the brightness of the sky that they reach and of
# the sky that they aim at, all other light, `_nearness`, and then the sum of their weights.
SKY_SEEN, SKY_ALL, BOUNCED, NEARNESS, WEIGHT = 0, 1, 2, 5, 6
GLOSSY_WEIGHT = 7

_MATT = 0.55  # rougher coats reflect so diffusely that the diffuse rays will do
# Steps of the R2 sequence, which spreads points evenly over any stretch (Roberts 2018).
_STEP_U, _STEP_V = 0.7548776662, 0.5698402910
# A probe's random numbers are (a x + b y, c x + d y) modulo 1. These (a, b, c, d) came from a
# search for the least error after a Gaussian filter of 1 to 6 probes, for integrands with edges.
_LATTICE = (0.8301, 0.5623, 0.4461, 0.1711)
_CHESSBOARD_LATTICE = (0.6859, 0.1505, 0.3127, 0.1492)
_SPARSE_LATTICE = tuple(step / 2 for step in _LATTICE)  # for every other row and column

MAX_RADIANCE = 1e12


class Probes(NamedTuple):
    """What the probes' rays found: float32 (planes, rows, columns), with a margin."""

    guides: Array
    lobes: Array  # a probe's rays are all diffuse, with a WEIGHT, or all glossy
    shadows: Array  # for each lamp, the share of the rays that reach it, and their weight


class _Probe(NamedTuple):
    origin: Vec3
    face_normal: Vec3
    outgoing: Vec3
    surface: SurfaceSample
    spacing_m: Floats
    mask: Mask


class _Plan(NamedTuple):
    """Which probes cast which ray, and the sky's mean radiance over its lobe."""

    diffuse: Mask
    glossy: Mask
    sparse: Mask  # of the glossy ones, those that lie in every other row and column
    sky: Vec3


def empty_probes(device: Device, padded_shape: tuple[int, ...], lamps: int) -> Probes:
    """Allocate zeroed probes for a G-buffer of this shape."""
    # The odd row keeps planes from lying a multiple of 4 KB apart, where caches hold few.
    shape = padded_shape[0] // 2 + 2 * MARGIN + 1, padded_shape[1] // 2 + 2 * MARGIN
    counts = (GLOSSY_WIDTH + 1, GLOSSY_WEIGHT + 1, 2 * lamps)
    return Probes(*(device.zeros((count, *shape), np.float32) for count in counts))


@inline
def probe_spacing(camera: KernelCamera, depth: Floats) -> Floats:
    """Return how many metres apart probes lie at a depth."""
    return depth * (np.float32(2) / camera.lens.fx)


@inline
def brightness(light: Vec3) -> Floats:
    """Return a colour's luminance, roughly."""
    return 0.25 * (light.x + light.z) + 0.5 * light.y


@inline
def _put(planes: Array, plane: int, y: int, x: int, value: Floats) -> None:
    simd.store_block(planes, (plane, y + MARGIN, x + MARGIN), value)


@inline
def _put3(planes: Array, plane: int, y: int, x: int, value: Vec3) -> None:
    _put(planes, plane, y, x, value.x)
    _put(planes, plane + 1, y, x, value.y)
    _put(planes, plane + 2, y, x, value.z)


@inline
def _read_probe(
    camera: KernelCamera, planes: HitPlanes, surfaces: Array, y: int, x: int, guides: Array
) -> _Probe:
    """Read a block of probes' surfaces from the G-buffer, and write the denoiser's guides."""
    row, column = simd.block_pixels(y, x)
    size, lanes = planes.ids.size, simd.everywhere()
    at: Ints = 2 * (row * planes.ids.shape[1] + column)
    depth = gather(planes.depth, at, lanes)
    ray = vec3(gather(planes.rays, at, lanes), gather(planes.rays, at + size, lanes), 1.0)
    position = simd.transform(camera.world_from_camera, ray * depth)
    face = simd.rotate(camera.world_from_camera, simd.gather3(planes.normals, at, size, lanes))
    surface = unpack_surface(
        gather(surfaces, at + NORMAL * size, lanes),
        gather(surfaces, at + COLOR * size, lanes),
        gather(surfaces, at + FINISH * size, lanes),
    )
    spacing_m = probe_spacing(camera, depth)
    _put3(guides, POSITION, y, x, position)
    _put3(guides, FACE_NORMAL, y, x, face)
    _put3(guides, SHADING_NORMAL, y, x, surface.normal)
    _put(guides, SPACING, y, x, spacing_m)
    outgoing = -simd.normalize(simd.rotate(camera.world_from_camera, ray))
    origin = offset_origin(position, face, depth)
    return _Probe(origin, face, outgoing, surface, spacing_m, depth > 0.0)


@inline
def _sample_square(y: int, x: int, turn: int, lattice: tuple[float, ...]) -> tuple[Floats, Floats]:
    """A point of the unit square for each probe of a block. `turn` shifts the whole lattice."""
    down, across = simd.block_pixels(0, 0)
    # These two need float64 to keep their fractions.
    u = x * lattice[0] + y * lattice[1] + turn * _STEP_U
    v = x * lattice[2] + y * lattice[3] + turn * _STEP_V
    u, v = u - np.floor(u), v - np.floor(v)
    return (
        simd.fraction(across * lattice[0] + down * lattice[1] + u),
        simd.fraction(across * lattice[2] + down * lattice[3] + v),
    )


@inline
def _plan_rays(world: World, cache: LightCache, probe: _Probe, y: int, x: int, out: Array) -> _Plan:
    """Share out a block's rays, and note in the guides which lobes it needs.

    Metal takes a glossy ray at each probe. Diffuse rays vary least, so a chessboard's white probes
    cast them. They leave the black ones to a coat, which takes all, half or none of those.
    """
    surface, (down, across) = probe.surface, simd.block_pixels(0, 0)
    metal = probe.mask & (surface.metallic >= METAL)
    glossy, sky = probe.mask & (metal | (surface.roughness < _MATT)), simd.grey(0.0)
    alpha, weak = surface.roughness * surface.roughness, ~metal
    if simd.any_lane(glossy):
        axis = lobe_axis(surface.normal, probe.outgoing, alpha)
        sky = glossy_sky(world.sky, axis, surface.roughness, glossy)
        # A coat is a fair share of what shows on dark paint, at a low angle, or facing a window.
        fresnel = schlick_weight(dot(surface.normal, probe.outgoing)) * (1.0 - surface.roughness)
        glare = max(brightness(sky) * 0.15 / (mean_light(cache) + 1e-20), 1.0)
        coat = surface.specular * (0.08 + fresnel) * glare
        base = min(surface.color.x, min(surface.color.y, surface.color.z)) + surface.color.y
        glossy &= metal | (coat > 0.15 * base)
        weak &= coat < 0.5 * base
    _put(out, DIFFUSE_WIDTH, y, x, simd.floats(probe.mask & (surface.metallic < 0.9)))
    _put(out, GLOSSY_WIDTH, y, x, where(glossy, alpha, 0.0))
    white = ((down ^ across) & 1) == 0
    diffuse = probe.mask & white & ~metal
    glossy &= metal | (~white & (~weak | ((down & 1) == 0)))
    if simd.any_lane(diffuse):
        sky = where(diffuse, diffuse_sky(world.sky, surface.normal, diffuse), sky)
    return _Plan(diffuse, glossy, glossy & weak, sky)


@inline
def _reflection(probe: _Probe, u: Floats, v: Floats) -> tuple[Vec3, Floats]:
    basis, roughness = basis_around(probe.surface.normal), probe.surface.roughness
    local, share = sample_reflection(to_local(basis, probe.outgoing), roughness * roughness, u, v)
    return from_local(basis, local), share


@inline
def _aim(
    world: World, probe: _Probe, plan: _Plan, u: Floats, v: Floats
) -> tuple[Vec3, Floats, Vec3]:
    """Return each probe's ray: its direction, its weight, and the sky's radiance along it."""
    surface = probe.surface
    direction, weight, sky = surface.normal, simd.floats(0.0), simd.grey(0.0)
    if simd.any_lane(plan.diffuse):
        direction, weight, sky = sample_diffuse(world.sky, surface.normal, u, v)
        weight = where(plan.diffuse, weight, 0.0)
    if simd.any_lane(plan.glossy):
        reflected, share = _reflection(probe, u, v)
        direction = where(plan.glossy, reflected, direction)
        weight = where(plan.glossy, share, weight)
        # A blurred sky tames the rare ray that would find a bright peak.
        step = simd.ints(min(surface.roughness * 5.0 + 0.5, 8.0))
        sky = where(plan.glossy, sky_along(world.sky, direction, step)[0], sky)
    # A smooth or bumped normal can send a ray into its own triangle: mirror it.
    sinking = min(dot(direction, probe.face_normal), 0.0)
    return direction - probe.face_normal * (2.0 * sinking), max(weight, 0.0), sky


@inline
def _nearness(probe: _Probe, plan: _Plan, bounce: Bounce) -> Floats:
    """How fast a ray's light may change between probes: from 1 at a contact to 0 for the sky."""
    roughness = probe.surface.roughness
    width = where(plan.glossy, 4.1 * roughness * roughness, 0.51)
    near = probe.spacing_m / (probe.spacing_m + width * bounce.distance)
    return where(bounce.instance >= 0, near, 0.0)


@inline
def _cast_lobes(
    world: World, cache: LightCache, probe: _Probe, y: int, x: int, turns: range, out: Probes
) -> None:
    plan = _plan_rays(world, cache, probe, y, x, out.guides)
    seen = aimed = nearness = weights = simd.floats(0.0)
    bounced, tint = simd.grey(0.0), plan.sky / (brightness(plan.sky) + 1e-20)
    metal = probe.surface.metallic >= METAL
    for turn in turns:
        dense_u, dense_v = _sample_square(y, x, turn, _LATTICE)
        half_u, half_v = _sample_square(y, x, turn, _CHESSBOARD_LATTICE)
        u, v = _sample_square(y, x, turn, _SPARSE_LATTICE)
        u = where(metal, dense_u, where(plan.sparse, u, half_u))
        v = where(metal, dense_v, where(plan.sparse, v, half_v))
        # No probe has a ray of both kinds, so one packet holds them all.
        direction, weight, sky = _aim(world, probe, plan, u, v)
        if simd.any_lane(weight > 0.0):
            bounce = scatter(world, probe.origin, direction, weight > 0.0)
            s, t = where(metal, half_u, dense_u), where(metal, half_v, dense_v)
            light = _light_along(world, cache, bounce, direction, s, t, plan.glossy)
            # Where the sky's colour is not its lobe's mean, the difference counts as other light.
            escaped, level = bounce.instance < 0, brightness(sky)
            light = where(escaped, where(plan.diffuse, sky - tint * level, 0.0), light)
            bounced += where(weight > 0.0, light * weight, 0.0)
            seen += where(escaped, level * weight, 0.0)
            aimed += level * weight
            nearness += _nearness(probe, plan, bounce) * weight
            weights += weight
    scale = 1.0 / (weights + 1e-20)
    # The blurred panorama is round, and a lobe at a low angle is not: there the rays know better.
    slant = 1.0 - dot(probe.surface.normal, probe.outgoing)
    trust = where(plan.glossy, min(0.071 + 0.24 * slant, 1.0), 0.0)
    aimed = simd.mix(aimed * scale, brightness(plan.sky), trust)
    _put(out.lobes, SKY_SEEN, y, x, simd.clamp(seen * scale, 0.0, MAX_RADIANCE))
    _put(out.lobes, SKY_ALL, y, x, simd.clamp(aimed, 0.0, MAX_RADIANCE))
    _put3(out.lobes, BOUNCED, y, x, simd.clamp(bounced * scale, -MAX_RADIANCE, MAX_RADIANCE))
    _put(out.lobes, NEARNESS, y, x, simd.clamp(nearness * scale, 0.0, 1.0))
    _put(out.lobes, WEIGHT, y, x, where(plan.diffuse, weights, 0.0))
    _put(out.lobes, GLOSSY_WEIGHT, y, x, where(plan.glossy, weights, 0.0))


@device_kernel
def cast_probes(
    world: World,
    cache: LightCache,
    camera: KernelCamera,
    planes: HitPlanes,
    surfaces: Array,
    samples: int,
    out: Probes,
) -> None:
    """Cast each probe's diffuse, glossy and shadow rays, and put their means in `out`.

    All views of a scene take the same random numbers, so a fixed camera sees no flicker.
    """
    height, width = planes.ids.shape
    turns = range(world.seed % 4096, world.seed % 4096 + samples)
    for y, x in simd.grid(height // 2, width // 2, simd.BLOCK, simd.BLOCK):
        probe = _read_probe(camera, planes, surfaces, y, x, out.guides)
        _cast_lobes(world, cache, probe, y, x, turns, out)
        metal = probe.mask & (probe.surface.metallic >= METAL)
        for index in range(len(world.lamps)):
            lamp, origin, normal = world.lamps[index], probe.origin, probe.face_normal
            reached = weights = simd.floats(0.0)
            for turn in turns:
                u, v = _sample_square(y, x, turn, _LATTICE)
                if simd.any_lane(metal):
                    # A highlight comes from the part of the lamp that the metal mirrors.
                    u, v = aimed_at(lamp, origin, _reflection(probe, u, v)[0], u, v, metal)
                share, lit = shadow_ray(world.tracer, lamp, origin, normal, u, v, probe.mask)
                reached += where(lit, share, 0.0)
                weights += share
            _put(out.shadows, 2 * index, y, x, where(weights > 0.0, reached / weights, 0.0))
            _put(out.shadows, 2 * index + 1, y, x, weights)


@inline
def _light_along(
    world: World,
    cache: LightCache,
    bounce: Bounce,
    direction: Vec3,
    u: Floats,
    v: Floats,
    glossy: Mask,
) -> Vec3:
    """Return the radiance along rays, with one more bounce where `glossy` ones meet metal.

    The light cache takes every surface for matt. That is wrong where metal mirrors metal, as in
    each inner corner of a steel part.
    """
    light = bounced_light(world, cache, dithered(cache, bounce, u, v, glossy))
    roughness = gather(world.metal_roughness, bounce.instance, glossy & (bounce.instance >= 0))
    metal = roughness > 0.0
    if not simd.any_lane(metal):
        return light
    roughness = max(roughness, 0.2)  # a few rays find nothing sharper without speckle
    alpha = roughness * roughness
    basis = basis_around(bounce.normal)
    outgoing = to_local(basis, -direction)
    outgoing = vec3(outgoing.x, outgoing.y, max(outgoing.z, 0.01))
    local = sample_reflection(outgoing, alpha, u, v)[0]
    onward = from_local(basis, vec3(local.x, local.y, abs(local.z)))
    second = scatter(world, bounce.position, onward, metal)
    sky = sky_along(world.sky, onward, simd.ints(min(roughness * 8.7 + 0.5, 8.0)))[0]
    mirrored = where(second.instance < 0, sky, bounced_light(world, cache, second))
    for index in range(len(world.lamps)):
        lamp = world.lamps[index]
        share = lamp_response(lamp, bounce.position, basis, outgoing, alpha)[1]
        highlight = simd.broadcast(lamp["radiance"]) * share
        worth = metal & (highlight.y > 0.5 * mean_light(cache))
        if simd.any_lane(worth):
            lit = shadow_ray(world.tracer, lamp, bounce.position, bounce.normal, u, v, worth)[1]
            mirrored += where(lit, highlight, 0.0)
    mirrored = min(mirrored, 8.3 * mean_light(cache))
    color = simd.gather3(world.reflectance, bounce.instance * 3, 1, metal)
    return where(metal, mirrored * simd.mix(color, 1.0, 0.29 * schlick_weight(outgoing.z)), light)
