"""Winograd's transforms of one tile and 16 channels, at the points 0, ±2/3, ±3/2 and infinity.

Of all such symmetric points, these magnify rounding errors about the least. A tile is 6 x 6
Floats, row by row, from `at` in a float32 array. Each transform works in place, along the rows and
then along the columns, and what has fewer than 6 x 6 values lies in the top left corner.
"""

from typing import Any

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline
from simreal_gen.core.kernels.simd.memory import load, store
from simreal_gen.core.kernels.simd.types import LANES

STEP = 4
POINTS = 6
ROW = POINTS * LANES
TILE = POINTS * ROW
PLANES = POINTS * POINTS
GAP = LANES  # keeps the planes from falling on the same cache sets
Sizes = tuple[int, int, int, int]  # height, width, inputs, outputs
_A, _B = 2 / 3, 3 / 2
_AA, _BB = _A * _A, _B * _B
# Lagrange's denominators, which go with the filters.
_OVER_A, _OVER_B = 1 / (2 * _AA * (_AA - _BB)), 1 / (2 * _BB * (_BB - _AA))


def tile_count(count: int, height: int, width: int) -> int:
    return count * -(-height // STEP) * -(-width // STEP)


@inline
def tile_place(tile: int, height: int, width: int) -> Any:
    """Return the index of a tile's first output pixel, and that pixel's row and column."""
    across, down = -(-width // STEP), -(-height // STEP)
    y, x = tile // across % down * STEP, tile % across * STEP
    return (tile // (across * down) * height + y) * width + x, y, x


@inline
def _put(tile: Array, at: int, stride: int, six: Any) -> None:
    store(tile, at, six[0])
    store(tile, at + stride, six[1])
    store(tile, at + 2 * stride, six[2])
    store(tile, at + 3 * stride, six[3])
    store(tile, at + 4 * stride, six[4])
    store(tile, at + 5 * stride, six[5])


@inline
def _three(tile: Array, at: int, stride: int) -> Any:
    return load(tile, at), load(tile, at + stride), load(tile, at + 2 * stride)


@inline
def _mirrored(first: Any, even_a: Any, odd_a: Any, even_b: Any, odd_b: Any, last: Any) -> Any:
    at_a, at_b = odd_a * _A, odd_b * _B
    return first, even_a + at_a, even_a - at_a, even_b + at_b, even_b - at_b, last


@inline
def _input_line(tile: Array, at: int, stride: int) -> None:
    (a, b, c), (d, e, f) = _three(tile, at, stride), _three(tile, at + 3 * stride, stride)
    first, last = a + e - c * (_AA + _BB), b + f - d * (_AA + _BB)
    six = _mirrored(first, e - c * _BB, d - b * _BB, e - c * _AA, d - b * _AA, last)
    _put(tile, at, stride, six)


@inline
def _filter_line(tile: Array, at: int, stride: int) -> None:
    a, b, c = _three(tile, at, stride)
    even_a, even_b = (a + c * _AA) * _OVER_A, (a + c * _BB) * _OVER_B
    _put(tile, at, stride, _mirrored(a, even_a, b * _OVER_A, even_b, b * _OVER_B, c))


@inline
def _output_line(tile: Array, at: int, stride: int) -> None:
    (a, b, c), d = _three(tile, at, stride), load(tile, at + 3 * stride)
    _put(tile, at, stride, _mirrored(a, a + c * _AA, b + d * _AA, a + c * _BB, b + d * _BB, d))


@inline
def _output_line_back(tile: Array, at: int, stride: int) -> None:
    (a, b, c), (d, e, f) = _three(tile, at, stride), _three(tile, at + 3 * stride, stride)
    even_a, odd_a, even_b, odd_b = b + c, (b - c) * _A, d + e, (d - e) * _B
    store(tile, at, a + even_a + even_b)
    store(tile, at + stride, odd_a + odd_b)
    store(tile, at + 2 * stride, even_a * _AA + even_b * _BB)
    store(tile, at + 3 * stride, f + odd_a * _AA + odd_b * _BB)


@inline
def _filter_line_back(tile: Array, at: int, stride: int) -> None:
    (a, b, c), (d, e, f) = _three(tile, at, stride), _three(tile, at + 3 * stride, stride)
    even_a, even_b = (b + c) * _OVER_A, (d + e) * _OVER_B
    store(tile, at, a + even_a + even_b)
    store(tile, at + stride, (b - c) * (_A * _OVER_A) + (d - e) * (_B * _OVER_B))
    store(tile, at + 2 * stride, f + even_a * _AA + even_b * _BB)


def _both_ways(line: Any, rows: int, columns: int) -> Any:
    @inline
    def transform(tile: Array, at: int) -> None:
        for row in range(rows):
            line(tile, at + row * ROW, LANES)
        for column in range(columns):
            line(tile, at + column * LANES, ROW)

    return transform


from_input = _both_ways(_input_line, POINTS, POINTS)
from_filter = _both_ways(_filter_line, 3, POINTS)
from_output = _both_ways(_output_line, STEP, POINTS)
to_output = _both_ways(_output_line_back, POINTS, STEP)
to_filter = _both_ways(_filter_line_back, POINTS, 3)
