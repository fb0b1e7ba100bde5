"""Reads STL, as text or binary."""

import re
from collections.abc import Iterator

import numpy as np

from simreal_gen.assets.meshes.checks import check_triangles, parse_numbers
from simreal_gen.assets.meshes.pieces import MeshPiece
from simreal_gen.assets.meshes.source import Source
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.storage.text import decode

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("color", "<u2")])
_TRAILER = re.compile(rb"[ -~\s]*[\0\x1a]*")  # text or padding after the last facet


def read_stl(source: Source) -> Iterator[MeshPiece]:
    """Read all facets, also those that a binary file's header does not count."""
    data = source.data
    count = int.from_bytes(data[80:_HEADER_BYTES], "little")
    # Many binary files also begin with "solid", but their numbers hold bytes that text lacks.
    start = decode(data[:512]).lstrip().lower()
    exact = len(data) == _HEADER_BYTES + _FACET.itemsize * count
    is_text = start.startswith("solid") and ("\0" not in start or "facet normal" in start)
    corners, colors = (_text(source), None) if is_text and not exact else _binary(source, count)
    yield MeshPiece(corners, np.arange(len(corners)).reshape(-1, 3), colors)


def _binary(source: Source, count: int) -> tuple[Array, Array | None]:
    data = source.data
    held, rest = divmod(max(len(data) - _HEADER_BYTES, 0), _FACET.itemsize)
    if held < count or len(data) < _HEADER_BYTES:
        cause = f"its header counts {count:,} facets, and it holds {held:,}"
        raise ValueError(f"it is cut short, or is no STL file: {cause}")
    if held > count and not _TRAILER.fullmatch(data, _HEADER_BYTES + _FACET.itemsize * count):
        if not _TRAILER.fullmatch(data, len(data) - rest):
            raise ValueError(f"its header counts {count:,} facets, but more follow and break off")
        count = held
    check_triangles(source.path, count)
    facets = np.frombuffer(data, _FACET, count, _HEADER_BYTES)
    colors = _colors(data[:80], facets["color"])
    corners = facets["corners"].reshape(-1, 3).astype(np.float64)
    return corners, None if colors is None else srgb_to_linear(colors).repeat(3, axis=0)


def _colors(header: bytes, words: Array) -> Array | None:
    """Decode each facet's sRGB colour, from the 15 bits of Materialise Magics or of VisCAM."""
    flagged, levels = words >> 15 == 1, (words[:, None] >> np.array([0, 5, 10]) & 31) / 31
    if whole := re.search(rb"(?s)COLOR=(...)", header):
        own = ~flagged & words.any()
        colors = np.where(own[:, None], levels, np.array(list(whole[1])) / 255)
    elif flagged.any() and (words >> 8 != words & 255).any():  # and is no filler, as 0xCCCC
        colors = np.where(flagged[:, None], levels[:, ::-1], 0.8)
    else:
        return None
    # CAD programs write some grey for a part that nobody has painted.
    return colors if colors.size and np.ptp(colors) else None


def _text(source: Source) -> Array:
    text = decode(source.data).lower()
    if text.rfind("endsolid") <= text.rfind("endfacet"):
        raise ValueError("it is cut short before 'endsolid'")
    check_triangles(source.path, text.count("endfacet"))
    # Solids' names may hold any word, "vertex" too.
    text = re.sub(r"solid.*", "", text)
    corners = parse_numbers(" ".join(re.findall(r"vertex(\s+\S+\s+\S+\s+\S+)", text)))
    facets = {text.count("loop") / 2, text.count("facet") / 2, text.count("vertex") / 3}
    if facets != {len(corners) / 9}:
        raise ValueError("some facets are damaged, or have other than three vertices")
    return corners.reshape(-1, 3)
