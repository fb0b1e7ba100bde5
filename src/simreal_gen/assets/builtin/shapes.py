"""The fixed set of clutter shapes: several draws from each family, some plain and some painted."""

import zlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from simreal_gen.assets.builtin import goods, organic
from simreal_gen.assets.builtin.labels import label, palette
from simreal_gen.assets.builtin.solids import triangles
from simreal_gen.assets.normals import SCAN_CREASE_DEG
from simreal_gen.assets.prepared import prepare
from simreal_gen.assets.store import Arrays
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear

# Each family with its number of shapes.
_PRINTED = {goods.carton: 8, goods.can: 5, goods.bottle: 6}
_MADE = {goods.cup: 4, goods.bowl: 3, goods.jug: 3, goods.tape_roll: 3, goods.open_box: 3}
_MADE |= {goods.keypad: 3, goods.screwdriver: 2, goods.hammer: 2, goods.pliers: 2, goods.cable: 4}
_MADE |= {goods.spring: 2, goods.offcut: 3, goods.cut_plate: 3, goods.machine: 16}
_ORGANIC = {organic.figure: 12, organic.blob: 6, organic.fruit: 3, organic.rag: 3}
_CREASE_DEG = 32.0  # rounded edges turn in steps of up to 30 degrees
_COARSE_CREASE_DEG = 50.0  # for tubes of few sides, which must still look round
_COARSE = (goods.cable, goods.spring, goods.pliers, goods.cup, goods.jug)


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


def _assemble(solids: goods.Regions) -> organic.Sculpt:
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
