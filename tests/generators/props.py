"""Small scenes with known answers."""

import numpy as np
import trimesh

from simreal_gen.generators.backend import RenderConfig
from simreal_gen.generators.frames import FrameMaker
from simreal_gen.generators.registry import builtin_backend
from simreal_gen.scene.camera import Camera, Intrinsics, look_at
from simreal_gen.scene.material import Material
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Instance

LAMBERT = Material(color=(1, 1, 1), specular=0)
SQUARE = Mesh(
    "props/square",
    np.array([[-0.5, -0.5, 0], [0.5, -0.5, 0], [0.5, 0.5, 0], [-0.5, 0.5, 0]], np.float32),
    np.array([[0, 1, 2], [0, 2, 3]], np.int32),
)


def mesh_of(key, shape, normals=None):
    vertices, faces = np.array(shape.vertices, np.float32), np.array(shape.faces, np.int32)
    return Mesh(f"props/{key}", vertices, faces, normals)


def ball(radius):
    shape = trimesh.creation.icosphere(5, radius)
    return mesh_of(f"ball/{radius}", shape, np.array(shape.vertices / radius, np.float32))


def at(x=0.0, y=0.0, z=0.0, rotation=None):
    pose = np.eye(4)
    pose[:3, 3] = x, y, z
    if rotation is not None:
        pose[:3, :3] = rotation
    return pose


def card(width, height, pose, material=LAMBERT, obj_id=0):
    """A rectangle in its pose's XY plane."""
    vertices = SQUARE.vertices * np.float32([width, height, 1])
    return Instance(
        Mesh(f"props/card/{width}/{height}", vertices, SQUARE.faces), pose, material, obj_id
    )


def pinhole(width=96, height=72, focal=100.0):
    return Intrinsics(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


def camera_at(eye, target=(0, 0, 0), intrinsics=None):
    return Camera(intrinsics or pinhole(), look_at(np.array(eye, float), np.array(target, float)))


def render(scene, view=0, samples=None):
    return next(
        FrameMaker(builtin_backend("trace", RenderConfig(samples=samples))).frames(scene, [view])
    )
