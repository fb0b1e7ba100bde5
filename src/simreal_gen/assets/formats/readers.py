"""One reader a format, each a thin layer on trimesh's. A damaged file raises ValueError."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from trimesh.exchange.obj import load_obj
from trimesh.exchange.ply import load_ply
from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

from simreal_gen.assets.formats import limits, step
from simreal_gen.assets.formats.companions import UTF16_MARKS, Companions, MtlMaterial, gltf_header
from simreal_gen.assets.formats.obj_text import plain_obj
from simreal_gen.assets.formats.pieces import MAX_TEXTURE_PX, Piece
from simreal_gen.assets.formats.polygons import triangulate
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.images import MAX_PIXELS
from simreal_gen.core.text import decode

_Z_UP_FROM_Y_UP = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
_COMPRESSIONS = ("KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression")


@dataclass
class Source:
    """A mesh file's bytes and companions, and the warnings that reading them gives."""

    path: Path
    data: bytes
    companions: Companions
    warnings: list[str] = field(default_factory=list)
    _images: dict[object, Image.Image | None] = field(default_factory=dict)

    def image(self, origin: str | Image.Image | None) -> Image.Image | None:
        """A named or an embedded image as RGB of bounded size, or None if there is none."""
        key = origin if isinstance(origin, str) else id(origin)
        if key not in self._images:
            found = self.companions.files.get(origin) if isinstance(origin, str) else origin
            name = origin if isinstance(origin, str) else "inside it"
            self._images[key] = None
            try:
                self._images[key] = None if found is None else _rgb(found)
            except Image.DecompressionBombError:
                limit = f"over the limit of {MAX_PIXELS:,} pixels"
                self.warnings.append(f"the texture {name} is {limit} and is left out")
            except (OSError, ValueError, SyntaxError):
                self.warnings.append(f"the texture {name} cannot be decoded and is left out")
        return self._images[key]


def read_pieces(source: Source) -> list[Piece]:
    readers: dict[str, Any] = {".stl": _stl, ".ply": _ply, ".obj": _obj}
    readers |= {".glb": _gltf, ".gltf": _gltf}
    readers |= dict.fromkeys(
        step.STEP_SUFFIXES, lambda s: step.read_step(s.path, s.data, s.warnings.append)
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `_rgb` has the limit
        return list(readers[source.path.suffix.lower()](source))


def _stl(source: Source) -> Iterator[Piece]:
    data = source.data
    binary_size = 84 + 50 * int.from_bytes(data[80:84], "little")
    # Many binary files also begin with "solid", so the size decides.
    if len(data) == binary_size or (len(data) > binary_size and data[:2] not in UTF16_MARKS):
        limits.check_triangles(source.path, (binary_size - 84) // 50)
        loaded = load_stl_binary(io.BytesIO(data[:binary_size]))
    else:
        text = decode(data).strip().lower()
        if "\0" in text[:84] or not text.startswith("solid"):
            raise ValueError("it is cut short, or is no STL file")
        if text.rfind("endsolid") < text.rfind("endfacet") or "endsolid" not in text:
            raise ValueError("it is cut short before 'endsolid'")
        limits.check_triangles(source.path, text.count("endfacet"))
        # Solids' names may hold any word, "vertex" too.
        facets = re.sub(r"(?m)^[ \t]*(end)?solid.*$", "", text)
        if facets.count("vertex") > 3 * facets.count("endloop") > 0:
            raise ValueError("some facets have more than three vertices")
        if "," in facets and (comma := re.search(r"vertex[^\n,]*?(\S{1,20},\d+)", facets)):
            raise ValueError(f"it has decimal commas, as in {comma[1]}, where STL needs points")
        loaded = load_stl_ascii(io.BytesIO(f"solid a\n{facets}\nendsolid a\n".encode()))
    for mesh in loaded.get("geometry", {"": loaded}).values():
        yield Piece(np.asarray(mesh["vertices"], np.float64), np.asarray(mesh["faces"]))


def _ply(source: Source) -> Iterator[Piece]:
    data = _plain_ply(source.data)
    limits.check_ply(source.path, data.partition(b"end_header")[0])
    try:
        loaded = load_ply(io.BytesIO(data), skip_materials=True, fix_texture=False)
    except (ValueError, LookupError, UnboundLocalError):  # the last for unknown face properties
        mixed = "" if b"format ascii" in data[:64] else ", or mixes triangles with other polygons"
        raise ValueError(f"it is cut short or does not match its header{mixed}") from None
    raw = loaded["metadata"]["_ply_raw"]
    if loaded.get("faces") is None:
        return
    vertices = np.asarray(loaded["vertices"], np.float64)
    face_data = raw["face"]["data"]
    polygons = _ply_list(face_data, "vertex_indices", "vertex_index")
    if len(polygons) != raw["face"]["length"] or len(vertices) != raw["vertex"]["length"]:
        raise ValueError("it is cut short")
    # Every corner gets a vertex of its own, since colours and UVs may belong to faces.
    counts = np.array([len(polygon) for polygon in polygons])
    corner_vertex = np.concatenate(polygons).astype(np.int64)
    if corner_vertex.min() < 0 or corner_vertex.max() >= len(vertices):
        raise ValueError("a face names a vertex that does not exist")
    colors = None
    if loaded.get("vertex_colors") is not None:
        colors = _unit_range(loaded["vertex_colors"])[corner_vertex]
    elif loaded.get("face_colors") is not None:
        colors = np.repeat(_unit_range(loaded["face_colors"]), counts, axis=0)
    uv = None
    if "texcoord" in raw["face"]["properties"]:
        uv = np.concatenate(_ply_list(face_data, "texcoord")).reshape(len(corner_vertex), 2)
    elif loaded.get("visual") is not None:
        uv = loaded["visual"].uv[corner_vertex]
    corners = vertices[corner_vertex]
    faces, polygon_of = triangulate(corners, counts)
    names = list(source.companions.files) if uv is not None else []
    numbers = np.zeros(len(counts), int)
    if len(names) > 1 and "texnumber" in raw["face"]["properties"]:
        numbers = np.ravel(face_data["texnumber"]).astype(int)
    for number in np.unique(numbers):
        image = source.image(names[number]) if names else None
        # Beside a texture, vertex colours are a coarse copy of it and not a factor.
        linear = None if image or colors is None else srgb_to_linear(colors)
        yield Piece(
            corners, faces[numbers[polygon_of] == number], linear, uv if image else None, image
        )


def _plain_ply(data: bytes) -> bytes:
    """Without the byte order mark, comments and blank lines on which trimesh stumbles."""
    if data.startswith(UTF16_MARKS) or re.search(rb"format\s+ascii", data[:256]):
        data = re.sub(r"\n\s*\n", "\n", decode(data).lstrip()).encode()
    header, end, body = data.partition(b"end_header")
    if not end or not header.lower().startswith(b"ply"):
        raise ValueError("it has no whole PLY header")
    lines = [line.strip() for line in header.splitlines()]
    kept = [line for line in lines if line and not line.startswith((b"comment", b"obj_info"))]
    return b"\n".join([*kept, end]).replace(b" diffuse_", b" ") + body


def _ply_list(data: Any, *names: str) -> Any:
    """A list property's rows: trimesh holds text files in a dict and binary ones in records."""
    if isinstance(data, dict):
        rows = next(data[name] for name in names if name in data)
        return rows[None] if rows.ndim == 1 and rows.dtype != object else rows
    return next(data[name]["f1"] for name in names if name in data.dtype.names)


def _obj(source: Source) -> Iterator[Piece]:
    materials = source.companions.materials
    # trimesh only has to tell the materials apart: the companions hold what they are.
    names = "".join(f"newmtl {name}\n" for name in materials)
    text = decode(source.data)
    limits.check_obj(source.path, text)
    text = "mtllib names\n" + plain_obj(text, partial(limits.check_triangles, source.path))
    loaded = load_obj(io.StringIO(text), resolver={"names": names})
    for mesh in loaded.get("geometry", {}).values():
        visual = mesh["visual"]
        name = getattr(getattr(visual, "material", None), "name", None)
        material = materials.get(str(name), MtlMaterial())
        uv = getattr(visual, "uv", None)
        image = source.image(material.image) if uv is not None else None
        colors = tint = None
        # As in most viewers, a texture replaces vertex colours, and both replace Kd.
        if not image and mesh.get("vertex_colors") is not None:
            colors = srgb_to_linear(_unit_range(mesh["vertex_colors"]))
        elif not image and material.color:
            tint = srgb_to_linear(_unit_range(np.array([material.color]))[0])
        vertices, faces = np.asarray(mesh["vertices"], np.float64), np.asarray(mesh["faces"])
        yield Piece(vertices, faces, colors, uv if image else None, image, tint)


def _gltf(source: Source) -> Iterator[Piece]:
    data, files = source.data, source.companions.files
    binary = data[:4] == b"glTF"
    if binary and len(data) < int.from_bytes(data[8:12], "little"):
        raise ValueError("it is cut short")
    header = gltf_header(data)
    if set(header.get("extensionsRequired", [])) & set(_COMPRESSIONS):
        raise ValueError("its geometry is compressed with Draco or meshopt, which is not supported")
    for buffer in header.get("buffers", []):
        if files.get(buffer.get("uri"), True) is None:
            raise ValueError(f"its geometry is in {buffer['uri']}, which is missing")
    limits.check_gltf(source.path, header)
    scene = trimesh.load_scene(
        io.BytesIO(data if binary else decode(data).encode()),
        file_type="glb" if binary else "gltf",
        resolver={uri: path.read_bytes() for uri, path in files.items() if path},
        process=False,
    )
    pieces = [_gltf_piece(source, mesh, _Z_UP_FROM_Y_UP @ pose) for mesh, pose in _nodes(scene)]
    _warn_of_gltf_gaps(source, header, any(piece.image for piece in pieces))
    yield from pieces


def _nodes(scene: Any) -> Iterator[tuple[Any, Array]]:
    """Each placed mesh, with its (4, 4) transform to the file's frame."""
    for node in sorted(scene.graph.nodes_geometry):
        world_from_node, name = scene.graph[node]
        if isinstance(mesh := scene.geometry[name], trimesh.Trimesh):
            yield mesh, world_from_node


def _warn_of_gltf_gaps(source: Source, header: dict[str, Any], has_image: bool) -> None:
    colors = [material.get("pbrMetallicRoughness", {}) for material in header.get("materials", [])]
    maps = [color["baseColorTexture"] for color in colors if "baseColorTexture" in color]
    explained = source.warnings or None in source.companions.files.values()
    if maps and not has_image and not explained:
        source.warnings.append("its colour texture cannot be decoded or placed, and is left out")
    if any(m.get("texCoord") or "KHR_texture_transform" in m.get("extensions", {}) for m in maps):
        source.warnings.append("texture transforms and second UV sets are not applied")
    primitives = [p for mesh in header.get("meshes", []) for p in mesh["primitives"]]
    accessors = [header["accessors"][p["attributes"]["POSITION"]] for p in primitives]
    if (
        any(primitive.get("mode") == limits.GLTF_FAN for primitive in primitives)
        or any("sparse" in accessor for accessor in accessors)
        or "EXT_mesh_gpu_instancing" in header.get("extensionsUsed", [])
    ):
        source.warnings.append(
            "triangle fans, sparse accessors and GPU instances are not read, so check its shape"
        )


def _gltf_piece(source: Source, mesh: Any, model_from_node: Array) -> Piece:
    """glTF's vertex colours and factors are linear already."""
    vertices = np.asarray(mesh.vertices) @ model_from_node[:3, :3].T + model_from_node[:3, 3]
    mirrored = np.linalg.det(model_from_node) < 0
    faces = np.asarray(mesh.faces)[:, :: -1 if mirrored else 1]
    visual = mesh.visual
    if visual.kind != "texture":
        colors = _unit_range(visual.vertex_colors) if visual.kind == "vertex" else None
        return Piece(vertices, faces, colors)
    painted, factor = visual.vertex_attributes.get("color"), visual.material.baseColorFactor
    image = source.image(visual.material.baseColorTexture) if visual.uv is not None else None
    colors = None if painted is None else _unit_range(painted)
    tint = None if factor is None else factor[:3] / 255
    return Piece(vertices, faces, colors, np.asarray(visual.uv) if image else None, image, tint)


def _unit_range(colors: Array) -> Array:
    """(N, 3) values from 0 to 1, from 8-bit, 16-bit or floating-point RGB(A)."""
    colors = np.asarray(colors)
    values = np.nan_to_num(colors[:, :3].astype(np.float64))
    if colors.dtype == np.uint16 and values.max() > 255:
        return values / 65535
    return np.clip(values / 255 if colors.dtype.kind in "iu" or values.max() > 2 else values, 0, 1)


def _rgb(origin: Path | Image.Image) -> Image.Image:
    image = Image.open(io.BytesIO(origin.read_bytes())) if isinstance(origin, Path) else origin
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA").convert("RGB")
    image.thumbnail((MAX_TEXTURE_PX, MAX_TEXTURE_PX), Image.Resampling.BOX)
    return image
