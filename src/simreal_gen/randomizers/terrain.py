"""Fixtures as the placing of things sees them: as floors to lie on, and ceilings to stay under."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from simreal_gen.assets.convex import convex_hull
from simreal_gen.assets.fixtures import Fixture
from simreal_gen.core.arrays import Array
from simreal_gen.randomizers.arrangement import Placed
from simreal_gen.randomizers.heightmap import Footprint, HeightMap

_FAR_M = 1e9
Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Block:
    """A convex piece of a fixture, in the world's frame."""

    corners: Array  # (N, 3)

    @cached_property
    def bounds(self) -> Array:
        return np.array([self.corners.min(axis=0), self.corners.max(axis=0)])

    @cached_property
    def planes(self) -> Array:
        """(P, 4): n . x + d <= 0 inside."""
        return np.unique(convex_hull(self.corners).equations.round(9), axis=0)


def set_up(fixtures: Sequence[Fixture], concave: bool) -> tuple[list[Placed], list[Block]]:
    """The fixtures as objects of a scene, and all their pieces from the lowest up."""
    placed, blocks = [], []
    for fixture in fixtures:
        pose, pieces = fixture.world_from_model, fixture.pieces(concave)
        boxes = np.array([[piece.min(axis=0), piece.max(axis=0)] for piece in pieces])
        placed.append(
            Placed("fixture", fixture.name, fixture.mesh, pose, paint=fixture.paint, boxes=boxes)
        )
        blocks += [Block(piece @ pose[:3, :3].T + pose[:3, 3]) for piece in pieces]
    return placed, sorted(blocks, key=lambda block: block.bounds[0, 2])


def keep_off(ground: HeightMap, blocks: Sequence[Block], height_m: float) -> None:
    """Set the height of every cell that has a block over it."""
    for window, covered, _, _ in _spans(ground, blocks):
        ground.heights[window][covered] = height_m


class Terrain:
    """Raises a map by the blocks that have less than `room_m` under them. The rest are overhead."""

    def __init__(self, ground: HeightMap, blocks: Sequence[Block], room_m: float) -> None:
        self._ground, self._is_bare = ground, not blocks
        if self._is_bare:
            return
        ceilings = np.full_like(ground.heights, _FAR_M)
        for window, covered, bottom, top in _spans(ground, blocks):
            floor, ceiling = ground.heights[window], ceilings[window]
            low = covered & (bottom - floor < room_m)
            floor[low] = np.maximum(floor, top)[low]
            ceiling[covered & ~low] = np.minimum(ceiling, bottom)[covered & ~low]
        # A map finds the highest touch. Upside down, it finds the lowest.
        self._floors = _with_heights(ground, ground.heights.copy())
        self._hollows = _with_heights(ground, -ground.heights)
        self._ceilings = _with_heights(ground, -ceilings)

    def rest_heights(self, footprint: Footprint, places_m: Array) -> Array:
        """As the map's, but infinite where the solid would reach into something overhead."""
        heights_m = self._ground.rest_heights(footprint, places_m)
        if self._is_bare:
            return heights_m
        upside_down = replace(footprint, bottom=-footprint.top)
        highest_m = -self._ceilings.rest_heights(upside_down, places_m)
        return np.where(heights_m <= highest_m, heights_m, np.inf)

    def floors(self, footprint: Footprint, places_m: Array) -> tuple[Array, Array]:
        """At each place, the highest ground or fixture under a solid, and whether all is level."""
        if self._is_bare:
            return np.zeros(len(places_m)), np.ones(len(places_m), bool)
        outline = np.where(footprint.bottom < _FAR_M, np.float32(0), footprint.bottom)
        flat = replace(footprint, bottom=outline)
        highest_m = self._floors.rest_heights(flat, places_m)
        lowest_m = -self._hollows.rest_heights(flat, places_m)
        on_map = np.isfinite(highest_m)
        return np.where(on_map, highest_m, 0), highest_m - lowest_m < 1e-3 * self._ground.cell_m


def _with_heights(ground: HeightMap, heights: Array) -> HeightMap:
    other = copy(ground)
    other.heights = heights
    return other


def _spans(
    ground: HeightMap, blocks: Sequence[Block]
) -> Iterator[tuple[Window, Array, Array, Array]]:
    """For each block: its cells, which of them it touches, and its bottom and top over each."""
    half_m = ground.cell_m / 2
    xs, ys = ((np.arange(count) - count // 2) * ground.cell_m for count in ground.heights.shape)
    for block in blocks:
        low, high = block.bounds
        across = slice(*np.searchsorted(xs, (low[0] - half_m, high[0] + half_m)))
        along = slice(*np.searchsorted(ys, (low[1] - half_m, high[1] + half_m)))
        x, y = xs[across, None], ys[None, along]
        bottom, top = (np.full((x.size, y.size), z) for z in (low[2], high[2]))
        for nx, ny, nz, offset in block.planes if bottom.size else ():
            # Moved out by what half a cell can matter, so that a centre speaks for its cell.
            side = nx * x + ny * y + offset - (abs(nx) + abs(ny)) * half_m
            if nz >= 0:
                top = np.minimum(top, -side / max(nz, 1e-9))
            else:
                bottom = np.maximum(bottom, -side / min(nz, -1e-9))
        yield (across, along), bottom <= top, bottom, top
