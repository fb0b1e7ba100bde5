"""Evaluates the material model into images, as UsdPreviewSurface cannot combine two maps."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes, srgb_to_linear
from simreal_gen.scene.material import DIRT_ROUGHNESS, SCRATCH_COLOR, SCRATCH_ROUGHNESS, Material
from simreal_gen.scene.mesh import Mesh, Texture

MAX_SIZE_PX = 2048
_ROW = 1024
_LEVELS = np.arange(256, dtype=np.float32) / 255
_LINEAR = srgb_to_linear(_LEVELS)


@dataclass(frozen=True, eq=False)
class Paint:
    """A material's values at some points."""

    color: Array  # (..., 3), linear
    roughness: Array  # (...)
    metallic: Array


@dataclass(frozen=True, eq=False)
class Patch:
    """A square of box coordinates that one image covers. The image repeats beyond it."""

    material: Material
    corner_m: Array  # (2,)
    side_m: float
    side_px: int

    def points_m(self) -> Array:
        """(side_px, side_px, 2): the pixels' centres, row 0 on top."""
        steps = (np.arange(self.side_px) + 0.5) / self.side_px * self.side_m
        return np.stack(np.meshgrid(steps, steps[::-1]), axis=-1) + self.corner_m


def is_worn(material: Material) -> bool:
    return material.wear is not None and (material.dirt > 0 or material.scratches > 0)


def paint(material: Material, mesh_color: Array, box_uv_m: Array) -> Paint:
    """The formulas of `Material`. `mesh_color` is (..., 3) or (3,); `box_uv_m` is (..., 2)."""
    ones = np.ones((*box_uv_m.shape[:-1], 1), np.float32)
    color = ones * mesh_color * np.array(material.color, np.float32)
    roughness, metallic = ones * material.roughness, ones * material.metallic
    if surface := material.surface:
        uv = box_uv_m / material.tile_m + material.uv_offset
        color = color * sample(surface.color, uv, srgb=True)
        if surface.roughness:
            roughness = roughness * sample(surface.roughness, uv)
    color, roughness = np.minimum(color, 1), np.minimum(roughness, 1)
    if material.wear and is_worn(material):
        wear = sample(material.wear, box_uv_m / material.wear_tile_m + material.uv_offset)
        dirt, scratches = material.dirt * wear[..., :1], material.scratches * wear[..., 1:2]
        color += scratches * (SCRATCH_COLOR - color)
        roughness += scratches * (SCRATCH_ROUGHNESS - roughness)
        color += dirt * (np.array(material.dirt_color, np.float32) - color)
        roughness += dirt * (DIRT_ROUGHNESS - roughness)
        metallic *= 1 - dirt
    return Paint(color, roughness[..., 0], metallic[..., 0])


def paint_normals(material: Material, texture: Texture, box_uv_m: Array) -> Array:
    """(..., 3): unit tangent-space normals with `bump` applied, as fractions of 1."""
    normals = 2 * sample(texture, box_uv_m / material.tile_m + material.uv_offset) - 1
    normals[..., :2] *= material.bump
    return 0.5 + 0.5 * normals / np.linalg.norm(normals, axis=-1, keepdims=True).clip(1e-6)


def choose_patch(material: Material, box_uv_m: Array) -> Patch:
    """The object's own extent if that is small, else one repeat of its maps."""
    maps = [(material.surface.color, material.tile_m)] if material.surface else []
    if material.wear and is_worn(material):
        maps.append((material.wear, material.wear_tile_m))
    px_per_m = max(max(texture.pixels.shape[:2]) / tile_m for texture, tile_m in maps)
    tile_m = maps[0][1]
    margin_m = 2 / px_per_m
    extent_m = float(np.ptp(box_uv_m, axis=0).max()) + 2 * margin_m
    if extent_m < tile_m or (len(maps) == 2 and extent_m * px_per_m <= MAX_SIZE_PX):
        corner_m, side_m = box_uv_m.min(axis=0) - margin_m, extent_m
    else:
        corner_m, side_m = -tile_m * np.array(material.uv_offset), tile_m
        # Two maps repeat together only if a whole number of one fits into the other.
        repeats = max(1, round(tile_m / maps[-1][1]))
        material = replace(material, wear_tile_m=tile_m / repeats)
    return Patch(material, corner_m, side_m, min(math.ceil(side_m * px_per_m - 1e-6), MAX_SIZE_PX))


def paint_atlas(material: Material, mesh: Mesh, texture: Texture, box_uv_m: Array) -> Paint:
    """The material over the mesh's own texture. `box_uv_m` is (3F, 2), per corner."""
    assert mesh.uv is not None
    triangles, weights = _rasterise(mesh.uv[mesh.faces], texture.pixels.shape[:2])

    def blend(per_corner: Array) -> Array:
        return np.einsum("hwc,hwcd->hwd", weights, per_corner[triangles])

    color = _LINEAR[texture.pixels]
    if mesh.colors is not None:
        color = color * blend(mesh.colors[mesh.faces])
    return paint(material, color, blend(box_uv_m.reshape(-1, 3, 2)))


def sample(texture: Texture, uv: Array, srgb: bool = False) -> Array:
    """(..., channels), linear: a bilinear look-up that repeats."""
    height, width = texture.pixels.shape[:2]
    values = (_LINEAR if srgb else _LEVELS)[texture.pixels].reshape(height, width, -1)
    # OpenCV takes no map with a side over 32766, so the points are laid out in rows.
    count = uv.size // 2
    at = np.zeros((2, -(-count // _ROW), _ROW), np.float32)
    for plane, turns, size in zip(at, (uv[..., 0], -uv[..., 1]), (width, height), strict=True):
        plane.reshape(-1)[:count] = ((turns - np.floor(turns)) * size - 0.5).ravel()
    found = cv2.remap(values, at[0], at[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return found.reshape(-1, values.shape[2])[:count].reshape(*uv.shape[:-1], -1)


def to_bytes(values: Array, srgb: bool = False) -> Array:
    values = values.clip(0, 1).astype(np.float32, copy=False)
    return linear_to_bytes(values) if srgb else np.rint(values * 255).astype(np.uint8)


def _rasterise(uv: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """For each texel, its triangle (or the nearest), and its weights of that triangle's corners."""
    height, width = shape
    uv = uv - np.floor(uv.mean(axis=1, keepdims=True))
    corners = (uv * (width, -height) + (-0.5, height - 0.5)).astype(np.float32)
    triangles = np.full(shape, -1, np.int32)
    for index, polygon in enumerate(np.rint(corners).astype(np.int32)):
        cv2.fillConvexPoly(triangles, polygon, (index,))
    nearest = ndimage.distance_transform_edt(
        triangles < 0, return_distances=False, return_indices=True
    )
    triangles = triangles[tuple(nearest)].clip(0)
    to_weights = np.linalg.pinv((corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1))
    texels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    later = np.einsum("hwij,hwj->hwi", to_weights[triangles], texels - corners[triangles, 0])
    weights = np.concatenate([1 - later.sum(axis=-1, keepdims=True), later], axis=-1).clip(0)
    return triangles, (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)
