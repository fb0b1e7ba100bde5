"""The other files that a mesh file names: materials, images and buffers."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from simreal_gen.assets.formats.limits import MAX_XML_TAGS
from simreal_gen.assets.formats.mtl import MtlMaterial, join_lines, parse_mtl
from simreal_gen.assets.formats.step_members import is_step, member_files
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import decode
from simreal_gen.core.walk import follow
from simreal_gen.core.xml_text import parse_xml


@dataclass
class Companions:
    """`files` maps each name, as it is written, to the file found for it or to None."""

    files: dict[str, Path | None] = field(default_factory=dict)
    materials: dict[str, MtlMaterial] = field(default_factory=dict)
    textures: list[str] = field(default_factory=list)  # a PLY file's, in the order of its numbers


def find_companions(path: Path, data: bytes) -> Companions:
    """Look for what the mesh file with these bytes names. A damaged file names nothing."""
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
    """The JSON part of a .gltf or .glb file."""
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
                materials = parse_mtl(decode(mtl.read_bytes()))
                # The first library that has a name counts.
                found.materials = materials | found.materials
                maps = (m for each in materials.values() for m in (each.map, each.opacity_map) if m)
                found.files |= {each.name: _locate(mtl.parent, each.name) for each in maps}
    return found


def _locate(folder: Path, name: str) -> Path | None:
    """Names come from other machines: with backslashes, in another case, or as a full path."""
    last = re.split(r"[\\/]", name.strip('"'))[-1]
    for candidate in (name.strip('"'), last, f"textures/{last}"):
        if (path := follow(folder, candidate)) and path.is_file():
            return path
    return None
