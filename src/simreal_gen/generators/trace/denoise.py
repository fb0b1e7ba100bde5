"""Averaging probes with their neighbours on the same surface."""

from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.maths import clamp, dot, load3, store3
from simreal_gen.core.simd.memory import load, store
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
    """Taps give each of four neighbouring strata the same weight, so their pattern vanishes."""

    taps: tuple[float, ...]
    tightness: float  # weight reaches 0 where 1 - cos(angle between normals) is its inverse
    by_roughness: bool


_DIFFUSE = _Filter((1, 4, 8, 12, 14, 12, 8, 4, 1), 2.0, False)
_GLOSSY = _Filter((1, 4, 7, 8, 7, 4, 1), 4.0, True)
_SHADOWS = _Filter((1, 2, 2, 2, 1), 1.0, False)


def denoise(probes: Probes, scratch: Array) -> None:
    """Filter in place, and turn sums into shares. `scratch` has the shape of the largest group."""
    for planes, (taps, tightness, by_roughness) in (
        (probes.diffuse, _DIFFUSE),
        (probes.glossy, _GLOSSY),
        (probes.shadows, _SHADOWS),
    ):
        if not len(planes):
            continue
        spatial = np.array(taps, np.float32) / np.float32(max(taps))
        weights = np.empty((len(taps), LANES), np.float32)
        between = scratch[: len(planes)]
        _filter(probes.guides, planes, spatial, tightness, by_roughness, 0, weights, between)
        _filter(probes.guides, between, spatial, tightness, by_roughness, 1, weights, planes)
    _resolve(probes)


@inline
def same_surface(
    offset: Vec3, face: Vec3, tolerance_m: Floats, cosine: Floats, tightness: Floats
) -> Floats:
    """From 1 for a neighbour in the same plane with the same normal, down to 0."""
    in_plane = clamp(1.0 - abs(dot(offset, face)) / tolerance_m, 0.0, 1.0)
    aligned = clamp(1.0 - (1.0 - cosine) * tightness, 0.0, 1.0)
    return in_plane * aligned * aligned


@lane_kernel
def _filter(
    guides: Array,
    source: Array,
    spatial: Array,
    tightness: float,
    by_roughness: bool,
    vertical: int,
    weights: Array,
    out: Array,
) -> None:
    radius = len(spatial) // 2
    normals = SHADING_NORMAL if by_roughness else FACE_NORMAL
    for y in range(MARGIN, guides.shape[1] - MARGIN - 1):
        for x in range(MARGIN, guides.shape[2] - MARGIN, LANES):
            position, face = load3(guides, POSITION, y, x), load3(guides, FACE_NORMAL, y, x)
            normal, spacing = load3(guides, normals, y, x), load(guides, (SPACING, y, x))
            # A polished surface keeps its reflections sharp.
            roughness = load(guides, (ROUGHNESS, y, x)) if by_roughness else floats(1.0)
            reach = 1.2 + 50.0 * roughness * roughness
            strictness = tightness / clamp(roughness * 2.0, 0.2, 1.0)
            for tap in range(-radius, radius + 1):
                row, column = y + tap * vertical, x + tap * (1 - vertical)
                weight = same_surface(
                    load3(guides, POSITION, row, column) - position,
                    face,
                    spacing * (1.5 + 0.6 * abs(tap)),
                    dot(load3(guides, normals, row, column), normal),
                    strictness,
                )
                nearness = max(1.0 - (tap * tap) / (reach * reach), 0.0)
                store(weights, (tap + radius, 0), weight * nearness * spatial[tap + radius])
            for plane in range(0, len(source), 2):
                first = second = floats(0.0)
                for tap in range(-radius, radius + 1):
                    row, column = y + tap * vertical, x + tap * (1 - vertical)
                    weight = load(weights, (tap + radius, 0))
                    first += load(source, (plane, row, column)) * weight
                    second += load(source, (plane + 1, row, column)) * weight
                store(out, (plane, y, x), first)
                store(out, (plane + 1, y, x), second)


@inline
def _resolve_lobe(own: Array, other: Array, y: int, x: int) -> tuple[Vec3, Vec3]:
    """Where a lobe cast no rays, the other's stand in."""
    borrowed = 1e-3
    seen = load3(own, SKY_SEEN, y, x) + load3(other, SKY_SEEN, y, x) * borrowed
    aimed = load3(own, SKY_ALL, y, x) + load3(other, SKY_ALL, y, x) * borrowed
    bounced = load3(own, BOUNCED, y, x) + load3(other, BOUNCED, y, x) * borrowed
    weight = load(own, (WEIGHT, y, x)) + load(other, (WEIGHT, y, x)) * borrowed
    return (seen + 1e-20) / (aimed + 1e-20), bounced / (weight + 1e-20)


@lane_kernel
def _resolve(probes: Probes) -> None:
    for y in range(MARGIN, probes.guides.shape[1] - MARGIN - 1):
        for x in range(MARGIN, probes.guides.shape[2] - MARGIN, LANES):
            diffuse_open, diffuse_bounce = _resolve_lobe(probes.diffuse, probes.glossy, y, x)
            glossy_open, glossy_bounce = _resolve_lobe(probes.glossy, probes.diffuse, y, x)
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
