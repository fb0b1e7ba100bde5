"""Reads Wavefront OBJ."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from simreal_gen.assets.meshes import checks
from simreal_gen.assets.meshes.checks import parse_numbers, take, unit_range
from simreal_gen.assets.meshes.companions import MtlMaterial, join_lines
from simreal_gen.assets.meshes.pieces import CLAMP, REPEAT, UNPAINTED, MeshPiece, triangulate
from simreal_gen.assets.meshes.source import Opacity, Source, hidden_materials
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.text import decode

_MIN_VALUES = {"v": 3, "vt": 1, "f": 3, "fo": 3}
_REFUSED = {"surf": "a free-form surface", "call": "a call of another file"}


@dataclass
class _Statements:
    """The parsed `v`, `vt`, `f` and `usemtl` lines of a file, with their numbers still as text."""

    points: list[str] = field(default_factory=list)
    point_widths: list[int] = field(default_factory=list)
    uvs: list[str] = field(default_factory=list)
    faces: list[str] = field(default_factory=list)
    # For each face in turn: its corners, the points and the UVs before it, and its material.
    face_numbers: list[int] = field(default_factory=list)
    materials: dict[str, int] = field(default_factory=lambda: {"": 0})


def read_obj(source: Source) -> Iterator[MeshPiece]:
    """Read one piece for each material. Lines and curves have no surface, and are skipped."""
    text = decode(source.data)
    checks.check_triangles(source.path, text.count("\nf "))
    checks.check_vertices(source.path, text.count("\nv "))
    found = _parse(source, join_lines(text.removesuffix("\0")))
    counts, points_before, uvs_before, material_of = np.reshape(found.face_numbers, (-1, 4)).T
    checks.check_triangles(source.path, triangles := int((counts - 2).sum()))
    stated = re.search(r"(?m)^# Faces: (\d{1,12})$", text[:1000])  # as MeshLab writes
    if stated and triangles < int(stated[1]):
        raise ValueError(f"it is cut short: it has {triangles} of the '{stated[0]}' in its header")
    if not found.faces:
        return
    points, colors = _points(found)
    words = " ".join(found.faces)
    point_of = _indices(re.sub(r"/\S*", "", words), points_before.repeat(counts))
    corners = take(points, point_of)
    faces, polygon_of = triangulate(corners, counts)
    materials = _materials(source, found, np.unique(material_of))
    uv = np.full((len(corners), 2), np.nan)
    if found.uvs and any(each.map or each.opacity_map for each in materials.values()):
        second = " ".join([index or "0" for index in re.findall(r"[^ /]+/?([^ /]*)\S*", words)])
        uv_of = _indices(second, uvs_before.repeat(counts))
        stored = parse_numbers(" ".join(found.uvs)).reshape(-1, 2)
        uv[uv_of != -1] = np.nan_to_num(take(stored, uv_of[uv_of != -1], "texture coordinate"))
    # Faces that lack texture coordinates are apart from those that have them.
    kinds = 2 * material_of[polygon_of] + np.isnan(uv[faces, 0]).any(axis=1)
    order = np.argsort(kinds, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        if material := materials.get(kinds[chosen[0]] // 2):
            at = faces[chosen].ravel()
            its_colors = None if colors is None else colors[point_of[at]]
            yield _piece(source, material, corners[at], uv[at], its_colors)


def _parse(source: Source, text: str) -> _Statements:
    found, material = _Statements(), 0
    for number, line in enumerate(text.split("\n"), start=1):
        if "#" in line and "usemtl" not in line:
            line = line.partition("#")[0]
        word, *values = line.split() or [""]
        if len(values) < _MIN_VALUES.get(word, 0):
            raise ValueError(f"line {number} is cut short")
        if word == "v":
            found.points.append(" ".join(values))
            found.point_widths.append(len(values))
        elif word == "vt":
            found.uvs.append(f"{values[0]} {values[1] if len(values) > 1 else 0}")
        elif word in ("f", "fo"):
            found.faces.append(" ".join(values))
            found.face_numbers += len(values), len(found.points), len(found.uvs), material
        elif word == "usemtl":
            material = found.materials.setdefault(" ".join(values), len(found.materials))
        elif word in _REFUSED:
            raise source.refusal(f"{_REFUSED[word]} in line {number}")
        elif "\0" in word:
            raise ValueError(f"line {number} is damaged")
    return found


def _points(found: _Statements) -> tuple[Array, Array | None]:
    """Return (V, 3) positions, and linear colours with NaN where a vertex has none."""
    values, widths = parse_numbers(" ".join(found.points)), np.array(found.point_widths, int)
    at = (np.cumsum(widths) - widths)[:, None] + np.arange(3)
    if not (painted := widths >= 6).any():
        return values[at], None
    colors = np.full(at.shape, np.nan)
    colors[painted] = srgb_to_linear(unit_range(values[at[painted] + 3]))
    return values[at], colors


def _indices(text: str, count_before: Array) -> Array:
    """Parse indices and make them zero-based. A negative one counts back from its face's line."""
    indices = parse_numbers(text, int)
    if len(indices) != len(count_before) or (indices < -count_before).any():
        raise ValueError("a face names a vertex that does not exist")
    return np.where(indices < 0, indices + count_before, indices - 1)


def _materials(source: Source, found: _Statements, used: Array) -> dict[int, MtlMaterial]:
    """Return the materials that can be seen, by their numbers."""
    library, all_names = source.companions.materials, list(found.materials)
    names = {number: all_names[number] for number in used.tolist()}
    if names == {0: ""} and len(library) == 1:
        names = {0: next(iter(library))}
    elif names == {0: ""} and library and "" not in library:
        source.warnings.append("no `usemtl` says which of its materials to use, so none is")
    for number, name in names.items():
        names[number] = name if name in library else name.partition(" #")[0]
    # The last two are what Blender writes for no material.
    lacking = set(names.values()) - library.keys() - {"", "None", "(null)"}
    if lacking and any(source.companions.files.values()):
        source.warnings.append(f"its MTL file lacks the material {listing(sorted(lacking), 3)}")
    materials = {name: library.get(name, MtlMaterial()) for name in names.values()}
    hidden = hidden_materials(source, {name: each.opacity for name, each in materials.items()})
    return {number: materials[name] for number, name in names.items() if name not in hidden}


def _piece(
    source: Source, material: MtlMaterial, corners: Array, uv: Array, colors: Array | None
) -> MeshPiece:
    """Make a coloured piece. As in most viewers, textures beat vertex colours, which beat Kd."""
    piece = MeshPiece(corners, np.arange(len(corners)).reshape(-1, 3), tint=material.color)
    color_map, opacity_map = material.map, material.opacity_map
    placing = color_map or opacity_map
    if placing and np.isnan(uv).any():
        source.warnings.append(f"faces without texture coordinates do not get {placing.name}")
    elif placing:
        # 3ds Max names the colour map here too, and means its alpha channel or nothing.
        name, holes = (each.name if each else None for each in (color_map, opacity_map))
        opacity = Opacity(holes, may_be_grey=holes != name) if holes else None
        if image := source.image(name, opacity):
            if placing.base_and_gain != (0, 1):
                base, gain = placing.base_and_gain
                levels = np.clip(255 * base + gain * np.arange(256), 0, 255).round().astype(int)
                image = image.point([*levels.tolist() * 3, *range(256)][: 256 * len(image.mode)])
            uv = uv * placing.scale + placing.offset
            piece = replace(piece, uv=uv, image=image, wrap=CLAMP if placing.clamp else REPEAT)
            if source.image(name):
                return replace(piece, tint=material.map_tint)
    if colors is None or np.isnan(colors).all():
        return piece
    unpainted = UNPAINTED if material.color is None else material.color
    return replace(piece, colors=np.where(np.isnan(colors), unpainted, colors), tint=None)
