"""Materials as UsdPreviewSurface networks. Each mesh needs one set of texture coordinates only."""

import hashlib
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pxr import Gf, Sdf, UsdGeom, UsdShade, Vt

from simreal_gen.core.arrays import Array
from simreal_gen.generators.external.shapes import shape_arrays
from simreal_gen.generators.external.shelf import Shelf
from simreal_gen.generators.replicator import paint
from simreal_gen.scene.mesh import Texture
from simreal_gen.scene.scene import Instance

_TYPES = Sdf.ValueTypeNames
_WHITE = np.ones(3, np.float32)


def uses_mesh_texture(instance: Instance) -> bool:
    """If so, `st` holds the mesh's own coordinates; else it holds `box_uv`."""
    return instance.material.mesh_color and instance.mesh.texture is not None


def bind_material(prim: Any, path: str, instance: Instance, shelf: Shelf) -> None:
    material, mesh = instance.material, instance.mesh
    network = _Network(prim.GetStage(), path, shelf)
    amplitude = math.sqrt(min(0.08 * material.specular, 0.99))
    network.constant("ior", (1 + amplitude) / (1 - amplitude))
    network.constant("roughness", min(material.roughness, 1))
    network.constant("metallic", material.metallic)
    has_maps = material.surface is not None or paint.is_worn(material)
    if mesh.texture and uses_mesh_texture(instance):
        _from_mesh_texture(network, instance, mesh.texture, has_maps)
    elif material.mesh_color and mesh.colors is not None:
        _from_vertex_colors(network, instance, mesh.colors, prim)
    elif has_maps:
        _from_maps(network, instance)
    else:
        color = Gf.Vec3f(*np.minimum(material.color, 1.0).tolist())
        network.surface.CreateInput("diffuseColor", _TYPES.Color3f).Set(color)
    UsdShade.MaterialBindingAPI.Apply(prim).Bind(network.material)


class _Network:
    def __init__(self, stage: Any, path: str, shelf: Shelf) -> None:
        self._stage, self._path, self._shelf = stage, path, shelf
        self._coordinates = None
        self.material = UsdShade.Material.Define(stage, path)
        self.surface = self._shader("surface", "UsdPreviewSurface")
        output = self.surface.CreateOutput("surface", _TYPES.Token)
        self.material.CreateSurfaceOutput().ConnectToSource(output)

    def constant(self, name: str, value: float) -> None:
        self.surface.CreateInput(name, _TYPES.Float).Set(float(value))

    def primvar(self, name: str, reader: str, kind: Any) -> Any:
        shader = self._shader(f"read_{name}", reader)
        shader.CreateInput("varname", _TYPES.String).Set(name)
        return shader.CreateOutput("result", kind)

    def use_coordinates(self, patch: paint.Patch | None = None) -> None:
        self._coordinates = self.primvar("st", "UsdPrimvarReader_float2", _TYPES.Float2)
        if patch:
            shader = self._shader("tiling", "UsdTransform2d")
            shader.CreateInput("in", _TYPES.Float2).ConnectToSource(self._coordinates)
            shader.CreateInput("scale", _TYPES.Float2).Set(Gf.Vec2f(1 / patch.side_m))
            shift = (-patch.corner_m / patch.side_m).tolist()
            shader.CreateInput("translation", _TYPES.Float2).Set(Gf.Vec2f(*shift))
            self._coordinates = shader.CreateOutput("result", _TYPES.Float2)

    def image(self, name: str, pixels: Array, scale: Any = (1, 1, 1), bias: float = 0) -> None:
        """Feed an input of the surface from uint8 pixels."""
        key = f"image {pixels.shape} {hashlib.sha256(pixels.tobytes()).hexdigest()}"

        def write(path: Path) -> None:
            stored = pixels if pixels.ndim == 2 else pixels[..., ::-1]
            path.write_bytes(cv2.imencode(".png", stored)[1].tobytes())

        shader = self._shader(name, "UsdUVTexture")
        shader.CreateInput("file", _TYPES.Asset).Set("./" + self._shelf.put(key, ".png", write))
        shader.CreateInput("st", _TYPES.Float2).ConnectToSource(self._coordinates)
        space = "sRGB" if name == "diffuseColor" else "raw"
        for setting, value in (
            ("sourceColorSpace", space),
            ("wrapS", "repeat"),
            ("wrapT", "repeat"),
        ):
            shader.CreateInput(setting, _TYPES.Token).Set(value)
        shader.CreateInput("scale", _TYPES.Float4).Set(Gf.Vec4f(*map(float, scale), 1))
        shader.CreateInput("bias", _TYPES.Float4).Set(Gf.Vec4f(bias, bias, bias, 0))
        kind = {"diffuseColor": _TYPES.Color3f, "normal": _TYPES.Normal3f}.get(name, _TYPES.Float)
        channels = ("r", _TYPES.Float) if pixels.ndim == 2 else ("rgb", _TYPES.Float3)
        self.surface.CreateInput(name, kind).ConnectToSource(shader.CreateOutput(*channels))

    def images(self, painted: paint.Paint) -> None:
        self.image("diffuseColor", paint.to_bytes(painted.color, srgb=True))
        for name, values in (("roughness", painted.roughness), ("metallic", painted.metallic)):
            if np.ptp(values) > 0:
                self.image(name, paint.to_bytes(values))
            else:
                self.constant(name, values.max())

    def _shader(self, name: str, identifier: str) -> Any:
        shader = UsdShade.Shader.Define(self._stage, f"{self._path}/{name}")
        shader.CreateIdAttr(identifier)
        return shader


def _from_maps(network: _Network, instance: Instance) -> None:
    patch = paint.choose_patch(instance.material, shape_arrays(instance)["box_uv"])
    material, points_m = patch.material, patch.points_m()
    network.use_coordinates(patch)
    network.images(paint.paint(material, _WHITE, points_m))
    if material.surface and material.surface.normal:
        normals = paint.paint_normals(material, material.surface.normal, points_m)
        network.image("normal", paint.to_bytes(normals), scale=(2, 2, 2), bias=-1)


def _from_mesh_texture(
    network: _Network, instance: Instance, texture: Texture, has_maps: bool
) -> None:
    material, mesh = instance.material, instance.mesh
    network.use_coordinates()
    if has_maps or mesh.colors is not None or max(material.color) > 1:
        network.images(paint.paint_atlas(material, mesh, texture, shape_arrays(instance)["box_uv"]))
    else:
        network.image("diffuseColor", texture.pixels, scale=material.color)


def _from_vertex_colors(network: _Network, instance: Instance, colors: Array, prim: Any) -> None:
    corner_colors = colors[instance.mesh.faces].reshape(-1, 3)
    painted = paint.paint(instance.material, corner_colors, shape_arrays(instance)["box_uv"])
    stored = UsdGeom.Mesh(prim).CreateDisplayColorPrimvar(UsdGeom.Tokens.faceVarying)
    stored.Set(Vt.Vec3fArray.FromNumpy(painted.color.astype(np.float32)))
    reader = network.primvar("displayColor", "UsdPrimvarReader_float3", _TYPES.Float3)
    network.surface.CreateInput("diffuseColor", _TYPES.Color3f).ConnectToSource(reader)
    network.constant("roughness", painted.roughness.mean())
    network.constant("metallic", painted.metallic.mean())
