"""Shading normals from geometry alone. Files' own normals are too often missing, flat or NaN."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from simreal_gen.core.arrays import Array

CAD_CREASE_DEG = 28.0  # just under the common 30 degree chamfer
SCAN_CREASE_DEG = 70.0
_COPLANAR_COS = np.cos(np.radians(0.05))
_WELD = 1e-6  # of the mesh's longest side
_MAX_TILT_COS = 0.5


@dataclass(frozen=True)
class Shaded:
    """A mesh split at its creases. `source` carries per-vertex data over: `colors[source]`."""

    source: Array  # int (V,): the input vertex that each new vertex copies
    faces: Array  # int32 (F, 3), without those of no area
    normals: Array  # float32 (V, 3), unit


def shade(vertices: Array, faces: Array, crease_deg: float | None = None) -> Shaded:
    """Smooth across edges flatter than the crease angle; None picks it for CAD or for a scan."""
    vertices = np.asarray(vertices, np.float64)
    # Vertices that a UV seam or an STL file holds apart are one point of the surface.
    cell = _WELD * max(np.ptp(vertices, axis=0).max(), 1e-300)
    point_of = label_rows(np.rint((vertices - vertices.min(axis=0)) / cell).astype(np.int64))[1]
    corners = vertices[faces]
    cross = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    area = np.linalg.norm(cross, axis=1)
    kept = area > cell * cell
    faces, corners, area = faces[kept], corners[kept], area[kept]
    if not len(faces):
        return Shaded(np.zeros(0, int), np.zeros((0, 3), np.int32), np.zeros((0, 3), np.float32))
    facing = cross[kept] / area[:, None]
    left, right = _shared_edges(point_of[faces])
    bend_cos = np.einsum("ij,ij->i", facing[left // 3], facing[right // 3])

    flat = bend_cos > _COPLANAR_COS
    plane_of = linked_groups(len(faces), left[flat] // 3, right[flat] // 3)
    if crease_deg is None:
        in_planes = np.mean(np.bincount(plane_of)[plane_of] > 1)
        crease_deg = SCAN_CREASE_DEG if in_planes < 0.1 and len(faces) > 500 else CAD_CREASE_DEG
    # A face votes with the area of its whole plane, so that a fillet does not bend the plane
    # beside it, however that is cut into triangles.
    plane_area = np.bincount(plane_of, area)[plane_of] / area.sum()
    power = 2 if crease_deg < SCAN_CREASE_DEG else 1
    weight = (plane_area[:, None] ** power * _corner_angles(corners, area)).ravel()
    smooth = bend_cos > np.cos(np.radians(crease_deg))
    normals = _corner_normals(np.repeat(facing, 3, axis=0), weight, left[smooth], right[smooth])

    rows = np.column_stack([faces.ravel(), np.rint(normals * 2000).astype(np.int64)])
    first, new_index = label_rows(rows)
    return Shaded(
        faces.ravel()[first],
        new_index.reshape(-1, 3).astype(np.int32),
        normals[first].astype(np.float32),
    )


def label_rows(rows: Array) -> tuple[Array, Array]:
    """The index of each distinct row's first occurrence, and each row's place among those."""
    order = np.lexsort(rows.T[::-1])
    ordered = rows[order]
    starts = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
    labels = np.empty(len(rows), np.int64)
    labels[order] = np.cumsum(starts) - 1
    return order[starts], labels


def _shared_edges(points: Array) -> tuple[Array, Array]:
    """For each edge between two faces that are wound alike, the corner of each where it starts."""
    starts, ends = points.ravel(), np.roll(points, -1, axis=1).ravel()
    edge = np.minimum(starts, ends) * (points.max() + 1) + np.maximum(starts, ends)
    order = np.argsort(edge, kind="stable")
    left, right = order[1:], order[:-1]
    shared = (edge[left] == edge[right]) & (starts[left] == ends[right])
    return left[shared], right[shared]


def linked_groups(count: int, left: Array, right: Array) -> Array:
    """Label `count` items so that linked ones share a label."""
    links = coo_matrix((np.ones(len(left), bool), (left, right)), (count, count))
    return connected_components(links, directed=False)[1]


def _corner_angles(corners: Array, double_area: Array) -> Array:
    ahead, behind = np.roll(corners, -1, axis=1) - corners, np.roll(corners, 1, axis=1) - corners
    return np.arctan2(double_area[:, None], np.einsum("fij,fij->fi", ahead, behind))


def _corner_normals(facing: Array, weight: Array, left: Array, right: Array) -> Array:
    """For each corner, the weighted mean of the corners that smooth edges join it to."""
    # Two faces run along their shared edge in opposite directions.
    following = np.roll(np.arange(len(facing)).reshape(-1, 3), -1, axis=1).ravel()
    fan_of = linked_groups(
        len(facing), np.r_[left, right], np.r_[following[right], following[left]]
    )
    total = np.column_stack([np.bincount(fan_of, weight * axis) for axis in facing.T])
    normals = (total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-300))[fan_of]
    # At a spike, or where a fillet runs out, the mean says nothing about this face.
    astray = np.einsum("ij,ij->i", normals, facing) < _MAX_TILT_COS
    normals[astray] = facing[astray]
    return normals
