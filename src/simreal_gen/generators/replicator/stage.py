"""A scene as a USD stage. Meshes and images are files of their own, shared between scenes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux, Vt
from scipy.spatial.transform import Rotation

from simreal_gen.core.arrays import Array
from simreal_gen.generators.conformance import props
from simreal_gen.generators.external import scene_files
from simreal_gen.generators.external.pinhole import make_canvas
from simreal_gen.generators.external.process import ChildFailure
from simreal_gen.generators.external.scene_files import FileCache
from simreal_gen.generators.replicator.materials import bind_material, uses_mesh_texture
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.light import AreaLight, Environment
from simreal_gen.scene.scene import Instance, Scene

_APERTURE = 36.0  # only its ratio to the focal length matters

_WIDE = Intrinsics(128, 128, 64.0, 64.0, 63.5, 63.5)
_NARROW = replace(_WIDE, fx=1280.0, fy=1280.0)


@dataclass(frozen=True, eq=False)
class Conventions:
    """How a renderer reads lights. The defaults are what USD specifies."""

    dome_intensity: float = 1.0  # that renders as a radiance of 1
    lamp_intensity: float = 1.0
    # USD has the pole on +Y and the middle of the image on +Z; we have them on +Z and +X.
    panorama_from_dome: Array = field(default_factory=lambda: np.eye(3)[[2, 0, 1]])


RenderView = Callable[[Scene, Conventions], Array]  # the first view, (h, w, 3)


def write_stage(scene: Scene, path: Path, files: FileCache, conventions: Conventions) -> None:
    """Write a scene as USD. `path` must lie in the cache's folder, as file names are relative."""
    stage = _new_stage(path)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/World").GetPrim())
    UsdGeom.Scope.Define(stage, "/World/Looks")
    for index, instance in enumerate(scene.instances):
        _add_instance(stage, f"instance_{index}", instance, files)
    for index, lamp in enumerate(scene.lamps):
        _add_lamp(stage, f"lamp_{index}", lamp, conventions)
    for view, camera in enumerate(scene.cameras):
        _add_camera(stage, f"camera_{view}", camera)
    _add_dome(stage, scene.environment, files, conventions)
    stage.Save()


def _new_stage(path: Path) -> Any:
    stage = Usd.Stage.CreateNew(str(path))
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    return stage


def _place(item: Any, pose: Array) -> None:
    item.AddTransformOp().Set(Gf.Matrix4d(pose.T.tolist()))  # Gf multiplies row vectors


def _add_instance(stage: Any, name: str, instance: Instance, files: FileCache) -> None:
    layer = "uv" if uses_mesh_texture(instance) else "box_uv"
    write = partial(_write_shape, instance, layer)
    file = files.put(f"{scene_files.shape_key(instance)} {layer}", ".usdc", write)
    # Not instanceable: Replicator has lost the ids and the meshes of such prims.
    mesh = UsdGeom.Mesh.Define(stage, f"/World/{name}")
    mesh.GetPrim().GetReferences().AddReference(f"./{file}")
    _place(mesh, instance.world_from_model)
    bind_material(mesh.GetPrim(), f"/World/Looks/for_{name}", instance, files)


def _write_shape(instance: Instance, layer: str, path: Path) -> None:
    arrays = scene_files.shape_arrays(instance)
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
    """Return each triangle corner's normal: flat if the mesh has none, or renderers smooth it."""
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


def _add_dome(
    stage: Any, environment: Environment, files: FileCache, conventions: Conventions
) -> None:
    dome = UsdLux.DomeLight.Define(stage, "/World/environment")
    _set_radiance(dome, environment.gain, conventions.dome_intensity, seen=True)
    if panorama := environment.panorama:

        def write(path: Path) -> None:
            path.write_bytes(cv2.imencode(".hdr", panorama.radiance[..., ::-1])[1].tobytes())

        dome.CreateTextureFileAttr("./" + files.put(f"panorama {panorama.key}", ".hdr", write))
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
    prim.CreateClippingRangeAttr(Gf.Vec2f(scene_files.NEAR_M, scene_files.FAR_M))
    _place(prim, scene_files.world_from_opengl_camera(camera))


def measure_conventions(render: RenderView) -> Conventions:
    """Measure how a renderer reads USD's lights, which NVIDIA does not document for RTX.

    Results are rounded, so that each new process arrives at the same ones.
    """
    found = Conventions(panorama_from_dome=np.eye(3))
    camera = Camera(_WIDE, np.eye(4))
    for _ in range(2):  # a first image far from 1 is coarse, as its pixels are half floats
        level = _level(render(Scene((), (camera,)), found), "an even dome light")
        found = replace(found, dome_intensity=_rounded(found.dome_intensity / level))
    turn = _fit_turn(render(Scene((), (camera,), Environment(props.compass())), found))
    found = replace(found, panorama_from_dome=turn, lamp_intensity=found.dome_intensity)
    level = _level(render(_lit_floor(), found), "a floor under a lamp")
    return replace(found, lamp_intensity=_rounded(found.lamp_intensity / level))


def _lit_floor() -> Scene:
    """A scene that should render as 1."""
    size_m, height_m = (0.8, 0.8), 1.5
    radiance = 2 / props.form_factor(size_m, height_m)
    lamp = props.lamp_at((0.0, 0.0, height_m), size_m, (radiance, radiance, radiance))
    floor = Instance(props.square(), props.ORIGIN, props.matte((0.5, 0.5, 0.5)))
    return Scene((floor,), (props.camera_at((0.0, 0.0, 0.5), _NARROW),), props.DARK, (lamp,))


def _level(image: Array, what: str) -> float:
    level = float(image.mean(dtype=np.float64))
    if not 0 < level < np.inf:
        raise ChildFailure(f"it rendered {what} as {level:g}")
    return level


def _fit_turn(image: Array) -> Array:
    """The rotation R for which the colour in direction d is (1 + R d) / 2."""
    pixels = np.indices(image.shape[:2])[::-1].reshape(2, -1).T.astype(np.float64)
    rays = _WIDE.unproject(pixels)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    shown = 2 * np.nan_to_num(image.reshape(-1, 3).astype(np.float64)) - 1
    fitted = np.linalg.lstsq(rays, shown, rcond=None)[0].T
    turn = np.rint(fitted)
    is_rotation = np.allclose(turn @ turn.T, np.eye(3)) and np.linalg.det(turn) > 0
    if not is_rotation or np.abs(fitted - turn).max() > 0.15:
        raise ChildFailure("its dome light did not show the test panorama in any upright pose")
    return turn


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
