"""Casting 16 rays at once through Embree, from inside a kernel."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from simreal_gen.core.simd.types import (
    FLOATS,
    I32,
    INTS,
    LANES,
    MASK,
    VEC3,
    VECTORS,
    Floats,
    Ints,
    Vec3,
    assemble,
    constant,
    widen,
)
from simreal_gen.generators.embree import Tracer

# Tells Embree whether a packet's rays run side by side.
COHERENT, SCATTERED = 1 << 16, 0

# RTCRayHitN is a row of N 32-bit values for each of these.
_FIELDS = (
    *("org_x", "org_y", "org_z", "tnear", "dir_x", "dir_y", "dir_z", "time"),
    *("tfar", "mask", "id", "flags"),
    *("Ng_x", "Ng_y", "Ng_z", "u", "v", "primID", "geomID", "instID", "instPrimID"),
)
_ADDRESS = ir.IntType(8).as_pointer()
# RTCIntersectArguments: flags, feature mask, context, two callbacks, curve width.
_ARGUMENTS = ir.LiteralStructType([I32, I32, _ADDRESS, _ADDRESS, _ADDRESS, ir.FloatType()])
_CAST = ir.FunctionType(ir.VoidType(), [_ADDRESS] * 4)


class Hit(NamedTuple):
    """Where 16 rays end. Only `instance` and `distance` mean anything for a miss."""

    instance: Ints  # -1 for a miss
    triangle: Ints
    distance: Floats  # in lengths of the ray's direction
    u: Floats  # the weight of the triangle's second corner
    v: Floats  # and of its third
    normal: Vec3  # of the triangle, in the mesh's frame, of any length


def _cast(
    context: Any, builder: Any, signature: Any, values: Any, function: str, wanted: list[str]
) -> list[Any]:
    """Emit the calls for one packet, and return the wanted fields as integer vectors."""
    tracer = dict(zip(Tracer._fields, cgutils.unpack_tuple(builder, values[0]), strict=True))
    kinds = (VEC3, VEC3, FLOATS, FLOATS)
    given = zip(values[1:5], signature.args[1:5], kinds, strict=True)
    origin, direction, near, far = (widen(context, builder, *each) for each in given)
    zeros, ones = constant([0] * LANES), constant([-1] * LANES)
    fields = dict(zip(_FIELDS, [*origin, *near, *direction, zeros, *far], strict=False))
    fields |= {"mask": ones, "flags": zeros, "geomID": ones, "instID": ones}
    fields = {name: builder.bitcast(value, VECTORS[INTS]) for name, value in fields.items()}
    valid = builder.sext(values[5], VECTORS[INTS])

    settings = ir.Constant(_ARGUMENTS, [0, -1, None, None, None, 0.0])
    settings = builder.insert_value(settings, builder.trunc(values[6], I32), 0)
    arguments = cgutils.alloca_once_value(builder, settings)
    callee = builder.inttoptr(tracer[function], _CAST.as_pointer())
    scene = builder.inttoptr(tracer["scene"], _ADDRESS)

    def cast_lanes(lanes: range) -> list[Any]:
        def take(vector: Any) -> Any:
            return builder.shuffle_vector(vector, vector, constant(lanes))

        with builder.goto_entry_block():
            rows = builder.alloca(ir.VectorType(I32, len(lanes)), len(_FIELDS) + 1)
            rows.align = 64
        row = {name: builder.gep(rows, [I32(at)]) for at, name in enumerate((*_FIELDS, "valid"))}
        for name, vector in (*fields.items(), ("valid", valid)):
            builder.store(take(vector), row[name])
        addresses = (row["valid"], scene, rows, arguments)
        builder.call(callee, [builder.bitcast(address, _ADDRESS) for address in addresses])
        return [builder.load(row[name]) for name in wanted]

    width = tracer["width"]
    with builder.if_else(builder.icmp_signed("==", width, width.type(LANES))) as (wide, narrow):
        with wide:
            whole, whole_block = cast_lanes(range(LANES)), builder.block
        with narrow:
            halves = zip(cast_lanes(range(8)), cast_lanes(range(8, LANES)), strict=True)
            joined = [builder.shuffle_vector(*pair, constant(range(LANES))) for pair in halves]
            joined_block = builder.block
    results = [builder.phi(VECTORS[INTS]) for _ in wanted]
    for result, first, second in zip(results, whole, joined, strict=True):
        result.add_incoming(first, whole_block)
        result.add_incoming(second, joined_block)
    return results


@intrinsic
def intersect(
    _: Any, tracer: Any, origin: Any, direction: Any, near: Any, far: Any, mask: Any, order: Any
) -> Any:
    """The first `Hit` of each ray in a mask. `order` is COHERENT or SCATTERED."""
    result = types.NamedTuple((INTS, INTS, FLOATS, FLOATS, FLOATS, VEC3), Hit)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = ["instID", "primID", "tfar", "u", "v", "Ng_x", "Ng_y", "Ng_z"]
        instance, triangle, *rest = _cast(context, builder, signature, values, "intersect", wanted)
        rest = [builder.bitcast(field, VECTORS[FLOATS]) for field in rest]
        members = [instance, triangle, *rest[:3], assemble(builder, rest[3:])]
        return context.make_tuple(builder, result, members)

    return result(tracer, origin, direction, near, far, MASK, types.int64), lower


@intrinsic
def occluded(
    _: Any, tracer: Any, origin: Any, direction: Any, near: Any, far: Any, mask: Any, order: Any
) -> Any:
    """The rays of a mask that meet anything between `near` and `far`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (end,) = _cast(context, builder, signature, values, "occluded", ["tfar"])
        # Embree marks a blocked ray with minus infinity, which is negative as an integer too.
        return builder.and_(builder.icmp_signed("<", end, constant([0] * LANES)), values[5])

    return MASK(tracer, origin, direction, near, far, MASK, types.int64), lower
