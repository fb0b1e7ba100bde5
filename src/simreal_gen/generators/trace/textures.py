"""Mip-mapped textures: how they are built and kept on a device, and how kernels read them."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.device import Arena, Span
from simreal_gen.core.kernels.jit import inline
from simreal_gen.core.kernels.simd import Floats, Ints, Mask, Vec3, gather, vec3
from simreal_gen.core.storage.cache import ByteLru
from simreal_gen.scene.mesh import Texture

_MAX_LEVELS = 11  # 2048 pixels

# How a kernel finds a texture in its arena. An offset of 0 means that there is none.
MAP = np.dtype([("offset", np.int32), ("levels", np.int32)], align=True)


@dataclass(frozen=True)
class MipMap:
    """A texture at all sizes from 1 x 1 up to 2^levels square, with row 0 at v = 0.

    A texel is four 8-bit channels in one word.
    """

    span: Span
    levels: int
    mean: Array  # float (4,), linear

    @property
    def nbytes(self) -> int:
        return self.span.nbytes


class MipMaps:
    """The mip maps that were used last, in an arena."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._kept: ByteLru[MipMap] = arena.device.cache(200 * 2**20)

    def color_map(self, color: Texture, roughness: Texture | None = None) -> MipMap:
        """Build or fetch the mip map of a colour texture, with roughness as its fourth channel.

        It holds the square roots of linear values, which keeps dark steps fine.
        """
        key = f"color/{color.key}/{roughness and roughness.key}"
        return self._kept.get(key, lambda: _build(self._arena, color, roughness, is_color=True))

    def data_map(self, texture: Texture) -> MipMap:
        """Build or fetch the mip map of a normal or wear texture, whose values stay as they are."""
        key = f"data/{texture.key}"
        return self._kept.get(key, lambda: _build(self._arena, texture, None, is_color=False))

    def colors_at(self, color: Texture, uv: Array) -> Array:
        """Return (N, 3) linear colours of a `color_map`'s nearest texels. This waits for a GPU."""
        mip_map = self.color_map(color)
        size = 2**mip_map.levels
        x, y = np.floor(uv * size).astype(np.int64).T % size
        words = self._arena.read(mip_map.span)[-size * size :]
        return (words.view(np.uint8).reshape(size, size, 4)[y, x, :3] / 255) ** 2


@cache
def _linear_from_srgb() -> Array:
    return srgb_to_linear(np.arange(256, dtype=np.float32) / 255)


def _build(arena: Arena, texture: Texture, fourth: Texture | None, is_color: bool) -> MipMap:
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
            return MipMap(arena.store(np.concatenate(chain[::-1])), levels, level.reshape(4))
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
def _texel(words: Array, at: Ints, mask: Mask) -> tuple[Vec3, Floats]:
    word = gather(words, at, mask)
    return vec3(word & 255, (word >> 8) & 255, (word >> 16) & 255), simd.floats(word >> 24)


@inline
def _bilinear(
    words: Array, texture: np.void, level: Ints, u: Floats, v: Floats, mask: Mask
) -> tuple[Vec3, Floats]:
    last = (1 << level) - 1
    start = texture["offset"] + (0x55555555 & ((1 << (level + level)) - 1))  # 1 + 4 + 16 + ...
    x, y = simd.fraction(u) * (last + 1) - 0.5, simd.fraction(v) * (last + 1) - 0.5
    left, right = simd.ints(simd.floor(x)) & last, (simd.ints(simd.floor(x)) + 1) & last
    lower = start + ((simd.ints(simd.floor(y)) & last) << level)
    upper = start + (((simd.ints(simd.floor(y)) + 1) & last) << level)
    a, a4 = _texel(words, lower + left, mask)
    b, b4 = _texel(words, lower + right, mask)
    c, c4 = _texel(words, upper + left, mask)
    d, d4 = _texel(words, upper + right, mask)
    s, t = simd.fraction(x), simd.fraction(y)
    return (
        simd.mix(simd.mix(a, b, s), simd.mix(c, d, s), t) * (1 / 255),
        simd.mix(simd.mix(a4, b4, s), simd.mix(c4, d4, s), t) * (1 / 255),
    )


@inline
def read_color(
    words: Array, texture: np.void, u: Floats, v: Floats, footprint: Floats, mask: Mask
) -> tuple[Vec3, Floats]:
    """Linear colour and roughness over a footprint in repeats, blended between two levels."""
    level = simd.clamp(-simd.rough_log2(footprint), 0.0, texture["levels"])
    # Blending only over the middle half between two levels saves half the second reads.
    coarse = simd.ints(level + 0.25)
    share = max((level - coarse - 0.25) * 2.0, 0.0)
    color, roughness = _bilinear(words, texture, coarse, u, v, mask)
    between = mask & (share > 0.0)
    if simd.any_lane(between):
        finer, finer_roughness = _bilinear(words, texture, coarse + 1, u, v, between)
        color, roughness = (
            simd.mix(color, finer, share),
            simd.mix(roughness, finer_roughness, share),
        )
    return color * color, roughness * roughness


@inline
def read_data(
    words: Array, texture: np.void, u: Floats, v: Floats, footprint: Floats, mask: Mask
) -> tuple[Vec3, Floats]:
    """Three channels from the nearest level, and how much the first two vary within its texels."""
    level = simd.clamp(0.5 - simd.rough_log2(footprint), 0.0, texture["levels"])
    return _bilinear(words, texture, simd.ints(level), u, v, mask)
