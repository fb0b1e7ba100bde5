"""The fixed set of clutter shapes: several draws from each family, some plain and some painted."""

import colorsys
import zlib
from collections.abc import Callable, Iterator
from string import ascii_letters, digits

import cv2
import numpy as np
from manifold3d import Manifold
from numpy.random import Generator
from scipy.sparse import coo_matrix
from scipy.spatial import KDTree

from simreal_gen.assets.builtin import clutter_families as families
from simreal_gen.assets.builtin.solids import ball, triangles, tube, union
from simreal_gen.assets.meshes.prepare import SCAN_CREASE_DEG, prepare
from simreal_gen.assets.store import Arrays
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear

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


# MERGED Colours and printed labels for clutter shapes.
_SIZE_PX = 192


def palette(rng: Generator, count: int) -> Array:
    """(count, 3) sRGB colours from 0 to 1. As on real goods, many are black, grey or white."""
    vivid = rng.uniform([0, 0.45, 0.35], [1, 0.95, 0.92], (count, 3))
    neutral = np.column_stack(
        [vivid[:, 0], np.full(count, 0.04), rng.choice([0.14, 0.55, 0.9], count)]
    )
    chosen = np.where(rng.random((count, 1)) < 0.4, neutral, vivid)
    return np.array([colorsys.hsv_to_rgb(*color) for color in chosen])


def label(rng: Generator) -> Array:
    """uint8 (H, W, 3) packaging: bands, badges, lettering and a bar code."""
    inks = (palette(rng, 5) * 255).astype(int).tolist()
    image = np.full((_SIZE_PX, _SIZE_PX, 3), inks[0], np.uint8)
    for ink in inks[1:]:
        x, y, width, height = rng.integers([0, 0, 12, 8], [_SIZE_PX, _SIZE_PX, 60, 45]).tolist()
        if rng.random() < 0.5:
            image[y : y + height] = ink
        else:
            cv2.ellipse(image, (x, y), (width, height), 0, 0, 360, ink, -1, cv2.LINE_AA)
    for y in range(28, _SIZE_PX, 24):
        word = "".join(rng.choice(list(ascii_letters + digits + "   "), rng.integers(4, 18)))
        at, ink = (int(rng.integers(4, 70)), y), inks[rng.integers(1, 5)]
        scale = float(rng.choice([0.3, 0.45, 0.8]))
        cv2.putText(
            image, word, at, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, 1 + (scale > 0.5), cv2.LINE_AA
        )
    x, y = rng.integers(8, _SIZE_PX - 48, 2)
    image[y : y + 22, x : x + 40] = rng.choice([20, 235], 40)[:, None]
    return image


# Each family with its number of shapes.
_PRINTED = {families.carton: 8, families.can: 5, families.bottle: 6}
_MADE = {
    families.cup: 4,
    families.bowl: 3,
    families.jug: 3,
    families.tape_roll: 3,
    families.open_box: 3,
}
_MADE |= {
    families.keypad: 3,
    families.screwdriver: 2,
    families.hammer: 2,
    families.pliers: 2,
    families.cable: 4,
}
_MADE |= {families.spring: 2, families.offcut: 3, families.cut_plate: 3, families.machine: 16}
_ORGANIC = {figure: 12, blob: 6, fruit: 3, rag: 3}
_CREASE_DEG = 32.0  # rounded edges turn in steps of up to 30 degrees
_COARSE_CREASE_DEG = 50.0  # for tubes of few sides, which must still look round
_COARSE = (families.cable, families.spring, families.pliers, families.cup, families.jug)


def model_shapes() -> Iterator[tuple[str, Arrays]]:
    """Each shape's name and prepared arrays, centred and of diameter 1."""
    for family, count in (_PRINTED | _MADE).items():
        for name, rng, plain in _draws(family, count):
            vertices, faces, regions = _assemble(family(rng))
            crease_deg = _COARSE_CREASE_DEG if family in _COARSE else _CREASE_DEG
            if family in _PRINTED and not plain:
                yield name, _normalised(_printed(vertices, faces, regions, rng))
            else:
                colors = None if plain else _paint(regions, rng)
                yield name, _normalised(prepare(vertices, faces, colors, crease_deg=crease_deg))
    for sculpt, count in _ORGANIC.items():
        for name, rng, plain in _draws(sculpt, count):
            vertices, faces, regions = sculpt(rng)
            colors = None if plain else _paint(regions, rng)
            yield name, _normalised(prepare(vertices, faces, colors, crease_deg=SCAN_CREASE_DEG))


def _draws(family: Callable[..., object], count: int) -> Iterator[tuple[str, Generator, bool]]:
    """Every other shape is plain, and so takes a new material in each scene."""
    for number in range(1, count + 1):
        name = f"{family.__name__}_{number}"
        yield name, np.random.default_rng(zlib.crc32(name.encode())), number % 2 == 0


def _assemble(solids: families.Regions) -> Sculpt:
    meshes = [triangles(solid) for solid in solids]
    counts = [len(vertices) for vertices, _ in meshes]
    starts = np.cumsum(counts) - counts
    faces = np.concatenate([faces + at for (_, faces), at in zip(meshes, starts, strict=True)])
    vertices = np.concatenate([vertices for vertices, _ in meshes])
    return vertices, faces, np.repeat(np.arange(len(counts)), counts)


def _paint(regions: Array, rng: Generator) -> Array:
    """Three colours, of which the first region has one to itself."""
    inks = np.r_[0, rng.integers(1, 3, regions.max())]
    return srgb_to_linear(palette(rng, 3))[inks[regions]]


def _printed(vertices: Array, faces: Array, regions: Array, rng: Generator) -> Arrays:
    """Project a label onto the first region from each side. Other regions take one texel."""
    corners = ((vertices - vertices.min(axis=0)) / np.ptp(vertices, axis=0))[faces]
    facing = np.abs(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    kept = np.array([[1, 2], [0, 2], [0, 1]])[facing.argmax(axis=1)]
    uv = 0.02 + 0.96 * np.take_along_axis(corners, kept[:, None, :], axis=2)
    uv[regions[faces[:, 0]] > 0] = rng.uniform(0.1, 0.9, 2)
    apart = np.arange(faces.size).reshape(-1, 3)
    arrays = prepare(vertices[faces.ravel()], apart, None, uv.reshape(-1, 2), _CREASE_DEG)
    return {**arrays, "texture": label(rng)}


def _normalised(arrays: Arrays) -> Arrays:
    vertices = arrays["vertices"]
    centred = vertices - (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    return {**arrays, "vertices": centred / arrays["diameter"], "diameter": np.array(1.0)}
