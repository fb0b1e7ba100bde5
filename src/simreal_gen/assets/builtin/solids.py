"""Building blocks for solid modelling. Axes of rotation are z."""

from collections.abc import Iterable, Sequence

import numpy as np
from manifold3d import CrossSection, JoinType, Manifold, Mesh, OpType

from simreal_gen.core.arrays import Array

Points = Sequence[Sequence[float]] | Array


def union(solids: Iterable[Manifold]) -> Manifold:
    return Manifold.batch_boolean(list(solids), OpType.Add)


def outline(points: Points) -> CrossSection:
    """Make a polygon from points in either winding."""
    return CrossSection.even_odd([np.array(points, np.float64)])


def rounded(section: CrossSection, radius: float) -> CrossSection:
    """Round the outer corners."""
    return section.offset(-radius, JoinType.Miter).offset(radius, JoinType.Round, 2.0, 24)


def disc(radius: float, x: float = 0, y: float = 0, segments: int = 36) -> CrossSection:
    return CrossSection.circle(radius, segments).translate((x, y))


def rectangle(width: float, height: float, radius: float = 0) -> CrossSection:
    """Make a centred rectangle, with corners rounded to `radius`."""
    square = CrossSection.square((width, height), True)
    return rounded(square, radius) if radius else square


def slab(section: CrossSection, low: float, high: float) -> Manifold:
    return section.extrude(high - low).translate((0, 0, low))


def lathe(profile: Points, segments: int = 48) -> Manifold:
    """Revolve a closed outline of (radius, z)."""
    return outline(profile).revolve(segments)


def rod(radius: float, low: float, high: float, chamfer: float = 0, segments: int = 36) -> Manifold:
    if not chamfer:
        return slab(disc(radius, segments=segments), low, high)
    side = [(radius - chamfer, low), (radius, low + chamfer)]
    side += [(radius, high - chamfer), (radius - chamfer, high)]
    return lathe([(0, low), *side, (0, high)], segments)


def bore(radius: float, low: float, high: float, chamfer: float, segments: int = 24) -> Manifold:
    """Make the solid to subtract for a through hole that is chamfered at both ends."""
    wide = radius + 2 * chamfer
    side = [(wide, low - chamfer), (radius, low + chamfer), (radius, high - chamfer)]
    return lathe([(0, low - chamfer), *side, (wide, high + chamfer), (0, high + chamfer)], segments)


def ball(radius: float, centre: Sequence[float] | Array = (0, 0, 0), steps: int = 24) -> Manifold:
    return Manifold.sphere(radius, steps).translate(tuple(centre))


def block(size: Sequence[float] | Array, radius: float = 0) -> Manifold:
    """Return a centred box with rounded edges."""
    if not radius:
        return Manifold.cube(tuple(size), True)
    signs = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    return Manifold.batch_hull(
        [ball(radius, at, 16) for at in signs * (np.divide(size, 2) - radius)]
    )


def hexagon(across_flats: float, low: float, high: float) -> Manifold:
    """Make a hexagonal prism with its corners chamfered at both ends, as on a nut."""
    radius = across_flats / np.sqrt(3)
    turned = rod(radius * 1.02, low, high, radius * 1.02 - across_flats * 0.48, 48)
    return slab(disc(radius, segments=6), low - 1, high + 1) ^ turned


def ring_of(solid: Manifold, count: int, radius: float) -> Manifold:
    """Join copies of a solid that are evenly spaced on a circle."""
    moved = solid.translate((radius, 0, 0))
    return union(moved.rotate((0, 0, 360 * step / count)) for step in range(count))


def _loft(rings: Array) -> Manifold:
    """Make a solid through (R, S, 3) rings, each anticlockwise about the way they advance."""
    count, sides = rings.shape[:2]
    index = np.arange(count * sides).reshape(count, sides)
    caps = np.full((2, sides), index.size) + np.array([[0], [1]])
    index = np.concatenate([caps[:1], index, caps[1:]])
    ahead = np.roll(index, -1, axis=1)
    lower = np.stack([index[:-1], ahead[:-1], ahead[1:]], axis=2)[1:]
    upper = np.stack([index[:-1], ahead[1:], index[1:]], axis=2)[:-1]
    vertices = np.concatenate([rings.reshape(-1, 3), rings[[0, -1]].mean(axis=1)])
    faces = np.concatenate([lower, upper]).reshape(-1, 3)
    return Manifold(Mesh(vertices.astype(np.float32), faces.astype(np.uint32)))


def tube(path: Array, radius: float | Array, sides: int = 12) -> Manifold:
    """Return a round section swept along (N, 3) points, with one radius or one for each."""
    tangents = np.gradient(path, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    across = np.eye(3)[np.abs(tangents[0]).argmin()]
    angle = np.arange(sides)[:, None] * 2 * np.pi / sides
    circles = []
    for tangent in tangents:
        across = across - tangent * (across @ tangent)  # carried along, so the tube never twists
        across /= np.linalg.norm(across)
        circles.append(np.cos(angle) * across + np.sin(angle) * np.cross(tangent, across))
    return _loft(path[:, None] + np.reshape(radius, (-1, 1, 1)) * np.array(circles))


def thread(diameter: float, pitch: float, low: float, high: float, sides: int = 24) -> Manifold:
    """Make a right-handed 60 degree thread. Each ring is one turn of a crest's or root's edge."""
    major, minor = diameter / 2, diameter / 2 - 0.54 * pitch
    turns = int(np.ceil((high - low) / pitch)) + 3
    radii = np.tile([minor, major, major, minor], turns)
    heights = (np.arange(turns)[:, None] + np.array([0, 5, 7, 12]) / 16).ravel() * pitch
    share = np.arange(sides) / sides
    x, y = np.outer(radii, np.cos(2 * np.pi * share)), np.outer(radii, np.sin(2 * np.pi * share))
    points = np.dstack([x, y, low - 2 * pitch + heights[:, None] + share * pitch]).reshape(-1, 3)
    index = np.arange(len(points)).reshape(-1, sides)
    # After a full turn an edge runs on into the same edge of the next turn, four rings up.
    grid = np.column_stack([index[:-4], index[4:, 0]])
    lower = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:]], axis=2).reshape(-1, 3)
    upper = np.stack([grid[:-1, :-1], grid[1:, 1:], grid[1:, :-1]], axis=2).reshape(-1, 3)
    bottom, top = np.r_[grid[0], grid[3:0:-1, 0]], np.r_[grid[-1, ::-1], grid[-4:-1, -1]]
    caps = [
        np.column_stack([np.roll(loop, -1), loop, np.full(len(loop), len(points) + end)])
        for end, loop in enumerate((bottom, top))
    ]
    points = np.concatenate([points, [[0, 0, low - 3 * pitch], [0, 0, high + 4 * pitch]]])
    faces = np.concatenate([lower, upper, *caps])
    helix = Manifold(Mesh(points.astype(np.float32), faces.astype(np.uint32)))
    return helix ^ rod(major * 1.05, low, high, major * 1.05 - minor * 0.97, sides)


def triangles(solid: Manifold) -> tuple[Array, Array]:
    """Return a solid's float64 (V, 3) vertices and int (F, 3) faces."""
    mesh = solid.to_mesh()
    return np.array(mesh.vert_properties[:, :3], np.float64), np.array(mesh.tri_verts, np.int64)
