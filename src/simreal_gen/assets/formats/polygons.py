"""Cut polygons into triangles. A plain fan would fill the notches of a concave CAD face."""

import manifold3d
import numpy as np

from simreal_gen.core.arrays import Array


def triangulate(corners: Array, counts: Array) -> tuple[Array, Array]:
    """(F, 3) indices into the polygons' consecutive (C, 3) corners, and each face's polygon."""
    if (counts < 3).any():
        raise ValueError("a face has fewer than three corners")
    starts = np.cumsum(counts) - counts
    polygon_of = np.repeat(np.arange(len(counts)), counts - 2)
    first_face = starts - 2 * np.arange(len(counts))
    step = np.arange(len(polygon_of)) - first_face[polygon_of]
    faces = starts[polygon_of, None] + np.column_stack([0 * step, step + 1, step + 2])
    if (counts == 3).all() or not np.isfinite(corners).all():
        return faces, polygon_of

    fan = corners[faces]
    facing = np.cross(fan[:, 1] - fan[:, 0], fan[:, 2] - fan[:, 0])
    normals = np.add.reduceat(facing, first_face)
    folded = np.einsum("ij,ij->i", facing, normals[polygon_of]) < 0
    for polygon in np.unique(polygon_of[folded]):
        start, count = starts[polygon], counts[polygon]
        cut = _cut(corners[start : start + count], normals[polygon])
        if len(cut) == count - 2:
            faces[first_face[polygon] : first_face[polygon] + count - 2] = start + cut
    return faces, polygon_of


def strip_triangles(in_strip: Array) -> Array:
    """(F, 3) indices into a row of triangle strips, where False stands between two strips."""
    place = np.arange(len(in_strip))
    in_own_strip = place - np.maximum.accumulate(np.where(in_strip, -1, place)) - 1
    last = place[in_own_strip >= 2]
    odd = in_own_strip[last] % 2
    return np.column_stack([last - 2 + odd, last - 1 - odd, last])


def _cut(points: Array, normal: Array) -> Array:
    axis = int(np.abs(normal).argmax())
    plane = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normal[axis] > 0 else -1]
    return np.asarray(manifold3d.triangulate([np.ascontiguousarray(points[:, plane])]), np.int64)
