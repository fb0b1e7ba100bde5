"""The other files that a mesh file names: materials, images and buffers."""

import codecs
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from simreal_gen.assets.formats.step_members import is_step, member_files
from simreal_gen.core.arrays import Rgb
from simreal_gen.core.text import decode
from simreal_gen.core.walk import follow

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# `map_Kd -s 2 2 -clamp on wood grain.png`: options with their values, then the name.
_MAP_OPTIONS = re.compile(r"^(?:-[a-z]+(?:\s+(?:on|off|[rgbmlz]|[-+]?[\d.]+)(?=\s))+\s+)*")


@dataclass
class MtlMaterial:
    color: Rgb | None = None  # sRGB
    image: str | None = None  # a key of `Companions.files`


@dataclass
class Companions:
    """`files` maps each name, as it is written, to the file found for it or to None."""

    files: dict[str, Path | None] = field(default_factory=dict)
    materials: dict[str, MtlMaterial] = field(default_factory=dict)


def find_companions(path: Path, data: bytes) -> Companions:
    """Look for what the mesh file with these bytes names. A damaged file names nothing."""
    suffix = path.suffix.lower()
    if suffix == ".obj":
        return _of_obj(path, decode(data))
    if suffix == ".ply":
        header = decode(data.partition(b"end_header")[0]).partition("end_header")[0]
        names = re.findall(r"(?im)^comment\s+texturefile[ \t]+(.*\S)", header)
        return Companions({name: _locate(path.parent, name) for name in names})
    if suffix in (".gltf", ".glb"):
        return Companions({uri: _locate(path.parent, unquote(uri)) for uri in _gltf_uris(data)})
    return Companions(member_files(path, data) if is_step(path.name) else {})


def gltf_header(data: bytes) -> dict:
    """The JSON part of a .gltf or .glb file."""
    if data[:4] == b"glTF":
        data = data[20 : 20 + int.from_bytes(data[12:16], "little")]
    return json.loads(decode(data))


def _gltf_uris(data: bytes) -> list[str]:
    try:
        header = gltf_header(data)
        uris = [item.get("uri") for item in header.get("buffers", []) + header.get("images", [])]
        return [uri for uri in uris if uri and not uri.startswith("data:")]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return []


def _of_obj(path: Path, text: str) -> Companions:
    found = Companions()
    for line in re.findall(r"\n[ \t]*mtllib[ \t]+(.*\S)", "\n" + text):
        # One name with spaces in it, or several names.
        for name in re.split(r"(?i)(?<=\.mtl)\s+", line):
            # Renaming both files leaves the old name inside the OBJ.
            mtl = _locate(path.parent, name) or _locate(path.parent, f"{path.stem}.mtl")
            found.files[name] = mtl
            if mtl:
                _read_mtl(mtl, found)
    return found


def _read_mtl(path: Path, found: Companions) -> None:
    material = MtlMaterial()
    for line in decode(path.read_bytes()).splitlines():
        word, rest = [*line.strip().split(None, 1), "", ""][:2]
        if word.lower() == "newmtl":
            material = found.materials[" ".join(rest.split())] = MtlMaterial()
        elif word.lower() == "kd":
            material.color = _color(rest)
        elif word.lower() == "map_kd" and rest:
            material.image = _MAP_OPTIONS.sub("", rest)
            found.files[material.image] = _locate(path.parent, material.image)


def _color(text: str) -> Rgb | None:
    try:
        values = [float(word) for word in text.partition("#")[0].replace(",", ".").split()]
        red, green, blue = values * 3 if len(values) == 1 else values[:3]
    except ValueError:  # a spectral or XYZ colour
        return None
    return red, green, blue


def _locate(folder: Path, name: str) -> Path | None:
    """Names come from other machines: with backslashes, in another case, or as a full path."""
    last = re.split(r"[\\/]", name.strip('"'))[-1]
    for candidate in (name.strip('"'), last, f"textures/{last}"):
        if (path := follow(folder, candidate)) and path.is_file():
            return path
    return None
