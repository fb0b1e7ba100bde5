"""Mip-mapped textures: four 8-bit channels in a word, read with bilinear filtering."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.jit import inline
from simreal_gen.core.lru import ByteLru
from simreal_gen.core.simd.maths import clamp, fraction, mix, rough_log2
from simreal_gen.core.simd.memory import gather
from simreal_gen.core.simd.types import Floats, Ints, Mask, Vec3, bits, floats, floor, ints, vec3
from simreal_gen.scene.mesh import Texture

_MAX_LEVELS = 11  # 2048 pixels

# How a kernel finds a texture. An address of 0 means that there is none.
MAP = np.dtype([("address", np.int64), ("levels", np.int64)], align=True)


@dataclass(frozen=True)
class MipMap:
    """Square levels from 1 x 1 up to 2^levels, with row 0 at v = 0."""

    words: Array  # int32, flat
    levels: int
    mean: Array  # float (4,), linear

    @property
    def nbytes(self) -> int:
        return self.words.nbytes

    @property
    def reference(self) -> tuple[int, int]:
        return self.words.ctypes.data, self.levels

    def colors_at(self, uv: Array) -> Array:
        """(N, 3) linear colours of a `color_map`'s nearest texels."""
        size = 2**self.levels
        x, y = np.floor(uv * size).astype(np.int64).T % size
        return (
            self.words[-size * size :].view(np.uint8).reshape(size, size, 4)[y, x, :3] / 255
        ) ** 2


_MIP_MAPS: ByteLru[MipMap] = ByteLru(200 * 2**20)


def color_map(color: Texture, roughness: Texture | None = None) -> MipMap:
    """The square roots of linear RGB, which keep dark steps fine, and roughness."""
    key = f"color/{color.key}/{roughness and roughness.key}"
    return _MIP_MAPS.get(key, lambda: _build(color, roughness, is_color=True))


def data_map(texture: Texture) -> MipMap:
    """Normals or wear, as they are."""
    return _MIP_MAPS.get(f"data/{texture.key}", lambda: _build(texture, None, is_color=False))


@cache
def _linear_from_srgb() -> Array:
    return srgb_to_linear(np.arange(256, dtype=np.float32) / 255)


def _build(texture: Texture, fourth: Texture | None, is_color: bool) -> MipMap:
    levels = min(round(np.log2(max(texture.pixels.shape[:2]))), _MAX_LEVELS)
    if max(texture.pixels.shape[:2]) < 64:
        levels += 2  # so that stretching a tiny image to a square does not shift its texels
    size = 2**levels
    pixels = np.broadcast_to(np.atleast_3d(texture.pixels), (*texture.pixels.shape[:2], 3))
    pixels = np.ascontiguousarray(pixels[::-1])
    values = cv2.LUT(pixels, _linear_from_srgb()) if is_color else pixels / np.float32(255)
    level = np.ones((size, size, 4), np.float32)
    level[..., :3] = _resize(values, size)
    if fourth is not None:
        level[..., 3] = _resize(np.atleast_3d(fourth.pixels)[::-1, :, 0] / np.float32(255), size)
    if not is_color:
        level[..., 3] = level[..., 0] ** 2 + level[..., 1] ** 2
    chain = []
    while True:
        coded = cv2.sqrt(level) if is_color else _with_deviation(level)
        chain.append(cv2.convertScaleAbs(coded, alpha=255).view(np.int32).ravel())
        if len(level) == 1:
            return MipMap(np.concatenate(chain[::-1]), levels, level.reshape(4))
        level = _resize(level, len(level) // 2)


def _with_deviation(level: Array) -> Array:
    """Turn the mean square in the fourth channel into a deviation, on a scale of -1 to 1."""
    variance = level[..., 3] - level[..., 0] ** 2 - level[..., 1] ** 2
    return np.dstack([level[..., :3], 2 * np.sqrt(np.maximum(variance, 0))])


def _resize(image: Array, size: int) -> Array:
    shrinks = min(image.shape[:2]) >= size
    return cv2.resize(
        image, (size, size), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


@inline
def _texel(address: int, at: Ints, mask: Mask) -> tuple[Vec3, Floats]:
    word = gather(address, at, mask)
    return vec3(word & 255, (word >> 8) & 255, (word >> 16) & 255), floats(word >> 24)


@inline
def _bilinear(address: int, level: Ints, u: Floats, v: Floats, mask: Mask) -> tuple[Vec3, Floats]:
    last = (1 << level) - 1
    start = 0x55555555 & ((1 << (level + level)) - 1)  # 1 + 4 + 16 + ...
    x, y = fraction(u) * (last + 1) - 0.5, fraction(v) * (last + 1) - 0.5
    left, right = ints(floor(x)) & last, (ints(floor(x)) + 1) & last
    lower = start + ((ints(floor(y)) & last) << level)
    upper = start + (((ints(floor(y)) + 1) & last) << level)
    a, a4 = _texel(address, lower + left, mask)
    b, b4 = _texel(address, lower + right, mask)
    c, c4 = _texel(address, upper + left, mask)
    d, d4 = _texel(address, upper + right, mask)
    s, t = fraction(x), fraction(y)
    return (
        mix(mix(a, b, s), mix(c, d, s), t) * (1 / 255),
        mix(mix(a4, b4, s), mix(c4, d4, s), t) * (1 / 255),
    )


@inline
def read_color(
    texture: np.void, u: Floats, v: Floats, footprint: Floats, mask: Mask
) -> tuple[Vec3, Floats]:
    """Linear colour and roughness over a footprint in repeats, blended between two levels."""
    level = clamp(-rough_log2(footprint), 0.0, texture["levels"])
    # Blending only over the middle half between two levels saves half the second reads.
    coarse = ints(level + 0.25)
    share = max((level - coarse - 0.25) * 2.0, 0.0)
    color, roughness = _bilinear(texture["address"], coarse, u, v, mask)
    between = mask & (share > 0.0)
    if bits(between):
        finer, finer_roughness = _bilinear(texture["address"], coarse + 1, u, v, between)
        color, roughness = mix(color, finer, share), mix(roughness, finer_roughness, share)
    return color * color, roughness * roughness


@inline
def read_data(
    texture: np.void, u: Floats, v: Floats, footprint: Floats, mask: Mask
) -> tuple[Vec3, Floats]:
    """Three channels from the nearest level, and how much the first two vary within its texels."""
    level = clamp(0.5 - rough_log2(footprint), 0.0, texture["levels"])
    return _bilinear(texture["address"], ints(level), u, v, mask)
