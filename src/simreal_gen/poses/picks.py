"""Finds where a suction cup holds a detected part best."""

from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.poses.confidence import falling
from simreal_gen.poses.fitting import PoseFit
from simreal_gen.poses.patches import Observation, RgbdFrame
from simreal_gen.poses.results import CONFIDENT

_CANDIDATES, _SHORTLIST = 120, 12
_LIP = 0.05  # in cup diameters: the unevenness that halves the flatness
_APPROACH = np.array([0.5, 1, 2, 3, 5])  # heights at which the cup needs room, in its diameters
_HALF_HIDDEN, _HALF_COVERED = 0.05, 0.12  # of the silhouette, and of the outline
_LEAST_RAISED = 0.25  # of a mask, for it to show a part and not the ground


def _ring(count: int, radius: float) -> Array:
    angles = np.arange(count) * 2 * np.pi / count
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


# No hole that is a quarter of the cup wide falls between these.
_DISC = np.vstack([_ring(1, 0), *(_ring(6 * ring, ring / 4) for ring in (1, 2, 3, 4))])
_BODY = np.vstack([_ring(1, 0), _ring(6, 1)])


class Suction(NamedTuple):
    """A place for the cup, in the camera's frame. The measures run from 0, the worst, to 1."""

    point_mm: Array
    normal: Array  # out of the part
    flatness: float
    clearance: float
    on_top: float
    quality: float  # of all those, with the tilt and the way from the part's middle


def find_suction(
    frame: RgbdFrame, seen: Observation, fit: PoseFit | None, confidence: float, cup_mm: float
) -> Suction | None:
    """Choose a point on the fitted model's visible surface, or without one on the measured.

    There is none for a mask that shows only the ground.
    """
    surface = seen.rays * _visible_depth(seen, fit)
    if not len(cells := np.argwhere(surface[2] > 0)):
        return None
    stride = max(round(np.sqrt(len(cells) / _CANDIDATES)), 1)
    cells = cells[~((cells - cells[len(cells) // 2]) % stride).any(axis=1)]
    points = surface[:, cells[:, 0], cells[:, 1]].T.astype(np.float64)
    normals = -points / np.linalg.norm(points, axis=1, keepdims=True)
    radius = max(cup_mm / 2, 1.5 * seen.cell_mm)
    for reach in 0.7 * radius, radius:  # The first disc faces the camera, the second the surface.
        normals, heights, on_part = _lay_disc(seen, surface, points, normals, reach)
    unevenness = np.sqrt((heights**2 * on_part).sum(axis=1) / on_part.sum(axis=1))
    lip = np.hypot(_LIP * cup_mm, 0 if fit else seen.noise_mm)
    flatness = falling(unevenness, lip, 2) * on_part.mean(axis=1) ** 20

    middle = fit.pose[:3, 3] + fit.pose[:3, :3] @ fit.shape.centroid if fit else points.mean(axis=0)
    lever = np.linalg.norm(np.cross(points - middle, normals), axis=1) / seen.diameter_mm
    facing = -np.einsum("ij,ij->i", normals, points) / np.linalg.norm(points, axis=1)
    hold = flatness * facing.clip(0) * falling(lever, 0.4, 2)
    short = np.argsort(-hold)[:_SHORTLIST]
    turn = seen.camera_from_patch[:3, :3]
    points, normals = points[short] @ turn.T, normals[short] @ turn.T
    clearance = _clearance(frame, points, normals, cup_mm, 2 * seen.tolerance_mm)
    best = (hold[short] * clearance).argmax()
    on_top = falling(fit.hidden_share, _HALF_HIDDEN, 3) if fit else 1.0
    if confidence < CONFIDENT:
        on_top *= _uncovered(seen)
    # Among parts that the cup holds badly, one that lies free is still the one to try.
    quality = on_top * (0.1 + 0.9 * hold[short[best]] * clearance[best])
    measures = flatness[short[best]], clearance[best], on_top, quality
    return Suction(points[best], normals[best], *map(float, measures))


def _visible_depth(seen: Observation, fit: PoseFit | None) -> Array:
    """Return the depth of the part's own surface, and 0 elsewhere."""
    if fit:
        measured, depth = seen.patch.depth, fit.rendering.depth
        is_covered = (measured > 0) & (measured < depth - 4 * seen.tolerance_mm)
        if (shown := depth * (seen.mask & ~is_covered)).any():
            return shown
    # A floor or a wall is flatter than any part, so the cup would go to what the mask has of it.
    raised = seen.heights > 1
    return seen.surface * raised * (raised.sum() > _LEAST_RAISED * seen.mask.sum())


def _around(points: Array, normals: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the places (N, K, 3) at 2D offsets in each tangent plane, and its axes (N, 2, 3)."""
    x, y, z = normals.T
    across = np.column_stack([-z, np.zeros_like(y), x]) / np.hypot(x, z).clip(1e-9)[:, None]
    axes = np.stack([across, np.cross(normals, across)], axis=1)
    return points[:, None] + offsets @ axes, axes


def _lay_disc(
    seen: Observation, surface: Array, points: Array, normals: Array, radius: float
) -> tuple[Array, Array, Array]:
    """Fit a plane to the surface under a disc at each point.

    Return its normal, the heights of the surface over it, and which samples lie on the part.
    """
    patch = seen.patch
    places, axes = _around(points, normals, radius * _DISC)
    flat = (places[..., :2] / places[..., 2:] - (patch.left, patch.top)) / patch.step
    column, row = np.rint(flat).astype(int).clip(0, np.array(patch.depth.shape[::-1]) - 1).T
    under = surface[:, row, column].T
    on_part = under[..., 2] > 0
    on_part[:, 0] = True
    offsets = np.where(under[..., 2:] > 0, under - points[:, None], 0)
    terms = np.dstack([offsets @ axes.transpose(0, 2, 1), on_part])
    heights, transposed = offsets @ normals[..., None], terms.transpose(0, 2, 1)
    slopes = np.linalg.solve(
        transposed @ terms + 1e-6 * radius**2 * np.eye(3), transposed @ heights
    )
    normals = normals - (slopes[:, :2] * axes).sum(axis=1)
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return normals / lengths, (heights - terms @ slopes)[..., 0] / lengths, on_part


def _clearance(
    frame: RgbdFrame, points: Array, normals: Array, cup_mm: float, tolerance: float
) -> Array:
    """Return how free the cup's way along each normal is. What lies behind a reading is not."""
    places = _around(points, normals, cup_mm / 2 * _BODY)[0]
    places = places[:, None] + (cup_mm * _APPROACH)[:, None, None] * normals[:, None, None]
    height, width = frame.depth_mm.shape
    pixels = np.nan_to_num(frame.camera.project(places), nan=-1)
    column, row = np.moveaxis(np.rint(pixels.clip(0, (width - 1, height - 1))).astype(int), -1, 0)
    measured = frame.depth_mm[row, column]
    is_blocked = (measured > 0) & (measured < places[..., 2] - tolerance)
    return falling(is_blocked.mean(axis=(1, 2)), 0.05, 2)


def _uncovered(seen: Observation) -> float:
    """Judge how far a part lies on top by its outline: what is nearer just outside may cover it."""
    patch = seen.patch
    ring = seen.surroundings & (patch.depth != 0)
    is_nearer = patch.depth[ring] < patch.rim[ring] - seen.tolerance_mm
    return falling(is_nearer.sum() / max(ring.sum(), 1), _HALF_COVERED, 2)
