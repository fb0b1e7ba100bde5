"""A stand-in for Isaac Sim with the signatures of its source, on the real `pxr`.

It ray-casts the stage for ids, dome lights and matte surfaces under lamps. It has the faults that
are reported of the real one, and its units and its dome's pose differ from USD's on purpose.
"""

import json
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import cv2
import numpy as np
import trimesh

LAUNCH_KEYS = """headless hide_ui active_gpu physics_gpu multi_gpu max_gpu_count sync_loads width
height renderer anti_aliasing samples_per_pixel_per_frame denoiser max_bounces extra_args
max_specular_transmission_bounces enable_crashreporter limit_cpu_threads disable_viewport_updates"""
DOME_UNIT, LAMP_UNIT = 1 / 640, 1 / 2000
PANORAMA_FROM_DOME = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
FAULT = os.environ.get("MOCK_FAULT")
state = SimpleNamespace(stage=None, products=[], capture_on_play=True, frames=0)

if FAULT == "licence":
    input("Do you accept the EULA? (Yes/No): ")


class SimulationApp:
    def __init__(self, launch_config=None, experience=""):
        assert not {"pxr", "omni", "carb"} & set(sys.modules), "imported before the app"
        assert set(launch_config) <= set(LAUNCH_KEYS.split())
        seen = {**launch_config, "environment": dict.fromkeys(os.environ)}
        Path("launch.json").write_text(json.dumps(seen))
        from pxr import Usd

        state.stage = Usd.Stage.CreateInMemory()
        _module("carb.settings", get_settings=lambda: SimpleNamespace(set=lambda path, value: None))
        _module("omni.usd", get_context=lambda: SimpleNamespace(get_stage=lambda: state.stage))
        _module(
            "omni.replicator.core",
            create=SimpleNamespace(render_product=Product),
            annotators=SimpleNamespace(get=Annotator),
            orchestrator=SimpleNamespace(step=step, set_capture_on_play=set_capture_on_play),
        )


def _module(name, **members):
    module = sys.modules.setdefault(name, ModuleType(name))
    vars(module).update(members)
    parent, _, leaf = name.rpartition(".")
    if parent:
        _module(parent, **{leaf: module})


class Product:
    def __init__(self, camera, resolution, force_new=False, name=None):
        assert not any(product.alive or product.name == name for product in state.products)
        self.camera, self.size, self.name = camera, resolution, name
        self.alive, self.warm_up, self.attached = True, 2, 0
        self.data = {
            "HdrColor": np.empty(0),
            "instance_id_segmentation_fast": {"data": np.empty(0), "info": {}},
        }
        state.products.append(self)

    def destroy(self):
        assert not self.attached
        self.alive = False


class Annotator:
    def __init__(self, name, init_params=None, device=None):
        assert name == "HdrColor" or init_params == {"colorize": False}
        self.name = name

    def attach(self, product):
        self.product = product
        product.attached += 1

    def detach(self):
        self.product.attached -= 1

    def get_data(self):
        return self.product.data[self.name]


def set_capture_on_play(value):
    state.capture_on_play = value


def step(rt_subframes=-1, pause_timeline=True, delta_time=None, wait_for_render=True):
    assert not state.capture_on_play and delta_time == 0 and rt_subframes >= 2
    product = state.products[-1]
    product.warm_up -= 1
    if product.warm_up < 0:
        state.frames += 1
        product.data = _render(product)


def _pose(prim):
    from pxr import UsdGeom

    return np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0)).T


def _get(prim, name):
    return prim.GetAttribute(name).Get()


def _prims(kind):
    return [prim for prim in state.stage.Traverse() if prim.GetTypeName() == kind]


def _radiance(light):
    return np.array(_get(light, "inputs:color")) * _get(light, "inputs:intensity")


def _render(product):
    camera, (width, height) = state.stage.GetPrimAtPath(product.camera), product.size
    assert _get(camera, "omni:rtx:autoExposure:enabled") is False
    focal = width * _get(camera, "focalLength") / _get(camera, "horizontalAperture")
    rows, columns = np.indices((height, width)).reshape(2, -1) + 0.5
    rays = np.column_stack([columns - width / 2, height / 2 - rows, np.full_like(rows, -focal)])
    rays = trimesh.unitize(rays @ _pose(camera)[:3, :3].T)
    color, ids = _dome(rays), np.zeros(len(rays), np.uint32)
    nearest, labels = np.full(len(rays), np.inf), {"0": "INVALID"}
    eye = np.tile(_pose(camera)[:3, 3], (len(rays), 1))
    for number, prim in enumerate(reversed(_prims("Mesh")), start=100 * state.frames):
        points = trimesh.transform_points(np.array(_get(prim, "points")), _pose(prim))
        mesh = trimesh.Trimesh(points, np.reshape(_get(prim, "faceVertexIndices"), (-1, 3)))
        at, ray, face = mesh.ray.intersects_location(eye, rays, multiple_hits=False)
        distance = np.linalg.norm(at - eye[ray], axis=1)
        won = distance < nearest[ray]
        nearest[ray[won]], ids[ray[won]] = distance[won], number
        color[ray[won]] = _shade(prim, at[won], mesh.face_normals[face[won]])
        labels[str(number)] = str(prim.GetPath())
    if FAULT == "empty masks":
        ids[:] = 0
    segments = {"data": ids.reshape(height, width), "info": {"idToLabels": labels}}
    rgba = np.column_stack([color, np.ones(len(rays))]).reshape(height, width, 4)
    return {"HdrColor": rgba.astype(np.float16), "instance_id_segmentation_fast": segments}


def _dome(rays):
    (dome,) = _prims("DomeLight")
    color = np.tile(_radiance(dome) * DOME_UNIT, (len(rays), 1))
    if (file := _get(dome, "inputs:texture:file")) and FAULT != "no panorama":
        image = cv2.imread(file.resolvedPath, cv2.IMREAD_UNCHANGED)[..., ::-1]
        x, y, z = PANORAMA_FROM_DOME @ _pose(dome)[:3, :3].T @ rays.T
        row, column = np.arccos(z) / np.pi, (0.5 - np.arctan2(y, x) / (2 * np.pi)) % 1
        color *= image[(row * image.shape[0]).astype(int), (column * image.shape[1]).astype(int)]
    return color


def _shade(prim, points, normals):
    from pxr import UsdShade

    material = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0]
    albedo = np.array(material.ComputeSurfaceSource()[0].GetInput("diffuseColor").Get())
    light = _dome(normals)
    steps = (np.indices((6, 6)).reshape(2, -1).T + 0.5) / 6 - 0.5
    for lamp in _prims("RectLight"):
        size, pose = (
            np.array([_get(lamp, "inputs:width"), _get(lamp, "inputs:height")]),
            _pose(lamp),
        )
        offsets = (steps * size) @ pose[:3, :2].T + pose[:3, 3] - points[:, None]
        facing = (offsets @ pose[:3, 2]).clip(0) * np.abs((offsets * normals[:, None]).sum(axis=2))
        share = (facing / (offsets**2).sum(axis=2) ** 2).mean(axis=1) * size.prod() / np.pi
        light += share[:, None] * _radiance(lamp) * LAMP_UNIT
    return albedo * light
