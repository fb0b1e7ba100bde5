"""Lowers solids onto a map of heights, so that they never overlap what is already there."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from simreal_gen.assets.collision import Solid
from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import kernel

_FAR = 1e30
_MOST_CELLS = 640


@dataclass(frozen=True, eq=False)
class Footprint:
    """A turned solid seen from above, with its centre of mass in the middle of a cell.

    Each cell's span holds all of the solid that lies over any point of that cell.
    """

    rotation: Array  # (3, 3)
    first_cell: Array  # int (2,): its corner, in cells from the centre of mass
    bottom: Array  # float32 (X, Y): metres from the centre of mass; _FAR where it is absent
    top: Array  # -_FAR where it is absent
    lowest_m: float  # its lowest point, below the centre of mass


class HeightMap:
    """The top of all that lies on a rectangle around x = y = 0."""

    def __init__(self, half_size_m: Array, cell_m: float, floor_z_m: float = 0.0) -> None:
        self.cell_m = max(cell_m, 2 * float(max(half_size_m)) / _MOST_CELLS)
        self._middle = np.ceil(np.asarray(half_size_m) / self.cell_m).astype(np.int64)
        self.heights = np.full(2 * self._middle + 1, floor_z_m, np.float32)

    def cell_centres(self) -> Array:
        """(X, Y, 2), metres."""
        return (np.moveaxis(np.indices(self.heights.shape), 0, -1) - self._middle) * self.cell_m

    def snap(self, places_m: Array) -> Array:
        """The nearest cell centres, which are the only places that solids go to."""
        return np.rint(places_m / self.cell_m) * self.cell_m

    def footprint(self, solid: Solid, rotation: Array) -> Footprint:
        arrays = solid.hull, solid.planes, solid.plane_starts
        return Footprint(rotation, *_rasterize(*arrays, rotation, self.cell_m))

    def rest_heights(self, footprint: Footprint, places_m: Array) -> Array:
        """The centre's height on first touch at each of (N, 2) places; infinite off the map."""
        return _first_touch(self.heights, footprint.bottom, self._corners(footprint, places_m))

    def under(self, footprint: Footprint, place_m: Array) -> Array:
        """The heights of the cells that a footprint covers."""
        return self._window(footprint, place_m)[footprint.bottom < _FAR / 2]

    def add(self, footprint: Footprint, position_m: Array) -> None:
        window = self._window(footprint, position_m[:2])
        np.maximum(window, footprint.top + np.float32(position_m[2]), out=window)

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
