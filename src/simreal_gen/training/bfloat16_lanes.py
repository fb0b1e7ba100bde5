"""bfloat16 for kernels, which see it as int16, or in pairs as int32. Nothing checks bounds."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.cgutils import voidptr_t
from numba.extending import intrinsic

from simreal_gen.core.jit import inline
from simreal_gen.core.simd.types import (
    FLOATS,
    I32,
    INTS,
    LANES,
    VECTORS,
    call,
    constant,
    reinterpret,
)

_HALVES = ir.VectorType(ir.IntType(16), LANES)
_SHIFT, _UPPER, _HALF_STEP = 16, -(1 << 16), 1 << 15


def has_dot_products(context: Any) -> bool:
    """Whether a Numba target context compiles for a CPU with AVX-512 BF16."""
    return "+avx512bf16" in context.codegen().magic_tuple()[2]


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), _HALVES.as_pointer())


@intrinsic
def load_halves(_: Any, array: Any, index: Any) -> Any:
    """Floats from the 32 bytes that start at `array[index]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = builder.load(_address(context, builder, signature, values), align=2)
        wide = builder.shl(builder.zext(halves, VECTORS[INTS]), constant([_SHIFT] * LANES))
        return builder.bitcast(wide, VECTORS[FLOATS])

    return FLOATS(array, types.intp), lower


@intrinsic
def store_halves(_: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of `load_halves`. It rounds to the nearest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = builder.bitcast(values[2], VECTORS[INTS])
        wide = builder.add(wide, constant([_HALF_STEP] * LANES))
        halves = builder.trunc(builder.lshr(wide, constant([_SHIFT] * LANES)), _HALVES)
        builder.store(halves, _address(context, builder, signature, values), align=2)
        return context.get_dummy_value()

    return types.none(array, types.intp, FLOATS), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for `array[index]` in the second-level cache. It is harmless beyond the array's end."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), voidptr_t)
        read, level, data = I32(0), I32(2), I32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, level, data)
        return context.get_dummy_value()

    return types.none(array, types.intp), lower


@inline
def paired(first: Any, second: Any) -> Any:
    """Two Floats, rounded, in the lower and upper halves of Ints."""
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
