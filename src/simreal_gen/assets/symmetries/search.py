"""Searches a surface for its largest group of rotations.

A symmetry axis is a principal axis of the surface, so those are the candidates. Each is refined by
ICP, gets its order, and is tried for half turns across it and for the groups of the polyhedra.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from simreal_gen.assets.symmetries.surface import ProbedMesh, SurfaceProbes, Tolerance
from simreal_gen.assets.symmetries.transforms import about_point, turns_about
from simreal_gen.core.arrays import Array

EXACT = Tolerance(gap=0.004, share=0.005, strays=2)
NEAR = Tolerance(gap=0.015, share=0.2)
MAX_ORDER = 120
_THIN_SHARE, _LEAST_GAP = 0.2, EXACT.gap / 4
_FEWEST_FACETS, _FACET_GAP = 12, 0.009  # of a circle; their middles lie 3.5 % further in
_MIRRORED = Tolerance(gap=0.0005, share=0.002)  # closer than a scan ever is
_ANY_ANGLES_RAD = np.linspace(0.05, 2 * np.pi - 0.05, 211)
_FEW = 48  # probes that rank transforms
_ROUND = 0.1  # variances that differ by less than this share may be equal
_THREAD_SHIFTS = np.linspace(-0.025, 0.025, 26)  # in a quarter turn: pitches up to 0.1 diameters


@dataclass(frozen=True)
class Line:
    point: Array
    direction: Array  # unit

    def turns(self, angles_rad: Array | list[float]) -> Array:
        """Return the transforms (N, 4, 4) that turn about the line."""
        rotations = Rotation.from_rotvec(np.outer(angles_rad, self.direction))
        return about_point(rotations.as_matrix(), self.point)

    def across(self) -> Array:
        """Return a direction at a right angle: the nearest to a coordinate axis."""
        axis = np.eye(3)[np.abs(self.direction).round(2).argmin()]
        return _unit(axis - (axis @ self.direction) * self.direction)


@dataclass(frozen=True)
class Group:
    """Rotations about one point: discrete ones, and any turn about the `spins`."""

    point: Array
    rotations: Array = field(default_factory=lambda: np.eye(3)[None])  # the identity first
    spins: tuple[Array, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        return len(self.spins), len(self.rotations)


def exact_tolerance(surface: ProbedMesh) -> Tolerance:
    """Return `EXACT`, narrowed for a plate so thin that a pocket in it would lie within the gap."""
    thickness = 2 * np.sqrt(abs(surface.variances[0]))
    return EXACT._replace(gap=float(np.clip(_THIN_SHARE * thickness, _LEAST_GAP, EXACT.gap)))


def find_group(surface: ProbedMesh, tolerance: Tolerance) -> Group | None:
    """Return the largest group that holds within the tolerance, or None if no rotation does."""
    groups = [_group_about(surface, line, tolerance) for line in _candidates(surface, tolerance)]
    return max(filter(None, groups), key=lambda group: group.size, default=None)


def has_exact_mirror(surface: ProbedMesh) -> bool:
    """Return whether the shape is its own mirror image in a principal plane."""
    mirrors = about_point(
        np.array([np.eye(3) - 2 * np.outer(a, a) for a in surface.axes.T]), np.zeros(3)
    )
    return any(
        surface.differences(surface.probes.moved(mirror[None]), _MIRRORED.gap)[0].mean()
        <= _MIRRORED.share
        for mirror in mirrors
    )


def _unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)


def _is_isotropic(surface: ProbedMesh) -> bool:
    return bool(surface.variances[0] > (1 - _ROUND) * surface.variances[2])


def _candidates(surface: ProbedMesh, tolerance: Tolerance) -> Iterator[Line]:
    """Yield the distinct refined lines that may be axes."""
    probes, directions = surface.probes, list(surface.axes.T)
    if not tolerance.strays:
        # A detail on one side tilts the principal axes, but hardly those of the normals.
        directions += list(np.linalg.eigh(probes.normals.T @ probes.normals)[1].T)
    if _is_isotropic(surface):
        # A cube's principal axes are arbitrary, so half turns are tried all over.
        heights = np.linspace(1, 0, 400)
        bearings, radii = np.arange(400) * np.pi * (3 - 5**0.5), np.sqrt(1 - heights**2)
        spread = np.column_stack([radii * np.cos(bearings), radii * np.sin(bearings), heights])
        misfits = surface.misfits(probes[:_FEW], _half_turns(np.zeros(3), spread))
        directions += list(spread[misfits.argsort()[:4]])
    tried: list[Array] = []
    for direction in directions:
        if all(abs(direction @ other) < 0.9999 for other in tried):
            line = Line(np.zeros(3), direction)
            line = _refined(surface, probes, line, _likeliest_turn(surface, line))
            if all(abs(line.direction @ other) < 0.9999 for other in tried):
                yield line
            tried.append(line.direction)


def _half_turns(point: Array, directions: Array) -> Array:
    return about_point(Rotation.from_rotvec(np.pi * directions).as_matrix(), point)


def _is_round(surface: ProbedMesh, line: Line) -> bool:
    """Return whether the surface spreads alike in all directions across a line.

    It does about every axis of an order above two.
    """
    across = np.array([line.across(), np.cross(line.direction, line.across())]) @ surface.axes
    low, high = np.linalg.eigvalsh(across * surface.variances @ across.T)
    return bool(low > (1 - 3 * _ROUND) * high)


def _likeliest_turn(surface: ProbedMesh, line: Line) -> float:
    """Return a half turn, or the nearest turn of an odd order if that fits much better."""
    if not _is_round(surface, line):
        return np.pi
    angles = np.pi * (1 - 1 / np.arange(3, MAX_ORDER // 2, 2))
    odd = surface.misfits(surface.probes[:_FEW], line.turns(angles))
    (half,) = surface.misfits(surface.probes[:_FEW], line.turns([np.pi]))
    return float(angles[odd.argmin()] if odd.min() < half / 2 else np.pi)


def _refined(surface: ProbedMesh, probes: SurfaceProbes, line: Line, angle_rad: float) -> Line:
    """Move a line to where a turn about it fits best. One that is exact stays."""
    turn = line.turns([angle_rad])
    if not surface.astray(probes[:200].moved(turn), EXACT.gap / 4).any():
        return line
    fitted = surface.align(probes, turn[0])
    direction = _unit(Rotation.from_matrix(fitted[:3, :3]).as_rotvec())
    return Line(np.linalg.lstsq(np.eye(3) - fitted[:3, :3], fitted[:3, 3], 0.01)[0], direction)


def _group_about(surface: ProbedMesh, line: Line, tolerance: Tolerance) -> Group | None:
    probes, order = surface.probes, 1
    if _is_round(surface, line):
        probes = _without_thread(surface, line) if tolerance.strays else probes
        order = _order(surface, probes, line, tolerance)
    elif surface.fits(probes, line.turns([np.pi]), tolerance):
        order = 2
    if order == 1:
        return None
    is_spin = order == 0 or (order >= _FEWEST_FACETS and _is_faceted(surface, probes, line))
    spins = (line.direction,) if is_spin else ()
    turns = turns_about(line.direction, 1 if is_spin else order)
    flip = _flip(surface, probes, line, order)
    if not surface.fits(probes, flip.turns([np.pi]), tolerance):
        return Group(line.point, turns, spins)
    flipped = turns @ turns_about(flip.direction, 2)[1]
    group = Group(flip.point, np.concatenate([turns, flipped]), spins)
    frame = [flip.direction, np.cross(line.direction, flip.direction), line.direction]
    if _is_isotropic(surface):
        for rounder, transforms in _rounder_groups(flip.point, np.transpose(frame)):
            if rounder.size > group.size and surface.fits(probes, transforms, tolerance):
                return rounder
    return group


def _order(surface: ProbedMesh, probes: SurfaceProbes, line: Line, tolerance: Tolerance) -> int:
    """Return how many turns about the line look alike: 1 for none, and 0 for any."""
    spin = line.turns(_ANY_ANGLES_RAD)
    if surface.fits(probes, spin, tolerance):
        return 0
    # Only where the surface is not round does it tell one order from another.
    telling = probes[:2000][surface.astray(probes[:2000].moved(spin), tolerance.gap)][:_FEW]
    orders = np.arange(MAX_ORDER, 1, -1)
    thirds = line.turns(2 * np.pi * (orders // 3 + 1) / orders)
    astray = surface.astray(telling.under_each(thirds), tolerance.gap).reshape(-1, len(orders))
    most = len(telling) / 4
    for order in orders[(astray.sum(axis=0) <= most) | (orders == 2)].tolist():
        turns = line.turns(2 * np.pi * np.arange(1, order) / order)
        # A shape that just misses being round would pass for some high order by chance.
        if order > 2 and surface.astray(telling.moved(turns), tolerance.gap).sum() > most:
            continue
        if surface.fits(probes, turns[:1], tolerance) and surface.fits(probes, turns, tolerance):
            return order
    return 1


def _is_faceted(surface: ProbedMesh, probes: SurfaceProbes, line: Line) -> bool:
    """Return whether a shape is round, but for the facets of a coarse circle."""
    spin = line.turns(_ANY_ANGLES_RAD)
    outwards = np.cross(line.direction, np.cross(probes.points - line.point, line.direction))
    # A corner of a flat end overhangs a side, so it gets a second try further in or out.
    tries = (replace(probes, points=probes.points + sag * outwards) for sag in (-0.035, 0, 0.035))
    astray = np.all([surface.astray(each.moved(spin), _FACET_GAP) for each in tries], axis=0)
    return bool(astray.mean() <= EXACT.share)


def _flip(surface: ProbedMesh, probes: SurfaceProbes, line: Line, order: int) -> Line:
    """Return the line across an axis about which a half turn fits best."""
    angles = np.linspace(0, np.pi / (order or 1), 30, endpoint=False)
    directions = line.turns(angles)[:, :3, :3] @ line.across()
    # The principal axes see details that a few probes miss.
    crossed = np.cross(line.direction, surface.axes.T)
    principal = [_unit(axis) for axis in crossed if axis @ axis > 0.9]
    directions = np.vstack([*principal, directions]) if order == 2 else directions
    telling = surface.astray(probes.moved(line.turns(_ANY_ANGLES_RAD)), EXACT.gap)
    ranking = probes[np.argsort(~telling, kind="stable")[: 2 * _FEW]]
    best = surface.misfits(ranking, _half_turns(line.point, directions)).round(4).argmin()
    flip = _refined(surface, probes, Line(line.point, directions[best]), np.pi)
    along = np.outer(line.direction, line.direction)
    return Line(
        line.point + along @ (flip.point - line.point),
        _unit(flip.direction - along @ flip.direction),
    )


def _rounder_groups(point: Array, frame: Array) -> Iterator[tuple[Group, Array]]:
    """Yield the groups of the ball and of the polyhedra that have half turns about a frame's axes.

    With each come the transforms that test it.
    """
    ball = Group(point, spins=tuple(np.eye(3)))
    yield ball, about_point(Rotation.random(200, 0).as_matrix(), point)
    # A cube's frame may have two axes through its edges; an icosahedron fits in two ways.
    for name, angles_deg in (
        ("I", [(0, 0, 0), (0, 0, 90)]),
        ("O", 45 * np.eye(4, 3)),
        ("T", [(0, 0, 0)]),
    ):
        standard = Rotation.create_group(name)
        rotations = standard.as_matrix()[standard.magnitude().argsort(kind="stable")]
        for axes in frame @ Rotation.from_rotvec(angles_deg, degrees=True).as_matrix():
            turned = axes @ rotations @ axes.T
            yield Group(point, turned), about_point(turned[1:], point)


def _without_thread(surface: ProbedMesh, line: Line) -> SurfaceProbes:
    """Return the probes that are not on a thread about the line. Where one starts is ignored.

    A thread is what a quarter turn moves only a little, and a shift along the axis moves back.
    """
    probes, turn = surface.probes, line.turns([np.pi / 2])
    slight, far = (surface.astray(probes.moved(turn), gap) for gap in (EXACT.gap, 0.04))
    if (slight & ~far).mean() < 0.02 or far.mean() > 0.5:
        return probes
    moved = probes[slight & ~far]
    screws = np.repeat(turn, len(_THREAD_SHIFTS), axis=0)
    screws[:, :3, 3] += np.outer(_THREAD_SHIFTS, line.direction)
    astray = surface.astray(moved[: 2 * _FEW].under_each(screws), EXACT.gap / 2)
    screw = screws[[astray.reshape(-1, len(screws)).sum(axis=0).argmin()]]
    is_threaded = ~surface.astray(moved.moved(screw), EXACT.gap / 2)
    is_threaded &= ~surface.astray(moved.moved(screw @ screw @ screw), EXACT.gap)
    if is_threaded.sum() < 0.02 * len(probes):
        return probes

    def profile(points: Array) -> Array:
        radii = np.linalg.norm(np.cross(points - line.point, line.direction), axis=1)
        return np.column_stack([radii, points @ line.direction / 3])  # a thread runs out slowly

    distances = KDTree(profile(moved.points[is_threaded])).query(profile(probes.points))[0]
    kept = probes[distances > 0.02]
    return kept if len(kept) > 200 else probes
