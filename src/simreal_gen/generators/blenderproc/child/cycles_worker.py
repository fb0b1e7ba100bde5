"""Renders the parent's scenes with BlenderProc."""

import math
from pathlib import Path
from typing import Any

import blenderproc as bproc
import bpy
import cv2
import numpy as np
from cycles_assets import Assets
from cycles_nodes import make_material, set_environment
from mathutils import Matrix


class CyclesWorker:
    def __init__(self, folder: Path) -> None:
        self._assets = Assets(folder)
        self._output = folder / "tmp"

    def start(self, samples: int, bounces: int, threads: int, stock: bool) -> None:
        renderer, cycles = bproc.renderer, bpy.context.scene.cycles
        renderer.set_render_devices(desired_gpu_ids=[0])  # the CPU if there is no GPU
        renderer.set_cpu_threads(threads)
        renderer.set_max_amount_of_samples(samples)
        renderer.set_output_format("OPEN_EXR", 32, view_transform="Standard")
        bpy.context.scene.render.image_settings.exr_codec = "NONE"
        cycles.pixel_filter_type, cycles.filter_width = "BLACKMAN_HARRIS", 1.5
        renderer.enable_segmentation_output(["instance", "category_id"] if stock else ["instance"])
        if stock:
            renderer.enable_depth_output(activate_antialiasing=False)
        else:
            renderer.set_light_bounces(bounces, bounces, max_bounces=bounces)
            cycles.use_fast_gi = False
            # Clamps are in absolute units, and our radiance is not exposed yet.
            cycles.sample_clamp_direct = cycles.sample_clamp_indirect = 0.0

    def load(
        self,
        instances: list[dict[str, Any]],
        lamps: list[dict[str, Any]],
        environment: dict[str, Any],
        forget: list[str],
    ) -> None:
        old = [item for item in bpy.data.objects if item.type != "CAMERA"]
        bpy.data.batch_remove([*old, *bpy.data.materials, *bpy.data.lights])
        set_environment(bpy.context.scene.world, environment, self._assets)
        self._assets.forget(forget)
        for index, instance in enumerate(instances):
            self._add_instance(index, instance)
        if not instances:  # BlenderProc refuses a scene without a mesh
            _link("nothing", bpy.data.meshes.get("nothing") or bpy.data.meshes.new("nothing"))
        for index, lamp in enumerate(lamps):
            _add_lamp(index, lamp)
        # Cycles keeps its data between views. Dropping it here keeps one scene out of the next.
        bpy.context.scene.render.use_persistent_data = False
        bpy.context.scene.render.use_persistent_data = True

    def render(
        self, matrix: Any, size: list[int], clip_m: list[float], pose: Any, seed: int
    ) -> dict[str, Any]:
        bproc.camera.set_intrinsics_from_K_matrix(np.array(matrix), *size, *clip_m)
        # Overwrites the one keyframe: deleting it would make Cycles build its BVH again.
        bproc.camera.add_camera_pose(np.array(pose), frame=0)
        bpy.context.scene.cycles.seed = seed
        # Verbose, as the progress bar closes one descriptor twice and hides the log.
        data = bproc.renderer.render(
            str(self._output), output_key=None, load_keys={"segmap", "depth"}, verbose=True
        )
        # Read here, as the order of the channels that BlenderProc returns depends on imageio.
        path = self._output / "rgb_0000.exr"
        bgr = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        path.unlink()
        assert bgr is not None, "OpenCV cannot read OpenEXR"
        return {"rgb": bgr[..., 2::-1], "ids": data["instance_segmaps"][0].astype(np.int32)}

    def _add_instance(self, index: int, spec: dict[str, Any]) -> None:
        name = f"instance_{index:05d}"
        item = _link(name, self._assets.mesh(spec["shape"]))
        item.matrix_world = Matrix(spec["pose"])
        item.pass_index = index + 1
        item["category_id"] = spec["obj_id"]
        item.material_slots[0].link = "OBJECT"
        item.material_slots[0].material = make_material(name, spec["material"], self._assets)


def _link(name: str, data: Any) -> Any:
    item = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(item)
    return item


def _add_lamp(index: int, spec: dict[str, Any]) -> None:
    peak = max(spec["radiance"])
    if peak <= 0:
        return
    light = bpy.data.lights.new(f"lamp_{index}", "AREA")
    light.shape = "RECTANGLE"
    light.size, light.size_y = spec["size_m"]
    light.color = [channel / peak for channel in spec["radiance"]]
    light.energy = math.pi * peak * light.size * light.size_y  # a Lambert emitter's flux
    item = _link(light.name, light)
    item.matrix_world = Matrix(spec["pose"])
    item.visible_camera = False
