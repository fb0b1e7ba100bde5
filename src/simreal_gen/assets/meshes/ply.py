"""Reads PLY, as text or as binary in either byte order."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simreal_gen.assets.meshes import checks
from simreal_gen.assets.meshes.checks import parse_numbers, take, unit_range
from simreal_gen.assets.meshes.pieces import MeshPiece, strip_triangles, triangulate
from simreal_gen.assets.meshes.source import Source
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.storage.text import decode

# The other types go by NumPy's own names, as `uint8` does.
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_BYTE_ORDERS = {"ascii": "text", "binary_little_endian": "little", "binary_big_endian": "big"}
_COLORS = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
_UVS = ("texture_u texture_v", "u v", "s t", "texture_s texture_t")
_MISMATCH = "it is cut short or does not match its header"


class _Types(NamedTuple):
    """A property's type in the header, and how its values and a list's length are stored."""

    declared: np.dtype
    value: np.dtype
    length: np.dtype | None


@dataclass
class _Element:
    count: int
    types: dict[str, _Types] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)  # a list's rows follow one another
    lengths: dict[str, Array] = field(default_factory=dict)

    def columns(self, *choices: str) -> Array | None:
        """Stack the first set of properties that the element has."""
        for names in map(str.split, choices):
            if self.values.keys() >= set(names):
                return np.column_stack([self.values[name] for name in names])
        return None

    def indices(self) -> tuple[Array, Array]:
        """Return the concatenated lists of vertex indices, and their lengths."""
        for name in self.lengths.keys() & {"vertex_indices", "vertex_index"}:
            return self.values[name].astype(np.int64), self.lengths[name]
        raise ValueError("its faces have no vertex_indices")


def read_ply(source: Source) -> Iterator[MeshPiece]:
    """Read faces and triangle strips. Each corner gets a vertex, as colours may be the faces'."""
    elements = _parse(source)
    vertex, face, strips = (elements.get(n, _Element(0)) for n in ("vertex", "face", "tristrips"))
    if not elements:
        return
    if (points := vertex.columns("x y z")) is None:
        raise ValueError("its vertices have no x, y and z")
    if strips.count:
        indices, lengths = strips.indices()
        indices = np.insert(indices, np.cumsum(lengths), -1)
        corners = indices[strip_triangles(indices != -1)]
        checks.check_triangles(source.path, len(corners))
        counts = np.full(len(corners), 3)
        yield from _pieces(source, points, vertex, _Element(0), corners.ravel(), counts)
    if face.count:
        indices, counts = face.indices()
        checks.check_triangles(source.path, int((counts - 2).sum()))
        yield from _pieces(source, points, vertex, face, indices, counts)


def _pieces(
    source: Source, points: Array, vertex: _Element, face: _Element, indices: Array, counts: Array
) -> Iterator[MeshPiece]:
    corners = take(points.astype(np.float64), indices)
    faces, polygon_of = triangulate(corners, counts)
    colors = uv = None
    if (stored := vertex.columns(*_COLORS)) is not None:
        colors = srgb_to_linear(unit_range(stored))[indices]
    elif (stored := face.columns(*_COLORS)) is not None:
        colors = srgb_to_linear(unit_range(stored)).repeat(counts, axis=0)
    mapped = np.ones(len(counts), bool)
    if "texcoord" in face.lengths:
        mapped, uv = face.lengths["texcoord"] > 0, np.zeros((len(corners), 2))
        if (face.lengths["texcoord"] != 2 * counts * mapped).any():
            raise ValueError("a face's texcoord does not have two numbers a corner")
        uv[mapped.repeat(counts)] = face.values["texcoord"].reshape(-1, 2)
    elif (stored := vertex.columns(*_UVS)) is not None:
        uv = stored[indices]
    names = source.companions.textures
    if names and uv is None:
        source.warnings.append(f"it has no texture coordinates, so {names[0]} is left out")
    numbers = face.values.get("texnumber", 0) if len(names) > 1 else 0
    numbers = np.where(mapped & (uv is not None) & (numbers < len(names)), numbers, -1).astype(int)
    for number in np.unique(numbers):
        image = source.image(names[number]) if number >= 0 else None
        its_faces = faces[numbers[polygon_of] == number]
        # Beside a texture, vertex colours are a coarse copy of it and not a factor.
        yield MeshPiece(corners, its_faces, None if image else colors, uv if image else None, image)


def _parse(source: Source) -> dict[str, _Element]:
    """Read all elements by name. A point cloud gives none."""
    data, text, lines = source.data, None, None
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n|\Z)", data)
    if end and re.search(rb"[\r\n][ \t]*format\s+binary", data[: end.start()]):
        body, elements = data[end.end() :], _parse_header(source, decode(data[: end.start()]))
    else:
        header, *rest = re.split(r"\n[ \t]*end_header", decode(data), maxsplit=1)
        elements = _parse_header(source, header if rest else "")
        text = rest[0].rstrip("\0\x1a")
    if not any(elements[name].count for name in elements.keys() & {"face", "tristrips"}):
        return {}
    if text is not None:  # from here on, a binary file whose every value is a float64
        body, widths = parse_numbers(text).tobytes(), map(len, map(str.split, text.split("\n")))
        lines = 8 * np.cumsum([0, *filter(None, widths)])
    at = row = 0
    for element in elements.values():
        if element.count * len(element.types) > len(body):
            raise ValueError(_MISMATCH)
        if element.count and element.types:
            # MeshLab writes values that its header lacks, so a row ends with its line.
            if lines is not None and len(lines) == sum(e.count for e in elements.values()) + 1:
                bounds = lines[row : row + element.count + 1]
            else:
                bounds = _row_bounds(element, body, at)
            _read_rows(element, body, bounds)
            at, row = int(bounds[-1]), row + element.count
    if body[at:].strip(b"\0\x1a \r\n"):
        raise ValueError("it holds more than its header counts")
    return elements


def _parse_header(source: Source, header: str) -> dict[str, _Element]:
    order, elements, element = None, {}, _Element(0)
    for line in header.lower().split("\n"):
        match line.split():
            case ["format", name, *_]:
                order = _BYTE_ORDERS.get(name)
            case ["element", name, count] if count.isdecimal() and name not in elements:
                element = elements[name] = _Element(int(count))
            case ["property", "list", length, kind, name] if name not in element.types:
                stored = _dtype(kind, order), _dtype(length, order)
                element.types[name] = _Types(_dtype(kind), *stored)
            case ["property", kind, name] if name not in element.types:
                element.types[name] = _Types(_dtype(kind), _dtype(kind, order), None)
            case ["element" | "property", *_]:
                raise ValueError(f"its header has the line '{line.strip():.80}'")
    if order is None or not header.lstrip().lower().startswith("ply"):
        raise ValueError("it has no whole PLY header")
    checks.check_triangles(source.path, elements.get("face", _Element(0)).count)
    checks.check_vertices(source.path, max((each.count for each in elements.values()), default=0))
    return elements


def _dtype(name: str, order: str | None = None) -> np.dtype:
    if name not in _TYPES and not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)", name):
        raise ValueError(f"its header has the unknown type '{name:.20}'")
    dtype = np.dtype("f8" if order == "text" else _TYPES.get(name, name))
    return dtype.newbyteorder(">") if order == "big" else dtype


def _row_bounds(element: _Element, body: bytes, at: int) -> Array:
    """Find the byte at which each row starts, and the end of the last."""
    steps = [
        (n if n is None else _struct(n), kind.itemsize) for _, kind, n in element.types.values()
    ]

    def row_end(at: int) -> int:
        for length, size in steps:
            if length is None:
                at += size
                continue
            count = length.unpack_from(body, at)[0] if at + length.size <= len(body) else -1
            if not 0 <= count < 2**31:
                raise ValueError(_MISMATCH)
            at += length.size + size * int(count)
        return at

    # Most often all rows are as long as the first, which saves walking through them.
    bounds = at + (row_end(at) - at) * np.arange(element.count + 1)
    with suppress(ValueError):
        if (_fields(element, body, bounds)[1] == bounds[1:]).all():
            return bounds
    return np.array([at, *(at := row_end(at) for _ in range(element.count))])


def _struct(kind: np.dtype) -> struct.Struct:
    # NumPy's long has 8 bytes, and struct's has 4.
    return struct.Struct((kind.str[0] + kind.char).translate(str.maketrans("|lL", "<qQ")))


def _fields(element: _Element, body: bytes, bounds: Array) -> tuple[list[Array], Array]:
    """Find the byte at which each property's values start in each row, and where rows end."""
    starts, at = [], bounds[:-1]
    for name, (_, kind, length) in element.types.items():
        counts = np.ones(1, int)
        if length is not None:
            counts = element.lengths[name] = _at(body, length, at).astype(np.int64)
            at = at + length.itemsize
        starts.append(at)
        at = at + kind.itemsize * counts
        if counts.min() < 0 or counts.max() > len(body) or (at > bounds[1:]).any():
            raise ValueError(_MISMATCH)
    return starts, at


def _read_rows(element: _Element, body: bytes, bounds: Array) -> None:
    starts = _fields(element, body, bounds)[0]
    for (name, (declared, kind, _)), at in zip(element.types.items(), starts, strict=True):
        if (counts := element.lengths.get(name)) is not None:
            if counts.sum() > 6 * checks.MAX_TRIANGLES:
                raise ValueError(f"it has over the limit of {checks.MAX_TRIANGLES:,} triangles")
            first = at - (np.cumsum(counts) - counts) * kind.itemsize
            at = first.repeat(counts) + np.arange(counts.sum()) * kind.itemsize
        values = _at(body, kind, at)
        element.values[name] = values.astype(declared if declared.kind == "f" else np.int64)
        if declared.kind != "f" and (element.values[name] != values).any():
            raise ValueError(f"its header calls {name} a whole number, and it is none")


def _at(body: bytes, kind: np.dtype, starts: Array) -> Array:
    """Read the value that starts at each of these bytes."""
    if starts.size and starts.max() + kind.itemsize > len(body):
        raise ValueError(_MISMATCH)
    return np.ndarray(max(len(body) - kind.itemsize + 1, 0), kind, body, strides=1)[starts]
