"""The GGX microfacet model. Directions are in a frame whose z is the normal."""

from functools import cache

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.maths import circle_point, clamp, dot, fraction, mix, normalize, total
from simreal_gen.core.simd.memory import everywhere, gather
from simreal_gen.core.simd.types import (
    LANES,
    Floats,
    Ints,
    Vec3,
    floats,
    ints,
    lane,
    lane_index,
    sqrt,
    vec3,
    where,
)

GOLDEN = 0.6180339887498949
_TABLE_SIZE = 32
_TABLE_SAMPLES = 1024


@inline
def _smith_root(cosine: Floats, alpha: Floats) -> Floats:
    return sqrt(mix(cosine * cosine, 1.0, alpha * alpha))


@inline
def masking(cos_out: Floats, cos_in: Floats, alpha: Floats) -> Floats:
    """Smith's height-correlated masking and shadowing."""
    below = cos_in * _smith_root(cos_out, alpha) + cos_out * _smith_root(cos_in, alpha)
    return where(cos_in > 0.0, 2.0 * cos_out * cos_in / below, 0.0)


@inline
def schlick_weight(cosine: Floats) -> Floats:
    """How far Fresnel reflectance has gone from its head-on value to its grazing one."""
    rest = clamp(1.0 - cosine, 0.0, 1.0)
    return (rest * rest) * (rest * rest) * rest


@inline
def sample_reflection(outgoing: Vec3, alpha: Floats, u: Floats, v: Floats) -> tuple[Vec3, Floats]:
    """A direction by visible normals (Dupuy and Benyoub 2023), and its weight without Fresnel."""
    stretched = normalize(vec3(outgoing.x * alpha, outgoing.y * alpha, outgoing.z))
    z = (1.0 - u) * (1.0 + stretched.z) - stretched.z
    x, y = circle_point(v, sqrt(max(1.0 - z * z, 0.0)))
    half = vec3(x, y, z) + stretched
    half = normalize(vec3(half.x * alpha, half.y * alpha, half.z))
    incoming = half * (2.0 * dot(half, outgoing)) - outgoing
    seen = 2.0 * outgoing.z / (outgoing.z + _smith_root(outgoing.z, alpha))
    return incoming, masking(outgoing.z, incoming.z, alpha) / seen


@lane_kernel
def _integrate(table: Array) -> None:
    for row in range(_TABLE_SIZE):
        alpha = floats(max(row / (_TABLE_SIZE - 1), 0.01) ** 2)
        for column in range(_TABLE_SIZE):
            cosine = max(column / (_TABLE_SIZE - 1), 0.01)
            outgoing = vec3(np.sqrt(1 - cosine**2), 0.0, cosine)
            whole = grazing = floats(0.0)
            for start in range(0, _TABLE_SAMPLES, LANES):
                index = floats(lane_index() + start)
                u, v = (index + 0.5) / _TABLE_SAMPLES, fraction(index * GOLDEN)
                incoming, weight = sample_reflection(outgoing, alpha, u, v)
                whole += weight
                grazing += weight * schlick_weight(dot(normalize(incoming + outgoing), outgoing))
            scale = 32767 / _TABLE_SAMPLES
            packed = ints(total(whole) * scale + 0.5) | (ints(total(grazing) * scale + 0.5) << 16)
            table[row, column] = lane(packed, 0)


@cache
def albedo_table() -> Array:
    """int32 (roughness, cosine) for `directional_albedo`."""
    table = np.empty((_TABLE_SIZE, _TABLE_SIZE), np.int32)
    _integrate(table)
    return table


@inline
def _entry(table: Array, at: Ints) -> Vec3:
    word = gather(table, at, everywhere())
    return vec3(word & 65535, word >> 16, 0.0)


@inline
def directional_albedo(table: Array, cosine: Floats, roughness: Floats) -> tuple[Floats, Floats]:
    """The light that one bounce reflects if Fresnel is 1, and if it is `schlick_weight`."""
    x = clamp(cosine, 0.0, 0.9999) * (_TABLE_SIZE - 1)
    y = clamp(roughness, 0.0, 0.9999) * (_TABLE_SIZE - 1)
    at = ints(y) * _TABLE_SIZE + ints(x)
    smoother = mix(_entry(table, at), _entry(table, at + 1), fraction(x))
    rougher = mix(_entry(table, at + _TABLE_SIZE), _entry(table, at + _TABLE_SIZE + 1), fraction(x))
    value = mix(smoother, rougher, fraction(y)) * (1 / 32767)
    return value.x, value.y
