"""Geometry and poses in the form that other renderers take."""

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.material import box_uv
from simreal_gen.scene.scene import Instance

NEAR_M = 1e-4
FAR_M = 1e4


def shape_key(instance: Instance) -> str:
    return f"shape {instance.mesh.key} {[float(factor) for factor in instance.scale]}"


def shape_arrays(instance: Instance) -> dict[str, Array]:
    """The mesh with the instance's scale baked in, so that a scale cannot skew a normal map."""
    mesh, scale = instance.mesh, np.asarray(instance.scale, np.float32)
    vertices = (mesh.vertices * scale).astype(np.float32)
    arrays = {
        "vertices": vertices,
        "faces": mesh.faces.astype(np.int32),
        "box_uv": box_uv(vertices[mesh.faces]).reshape(-1, 2),  # per corner, metres
    }
    if mesh.normals is not None:
        normals = mesh.normals / scale
        arrays["normals"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    if mesh.colors is not None:
        arrays["colors"] = mesh.colors
    if mesh.uv is not None:
        arrays["uv"] = mesh.uv[mesh.faces].reshape(-1, 2)  # per corner
    return arrays


def world_from_opengl_camera(camera: Camera) -> Array:
    """The pose of a camera that looks along -Z with +Y up, as Blender's and USD's do."""
    return camera.world_from_camera * (1.0, -1.0, -1.0, 1.0)
