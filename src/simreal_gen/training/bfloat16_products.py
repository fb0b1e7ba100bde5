"""The inner loop of matrix products in bfloat16: 8 x 32 float32 sums, which stay in registers.

Both factors are int32: two bfloat16 that are neighbours along the axis that is summed over. The
right one is a panel, (pairs, 32).
"""

from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline
from simreal_gen.core.simd.memory import load, store
from simreal_gen.core.simd.types import LANES, floats, ints
from simreal_gen.training.bfloat16_lanes import add_products, prefetch

ROWS = 8
PANEL = 2 * LANES


@inline
def _add_row(sums: Any, left: Array, at: int, right: Any) -> Any:
    pair = ints(left[np.uint64(at)])
    return add_products(sums[0], pair, right[0]), add_products(sums[1], pair, right[1])


@inline
def multiply(
    left: Array, at: int, down: int, along: int, panel: Array, pairs: int, ahead: int
) -> Any:
    """Eight rows, which start at `at` and lie `down` apart with pairs `along` apart, by a panel.

    Meanwhile a quarter of a panel's length is fetched into the cache, from `panel[ahead]` on.
    """
    a = b = c = d = e = f = g = h = floats(0), floats(0)
    for pair in range(pairs):
        prefetch(panel, ahead + pair * (PANEL // 4))
        x = load(panel, pair * PANEL), load(panel, pair * PANEL + LANES)
        a, b = _add_row(a, left, at, x), _add_row(b, left, at + down, x)
        c, d = _add_row(c, left, at + 2 * down, x), _add_row(d, left, at + 3 * down, x)
        e, f = _add_row(e, left, at + 4 * down, x), _add_row(f, left, at + 5 * down, x)
        g, h = _add_row(g, left, at + 6 * down, x), _add_row(h, left, at + 7 * down, x)
        at += along
    return a, b, c, d, e, f, g, h


@inline
def _put_row(sums: Array, at: int, stride: int, row: Any) -> None:
    store(sums, at, row[0])
    store(sums, at + stride, row[1])


@inline
def put_products(sums: Array, at: int, stride: int, products: Any) -> None:
    """Store the 16 Floats of `multiply` row by row, `stride` apart."""
    _put_row(sums, at, stride, products[0])
    _put_row(sums, at + 2 * stride, stride, products[1])
    _put_row(sums, at + 4 * stride, stride, products[2])
    _put_row(sums, at + 6 * stride, stride, products[3])
    _put_row(sums, at + 8 * stride, stride, products[4])
    _put_row(sums, at + 10 * stride, stride, products[5])
    _put_row(sums, at + 12 * stride, stride, products[6])
    _put_row(sums, at + 14 * stride, stride, products[7])
