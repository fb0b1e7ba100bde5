"""The inner loop of matrix products in float32: 16 x 16 sums, a few rows at a time in registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from simreal_gen.core.kernels.simd.types import FLOATS, LANES, VECTORS, call, splat

_FLOATS = VECTORS[FLOATS]


def _row_groups(context: Any) -> tuple[range, ...]:
    """Group the rows: each takes two of AVX2's 16 registers, and eight keep a core busy."""
    if "+avx512f" in context.codegen().magic_tuple()[2]:
        return range(8), range(8, LANES)
    return range(6), range(6, 11), range(11, LANES)


@intrinsic
def multiply(
    _: Any, sums: Any, stride: Any, left: Any, down: Any, along: Any, panel: Any, depth: Any
) -> Any:
    """Write 16 rows of `left` times `panel`, which is (depth, 16), as Floats `stride` apart.

    The rows of `left` lie `down` apart, and a row's values `along` apart. Nothing checks bounds.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, left, panel = (
            context.make_array(signature.args[i])(context, builder, values[i]).data
            for i in (0, 2, 5)
        )
        stride, down, along, depth = (values[i] for i in (1, 3, 4, 6))

        def moved(start: Any, step: Any, count: Any) -> Any:
            count = step.type(count) if isinstance(count, int) else count
            return builder.gep(start, [builder.mul(step, count)])

        def vector(address: Any) -> Any:
            return builder.bitcast(address, _FLOATS.as_pointer())

        for rows in _row_groups(context):
            totals = [cgutils.alloca_once_value(builder, ir.Constant(_FLOATS, None)) for _ in rows]
            with cgutils.for_range(builder, depth) as loop:
                right = builder.load(vector(moved(panel, loop.index, LANES)), align=4)
                column = moved(left, along, loop.index)
                for row, total in zip(rows, totals, strict=True):
                    factor = splat(builder, builder.load(moved(column, down, row)))
                    terms = factor, right, builder.load(total)
                    builder.store(call(builder, "llvm.fmuladd.v16f32", _FLOATS, *terms), total)
            for row, total in zip(rows, totals, strict=True):
                builder.store(builder.load(total), vector(moved(sums, stride, row)), align=4)
        return context.get_dummy_value()

    size = types.intp
    return types.none(sums, size, left, size, size, panel, size), lower
