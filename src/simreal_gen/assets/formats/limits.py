"""Limits of mesh files, checked from what a file declares before its content fills the memory."""

import re
from pathlib import Path
from typing import Any

from simreal_gen.core.errors import SimrealError

MAX_TRIANGLES = 2_000_000
MAX_FILE_BYTES = 512 * 2**20
MAX_NODES = 100_000  # of a glTF scene or a STEP assembly, with every instance counted
MAX_NODE_DEPTH = 100
GLTF_FAN = 6
_GLTF_TRIANGLES, _GLTF_STRIP = 4, 5
_FIX = "Export it with a coarser tolerance, or decimate it."


def check_triangles(path: Path, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise SimrealError(
            f"{path}: has {triangles:,} triangles; the limit is {MAX_TRIANGLES:,}. {_FIX}"
        )


def _check_vertices(path: Path, vertices: int) -> None:
    if vertices > 3 * MAX_TRIANGLES:
        raise SimrealError(
            f"{path}: has {vertices:,} vertices; the limit is {3 * MAX_TRIANGLES:,}. {_FIX}"
        )


def check_ply(path: Path, header: bytes) -> None:
    counts = dict(re.findall(rb"(?m)^element\s+(\w+)\s+(\d{1,30})", header))
    check_triangles(path, int(counts.get(b"face", 0)))
    _check_vertices(path, int(counts.get(b"vertex", 0)))


def check_obj(path: Path, text: str) -> None:
    check_triangles(path, text.count("\nf "))
    _check_vertices(path, text.count("\nv "))


def check_gltf(path: Path, header: dict[str, Any]) -> None:
    """A small file can place one mesh many times, or declare a huge array that it lacks."""
    accessors, nodes = header.get("accessors", []), header.get("nodes", [])
    meshes = [mesh["primitives"] for mesh in header.get("meshes", [])]
    sizes = [sum(_triangles(each, accessors) for each in primitives) for primitives in meshes]
    scenes = header.get("scenes") or [{}]
    pending = [(root, 1) for root in scenes[header.get("scene", 0)].get("nodes", [])]
    seen = triangles = 0
    while pending:
        index, depth = pending.pop()
        seen += 1
        if depth > MAX_NODE_DEPTH or seen > MAX_NODES:
            raise _too_many_nodes(path)
        triangles += sizes[nodes[index]["mesh"]] if "mesh" in nodes[index] else 0
        pending += [(child, depth + 1) for child in nodes[index].get("children", [])]
    check_triangles(path, triangles)
    _check_vertices(path, sum(each["count"] for each in accessors if "bufferView" not in each))


def check_assembly(path: Path, links: list[tuple[int, int]]) -> None:
    """`links` join each assembly of a STEP file to each use of a member."""
    members: dict[int, list[int]] = {}
    for whole, member in links:
        members.setdefault(whole, []).append(member)
    roots = members.keys() - {member for _, member in links} or members.keys()
    pending, seen = [(root, 1) for root in roots], 0
    while pending:
        whole, depth = pending.pop()
        seen += 1
        if depth > MAX_NODE_DEPTH or seen > MAX_NODES:
            raise _too_many_nodes(path)
        pending += [(member, depth + 1) for member in members.get(whole, ())]


def _too_many_nodes(path: Path) -> SimrealError:
    return SimrealError(
        f"{path}: its parts are nested over {MAX_NODE_DEPTH} deep or number over {MAX_NODES:,}. "
        "Join them into one, and export it again."
    )


def _triangles(primitive: dict[str, Any], accessors: list[dict[str, Any]]) -> int:
    count = accessors[primitive.get("indices", primitive["attributes"]["POSITION"])]["count"]
    by_mode = {_GLTF_TRIANGLES: count // 3, _GLTF_STRIP: max(count - 2, 0)}
    return by_mode.get(primitive.get("mode", _GLTF_TRIANGLES), 0)
