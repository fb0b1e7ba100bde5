"""Families of made things for clutter. Each draw differs; scale is free, and +z is up."""

import numpy as np
from manifold3d import Manifold
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from simreal_gen.assets.builtin.solids import (
    ball,
    block,
    disc,
    lathe,
    outline,
    rectangle,
    ring_of,
    rod,
    rounded,
    slab,
    tube,
    union,
)
from simreal_gen.core.arrays import Array

# Each solid is one region of colour. A label, where there is one, covers the first.
Regions = list[Manifold]


def carton(rng: Generator) -> Regions:
    return [block(rng.uniform([0.5, 0.15, 0.3], [1, 0.7, 1.3]), 0.012)]


def can(rng: Generator) -> Regions:
    height = rng.uniform(0.7, 4)
    lid = lathe([(0, 0), (1.03, 0), (1.03, 0.1), (0.95, 0.1), (0.92, 0.03), (0, 0.03)], 32)
    ends = lid.translate((0, 0, height)) + lid.rotate((180, 0, 0))
    return [rod(1, 0, height, segments=32), ends]


def bottle(rng: Generator) -> Regions:
    body, shoulder, neck = rng.uniform([1.5, 0.3, 0.25], [4.5, 1.8, 0.7])
    share = np.linspace(0, 1, 8)
    waist = np.column_stack(
        [1 - rng.uniform(-0.1, 0.2) * np.sin(np.pi * share) ** 2, 0.1 + share * body]
    )
    taper = neck + (1 - neck) * (1 + np.cos(np.pi * share)) / 2
    top = 0.1 + body + shoulder
    side = [*waist, *np.column_stack([taper, top - shoulder * (1 - share)])[1:]]
    flask = lathe([(0, 0), (0.9, 0), *side, (0, top)], 28).scale((1, rng.uniform(0.55, 1.1), 1))
    return [flask, rod(neck * 1.15, top - 0.05, top + rng.uniform(0.3, 0.9), 0.04, 24)]


def _vessel(foot: float, mouth: float, height: float, belly: float) -> Manifold:
    share = np.linspace(0, 1, 8)
    radius = foot + (mouth - foot) * share + belly * np.sin(np.pi * share)
    outer = np.column_stack([radius, height * share])
    inner = np.column_stack([radius - 0.07, 0.08 + (height - 0.08) * share])
    return lathe([(0, 0), *outer, *inner[::-1], (0, 0.08)], 32)


def _handle(height: float, reach: float, radius: float, x: float) -> Manifold:
    angle = np.linspace(0, np.pi, 12)
    path = [
        x + reach * np.abs(np.sin(angle)) ** 0.7,
        0 * angle,
        height * (0.5 + 0.3 * np.cos(angle)),
    ]
    return tube(np.column_stack(path), radius, 10)


def cup(rng: Generator) -> Regions:
    height, foot = rng.uniform([1.6, 0.65], [3, 1])
    body = _vessel(foot, 1, height, rng.uniform(0, 0.08))
    return [body + _handle(height, 0.8, 0.11, foot) if foot > 0.8 else body]


def bowl(rng: Generator) -> Regions:
    return [_vessel(rng.uniform(0.4, 0.8), 1.2, rng.uniform(0.2, 1), rng.uniform(0, 0.15))]


def jug(rng: Generator) -> Regions:
    height, mouth = rng.uniform([1.8, 0.4], [3.2, 0.8])
    share = np.linspace(0, 1, 6)
    path = np.column_stack(
        [-0.9 - share * rng.uniform(0.6, 1.6), 0 * share, share**1.5 + height / 3]
    )
    body = _vessel(0.9, mouth, height, 0.3) + tube(path, 0.26 - 0.14 * share)
    return [body, _handle(height, 1.1, 0.12, 0.8), ball(mouth, (0, 0, height - mouth / 3), 16)]


def tape_roll(rng: Generator) -> Regions:
    core, width = rng.uniform([0.4, 0.25], [0.8, 1.6])
    return [slab(disc(1) - disc(core), 0, width), slab(disc(core) - disc(core - 0.06), 0, width)]


def open_box(rng: Generator) -> Regions:
    width, depth, height = rng.uniform([0.7, 0.4, 0.15], [1.2, 0.9, 0.6])
    body = slab(rectangle(width, depth, 0.06), 0, height)
    hollow = slab(rectangle(width - 0.05, depth - 0.05, 0.04), 0.03, 1)
    return [body - (hollow - block((0.025, 1, 2)).translate((rng.uniform(-0.2, 0.6), 0, 0)))]


def keypad(rng: Generator) -> Regions:
    columns, rows = rng.integers([3, 3], [10, 7])
    screen = rng.uniform(0.8, 4)
    case = block((columns + 0.8, rows + screen + 1, 1), 0.3)
    spots = [
        (x - (columns - 1) / 2, y - (rows + screen - 1) / 2, 0.5)
        for x, y in np.ndindex(columns, rows)
    ]
    keys = union(block((0.75, 0.7, 0.4)).translate(spot) for spot in spots)
    return [case, keys, block((columns - 0.3, screen - 0.4, 0.1)).translate((0, rows / 2, 0.5))]


def screwdriver(rng: Generator) -> Regions:
    grip, blade = rng.uniform([5, 3], [9, 10])
    handle = rod(1, -grip, 0, 0.4, 24) - ring_of(rod(0.3, -grip, -1.5, segments=10), 6, 1.1)
    return [solid.rotate((0, 90, 0)) for solid in (handle, rod(0.25, 0, blade, 0.15, 12))]


def hammer(rng: Generator) -> Regions:
    length, head = rng.uniform([7, 2.5], [11, 4])
    peen = Manifold.batch_hull(
        [block((1.1, 0.8, 1.1)), block((0.2, 0.1, 1)).translate((-0.3, head / 2, 0))]
    )
    face = rod(0.55, 0, head / 2, 0.1, 20).rotate((90, 0, 0))
    return [block((length, 0.9, 0.7), 0.3).translate((-length / 2, 0, 0)), peen + face]


def pliers(rng: Generator) -> Regions:
    spread, jaw = rng.uniform([0.7, 1.2], [1.8, 3])
    share = np.linspace(0, 1, 10)
    arm = tube(
        np.column_stack([-0.5 - 5 * share, 0.3 + spread * np.sin(2 * share), 0 * share]), 0.3
    )
    nose = slab(outline([(-1, 0.1), (jaw, 0.04), (jaw, 0.2), (0.2, 0.7), (-1, 0.7)]), -0.22, 0.22)
    grips, jaws = (half + half.rotate((180, 0, 0)) for half in (arm, nose))
    return [grips, jaws + rod(0.5, -0.3, 0.3, 0.05, 20)]


def _smooth_path(knots: Array, count: int) -> Array:
    return CubicSpline(np.linspace(0, 1, len(knots)), knots)(np.linspace(0, 1, count))


def cable(rng: Generator) -> Regions:
    angle = np.cumsum(rng.uniform(0.6, 1.5, rng.integers(7, 20)))
    radius = rng.uniform(0.45, 1, len(angle))
    knots = np.column_stack([radius * np.cos(angle), 0.7 * radius * np.sin(angle), angle / 120])
    path = _smooth_path(knots, 6 * len(knots))
    gauge = rng.uniform(0.02, 0.05)
    return [tube(path, gauge, 8), tube(path[:3], 2.4 * gauge, 8) + tube(path[-3:], 2.4 * gauge, 8)]


def spring(rng: Generator) -> Regions:
    turns = int(rng.integers(4, 9))
    angle = np.linspace(0, 2 * np.pi * turns, 16 * turns)
    path = np.column_stack([angle * rng.uniform(0.07, 0.14), np.cos(angle), np.sin(angle)])
    return [tube(path, rng.uniform(0.1, 0.18), 8)]


def offcut(rng: Generator) -> Regions:
    """A piece of channel, beam or square tube."""
    height, wall, length = rng.uniform([0.6, 0.06, 1.5], [1.5, 0.15, 5])
    gap = rectangle(1 - 2 * wall, height - 2 * wall)
    shifts = [[0.0], [0.3], [-0.5, 0.5]][rng.integers(3)]
    section = rectangle(1, height)
    for shift in shifts:
        section -= gap.translate((shift, 0))
    return [slab(section, 0, length).rotate((90, 0, 0))]


def cut_plate(rng: Generator) -> Regions:
    angle = (np.arange(7) + rng.uniform(0, 0.7, 7)) * 2 * np.pi / 7
    points = np.column_stack([np.cos(angle), 0.7 * np.sin(angle)]) * rng.uniform(0.5, 1, (7, 1))
    section = rounded(outline(points), 0.08)
    for x, y in rng.uniform(-0.4, 0.4, (rng.integers(1, 5), 2)):
        section -= disc(rng.uniform(0.04, 0.13), x, y, 16)
    return [slab(section, 0, rng.uniform(0.04, 0.3))]


def machine(rng: Generator) -> Regions:
    """A housing with bosses, fins, arms and bores."""
    half = rng.uniform(0.3, 1, 3)
    barrel = rod(1, -1, 1, 0.1, 24).rotate((0, 90 * rng.integers(2), 0)).scale(tuple(half))
    regions = [block(2 * half, rng.uniform(0.02, 0.25)) if rng.random() < 0.65 else barrel]
    turns = [(0, 90, 0), (-90, 0, 0), (0, 0, 0)]
    for _ in range(rng.integers(3, 8)):
        axis, sign = rng.integers(3), rng.choice([-1, 1])
        sign = 1 if axis == 2 else sign  # nothing underneath, so that it stands
        spot = half * rng.uniform(-0.6, 0.6, 3)
        spot[axis] = 0.6 * half[axis]
        size, reach = rng.uniform(0.12, 0.45), 0.4 * half[axis] + rng.uniform(0.1, 1)
        feature = _feature(int(rng.integers(5)), size, reach).rotate(turns[axis])
        placed = feature.translate(tuple(spot)).rotate((0, 0, 180 * (sign < 0)))
        if rng.random() < 0.25:
            regions[0] -= placed
        else:
            regions.append(placed)
    return regions


def _feature(kind: int, size: float, reach: float) -> Manifold:
    if kind == 0:
        return rod(size, 0, reach, size / 8, 20) - rod(
            size * 0.6, reach / 3, 2 * reach, segments=16
        )
    if kind == 1:
        return block((2 * size, 1.3 * size, reach), size / 5).translate((0, 0, reach / 2))
    if kind == 2:
        fin = slab(rectangle(size / 5, 2 * size), 0, reach * 0.7)
        return union(fin.translate((x, 0, 0)) for x in np.linspace(-size, size, 5))
    if kind == 3:
        return rod(size / 3, 0, reach, segments=12) + ball(size * 0.8, (0, 0, reach), 16)
    return rod(size, 0, reach * 0.7, segments=6) + rod(size / 2, 0, reach, size / 10, 16)
