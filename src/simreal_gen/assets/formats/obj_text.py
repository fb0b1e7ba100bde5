"""Rewrite OBJ text in the subset that trimesh reads correctly."""

from collections.abc import Callable

import numpy as np

from simreal_gen.assets.formats.polygons import triangulate


def plain_obj(text: str, check_count: Callable[[int], None]) -> str:
    """Only `v`, `vt`, `usemtl` and triangles, with single spaces and absolute indices.

    `check_count` is told the triangles so far, and raises before too many fill the memory.
    """
    triangles = 0
    points: list[list[str]] = []
    uvs: list[str] = []
    polygons: list[list[tuple[int, int]]] = []  # (vertex, uv or 0) for each corner, from 1
    materials: list[str] = []
    material = "\0"  # no material has this name
    for number, line in enumerate(text.replace("\\\n", " ").split("\n"), start=1):
        word, *values = (line if "usemtl" in line else line.partition("#")[0]).split() or [""]
        if len(values) < {"v": 3, "f": 3, "vt": 1}.get(word, 0):
            raise ValueError(f"line {number} is cut short")
        if word == "v":
            points.append(values)
        elif word == "vt":
            uvs.append(" ".join([*values, "0"][:2]))
        elif word == "usemtl":
            material = " ".join(values) or "\0"
        elif word == "f":
            check_count(triangles := triangles + len(values) - 2)
            polygons.append([_corner(value, len(points), len(uvs)) for value in values])
            materials.append(material)
    if not polygons:
        return ""
    width = 6 if all(len(point) >= 6 for point in points) else 3
    lines = ["v " + " ".join(point[:width]) for point in points] + [f"vt {uv}" for uv in uvs]
    # Corners without a UV share a last one, so that all faces have the same form.
    lines += ["vt 0 0"] if uvs else []
    return "\n".join(lines + _face_lines(points, len(uvs), polygons, materials))


def _corner(text: str, point_count: int, uv_count: int) -> tuple[int, int]:
    """A negative index counts back from the last entry read so far."""
    point, uv = (int(index or 0) for index in f"{text}/".split("/")[:2])
    return point + (point_count + 1) * (point < 0), uv + (uv_count + 1) * (uv < 0)


def _face_lines(
    points: list[list[str]],
    uv_count: int,
    polygons: list[list[tuple[int, int]]],
    materials: list[str],
) -> list[str]:
    corners = np.array([corner for polygon in polygons for corner in polygon])
    if corners[:, 0].min() < 1 or corners[:, 0].max() > len(points):
        raise ValueError("a face names a vertex that does not exist")
    corners[(corners[:, 1] < 1) | (corners[:, 1] > uv_count), 1] = uv_count + 1
    positions = np.array([point[:3] for point in points], np.float64)[corners[:, 0] - 1]
    faces, polygon_of = triangulate(positions, np.array([len(polygon) for polygon in polygons]))
    form = "f {}/{} {}/{} {}/{}" if uv_count else "f {0} {2} {4}"
    by_material: dict[str, list[str]] = {name: [f"usemtl {name}"] for name in materials}
    for face, polygon in zip(corners[faces].reshape(-1, 6).tolist(), polygon_of, strict=True):
        by_material[materials[polygon]].append(form.format(*face))
    return [line for lines in by_material.values() for line in lines]
