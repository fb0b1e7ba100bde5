"""BOP's errors of one pose. Poses are (4, 4) `camera_from_model`, and lengths are millimetres."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from simreal_gen.core.arrays import Array, evenly_spaced

VSD_TOLERANCES = np.arange(0.05, 0.51, 0.05)  # BOP's tau, in diameters
_FIRST_POINTS, _SAMPLED_POINTS = 16, 400


def transformed(points: Array, poses: Array) -> Array:
    """Apply poses (..., 4, 4) to points (V, 3), which gives (..., V, 3)."""
    # Each coordinate lies in one piece, on which NumPy works several times as fast as on triples.
    return np.swapaxes(poses[..., :3, :3] @ points.T + poses[..., :3, 3:], -1, -2)


def mssd(
    estimate: Array, truth: Array, points: Array, symmetries: Array, limit: float = np.inf
) -> float:
    """Return the maximum symmetry-aware surface distance, or infinity if it reaches `limit`."""
    return mspd(estimate, truth, points, symmetries, lambda points: points, limit)


def mspd(
    estimate: Array,
    truth: Array,
    points: Array,
    symmetries: Array,
    project: Callable[[Array], Array],
    limit: float = np.inf,
) -> float:
    """Return the maximum symmetry-aware projection distance, or infinity if it reaches `limit`.

    A few points give each symmetry a lower bound, so that most are never tried on all points.
    """
    truths, estimated = truth @ symmetries, project(transformed(points, estimate))

    def distances(which: list[int] | slice, poses: Array) -> Array:
        gaps = project(transformed(points[which], poses)) - estimated[which]
        # A point that the lens cannot see has no pixel.
        return np.fmin(np.sqrt((gaps * gaps).sum(axis=-1)), np.inf)

    bounds = distances(evenly_spaced(len(points), _FIRST_POINTS), truths).max(axis=1)
    least = np.inf
    while bounds.min() < min(least, limit):
        best = bounds.argmin()
        gaps = distances(slice(None), truths[best])
        least, bounds[best] = min(least, gaps.max()), np.inf
        bounds = np.maximum(bounds, distances([int(gaps.argmax())], truths)[:, 0])
    return float(least if least < limit else np.inf)


def distance_bounds(
    estimates: Array,
    truths: Array,
    points: Array,
    symmetries: Array,
    project: Callable[[Array], Array],
    limit: float,
) -> Array:
    """Return a lower bound of `mspd` for all pairs of poses, from a few points."""
    some = points[evenly_spaced(len(points), 4)]
    orbits = project(transformed(some, truths[:, None] @ symmetries))
    estimated = project(transformed(some, estimates))[:, None]
    # Whatever the symmetry, a point stays in the box around its orbit.
    low, high = np.fmin.reduce(orbits, axis=1), np.fmax.reduce(orbits, axis=1)
    is_near = ((estimated > low - limit) & (estimated < high + limit)).all(axis=(2, 3))
    table = np.full(is_near.shape, np.inf)
    for row, columns in enumerate(is_near):
        gaps = np.fmin(np.linalg.norm(orbits[columns] - estimated[row], axis=3), np.inf)
        table[row, columns] = gaps.max(axis=2).min(axis=1)
    return table


def add(estimate: Array, truth: Array, points: Array) -> float:
    """Return the mean distance between each vertex's two places."""
    return float(np.linalg.norm(transformed(points, estimate - truth), axis=1).mean())


def add_s(estimate: Array, truth: Array, points: Array, tree: KDTree | None = None) -> float:
    """Return the mean distance from each true vertex to the nearest estimated one.

    `tree` holds all vertices, and saves building it for each pose.
    """
    in_estimate = transformed(points, np.linalg.solve(estimate, truth))
    return float((tree or KDTree(points)).query(in_estimate)[0].mean())


def mean_distance_tables(estimates: Array, truths: Array, tree: KDTree, limit: float) -> Array:
    """Return ADD and ADD-S (2, estimates, parts) of a tree's points, to compare with `limit`.

    Pairs that cannot be under it get infinity. ADD-S is that of a sample of the points, unless it
    is within a fifth of the limit. An estimate with one candidate and ADD under the limit gets its
    ADD, which is never less.
    """
    points, centre = tree.data, tree.data.mean(axis=0, keepdims=True)
    some = points[evenly_spaced(len(points), _SAMPLED_POINTS)]
    # A mean distance is at least that of the centres, or of one centre from the other's box.
    gaps = transformed(centre, estimates) - transformed(centre, truths)[:, 0]
    in_estimates = transformed(centre, np.linalg.inv(estimates)[:, None] @ truths)[:, :, 0]
    outside = in_estimates - in_estimates.clip(tree.mins, tree.maxes)
    tables = np.full((2, len(estimates), len(truths)), np.inf)
    is_near = np.linalg.norm(outside, axis=2) < limit
    for row, column in np.argwhere(is_near):
        pair = estimates[row], truths[column]
        if np.linalg.norm(gaps[row, column]) < limit:
            tables[0, row, column] = add(*pair, points)
        if tables[0, row, column] < limit and is_near[row].sum() == 1:
            tables[1, row, column] = tables[0, row, column]
            continue
        sampled = add_s(*pair, some, tree)
        is_close = abs(sampled - limit) < limit / 5
        tables[1, row, column] = add_s(*pair, points, tree) if is_close else sampled
    return tables


def vsd(estimate: Array, truth: Array, measured: Array, delta: float, diameter: float) -> Array:
    """Return the visible surface discrepancy at each of `VSD_TOLERANCES`.

    The arrays hold distances from the camera's centre for the same pixels: of the model in both
    poses, and of the depth image. 0 is nothing. Where nothing was measured, a model is visible.
    """

    def visible(model: Array) -> Array:
        return (model > 0) & ((model - measured <= delta) | (measured == 0))

    in_truth = visible(truth)
    in_estimate = visible(estimate) | (in_truth & (estimate > 0))
    gaps = np.abs(truth - estimate)[in_truth & in_estimate] / diameter
    agreeing = np.searchsorted(np.sort(gaps), VSD_TOLERANCES)
    union = max(int(np.count_nonzero(in_truth | in_estimate)), 1)
    return (union - agreeing) / union
