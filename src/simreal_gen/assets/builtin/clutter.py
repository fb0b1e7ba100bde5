"""The fixed set of clutter shapes: several draws from each family, some plain and some painted."""

import colorsys
import zlib
from collections.abc import Iterator
from string import ascii_letters, digits

import cv2
import numpy as np
from numpy.random import Generator

from simreal_gen.assets.builtin import clutter_families
from simreal_gen.assets.builtin.solids import triangles
from simreal_gen.assets.meshes.prepare import SCAN_CREASE_DEG, prepare
from simreal_gen.assets.store import Arrays
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear

_LABEL_PX = 192


# The number of shapes of each family. The first three bear printed labels.
_COUNTS = {"carton": 8, "can": 5, "bottle": 6, "cup": 4, "bowl": 3, "jug": 3, "tape_roll": 3}
_COUNTS |= {"open_box": 3, "keypad": 3, "screwdriver": 2, "hammer": 2, "pliers": 2, "cable": 4}
_COUNTS |= {"spring": 2, "offcut": 3, "cut_plate": 3, "machine": 16}
_COUNTS |= {"figure": 12, "blob": 6, "fruit": 3, "rag": 3}
_PRINTED = ("carton", "can", "bottle")
_CREASE_DEG = 32.0  # rounded edges turn in steps of up to 30 degrees
# Tubes of few sides must still look round, and organic shapes smooth.
_OTHER_CREASES_DEG = dict.fromkeys(("cable", "spring", "pliers", "cup", "jug"), 50.0)
_OTHER_CREASES_DEG |= dict.fromkeys(("figure", "blob", "fruit", "rag"), SCAN_CREASE_DEG)


def model_shapes() -> Iterator[tuple[str, Arrays]]:
    """Yield each shape's name and prepared arrays, centred and of diameter 1."""
    for family, count in _COUNTS.items():
        for number in range(1, count + 1):
            name = f"{family}_{number}"
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            shape = getattr(clutter_families, family)(rng)
            vertices, faces, regions = _assemble(shape) if isinstance(shape, list) else shape
            is_plain = number % 2 == 0  # and so takes a new material in each scene
            if family in _PRINTED and not is_plain:
                arrays = _printed(vertices, faces, regions, rng)
            else:
                colors = None if is_plain else _paint(regions, rng)
                crease_deg = _OTHER_CREASES_DEG.get(family, _CREASE_DEG)
                arrays = prepare(vertices, faces, colors, crease_deg=crease_deg)
            yield name, _normalised(arrays)


def _assemble(solids: clutter_families.Regions) -> clutter_families.RegionMesh:
    meshes = [triangles(solid) for solid in solids]
    counts = [len(vertices) for vertices, _ in meshes]
    starts = np.cumsum(counts) - counts
    faces = np.concatenate([faces + at for (_, faces), at in zip(meshes, starts, strict=True)])
    vertices = np.concatenate([vertices for vertices, _ in meshes])
    return vertices, faces, np.repeat(np.arange(len(counts)), counts)


def _paint(regions: Array, rng: Generator) -> Array:
    """Colour vertices by region: region 0 gets one colour, and the rest share two others."""
    inks = np.r_[0, rng.integers(1, 3, regions.max())]
    return srgb_to_linear(_palette(rng, 3))[inks[regions]]


def _printed(vertices: Array, faces: Array, regions: Array, rng: Generator) -> Arrays:
    """Project a label onto the first region from each side. Other regions take one texel."""
    corners = ((vertices - vertices.min(axis=0)) / np.ptp(vertices, axis=0))[faces]
    facing = np.abs(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))
    kept = np.array([[1, 2], [0, 2], [0, 1]])[facing.argmax(axis=1)]
    uv = 0.02 + 0.96 * np.take_along_axis(corners, kept[:, None, :], axis=2)
    uv[regions[faces[:, 0]] > 0] = rng.uniform(0.1, 0.9, 2)
    apart = np.arange(faces.size).reshape(-1, 3)
    arrays = prepare(vertices[faces.ravel()], apart, None, uv.reshape(-1, 2), _CREASE_DEG)
    return {**arrays, "texture": _label(rng)}


def _normalised(arrays: Arrays) -> Arrays:
    vertices = arrays["vertices"]
    centred = vertices - (vertices.min(axis=0) + vertices.max(axis=0)) / 2
    return {**arrays, "vertices": centred / arrays["diameter"], "diameter": np.array(1.0)}


def _palette(rng: Generator, count: int) -> Array:
    """Draw (count, 3) sRGB colours from 0 to 1. As on real products, many are neutral."""
    vivid = rng.uniform([0, 0.45, 0.35], [1, 0.95, 0.92], (count, 3))
    neutral = np.column_stack(
        [vivid[:, 0], np.full(count, 0.04), rng.choice([0.14, 0.55, 0.9], count)]
    )
    chosen = np.where(rng.random((count, 1)) < 0.4, neutral, vivid)
    return np.array([colorsys.hsv_to_rgb(*color) for color in chosen])


def _label(rng: Generator) -> Array:
    """Draw a uint8 (H, W, 3) label: bands, badges, lettering and a bar code."""
    inks = (_palette(rng, 5) * 255).astype(int).tolist()
    image = np.full((_LABEL_PX, _LABEL_PX, 3), inks[0], np.uint8)
    for ink in inks[1:]:
        x, y, width, height = rng.integers([0, 0, 12, 8], [_LABEL_PX, _LABEL_PX, 60, 45]).tolist()
        if rng.random() < 0.5:
            image[y : y + height] = ink
        else:
            cv2.ellipse(image, (x, y), (width, height), 0, 0, 360, ink, -1, cv2.LINE_AA)
    for y in range(28, _LABEL_PX, 24):
        word = "".join(rng.choice(list(ascii_letters + digits + "   "), rng.integers(4, 18)))
        at, ink = (int(rng.integers(4, 70)), y), inks[rng.integers(1, 5)]
        scale = float(rng.choice([0.3, 0.45, 0.8]))
        cv2.putText(
            image, word, at, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, 1 + (scale > 0.5), cv2.LINE_AA
        )
    x, y = rng.integers(8, _LABEL_PX - 48, 2)
    image[y : y + 22, x : x + 40] = rng.choice([20, 235], 40)[:, None]
    return image
