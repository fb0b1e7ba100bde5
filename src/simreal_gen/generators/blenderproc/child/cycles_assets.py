"""Blender meshes and images, built once from the parent's files."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np


class Assets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def mesh(self, name: str) -> Any:
        if name not in bpy.data.meshes:
            with np.load(self._folder / name) as arrays:
                _build_mesh(name, dict(arrays))
        return bpy.data.meshes[name]

    def image(self, name: str, srgb: bool = False) -> Any:
        if name not in bpy.data.images:
            _build_image(name, np.load(self._folder / name), srgb)
        return bpy.data.images[name]

    def forget(self, names: list[str]) -> None:
        for blocks in (bpy.data.meshes, bpy.data.images):
            for name in set(names) & set(blocks.keys()):
                blocks.remove(blocks[name])


def _floats(values: Any) -> Any:
    return np.ascontiguousarray(values, np.float32).ravel()


def _build_mesh(name: str, arrays: dict[str, Any]) -> None:
    vertices, faces = arrays["vertices"], arrays["faces"]
    # Blender does not take a triangle that names a vertex twice.
    kept = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    faces = faces[kept]
    mesh = bpy.data.meshes.new(name)
    mesh.vertices.add(len(vertices))
    mesh.vertices.foreach_set("co", _floats(vertices))
    mesh.loops.add(faces.size)
    mesh.loops.foreach_set("vertex_index", faces.ravel())
    mesh.polygons.add(len(faces))
    mesh.polygons.foreach_set("loop_start", np.arange(0, faces.size, 3, dtype=np.int32))
    mesh.update(calc_edges=True)
    for layer in ("box_uv", "uv"):
        if layer in arrays:
            corners = arrays[layer].reshape(-1, 3, 2)[kept]
            mesh.uv_layers.new(name=layer).uv.foreach_set("vector", _floats(corners))
    if "colors" in arrays:
        rgba = np.column_stack([arrays["colors"], np.ones(len(vertices))])
        colors = mesh.color_attributes.new("colors", "FLOAT_COLOR", "POINT")
        colors.data.foreach_set("color", _floats(rgba))
    if "normals" in arrays:
        mesh.shade_smooth()
        mesh.normals_split_custom_set_from_vertices(_with_winding(arrays["normals"], mesh))
    else:
        mesh.shade_flat()
    mesh.materials.append(None)  # a slot, which each instance fills with its own


def _with_winding(normals: Any, mesh: Any) -> Any:
    """Cycles shades black where a normal opposes the winding, as on an inside-out mesh."""
    wound = np.empty(normals.size, np.float32)
    mesh.vertex_normals.foreach_get("vector", wound)
    opposed = (normals * wound.reshape(-1, 3)).sum(axis=1, keepdims=True) < 0
    return np.where(opposed, -normals, normals).tolist()


def _build_image(name: str, pixels: Any, srgb: bool) -> None:
    height, width = pixels.shape[:2]
    is_float = pixels.dtype != np.uint8
    image = bpy.data.images.new(name, width, height, float_buffer=is_float, is_data=not srgb)
    rgba = np.ones((height, width, 4), np.float32)
    rgba[..., :3] = pixels[::-1].reshape(height, width, -1)  # Blender's row 0 is at the bottom
    if not is_float:
        rgba[..., :3] /= 255
    image.pixels.foreach_set(rgba.ravel())
