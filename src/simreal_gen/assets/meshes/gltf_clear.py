"""Reads which triangles of a glTF primitive are clear: its transmission, volume and alpha."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from simreal_gen.assets.meshes.pieces import MeshPiece
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear

Json = dict[str, Any]

_MIN_TRANSMISSION = 0.05
# The points of a triangle at which its maps are read, as weights of its corners.
_POINTS = np.array([[2, 2, 2], [4, 1, 1], [1, 4, 1], [1, 1, 4]]) / 6


def split_by_clarity(
    piece: MeshPiece, material: Json, alpha: Array, textured: Callable[[Json], MeshPiece]
) -> list[MeshPiece]:
    """Split a painted piece into opaque and clear triangles. The clear ones share mean values.

    `alpha` is that of each triangle, before the texture's. `textured` applies another texture.
    """
    extensions, pbr = material.get("extensions", {}), material.get("pbrMetallicRoughness", {})
    transmits = extensions.get("KHR_materials_transmission", {})
    blends = material.get("alphaMode") == "BLEND"
    if not len(piece.faces) or not (blends or transmits):
        return [piece]

    def channel(owner: Json, key: str, number: int) -> Array:
        mapped = textured(owner[key]) if key in owner else replace(piece, image=None)
        return _texels(mapped)[..., number].mean(axis=1)

    texels = _texels(piece)
    # Where a texture's alpha is 0 there will be a hole, and nothing to see through.
    covers = np.median(np.where(texels[..., 3] > 0, texels[..., 3], 1), axis=1)
    alpha = np.clip(alpha * covers, 0, 1) if blends else np.ones(len(covers))
    passing = transmits.get("transmissionFactor", 0) * channel(transmits, "transmissionTexture", 0)
    transmission = 1 - alpha * (1 - np.clip(passing, 0, 1))
    if not (is_clear := transmission >= _MIN_TRANSMISSION).any():
        return [piece]

    tint = np.ones(3) if piece.tint is None else piece.tint
    color = tint * srgb_to_linear(texels[..., :3]).mean(axis=1)
    if piece.colors is not None:
        color = color * piece.colors[piece.faces].mean(axis=1)
    # One colour serves the clear share and the matt one. This one looks as the blend does on
    # white, and with less of it matt, as bright as the blend on black.
    on_white = 1 - alpha[:, None] * (1 - color)
    dimming = (color.sum(axis=1) + 1e-6) / (on_white.sum(axis=1) + 1e-6)
    transmission = 1 - (1 - transmission) * dimming
    roughness = pbr.get("roughnessFactor", 1) * channel(pbr, "metallicRoughnessTexture", 1)
    means = np.column_stack([on_white, np.clip(roughness, 0, 1), transmission])[is_clear].mean(0)
    numbers = np.array([[*means, *_volume(extensions)]], float)
    if not np.isfinite(numbers).all():
        raise ValueError("a clear material has a value that is not a number")
    clear = replace(piece, faces=piece.faces[is_clear], tint=tint, clear=numbers.round(4))
    return [replace(piece, faces=piece.faces[~is_clear]), clear]


def _volume(extensions: Json) -> tuple[float, ...]:
    """Return the index of refraction, whether the walls are thin, and the absorption per metre."""
    ior = extensions.get("KHR_materials_ior", {}).get("ior") or 1.5  # 0 only marks a conversion
    volume = extensions.get("KHR_materials_volume", {})
    red, green, blue = np.clip(volume.get("attenuationColor", (1, 1, 1)), 1e-6, 1)
    distance_m = max(volume.get("attenuationDistance", np.inf), 1e-6)
    absorption_per_m = np.abs(np.log([red, green, blue])) / distance_m
    return np.clip(ior, 1, 4), volume.get("thicknessFactor", 0) <= 0, *absorption_per_m


def _texels(piece: MeshPiece) -> Array:
    """Return (F, points, 4) of RGBA from 0 to 1, as in a piece's image. White without one."""
    if piece.image is None or piece.uv is None:
        return np.ones((len(piece.faces), 1, 4))
    uv = _POINTS @ np.nan_to_num(piece.uv, posinf=0, neginf=0)[piece.faces]
    size = np.array(piece.image.size)
    x, y = np.moveaxis(np.minimum(uv % 1 * size, size - 1).astype(int), -1, 0)
    return np.asarray(piece.image.convert("RGBA"))[::-1][y, x] / np.float32(255)
