"""A child that reads a stage with Blender's own USD importer and renders it under even light."""

import os

os.environ["OPENCV_IO_ENABLE_OPENEXR"] = "1"

import bpy
import cv2
import numpy as np
from channel import Channel


class Importer:
    def render(self, file, view, size):
        bpy.ops.wm.read_factory_settings(use_empty=True)
        bpy.ops.wm.usd_import(filepath=os.path.abspath(file), import_lights=False)
        scene = bpy.context.scene
        scene.world = bpy.data.worlds.new("even")
        scene.world.color = (1, 1, 1)
        for item in bpy.data.objects:
            if item.type == "MESH":
                _complete_material(item)
        scene.camera = bpy.data.objects[f"camera_{view}"]
        settings = scene.render
        settings.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 16, False
        settings.threads_mode, settings.threads = "FIXED", 1
        settings.resolution_x, settings.resolution_y = size
        settings.image_settings.file_format = "OPEN_EXR"
        settings.filepath = os.path.abspath("image.exr")
        bpy.ops.render.render(write_still=True)
        rgb = cv2.imread(settings.filepath, cv2.IMREAD_UNCHANGED)[..., 2::-1]
        return {"rgb": rgb, "ids": _cast_ids(scene, *size)}


def _complete_material(item):
    """Blender 4.2 imports `displayColor` but not its link, and keeps a coat at an index of 1."""
    tree = item.active_material.node_tree
    inputs = tree.nodes["Principled BSDF"].inputs
    inputs["Specular IOR Level"].default_value = 0
    if "displayColor" in item.data.color_attributes:
        colors = tree.nodes.new("ShaderNodeVertexColor")
        colors.layer_name = "displayColor"
        tree.links.new(colors.outputs["Color"], inputs["Base Color"])


def _cast_ids(scene, width, height):
    top_right, _, bottom_left, top_left = scene.camera.data.view_frame(scene=scene)
    pose, graph = scene.camera.matrix_world, bpy.context.evaluated_depsgraph_get()
    right, down = (top_right - top_left) / width, (bottom_left - top_left) / height
    ids = np.zeros((height, width), np.int32)
    for row, column in np.ndindex(ids.shape):
        ray = pose.to_3x3() @ (top_left + right * (column + 0.5) + down * (row + 0.5))
        if item := scene.ray_cast(graph, pose.translation, ray)[4]:
            ids[row, column] = 1 + int(item.name.removeprefix("instance_"))
    return ids


if __name__ == "__main__":
    Channel().serve(Importer())
