"""Convex hulls: simplification, mass properties and stable resting poses."""

import math

import numpy as np
from scipy.spatial import ConvexHull

from simreal_gen.core.arrays import Array

_FIRST_VERTICES = 12
_REST_POSES = 64
# Nearly every vertex of a dense, round scan is a corner, and later steps take corners x planes.
_TOO_MANY_CORNERS, _KEPT_CORNERS = 50_000, 4000


def hull_points(points: Array, min_thickness: float) -> Array:
    """Return the convex hull's corners. Flat point sets are thickened to have a volume."""
    points = np.asarray(points, np.float64)
    centred = points - points.mean(axis=0)
    for axis in np.linalg.eigh(centred.T @ centred)[1].T:
        missing = min_thickness - np.ptp(points @ axis)
        if missing > 0:
            points = np.vstack([points + axis * missing / 2, points - axis * missing / 2])
    corners = points[convex_hull(points).vertices]
    if len(corners) > _TOO_MANY_CORNERS:
        return corners[ConvexHull(corners, qhull_options=f"Qt Q12 Q9 TA{_KEPT_CORNERS}").vertices]
    return corners


def convex_hull(points: Array) -> ConvexHull:
    # Q12 lets qhull go on where CAD's nearly coplanar points make a wide facet.
    return ConvexHull(points, qhull_options="Qt Q12")


def simplify(corners: Array, error: float, limit: int) -> Array:
    """Reduce a hull to at most `limit` corners, or fewer if the rest lie within `error` of it."""
    count = _FIRST_VERTICES
    while count < len(corners):
        # Q9 adds the furthest point next, and TA stops after that many beyond the first four.
        hull = ConvexHull(corners, qhull_options=f"Qt Q12 Q9 TA{count - 4}")
        if count == limit or outside(hull.equations, corners).max() <= error:
            return corners[hull.vertices]
        count = min(count + count // 3, limit)
    return corners


def outside(planes: Array, points: Array) -> Array:
    """Return how far each point lies beyond the furthest of (P, 4) planes; negative inside."""
    return (points @ planes[:, :3].T + planes[:, 3]).max(axis=1)


def enclosing_planes(coarse: Array, corners: Array) -> Array:
    """Return the (P, 4) planes of a simplified hull, moved out to hold all `corners`."""
    normals = convex_hull(coarse).equations[:, :3]
    normals = normals[np.sort(np.unique(normals.round(4) + 0.0, axis=0, return_index=True)[1])]
    return np.column_stack([normals, -(corners @ normals.T).max(axis=0)])


def mass_properties(pieces: list[Array]) -> tuple[float, Array, Array]:
    """Compute the volume, centre and (3, 3) inertia per unit mass of convex pieces.

    Hulls are closed, so this holds whatever the state of the mesh that they came from.
    """
    origin = np.vstack(pieces).mean(axis=0)
    volume, first, second = 0.0, np.zeros(3), np.zeros((3, 3))
    for piece in pieces:
        points = piece - origin
        triangles = points[convex_hull(points).simplices]
        apex = np.broadcast_to(points.mean(axis=0), (len(triangles), 1, 3))
        tetrahedra = np.concatenate([triangles, apex], axis=1)
        volumes = np.abs(np.linalg.det(triangles - apex)) / 6
        sums = tetrahedra.sum(axis=1)
        volume += volumes.sum()
        first += volumes @ sums / 4
        second += np.einsum("t,tki,tkj->ij", volumes, tetrahedra, tetrahedra) / 20
        second += np.einsum("t,ti,tj->ij", volumes, sums, sums) / 20
    centre = first / volume
    spread = second / volume - np.outer(centre, centre)
    return float(volume), origin + centre, np.trace(spread) * np.eye(3) - spread


def resting_directions(corners: Array) -> Array:
    """Sample (64, 3) down directions of a hull at rest, with its centre of mass at the origin.

    The hull lands on each face by the solid angle that it covers, and topples from face to face
    until the centre lies over one. Likelier poses appear more often in the result.
    """
    hull = convex_hull(corners)
    triangles, normals = corners[hull.simplices], hull.equations[:, :3]
    foot = normals * -hull.equations[:, 3:]
    # Edge k lies opposite corner k, as qhull's neighbour k does.
    start, end = np.roll(triangles, -1, axis=1), np.roll(triangles, -2, axis=1)
    inward = np.cross(normals[:, None], end - start)
    inward *= np.sign(_dot(inward, triangles - start))[..., None]
    inward /= np.linalg.norm(inward, axis=2, keepdims=True) + 1e-300
    margin = _dot(inward, foot[:, None] - start)
    faces = np.arange(len(triangles))
    holds = margin.min(axis=1) >= -1e-9 * np.ptp(corners)
    landing = np.where(holds, faces, hull.neighbors[faces, margin.argmin(axis=1)])
    for _ in range(math.ceil(math.log2(len(faces)))):
        landing = landing[landing]
    # A walk can circle among the slivers of one flat face. The lowest pose always holds.
    landing = np.where(holds[landing], landing, hull.equations[:, 3].argmax())
    order = np.argsort(landing, kind="stable")
    share = np.cumsum(_solid_angles(triangles)[order])
    picks = np.searchsorted(share, (np.arange(_REST_POSES) + 0.5) / _REST_POSES * share[-1])
    return normals[landing[order[picks]]]


def _solid_angles(triangles: Array) -> Array:
    unit = triangles / np.linalg.norm(triangles, axis=2, keepdims=True)
    cosines = _dot(unit, np.roll(unit, 1, axis=1)).sum(axis=1)
    return 2 * np.arctan2(np.abs(np.linalg.det(unit)), 1 + cosines)


def _dot(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=-1)
