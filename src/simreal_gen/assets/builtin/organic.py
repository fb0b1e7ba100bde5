"""Families of soft and grown things for clutter: each gives vertices, faces and vertex regions."""

import numpy as np
from manifold3d import Manifold
from numpy.random import Generator
from scipy.sparse import coo_matrix
from scipy.spatial import KDTree

from simreal_gen.assets.builtin.solids import ball, triangles, tube, union
from simreal_gen.core.arrays import Array

Sculpt = tuple[Array, Array, Array]  # vertices (V, 3), faces (F, 3), region of each vertex (V,)


def figure(rng: Generator) -> Sculpt:
    """A toy: a body and a head, with limbs and ears in mirrored pairs."""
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
    return _melt(lumps)


def blob(rng: Generator) -> Sculpt:
    lumps, centre = [], np.zeros(3)
    for _ in range(rng.integers(3, 8)):
        lump = ball(1).scale(tuple(rng.uniform(0.3, 0.9, 3))).rotate(tuple(rng.uniform(0, 180, 3)))
        lumps.append(lump.translate(tuple(centre)))
        step = rng.normal(size=3)
        centre = centre + 0.58 * step / np.linalg.norm(step)
    return _melt(lumps)


def fruit(rng: Generator) -> Sculpt:
    """From an apple to a pear or a banana."""
    angle = np.linspace(0.12, np.pi - 0.12, 22)
    along, length = -np.cos(angle), rng.uniform(0.9, 4)
    radius = np.sin(angle) ** 0.8 * (1 + rng.uniform(0, 0.4) * along)
    path = np.column_stack([length * along, 0.3 * (length - 0.9) * along**2, 0 * along])
    vertices, faces = triangles(tube(path, radius, 20))
    return vertices, faces, (np.abs(vertices[:, 0]) > 0.97 * length).astype(int)


def rag(rng: Generator) -> Sculpt:
    """Crumpled cloth, paper or a bag."""
    vertices, faces = triangles(ball(1, steps=56))
    swell = np.ones(len(vertices))
    for frequency in np.geomspace(1.5, 7, 10):
        wave = np.sin(vertices @ rng.normal(size=3) * frequency + rng.uniform(0, 7))
        swell += (np.abs(wave) - 0.64) * 0.45 / frequency
    stripes = np.sin(vertices @ rng.normal(size=3) * 4) > 0.4
    return vertices * swell[:, None] * rng.uniform([1, 0.6, 0.2], [1, 1, 0.7]), faces, 1 * stripes


def _limb(start: Array, end: Array, radius: float) -> Manifold:
    return Manifold.batch_hull([ball(radius * 1.2, start, 12), ball(radius, end, 12)])


def _melt(lumps: list[Manifold]) -> Sculpt:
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
