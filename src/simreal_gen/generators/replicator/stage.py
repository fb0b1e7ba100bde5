"""A scene as a USD stage. Meshes and images are files of their own, shared between scenes."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux, Vt
from scipy.spatial.transform import Rotation

from simreal_gen.core.arrays import Array
from simreal_gen.generators.external import shapes
from simreal_gen.generators.external.pinhole import make_canvas
from simreal_gen.generators.external.shelf import Shelf
from simreal_gen.generators.replicator.materials import bind_material, uses_mesh_texture
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.light import AreaLight, Environment
from simreal_gen.scene.scene import Instance, Scene

_APERTURE = 36.0  # only its ratio to the focal length matters


@dataclass(frozen=True, eq=False)
class Conventions:
    """How a renderer reads lights. The defaults are what USD specifies."""

    dome_intensity: float = 1.0  # that renders as a radiance of 1
    lamp_intensity: float = 1.0
    # USD has the pole on +Y and the middle of the image on +Z; we have them on +Z and +X.
    panorama_from_dome: Array = field(default_factory=lambda: np.eye(3)[[2, 0, 1]])


def write_stage(scene: Scene, path: Path, shelf: Shelf, conventions: Conventions) -> None:
    """`path` lies in the shelf's folder, as the stage names its files relative to itself."""
    stage = _new_stage(path)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/World").GetPrim())
    UsdGeom.Scope.Define(stage, "/World/Looks")
    for index, instance in enumerate(scene.instances):
        _add_instance(stage, f"instance_{index}", instance, shelf)
    for index, lamp in enumerate(scene.lamps):
        _add_lamp(stage, f"lamp_{index}", lamp, conventions)
    for view, camera in enumerate(scene.cameras):
        _add_camera(stage, f"camera_{view}", camera)
    _add_dome(stage, scene.environment, shelf, conventions)
    stage.Save()


def _new_stage(path: Path) -> Any:
    stage = Usd.Stage.CreateNew(str(path))
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    return stage


def _place(item: Any, pose: Array) -> None:
    item.AddTransformOp().Set(Gf.Matrix4d(pose.T.tolist()))  # Gf multiplies row vectors


def _add_instance(stage: Any, name: str, instance: Instance, shelf: Shelf) -> None:
    layer = "uv" if uses_mesh_texture(instance) else "box_uv"
    write = partial(_write_shape, instance, layer)
    file = shelf.put(f"{shapes.shape_key(instance)} {layer}", ".usdc", write)
    # Not instanceable: Replicator has lost the ids and the meshes of such prims.
    mesh = UsdGeom.Mesh.Define(stage, f"/World/{name}")
    mesh.GetPrim().GetReferences().AddReference(f"./{file}")
    _place(mesh, instance.world_from_model)
    bind_material(mesh.GetPrim(), f"/World/Looks/for_{name}", instance, shelf)


def _write_shape(instance: Instance, layer: str, path: Path) -> None:
    arrays = shapes.shape_arrays(instance)
    stage = _new_stage(path)
    mesh = UsdGeom.Mesh.Define(stage, "/Shape")
    stage.SetDefaultPrim(mesh.GetPrim())
    points = Vt.Vec3fArray.FromNumpy(arrays["vertices"])
    mesh.CreatePointsAttr(points)
    mesh.CreateExtentAttr(UsdGeom.PointBased.ComputeExtent(points))
    mesh.CreateFaceVertexCountsAttr(Vt.IntArray(len(arrays["faces"]), [3]))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(arrays["faces"].ravel()))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)  # the default would round every edge
    mesh.CreateDoubleSidedAttr(True)
    mesh.CreateNormalsAttr(Vt.Vec3fArray.FromNumpy(_corner_normals(arrays)))
    mesh.SetNormalsInterpolation(UsdGeom.Tokens.faceVarying)
    kind = Sdf.ValueTypeNames.TexCoord2fArray
    st = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", kind, UsdGeom.Tokens.faceVarying)
    st.Set(Vt.Vec2fArray.FromNumpy(arrays[layer].astype(np.float32)))
    stage.Save()


def _corner_normals(arrays: dict[str, Array]) -> Array:
    """Flat normals are written out too, as renderers smooth a mesh that has none."""
    if "normals" in arrays:
        return arrays["normals"][arrays["faces"].ravel()].astype(np.float32)
    corners = arrays["vertices"][arrays["faces"]].astype(np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals[~normals.any(axis=1), 2] = 1
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return normals.repeat(3, axis=0).astype(np.float32)


def _set_radiance(light: Any, radiance: Any, intensity_of_one: float, seen: bool) -> None:
    peak = float(max(radiance))
    light.CreateIntensityAttr(peak * intensity_of_one)
    light.CreateColorAttr(Gf.Vec3f(*(float(channel) / (peak or 1) for channel in radiance)))
    light.GetPrim().CreateAttribute("visibleInPrimaryRay", Sdf.ValueTypeNames.Bool).Set(seen)


def _add_lamp(stage: Any, name: str, lamp: AreaLight, conventions: Conventions) -> None:
    light = UsdLux.RectLight.Define(stage, f"/World/{name}")
    light.CreateWidthAttr(float(lamp.size_m[0]))
    light.CreateHeightAttr(float(lamp.size_m[1]))
    light.CreateNormalizeAttr(False)  # the intensity is then a radiance, whatever the size
    _set_radiance(light, lamp.radiance, conventions.lamp_intensity, seen=False)
    _place(light, lamp.world_from_light)


def _add_dome(stage: Any, environment: Environment, shelf: Shelf, conventions: Conventions) -> None:
    dome = UsdLux.DomeLight.Define(stage, "/World/environment")
    _set_radiance(dome, environment.gain, conventions.dome_intensity, seen=True)
    if panorama := environment.panorama:

        def write(path: Path) -> None:
            path.write_bytes(cv2.imencode(".hdr", panorama.radiance[..., ::-1])[1].tobytes())

        dome.CreateTextureFileAttr("./" + shelf.put(f"panorama {panorama.key}", ".hdr", write))
        dome.CreateTextureFormatAttr(UsdLux.Tokens.latlong)
    pose = np.eye(4)
    turn = Rotation.from_euler("z", environment.rotation_rad).as_matrix()
    pose[:3, :3] = turn @ conventions.panorama_from_dome
    _place(dome, pose)


def _add_camera(stage: Any, name: str, camera: Camera) -> None:
    pinhole = make_canvas(camera.intrinsics, centred=True).pinhole
    prim = UsdGeom.Camera.Define(stage, f"/World/{name}")
    prim.CreateFocalLengthAttr(float(_APERTURE * pinhole.fx / pinhole.width))
    prim.CreateHorizontalApertureAttr(_APERTURE)
    prim.CreateVerticalApertureAttr(float(_APERTURE * pinhole.height / pinhole.width))
    prim.CreateClippingRangeAttr(Gf.Vec2f(shapes.NEAR_M, shapes.FAR_M))
    _place(prim, shapes.world_from_opengl_camera(camera))
