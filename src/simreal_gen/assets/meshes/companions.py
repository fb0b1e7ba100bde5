"""Finds the files that a mesh file refers to (materials, images, buffers), and parses MTL."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from simreal_gen.assets.meshes.checks import MAX_XML_TAGS, unit_range
from simreal_gen.assets.meshes.step.members import first_file, is_step, member_files
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import decode, parse_xml

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
# One of the options before a map's name, as in `map_Kd -s 2 2 -clamp on wood grain.png`.
_OPTION = re.compile(rf"-(?:([ost]|mm)((?:\s+{_NUMBER}){{1,3}})|([a-z]+)\s+(\S+))\s+")


@dataclass(frozen=True)
class MtlMap:
    name: str  # a key of `Companions.files`
    scale: tuple[float, ...] = (1, 1)
    offset: tuple[float, ...] = (0, 0)
    base_and_gain: tuple[float, ...] = (0, 1)
    clamp: bool = False


@dataclass
class MtlMaterial:
    color: Array | None = None  # (3,), linear
    map_tint: Array | None = None  # (3,), linear: what the map is multiplied by
    map: MtlMap | None = None
    opacity_map: MtlMap | None = None
    opacity: float = 1.0


@dataclass
class Companions:
    """The files that a mesh file refers to, by their names as written. A missing one is None."""

    files: dict[str, Path | None] = field(default_factory=dict)
    materials: dict[str, MtlMaterial] = field(default_factory=dict)
    textures: list[str] = field(default_factory=list)  # a PLY file's, in the order of its numbers


def find_companions(path: Path, data: bytes) -> Companions:
    """Find the files that a mesh file refers to. A damaged file refers to none."""
    suffix = path.suffix.lower()
    if suffix == ".obj":
        return _of_obj(path, decode(data))
    if suffix == ".ply":
        header = decode(data.partition(b"end_header")[0]).partition("end_header")[0]
        names = re.findall(r"(?im)^[ \t]*comment\s+texturefile[ \t]+(.*\S)", header)
        return Companions({name: _locate(path.parent, name) for name in names}, textures=names)
    if suffix in (".gltf", ".glb", ".dae"):
        uris = _collada_uris(data) if suffix == ".dae" else _gltf_uris(data)
        return Companions({uri: _locate(path.parent, unquote(uri)) for uri in uris})
    return Companions(member_files(path, data) if is_step(path.name) else {})


def gltf_header(data: bytes) -> dict:
    """Parse the JSON part of a .gltf or .glb file."""
    if data[:4] == b"glTF":
        data = data[20 : 20 + int.from_bytes(data[12:16], "little")]
    # The specification lets an index be written as 1.0.
    return json.loads(
        decode(data), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x
    )


def _gltf_uris(data: bytes) -> list[str]:
    try:
        header = gltf_header(data)
        uris = [item.get("uri") for item in header.get("buffers", []) + header.get("images", [])]
        return [uri for uri in uris if uri and not uri.startswith("data:")]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return []


def _collada_uris(data: bytes) -> list[str]:
    with suppress(SimrealError):
        images = parse_xml(decode(data), "", MAX_XML_TAGS).iter("image")
        return [uri for image in images if (uri := image.findtext("init_from", "").strip())]
    return []


def _of_obj(path: Path, text: str) -> Companions:
    found, own = Companions(), f"{path.stem}.mtl"
    lines = re.findall(r"\n[ \t]*mtllib[ \t]+(.*\S)", "\n" + join_lines(text))
    if not lines and "usemtl" in text and _locate(path.parent, own):
        lines = [own]
    for line in lines:
        # One name with spaces in it, or several names.
        for name in re.split(r"(?i)(?<=\.mtl)\s+", re.sub(r"(?i)(?<=\.mtl)\s+#.*", "", line)):
            # Renaming both files leaves the old name inside the OBJ.
            mtl = found.files[name] = _locate(path.parent, name) or _locate(path.parent, own)
            if mtl:
                materials = _parse_mtl(decode(mtl.read_bytes()))
                # The first library that has a name counts.
                found.materials = materials | found.materials
                maps = (m for each in materials.values() for m in (each.map, each.opacity_map) if m)
                found.files |= {each.name: _locate(mtl.parent, each.name) for each in maps}
    return found


def _locate(folder: Path, name: str) -> Path | None:
    """Find a file whose name may have backslashes, another case or another machine's path."""
    last = re.split(r"[\\/]", name.strip('"'))[-1]
    return first_file(folder, name.strip('"'), last, f"textures/{last}")


def join_lines(text: str) -> str:
    """Join each line that ends in a backslash to the next, unless it is a comment."""
    if "\\" not in text:
        return text
    return re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*#.*", "#", text))


def _parse_mtl(text: str) -> dict[str, MtlMaterial]:
    """Parse each material, by its name."""
    statements: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for line in join_lines(text).split("\n"):
        word, rest = [*line.strip().split(None, 1), "", ""][:2]
        if word.lower() == "newmtl":
            current = statements[" ".join(rest.split())] = {}
        else:
            current[word.lower()] = rest
    match = re.search(r"(?im)^#.*\b(blender|sketchup)", text[:500])
    author = match[1].lower() if match else ""
    return {name: _material(each, author) for name, each in statements.items()}


def _material(statements: dict[str, str], author: str) -> MtlMaterial:
    material = MtlMaterial(
        map=_map(statements.get("map_kd", "")), opacity_map=_map(statements.get("map_d", ""))
    )
    # A spectral or XYZ colour is none.
    if (values := _numbers(statements.get("kd", ""))) and statements["kd"][0] not in "sx":
        color = unit_range(np.array(values[:3] if len(values) >= 3 else values[:1] * 3))
        material.color = color if author == "blender" else srgb_to_linear(color)
        # Beside a map, exporters fill in some grey, and these two a stand-in for the map.
        if np.ptp(color) and not author:
            material.map_tint = material.color
    if values := _numbers(statements.get("d", "")):
        material.opacity = float(values[0] > 0)
    elif values := _numbers(statements.get("tr", "")):
        material.opacity = 1 - values[0]
    return material


def _map(text: str) -> MtlMap | None:
    options, at = {}, 0
    while option := _OPTION.match(text, at):
        options[option[1] or option[3]], at = option[2] or option[4], option.end()

    def pair(name: str, *defaults: float) -> tuple[float, ...]:
        values = _numbers(options.get(name, ""))
        return (*values, *defaults[len(values) :])[:2]

    name = re.sub(r"(\.\w+)\s+#.*", r"\1", text[at:])
    clamp = options.get("clamp") == "on"
    return MtlMap(name, pair("s", 1, 1), pair("o", 0, 0), pair("mm", 0, 1), clamp) if name else None


def _numbers(text: str) -> list[float]:
    return [float(word.replace(",", ".")) for word in re.findall(_NUMBER, text.partition("#")[0])]
