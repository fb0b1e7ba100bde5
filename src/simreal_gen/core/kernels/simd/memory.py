"""Loads and stores of lanes, on C-ordered float32 or int32 arrays. Nothing checks bounds."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.simd.types import (
    FLOATS,
    I32,
    INTS,
    LANES,
    MASK,
    VECTORS,
    call,
    constant,
    splat,
    widen,
)

BLOCK = 4  # a block is 4 x 4 pixels, row by row in its lanes
_I64 = ir.IntType(64)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised array aligned to a cache line, so that 16 lanes lie in one line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an array of zeros aligned to a cache line."""
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def _lanes_of(array: Any) -> Any:
    return {types.float32: FLOATS, types.int32: INTS}[array.dtype]


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any]:
    """Return the address of `array[index]` (the first two arguments), and the row length."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    pairs = [(values[1], index_type)]
    if isinstance(index_type, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    index = [context.cast(builder, *pair, types.intp) for pair in pairs]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return pointer, builder.extract_value(array.shape, array_type.ndim - 1)


def _as_vector(builder: Any, pointer: Any, kind: Any, count: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(VECTORS[kind].element, count).as_pointer())


def _reader(rows: int, count: int, order: Any) -> Any:
    """Build an intrinsic that loads `count` values from each of `rows` rows, in lane `order`."""

    @intrinsic
    def read(_: Any, array: Any, index: Any) -> Any:
        kind = _lanes_of(array)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            start, length = _pointer(context, builder, signature, values)
            starts = [builder.gep(start, [builder.mul(length, _I64(row))]) for row in range(rows)]
            parts = [builder.load(_as_vector(builder, at, kind, count), align=4) for at in starts]
            while len(parts) > 1:
                both = constant(range(2 * parts[0].type.count))
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [builder.shuffle_vector(*pair, both) for pair in pairs]
            return builder.shuffle_vector(parts[0], parts[0], constant(order))

        return kind(array, index), lower

    return read


def _writer(rows: int) -> Any:
    count = LANES // rows

    @intrinsic
    def write(_: Any, array: Any, index: Any, value: Any) -> Any:
        kind = _lanes_of(array)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            start, length = _pointer(context, builder, signature, values)
            (lanes,) = widen(context, builder, values[2], value, kind)
            for row in range(rows):
                order = constant(range(row * count, (row + 1) * count))
                at = builder.gep(start, [builder.mul(length, _I64(row))])
                part = builder.shuffle_vector(lanes, lanes, order)
                builder.store(part, _as_vector(builder, at, kind, count), align=4)
            return context.get_dummy_value()

        return types.none(array, index, value), lower

    return write


load = _reader(1, LANES, range(LANES))
load_doubled = _reader(1, LANES // 2, [index // 2 for index in range(LANES)])  # a a b b c c ...
load_block = _reader(BLOCK, BLOCK, range(LANES))
store = _writer(1)
store_block = _writer(BLOCK)


@intrinsic
def gather(_: Any, source: Any, index: Any, mask: Any) -> Any:
    """Load `source.flat[index]` in the lanes of a mask, and 0 in the rest.

    The source is an array, or the address of int32 values.
    """
    kind = _lanes_of(source) if isinstance(source, types.Array) else INTS

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = VECTORS[kind]
        if isinstance(source, types.Array):
            base = context.make_array(source)(context, builder, values[0]).data
        else:
            base = builder.inttoptr(values[0], I32.as_pointer())
        # One base with 32-bit offsets becomes a single instruction. LLVM allows a vector as an
        # index but llvmlite's check does not, so it is put in afterwards.
        pointers = builder.gep(base, [I32(0)])
        pointers.indices, pointers.type = [values[1]], ir.VectorType(base.type, LANES)
        name = f"llvm.masked.gather.v{LANES}{'f32' if kind == FLOATS else 'i32'}.v{LANES}p0"
        return call(builder, name, vector, pointers, I32(4), values[2], ir.Constant(vector, None))

    return kind(source, INTS, MASK), lower


@intrinsic
def everywhere(_: Any) -> Any:
    """Return a mask with every lane set."""
    return MASK(), lambda _c, builder, _s, _v: splat(builder, cgutils.true_bit)
