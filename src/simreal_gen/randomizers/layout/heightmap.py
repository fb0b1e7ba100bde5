"""Height maps, which place solids on the ground and among fixtures without overlap."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from simreal_gen.assets.collision.convex import convex_hull
from simreal_gen.assets.collision.solids import Solid
from simreal_gen.assets.parts.fixtures import Fixture
from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import kernel
from simreal_gen.randomizers.arrangement import Placed

_FAR = 1e30
_FAR_M = 1e9  # the height of the ceiling where there is none
_MAX_CELLS = 640  # along a side

Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class Footprint:
    """The bottom and top heights of a rotated solid, on a grid around its centre of mass.

    Each cell's span holds all of the solid that lies over any point of that cell.
    """

    rotation: Array  # (3, 3)
    first_cell: Array  # int (2,): its corner, in cells from the centre of mass
    bottom: Array  # float32 (X, Y): metres from the centre of mass; _FAR where it is absent
    top: Array  # -_FAR where it is absent
    lowest_m: float  # its lowest point, below the centre of mass


class HeightMap:
    """A grid of the heights of everything on a rectangle around x = y = 0."""

    def __init__(self, half_size_m: Array, cell_m: float, floor_z_m: float = 0.0) -> None:
        self.cell_m = max(cell_m, 2 * float(max(half_size_m)) / _MAX_CELLS)
        self._middle = np.ceil(np.asarray(half_size_m) / self.cell_m).astype(np.int64)
        self.heights = np.full(2 * self._middle + 1, floor_z_m, np.float32)

    def cell_centres(self) -> Array:
        """Return the (X, Y, 2) centres of the cells, in metres."""
        return (np.moveaxis(np.indices(self.heights.shape), 0, -1) - self._middle) * self.cell_m

    def snap(self, places_m: Array) -> Array:
        """Round places to the nearest cell centres, the only places that solids can take."""
        return np.rint(places_m / self.cell_m) * self.cell_m

    def footprint(self, solid: Solid, rotation: Array, copies_m: Array | None = None) -> Footprint:
        """Rasterize a solid, or its copies at (N, 3) offsets in the model's frame."""
        hull, planes, starts = solid.hull, solid.planes, solid.plane_starts
        if copies_m is not None:
            hull = (hull + copies_m[:, None]).reshape(-1, 3)
            starts = np.append(0, np.tile(np.diff(starts), len(copies_m)).cumsum())
            planes = np.tile(planes, (len(copies_m), 1))
            planes[:, 3] -= (copies_m @ solid.planes[:, :3].T).ravel()
        return Footprint(rotation, *_rasterize(hull, planes, starts, rotation, self.cell_m))

    def rest_heights(self, footprint: Footprint, places_m: Array) -> Array:
        """Lower a solid at (N, 2) places, and return its centre's heights; inf off the map."""
        return _first_touch(self.heights, footprint.bottom, self._corners(footprint, places_m))

    def under(self, footprint: Footprint, place_m: Array) -> Array:
        """Return the heights of the cells that a footprint covers."""
        return self._window(footprint, place_m)[footprint.bottom < _FAR / 2]

    def add(self, footprint: Footprint, position_m: Array) -> None:
        window = self._window(footprint, position_m[:2])
        np.maximum(window, footprint.top + np.float32(position_m[2]), out=window)

    def add_anywhere(self, solid: Solid, rotation: Array, position_m: Array) -> None:
        """Add a solid that need not be at a cell's centre, nor all on the map."""
        shift_m = np.append(position_m[:2] - self.snap(position_m[:2]), 0) @ rotation
        footprint = self.footprint(solid, rotation, shift_m[None])
        first = self._corners(footprint, position_m[:2])
        ends = np.clip([first, first + footprint.top.shape], 0, self.heights.shape)
        window = self.heights[tuple(map(slice, *ends))]
        top = footprint.top[tuple(map(slice, *(ends - first)))]
        np.maximum(window, top + np.float32(position_m[2]), out=window)

    def raise_middle(self, half_size_m: Array, height_m: float) -> None:
        """Set the height of every cell that a rectangle around the origin touches."""
        half = np.minimum(np.ceil(half_size_m / self.cell_m).astype(np.int64), self._middle)
        (x0, y0), (x1, y1) = self._middle - half, self._middle + half + 1
        self.heights[x0:x1, y0:y1] = height_m

    def take_over(self, finer: "HeightMap", height_m: float) -> None:
        """Set the height of every cell that touches something on a finer, smaller map."""
        places_m = (np.argwhere(finer.heights > 0) - finer._middle) * finer.cell_m
        for shift in product((-finer.cell_m / 2, finer.cell_m / 2), repeat=2):
            x, y = (np.rint((places_m + shift) / self.cell_m).astype(np.int64) + self._middle).T
            self.heights[x, y] = height_m

    def _corners(self, footprint: Footprint, places_m: Array) -> Array:
        cells = np.rint(places_m / self.cell_m).astype(np.int64)
        return cells + (self._middle + footprint.first_cell)

    def _window(self, footprint: Footprint, place_m: Array) -> Array:
        x, y = self._corners(footprint, place_m)
        return self.heights[x : x + footprint.top.shape[0], y : y + footprint.top.shape[1]]


def warm_up() -> None:
    """Compile the kernels, or load them from the cache."""
    planes = np.column_stack([np.vstack([np.eye(3), -np.eye(3)]), -np.ones(6)])
    bottom = _rasterize(np.eye(3), planes, np.array([0, 6]), np.eye(3), 1.0)[1]
    _first_touch(bottom, bottom, np.zeros((1, 2), np.int64))


@kernel
def _rasterize(
    hull: Array, planes: Array, starts: Array, rotation: Array, cell: float
) -> tuple[Array, Array, Array, float]:
    first, count = np.empty(2, np.int64), np.empty(2, np.int64)
    low = high = 0.0
    for axis in range(3):
        a, b, c = rotation[axis, 0], rotation[axis, 1], rotation[axis, 2]
        low = high = 0.0
        for index in range(len(hull)):
            along = a * hull[index, 0] + b * hull[index, 1] + c * hull[index, 2]
            low, high = min(low, along), max(high, along)
        if axis < 2:
            first[axis] = math.floor(low / cell + 0.5)
            count[axis] = math.floor(high / cell + 0.5) - first[axis] + 1
    cells = count[0] * count[1]
    xs, ys = np.empty(cells, np.float32), np.empty(cells, np.float32)
    bottom, top = np.empty(cells, np.float32), np.empty(cells, np.float32)
    under, over = np.empty(cells, np.float32), np.empty(cells, np.float32)
    for index in range(cells):
        xs[index] = (first[0] + index // count[1]) * cell
        ys[index] = (first[1] + index % count[1]) * cell
        bottom[index], top[index] = _FAR, -_FAR
    for piece in range(len(starts) - 1):
        for index in range(cells):
            under[index], over[index] = low, high
        for face in range(starts[piece], starts[piece + 1]):
            a, b, c = planes[face, 0], planes[face, 1], planes[face, 2]
            nx = rotation[0, 0] * a + rotation[0, 1] * b + rotation[0, 2] * c
            ny = rotation[1, 0] * a + rotation[1, 1] * b + rotation[1, 2] * c
            nz = rotation[2, 0] * a + rotation[2, 1] * b + rotation[2, 2] * c
            # Moved out by what half a cell can matter, so that a centre speaks for its cell.
            offset = planes[face, 3] - (abs(nx) + abs(ny)) * cell / 2
            slope = -1 / (max(nz, 1e-6) if nz >= 0 else min(nz, -1e-6))
            dx, dy, z = np.float32(nx * slope), np.float32(ny * slope), np.float32(offset * slope)
            if nz >= 0:
                for index in range(cells):
                    over[index] = min(over[index], z + dx * xs[index] + dy * ys[index])
            else:
                for index in range(cells):
                    under[index] = max(under[index], z + dx * xs[index] + dy * ys[index])
        for index in range(cells):
            if under[index] <= over[index]:
                bottom[index] = min(bottom[index], under[index])
                top[index] = max(top[index], over[index])
    return first, bottom.reshape(count[0], count[1]), top.reshape(count[0], count[1]), low


@kernel
def _first_touch(heights: Array, bottom: Array, corners: Array) -> Array:
    result = np.empty(len(corners))
    width, depth = bottom.shape
    for place in range(len(corners)):
        x, y = corners[place, 0], corners[place, 1]
        result[place] = np.inf
        if min(x, y) < 0 or x + width > heights.shape[0] or y + depth > heights.shape[1]:
            continue
        highest = np.float32(-_FAR)
        for i in range(width):
            for j in range(depth):
                highest = max(highest, heights[x + i, y + j] - bottom[i, j])
        result[place] = highest
    return result


@dataclass(frozen=True, eq=False)
class Block:
    """A convex piece of a fixture, in the world's frame."""

    corners: Array  # (N, 3)

    @cached_property
    def bounds(self) -> Array:
        return np.array([self.corners.min(axis=0), self.corners.max(axis=0)])

    @cached_property
    def planes(self) -> Array:
        """The (P, 4) planes of its faces, with n . x + d <= 0 inside."""
        return np.unique(convex_hull(self.corners).equations.round(9), axis=0)


def place_fixtures(fixtures: Sequence[Fixture]) -> tuple[list[Placed], list[Block]]:
    """Return the fixtures as objects of a scene, and their convex pieces from the lowest up."""
    placed, blocks = [], []
    for fixture in fixtures:
        pose, pieces = fixture.world_from_model, fixture.pieces()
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
    """A height map with fixtures in it, as floors to lie on and ceilings to stay under.

    A block with less than `room_m` of space under it raises the map. The others are ceilings.
    """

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
        """Return the map's rest heights, but inf where the solid would hit a ceiling."""
        heights_m = self._ground.rest_heights(footprint, places_m)
        if self._is_bare:
            return heights_m
        upside_down = replace(footprint, bottom=-footprint.top)
        highest_m = -self._ceilings.rest_heights(upside_down, places_m)
        return np.where(heights_m <= highest_m, heights_m, np.inf)

    def floors(self, footprint: Footprint, places_m: Array) -> tuple[Array, Array]:
        """Return, for each place, the highest floor under a solid and whether that is level."""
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
    """Yield each block's window of cells, the mask of those it touches, and its bottom and top."""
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
