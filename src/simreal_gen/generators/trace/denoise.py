"""Averaging probes with their neighbours on the same surface."""

from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.maths import clamp, dot, load3, store3
from simreal_gen.core.simd.memory import aligned_empty, load, store
from simreal_gen.core.simd.types import LANES, Floats, Vec3, floats, where
from simreal_gen.generators.trace.probes import (
    BOUNCED,
    FACE_NORMAL,
    MARGIN,
    POSITION,
    ROUGHNESS,
    SHADING_NORMAL,
    SKY_ALL,
    SKY_SEEN,
    SPACING,
    WEIGHT,
    Probes,
)

# Planes of a resolved lobe, which take the place of its sums.
OPENNESS, BOUNCE_LIGHT = SKY_SEEN, SKY_ALL


class _Filter(NamedTuple):
    """A separable filter, near to a Gaussian."""

    taps: Array  # float32
    tightness: float  # weight reaches 0 where 1 - cos(angle between normals) is its inverse
    by_roughness: bool = False
    stride: int = 1
    # If set, the planes hold shares, not sums, and a neighbour whose light differs by this
    # fraction does not count.
    contrast: float = 0.0
    sky: float = 0.0  # the sky's mean radiance, to weigh openness against bounce light


def _taps(*weights: int) -> Array:
    return np.array(weights, np.float32) / np.float32(max(weights))


# Each kind of ray is filtered twice. The narrow pass leaves soft blotches, which show on plain
# walls. The wide pass takes them out, but stops at real shadows.
_DIFFUSE = _Filter(_taps(3, 7, 11, 13, 11, 7, 3), 2.0)
_GLOSSY = _Filter(_taps(3, 6, 7, 6, 3), 4.0, by_roughness=True)
_SHADOWS = _Filter(_taps(1, 2, 1), 1.0)
_WIDE_DIFFUSE = _Filter(_taps(3, 5, 6, 5, 3), 1.0, stride=3, contrast=1.2)
_WIDE_GLOSSY = _Filter(_taps(1, 1, 1), 4.0, by_roughness=True, stride=3, contrast=0.7)
_WIDE_SHADOW = _Filter(_taps(2, 3, 4, 4, 4, 3, 2), 1.0, contrast=0.28)
_RESOLVED_PLANES = 6


def denoise(probes: Probes, sky: float, scratch: Array) -> None:
    """Filter in place, and turn sums into shares. `scratch` has the shape of the largest group."""

    def smooth(planes: Array, how: _Filter) -> None:
        weights = aligned_empty((len(how.taps), LANES), np.float32)
        _filter(probes.guides, planes, how, 0, weights, scratch[: len(planes)])
        _filter(probes.guides, scratch[: len(planes)], how, 1, weights, planes)

    smooth(probes.diffuse, _DIFFUSE)
    smooth(probes.glossy, _GLOSSY)
    if len(probes.shadows):
        smooth(probes.shadows, _SHADOWS)
    _resolve(probes)
    smooth(probes.diffuse[:_RESOLVED_PLANES], _WIDE_DIFFUSE._replace(sky=sky))
    smooth(probes.glossy[:_RESOLVED_PLANES], _WIDE_GLOSSY._replace(sky=sky))
    for plane in range(0, len(probes.shadows), 2):
        smooth(probes.shadows[plane : plane + 2], _WIDE_SHADOW)


@inline
def _light(planes: Array, how: _Filter, y: int, x: int) -> Floats:
    """The brightness that the wide pass compares. Its floor keeps noise from looking like edges."""
    if len(planes) == _RESOLVED_PLANES:
        openness = load(planes, (OPENNESS + 1, y, x)) + 0.1
        return openness * how.sky + load(planes, (BOUNCE_LIGHT + 1, y, x)) + 1e-20
    return load(planes, (0, y, x)) + 0.3


@inline
def same_surface(
    offset: Vec3,
    face: Vec3,
    other_face: Vec3,
    tolerance_m: Floats,
    cosine: Floats,
    tightness: Floats,
) -> Floats:
    """From 1 for a neighbour in the same plane with the same normal, down to 0."""
    # Two points of a round surface lie level with the mean of their normals.
    in_plane = max(1.0 - 0.5 * abs(dot(offset, face + other_face)) / tolerance_m, 0.0)
    aligned = clamp(1.0 - (1.0 - cosine) * tightness, 0.0, 1.0)
    return in_plane * aligned * aligned


@inline
def _weigh_taps(
    guides: Array, source: Array, how: _Filter, y: int, x: int, down: int, across: int, out: Array
) -> Floats:
    """Fill a row of `out` for each tap, and return their sum."""
    normals = SHADING_NORMAL if how.by_roughness else FACE_NORMAL
    position, face = load3(guides, POSITION, y, x), load3(guides, FACE_NORMAL, y, x)
    normal, spacing = load3(guides, normals, y, x), load(guides, (SPACING, y, x))
    # A polished surface keeps its reflections sharp.
    roughness = load(guides, (ROUGHNESS, y, x)) if how.by_roughness else floats(1.0)
    falloff = how.stride / (1.2 + 70.0 * roughness * roughness)
    tightness = how.tightness / clamp(roughness * 2.5, 0.2, 1.0)
    radius, summed = len(how.taps) // 2, floats(0.0)
    own = _light(source, how, y, x) if how.contrast else summed
    for tap in range(-radius, radius + 1):
        row, column = y + tap * down, x + tap * across
        other_face = load3(guides, FACE_NORMAL, row, column)
        other = load3(guides, normals, row, column) if how.by_roughness else other_face
        offset = load3(guides, POSITION, row, column) - position
        tolerance_m = spacing * (0.4 * (2 + abs(tap) * how.stride))
        weight = same_surface(offset, face, other_face, tolerance_m, dot(other, normal), tightness)
        weight *= max(1.0 - (tap * falloff) * (tap * falloff), 0.0)
        # A sliver with no ray of its own takes those of its neighbours.
        near = dot(offset, offset) < 64.0 * tolerance_m * tolerance_m
        weight = (weight + where(near, 0.04, 0.002) * dot(other_face, other_face)) * how.taps[
            tap + radius
        ]
        if how.contrast:
            theirs = _light(source, how, row, column)
            step = (theirs - own) / (max(own, theirs) * how.contrast)
            weight *= max(1.0 - step * step, 0.0)
        store(out, (tap + radius, 0), weight)
        summed += weight
    return summed


@lane_kernel
def _filter(
    guides: Array, source: Array, how: _Filter, vertical: int, weights: Array, out: Array
) -> None:
    radius = len(how.taps) // 2
    down, across = vertical * how.stride, (1 - vertical) * how.stride
    for y in range(MARGIN, guides.shape[1] - MARGIN - 1):
        for x in range(MARGIN, guides.shape[2] - MARGIN, LANES):
            summed = _weigh_taps(guides, source, how, y, x, down, across, weights)
            for plane in range(0, len(source), 2):
                first = second = floats(0.0)
                for tap in range(-radius, radius + 1):
                    row, column = y + tap * down, x + tap * across
                    weight = load(weights, (tap + radius, 0))
                    first += load(source, (plane, row, column)) * weight
                    second += load(source, (plane + 1, row, column)) * weight
                if how.contrast:
                    # Shares need a mean; sums carry their own weights. A probe on nothing stays.
                    alone = summed == 0.0
                    first = where(alone, load(source, (plane, y, x)), first / summed)
                    second = where(alone, load(source, (plane + 1, y, x)), second / summed)
                store(out, (plane, y, x), first)
                store(out, (plane + 1, y, x), second)


@inline
def _resolve_lobe(own: Array, other: Array, borrowed: float, y: int, x: int) -> tuple[Vec3, Vec3]:
    """Openness and bounce light. Where a lobe cast few rays, the other's stand in."""
    seen = load3(own, SKY_SEEN, y, x) + load3(other, SKY_SEEN, y, x) * borrowed
    aimed = load3(own, SKY_ALL, y, x) + load3(other, SKY_ALL, y, x) * borrowed
    bounced = load3(own, BOUNCED, y, x) + load3(other, BOUNCED, y, x) * borrowed
    weight = load(own, (WEIGHT, y, x)) + load(other, (WEIGHT, y, x)) * borrowed
    return (seen + 0.5e-20) / (aimed + 1e-20), bounced / (weight + 1e-20)


@lane_kernel
def _resolve(probes: Probes) -> None:
    for y in range(MARGIN, probes.guides.shape[1] - MARGIN - 1):
        for x in range(MARGIN, probes.guides.shape[2] - MARGIN, LANES):
            diffuse_open, diffuse_bounce = _resolve_lobe(probes.diffuse, probes.glossy, 0.05, y, x)
            glossy_open, glossy_bounce = _resolve_lobe(probes.glossy, probes.diffuse, 0.2, y, x)
            store3(probes.diffuse, OPENNESS, y, x, diffuse_open)
            store3(probes.diffuse, BOUNCE_LIGHT, y, x, diffuse_bounce)
            store3(probes.glossy, OPENNESS, y, x, glossy_open)
            store3(probes.glossy, BOUNCE_LIGHT, y, x, glossy_bounce)
            for plane in range(0, len(probes.shadows), 2):
                lit, tried = (
                    load(probes.shadows, (plane, y, x)),
                    load(probes.shadows, (plane + 1, y, x)),
                )
                store(probes.shadows, (plane, y, x), where(tried > 0.0, lit / tried, 0.0))
