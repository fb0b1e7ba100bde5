"""Families of clutter shapes. Each call models a random member, at any scale and with +z up."""

import numpy as np
from manifold3d import Manifold
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.sparse import coo_matrix
from scipy.spatial import KDTree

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
    triangles,
    tube,
    union,
)
from simreal_gen.core.arrays import Array

# Each solid is one region of colour. A label, where there is one, covers the first.
Regions = list[Manifold]
RegionMesh = tuple[Array, Array, Array]  # vertices (V, 3), faces (F, 3), region of each vertex (V,)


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
    """Model a piece of channel, beam or square tube."""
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
    """Model a housing with bosses, fins, arms and bores."""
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
        hole = rod(size * 0.6, reach / 3, 2 * reach, segments=16)
        return rod(size, 0, reach, size / 8, 20) - hole
    if kind == 1:
        return block((2 * size, 1.3 * size, reach), size / 5).translate((0, 0, reach / 2))
    if kind == 2:
        fin = slab(rectangle(size / 5, 2 * size), 0, reach * 0.7)
        return union(fin.translate((x, 0, 0)) for x in np.linspace(-size, size, 5))
    if kind == 3:
        return rod(size / 3, 0, reach, segments=12) + ball(size * 0.8, (0, 0, reach), 16)
    return rod(size, 0, reach * 0.7, segments=6) + rod(size / 2, 0, reach, size / 10, 16)


def figure(rng: Generator) -> RegionMesh:
    """Model a toy: a body and a head, with limbs and ears in mirrored pairs."""
    body = rng.uniform([0.5, 0.4, 0.45], [1.1, 0.7, 1.0])
    head, lean = rng.uniform(0.3, 0.6), rng.uniform(0, 1.1)
    neck = (body + head / 2) * [np.sin(lean), 0, np.cos(lean)]
    lumps = [ball(1).scale(tuple(body)), ball(head, neck)]
    lumps.append(_limb(neck, neck + head * np.array([rng.uniform(0.8, 1.6), 0, -0.2]), head / 2.5))
    floor, girth = -body[2] - rng.uniform(0, 0.5), rng.uniform(0.14, 0.28)
    legs = [
        (body * [x, 0.5, -0.4], np.array([x * body[0] + 0.1, body[1] * 0.7, floor]), girth)
        for x in (-0.55, 0.55)
    ]
    ear = neck + head * np.array([-0.2, rng.uniform(0.4, 1.2), rng.uniform(0.7, 1.8)])
    arm = body * [0.4, 1.6, rng.uniform(-0.4, 0.9)]
    for start, end, radius in [*legs, (neck, ear, head / 3), (body * [0, 0.5, 0.3], arm, girth)]:
        if rng.random() < 0.8:
            limb = _limb(start, end, radius)
            lumps.append(limb + limb.mirror((0, 1, 0)))
    return _blend(lumps)


def blob(rng: Generator) -> RegionMesh:
    lumps, centre = [], np.zeros(3)
    for _ in range(rng.integers(3, 8)):
        lump = ball(1).scale(tuple(rng.uniform(0.3, 0.9, 3))).rotate(tuple(rng.uniform(0, 180, 3)))
        lumps.append(lump.translate(tuple(centre)))
        step = rng.normal(size=3)
        centre = centre + 0.58 * step / np.linalg.norm(step)
    return _blend(lumps)


def fruit(rng: Generator) -> RegionMesh:
    """Model a fruit, anywhere between an apple, a pear and a banana."""
    angle = np.linspace(0.12, np.pi - 0.12, 22)
    along, length = -np.cos(angle), rng.uniform(0.9, 4)
    radius = np.sin(angle) ** 0.8 * (1 + rng.uniform(0, 0.4) * along)
    path = np.column_stack([length * along, 0.3 * (length - 0.9) * along**2, 0 * along])
    vertices, faces = triangles(tube(path, radius, 20))
    return vertices, faces, (np.abs(vertices[:, 0]) > 0.97 * length).astype(int)


def rag(rng: Generator) -> RegionMesh:
    """Model crumpled cloth, paper or a bag."""
    vertices, faces = triangles(ball(1, steps=56))
    swell = np.ones(len(vertices))
    for frequency in np.geomspace(1.5, 7, 10):
        wave = np.sin(vertices @ rng.normal(size=3) * frequency + rng.uniform(0, 7))
        swell += (np.abs(wave) - 0.64) * 0.45 / frequency
    stripes = np.sin(vertices @ rng.normal(size=3) * 4) > 0.4
    return vertices * swell[:, None] * rng.uniform([1, 0.6, 0.2], [1, 1, 0.7]), faces, 1 * stripes


def _limb(start: Array, end: Array, radius: float) -> Manifold:
    return Manifold.batch_hull([ball(radius * 1.2, start, 12), ball(radius, end, 12)])


def _blend(lumps: list[Manifold]) -> RegionMesh:
    """Join the lumps and smooth their seams. A vertex's region is the lump nearest to it."""
    solid = union(lumps)
    edge = float(np.sqrt(solid.surface_area() / 500))
    vertices, faces = triangles(solid.refine_to_length(edge))
    samples = [triangles(lump.refine_to_length(edge))[0] for lump in lumps]
    regions = np.argmin([KDTree(points).query(vertices)[0] for points in samples], axis=0)
    edges = (faces.ravel(), np.roll(faces, 1, axis=1).ravel())
    neighbours = coo_matrix((np.ones(faces.size), edges)).tocsr()
    for _ in range(6):
        vertices = (vertices + neighbours @ vertices / np.bincount(edges[0])[:, None]) / 2
    return vertices, faces, regions
