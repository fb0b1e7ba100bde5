"""Follows rays through clear parts, until they meet something opaque or leave the scene.

A ray splits in two at each surface, and choosing between them by chance would speckle the image.
So a path takes the stronger ray each time, and remembers the strongest of those that it left.
"""

import math
from typing import NamedTuple

from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.jit import inline
from simreal_gen.core.kernels.simd import Floats, Ints, Mask, Vec3, dot, where
from simreal_gen.generators.rays.intersection import Hit
from simreal_gen.generators.rays.queries import SCATTERED, intersect
from simreal_gen.generators.trace.ggx import sample_reflection
from simreal_gen.generators.trace.glass.backdrop import OpaqueView, light_along
from simreal_gen.generators.trace.glass.optics import (
    Boundary,
    Optics,
    boundary_of,
    finish_at,
    fresnel,
    normal_at,
    unabsorbed,
)
from simreal_gen.generators.trace.lamps import basis_around, from_local, to_local
from simreal_gen.generators.trace.light_cache import Bounce

_OFFSET = 3e-6  # as in `offset_origin`, but small enough for the gap under a part
_MIN_ALPHA = 0.001
_GGX_CORE = 0.7  # of its facets: the long tail would only make speckle
# After a first surface and this many more, the paths of a probe's pixels part.
_SHARP_SURFACES = 6
_PARTING = 0.0012  # the spread that this adds, for each pixel of the probe and each such surface
_CUT_SPREAD = 0.2  # of a path that is not followed to its end, and so may head anywhere


class Ray(NamedTuple):
    """16 rays, each with what it counts for in its pixel."""

    origin: Vec3
    direction: Vec3
    weight: Vec3
    absorption_per_m: Vec3  # of what it runs through
    spread: Floats  # the squared alpha of a GGX lobe as wide as its surfaces have made it


class Pixels(NamedTuple):
    """What the rays of 16 pixels share."""

    size_m: Floats  # at the first surface
    per_probe: Floats  # how many pixels a probe stands for
    shift: Vec3  # of `shutter_shift`
    matt_light: Vec3  # what a white matt surface would show there


class Path(NamedTuple):
    """What 16 paths found."""

    radiance: Vec3  # at the end
    weight: Vec3  # of that
    matt: Vec3  # the weighted light from the matt shares of its surfaces
    strongest_left: Ray
    left: Vec3  # the weight of all rays that it left
    blur_m: Floats  # how wide it has grown


@inline
def _choose(mask: Mask, a: Ray, b: Ray) -> Ray:
    return Ray(
        where(mask, a.origin, b.origin),
        where(mask, a.direction, b.direction),
        where(mask, a.weight, b.weight),
        where(mask, a.absorption_per_m, b.absorption_per_m),
        where(mask, a.spread, b.spread),
    )


@inline
def weighted(ray: Ray, weight: Vec3) -> Ray:
    """Give rays another weight."""
    return Ray(ray.origin, ray.direction, weight, ray.absorption_per_m, ray.spread)


@inline
def _strength(ray: Ray) -> Floats:
    return ray.weight.x + ray.weight.y + ray.weight.z


@inline
def _facet(normal: Vec3, direction: Vec3, alpha: Floats, noise: Ints) -> Vec3:
    """Sample the normal of a visible facet."""
    basis = basis_around(normal)
    outgoing = to_local(basis, -direction)
    u, v = simd.unit_interval(noise) * _GGX_CORE, simd.unit_interval(noise << 16)
    return from_local(basis, simd.normalize(outgoing + sample_reflection(outgoing, alpha, u, v)[0]))


@inline
def _onward(
    ray: Ray, met: Boundary, direction: Vec3, weight: Vec3, spread: Floats, offset_m: Floats
) -> Ray:
    """Start a ray just off a surface, on the side to which it heads."""
    crosses = dot(direction, met.face_normal) < 0.0
    beyond = where(met.leaving, 0.0, met.absorption_per_m)
    return Ray(
        ray.origin + met.face_normal * where(crosses, -offset_m, offset_m),
        direction,
        ray.weight * weight * met.transmission,
        where(crosses & ~met.thin, beyond, ray.absorption_per_m),
        ray.spread + spread,
    )


@inline
def _advanced(ray: Ray, distance_m: Floats) -> Ray:
    """Move rays on by a distance."""
    weight = ray.weight * unabsorbed(ray.absorption_per_m, distance_m)
    position = ray.origin + ray.direction * distance_m
    return Ray(position, ray.direction, weight, ray.absorption_per_m, ray.spread)


@inline
def matt_share(met: Boundary, pixels: Pixels) -> Vec3:
    """Return the radiance of the share of a surface that is not clear."""
    color = met.tint * where(met.thin, 1.0, met.tint)
    return pixels.matt_light * color * (1.0 - met.transmission)


@inline
def split(
    optics: Optics, ray: Ray, hit: Hit, met: Boundary, pixels: Pixels, noise: Ints, mask: Mask
) -> tuple[Ray, Ray]:
    """Reflect and refract rays that have come to a clear surface. A `noise` of 0 picks no facet."""
    direction = ray.direction
    normal, curvature, alpha = finish_at(optics, hit, met.face_normal, direction, mask)
    # A thin wall's roughness blurs only what it mirrors, for which the lobe's width will do.
    facet = _facet(normal, direction, where(met.thin | (noise == 0), 0.0, alpha), noise)
    cosine, ratio = -dot(facet, direction), where(met.leaving, 1.0 / met.ior, met.ior)
    reflectance, onward = fresnel(cosine, ratio, met.thin)
    mirrored = direction + facet * (2.0 * cosine)
    # A smooth normal or a facet can send a ray into its own triangle: mirror it.
    mirrored -= met.face_normal * (2.0 * min(dot(mirrored, met.face_normal), 0.0))
    bent = where(met.thin, direction, (direction + facet * cosine) / ratio - facet * onward)
    # As in `surface.py`, normals vary within a pixel. A refracted ray turns less with them.
    turn = curvature * pixels.size_m
    spread = alpha * alpha + min(0.01 * turn * turn, 0.02) + _MIN_ALPHA**2
    leverage = where(met.thin, 0.0, 0.5 * (1.0 - 1.0 / ratio))
    size_m = abs(ray.origin.x) + abs(ray.origin.y) + abs(ray.origin.z) + hit.distance
    offset_m, passing = _OFFSET * size_m, met.tint * (1.0 - reflectance)
    return (
        _onward(ray, met, mirrored, simd.grey(reflectance), spread, offset_m),
        _onward(ray, met, bent, passing, spread * leverage * leverage, offset_m),
    )


@inline
def follow(
    backdrop: OpaqueView,
    optics: Optics,
    ray: Ray,
    pixels: Pixels,
    noise: Ints,
    surfaces: int,
    mask: Mask,
) -> Path:
    """Follow rays through at most so many clear surfaces. After those they pass all others."""
    end = Bounce(simd.ints(-1), ray.origin, ray.direction, simd.floats(0.0))
    left, matt, blur_m = simd.grey(0.0), simd.grey(0.0), simd.floats(0.0)
    strongest, alive, is_cut = weighted(ray, left), mask, ~simd.everywhere()
    for step in range(surfaces + 1):
        tracer = optics.tracer if step < surfaces else optics.opaque_tracer
        hit = intersect(tracer, ray.origin, ray.direction, 0.0, math.inf, alive, SCATTERED)
        found = hit.instance >= 0
        normal, from_behind = normal_at(optics, hit, ray.direction, found)
        distance, number = (
            where(found, hit.distance, 0.0),
            simd.gather(optics.opaque_numbers, hit.instance, found),
        )
        arrived = _advanced(ray, distance)
        blur_m += 2.0 * simd.sqrt(ray.spread) * distance
        alive = number < 0
        end = Bounce(
            where(found, number, end.instance),
            where(found, arrived.origin, end.position),
            where(found, normal, end.normal),
            where(found, distance, end.distance),
        )
        ray = weighted(ray, arrived.weight)
        if step == surfaces or not simd.any_lane(alive):
            break
        met = boundary_of(optics, hit.instance, normal, from_behind, alive)
        matt += where(alive, ray.weight * matt_share(met, pixels), 0.0)
        parting = pixels.per_probe * (_PARTING * max(step + 1 - _SHARP_SURFACES, 0))
        spread = ray.spread + where(met.thin, 0.0, parting)
        arrived = Ray(arrived.origin, ray.direction, ray.weight, ray.absorption_per_m, spread)
        noise = simd.scramble(noise)  # 0 stays 0
        reflected, refracted = split(optics, arrived, hit, met, pixels, noise, alive)
        mirrors = _strength(reflected) > _strength(refracted)
        weaker = _choose(mirrors, refracted, reflected)
        ray = _choose(alive, _choose(mirrors, reflected, refracted), ray)
        strongest = _choose(alive & (_strength(weaker) > _strength(strongest)), weaker, strongest)
        left += where(alive, weaker.weight, 0.0)
        if step + 1 == surfaces:
            is_cut = alive
    alpha = simd.sqrt(min(ray.spread + where(is_cut, _CUT_SPREAD, 0.0), 1.0))
    radiance = light_along(backdrop, ray.origin, ray.direction, alpha, end, pixels.shift, mask)
    return Path(radiance, ray.weight, matt, strongest, left, blur_m)
