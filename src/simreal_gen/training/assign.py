"""Which cells of the compact detector answer for which instance.

Cells are chosen on an instance's visible pixels, not in its box: in a heap, and for a ring or
a long thin part, the middle of the box shows something else.
"""

from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array

STRIDE = 8
_MIN_CENTRALITY = 0.1


class Assignment(NamedTuple):
    """Cells are in row-major order."""

    owner: Array  # int64 (cells,): the instance that a cell answers for, or -1
    centrality: Array  # float32 (cells,): 1 at its owner's best cell, falling outwards
    touched: Array  # bool (N, cells): where each instance shows


def assign_cells(ids: Array, wanted: Array) -> Assignment:
    """`ids` (H, W) holds 1 + the visible instance. Only `wanted` (N,) instances get cells."""
    coverage = _coverage(ids, len(wanted))
    owner = np.full(coverage.shape[1], -1, np.int64)
    centrality = np.zeros(coverage.shape[1], np.float32)
    chosen = np.flatnonzero(wanted & coverage.any(axis=1))
    if len(chosen):
        claims = _claims(coverage[chosen], ids.shape[1] // STRIDE)
        best = claims.max(axis=0)
        positive = best >= _MIN_CENTRALITY
        owner[positive] = chosen[claims.argmax(axis=0)[positive]]
        centrality[positive] = best[positive]
        # Smallest first, each instance reserves its best free cell, so that none goes without.
        for row in np.argsort(coverage[chosen].sum(axis=1), kind="stable"):
            cell = claims[row].argmax()
            if claims[row, cell] > 0:
                owner[cell], centrality[cell] = chosen[row], 1.0
                claims[:, cell] = 0
    return Assignment(owner, centrality, coverage > 0)


def _coverage(ids: Array, count: int) -> Array:
    """float64 (N, cells): the share of each cell that each instance fills."""
    height, width = ids.shape
    columns = width // STRIDE
    cells = height // STRIDE * columns
    y, x = np.divmod(np.flatnonzero(ids > 0), width)
    bins = (ids[y, x].astype(np.int64) - 1) * cells + y // STRIDE * columns + x // STRIDE
    return np.bincount(bins, minlength=count * cells).reshape(count, cells) / STRIDE**2


def _claims(coverage: Array, columns: int) -> Array:
    """Coverage times the Gaussian with the visible pixels' moments, scaled to a peak of 1."""
    y, x = np.divmod(np.arange(coverage.shape[1]), columns)
    share = coverage / coverage.sum(axis=1, keepdims=True)

    def mean(values: Array) -> Array:
        return (share * values).sum(axis=1, keepdims=True)

    dx, dy = x - mean(x), y - mean(y)
    # The added quarter keeps the Gaussian of a part within one row of cells from collapsing.
    xx, yy, xy = mean(dx * dx) + 0.25, mean(dy * dy) + 0.25, mean(dx * dy)
    distance2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
    claims = coverage * np.exp(-0.5 * np.minimum(distance2, 50))
    return claims / claims.max(axis=1, keepdims=True)
