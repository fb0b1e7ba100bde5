"""bfloat16 operations for kernels, on int16 or on pairs as int32. Nothing checks bounds."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.cgutils import voidptr_t
from numba.extending import intrinsic

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline
from simreal_gen.core.kernels.simd.memory import load, store
from simreal_gen.core.kernels.simd.types import (
    FLOATS,
    I32,
    INTS,
    LANES,
    VECTORS,
    call,
    constant,
    floats,
    ints,
    reinterpret,
)

_HALVES = ir.VectorType(ir.IntType(16), LANES)
_SHIFT, _UPPER, _HALF_STEP = 16, -(1 << 16), 1 << 15
# `multiply` is the inner loop of matrix products: 8 x 32 float32 sums, which stay in registers.
# Both factors are int32: two bfloat16 that are neighbours along the axis that is summed over. The
# right one is a panel, (pairs, 32).
ROWS = 8
PANEL = 2 * LANES


def has_dot_products(context: Any) -> bool:
    """Return whether a Numba target context compiles for a CPU with AVX-512 BF16."""
    return "+avx512bf16" in context.codegen().magic_tuple()[2]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _HALVES.as_pointer())


@intrinsic
def load_halves(_: Any, array: Any, index: Any) -> Any:
    """Load 16 bfloat16 from `array[index]` as Floats."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = builder.load(_address(context, builder, signature, values), align=2)
        wide = builder.shl(builder.zext(halves, VECTORS[INTS]), constant([_SHIFT] * LANES))
        return builder.bitcast(wide, VECTORS[FLOATS])

    return FLOATS(array, types.intp), lower


@intrinsic
def store_halves(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store Floats as 16 bfloat16, rounded to the nearest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = builder.bitcast(values[2], VECTORS[INTS])
        wide = builder.add(wide, constant([_HALF_STEP] * LANES))
        halves = builder.trunc(builder.lshr(wide, constant([_SHIFT] * LANES)), _HALVES)
        builder.store(halves, _address(context, builder, signature, values), align=2)
        return context.get_dummy_value()

    return types.none(array, types.intp, FLOATS), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the L2 cache. It is harmless beyond the array's end."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), voidptr_t)
        read, level, data = I32(0), I32(2), I32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, level, data)
        return context.get_dummy_value()

    return types.none(array, types.intp), lower


@inline
def paired(first: Any, second: Any) -> Any:
    """Round two Floats to bfloat16, and pack them into the lower and upper halves of Ints."""
    lower = (reinterpret(first) + _HALF_STEP) >> _SHIFT
    return lower | ((reinterpret(second) + _HALF_STEP) & _UPPER)


@inline
def unpaired(pairs: Any) -> Any:
    return reinterpret(pairs << _SHIFT), reinterpret(pairs & _UPPER)


@inline
def _add_products_slowly(sums: Any, left: Any, right: Any) -> Any:
    (a, b), (c, d) = unpaired(left), unpaired(right)
    return sums + b * d + a * c


@intrinsic
def add_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """To each lane of `sums`, add the dot product of its pairs in `left` and `right`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if has_dot_products(context):
            return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", values[0].type, *values)
        return context.compile_internal(
            builder, lambda a, b, c: _add_products_slowly(a, b, c), signature, values
        )

    return FLOATS(FLOATS, INTS, INTS), lower


@inline
def _add_row(sums: Any, left: Array, at: int, right: Any) -> Any:
    pair = ints(left[np.uint64(at)])
    return add_products(sums[0], pair, right[0]), add_products(sums[1], pair, right[1])


@inline
def multiply(
    left: Array, at: int, down: int, along: int, panel: Array, pairs: int, ahead: int
) -> Any:
    """Multiply a panel by eight rows that start at `at`, `down` apart with pairs `along` apart.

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
