"""Meshes, cameras and measurements that the checks are built from."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
import trimesh

from simreal_gen.core.arrays import Array, Rgb
from simreal_gen.scene.camera import Camera, Intrinsics, look_at
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.light import AreaLight, Environment, Panorama
from simreal_gen.scene.material import Material
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Scene

Render = Callable[[Scene], Frame]  # renders a scene's first view

PLAIN = Intrinsics(96, 72, 120.0, 120.0, 47.5, 35.5)
DARK = Environment(gain=(0.0, 0.0, 0.0))
ORIGIN = np.eye(4)


def matte(color: Rgb = (1.0, 1.0, 1.0)) -> Material:
    """A Lambert material."""
    return Material(color=color, roughness=1.0, specular=0.0)


def moved(x: float, y: float, z: float) -> Array:
    """A translation, as a (4, 4) pose."""
    return trimesh.transformations.translation_matrix((x, y, z))


def camera_at(eye: tuple[float, float, float], intrinsics: Intrinsics = PLAIN) -> Camera:
    """A camera aimed at the origin. From straight above, +X is right and +Y is up."""
    return Camera(intrinsics, look_at(np.array(eye, np.float64), np.zeros(3)))


def lamp_at(eye: tuple[float, float, float], size_m: tuple[float, float], color: Rgb) -> AreaLight:
    """A lamp aimed at the origin."""
    return AreaLight(camera_at(eye).world_from_camera * (1, -1, -1, 1), size_m, color)


def square() -> Mesh:
    """A square of one metre in the XY plane, facing +Z, with UV (0, 0) at the lowest corner."""
    uv = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    vertices = np.column_stack([uv - 0.5, np.zeros(4)]).astype(np.float32)
    return Mesh("check square", vertices, np.array([[0, 1, 2], [0, 2, 3]], np.int32), uv=uv)


def cube() -> Mesh:
    """A cube of one metre, about the origin."""
    return _mesh("check cube", trimesh.creation.box())


def open_box() -> Mesh:
    """A cube without its top, so the camera and the light meet the backs of its triangles."""
    box = trimesh.creation.box()
    box.update_faces(box.face_normals[:, 2] < 0.5)
    return _mesh("check open box", box)


def ball() -> Mesh:
    """A ball one metre across, with smooth normals."""
    mesh = _mesh("check ball", trimesh.creation.icosphere(subdivisions=3, radius=0.5))
    return replace(mesh, normals=2 * mesh.vertices)


def form_factor(size_m: tuple[float, float], height_m: float) -> float:
    """The cosine-weighted share of a point's sky that a rectangle centred above it fills."""
    a, b = np.divide(size_m, 2 * height_m)
    root_a, root_b = np.hypot(1, a), np.hypot(1, b)
    quarter = a / root_a * np.arctan(b / root_a) + b / root_b * np.arctan(a / root_b)
    return float(2 * quarter / np.pi)


def compass(height: int = 64) -> Panorama:
    """A panorama whose colour in direction d is (1 + d) / 2."""
    polar = (np.arange(height)[:, None] + 0.5) / height * np.pi
    azimuth = (0.5 - (np.arange(2 * height) + 0.5) / (2 * height)) * 2 * np.pi
    x, y = np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth)
    directions = np.stack(np.broadcast_arrays(x, y, np.cos(polar)), axis=-1)
    return Panorama(f"check compass {height}", ((1 + directions) / 2).astype(np.float32))


def inside(mask: Array, margin_px: int = 3) -> Array:
    """The pixels of a mask that no edge can bleed into."""
    window = np.ones((2 * margin_px + 1,) * 2, np.uint8)
    return cv2.erode(mask.astype(np.uint8), window) > 0


def mean_color(frame: Frame, mask: Array) -> Array:
    return frame.radiance[:, mask].mean(axis=1, dtype=np.float64)


def color_at(frame: Frame, point: tuple[float, float, float], radius_px: int = 3) -> Array:
    """The mean colour around where a point of the world is seen."""
    seen = (frame.camera.camera_from_world @ (*point, 1.0))[:3]
    x, y = np.rint(frame.camera.intrinsics.project(seen[None])[0]).astype(int)
    patch = frame.radiance[:, y - radius_px : y + radius_px + 1, x - radius_px : x + radius_px + 1]
    return patch.mean(axis=(1, 2), dtype=np.float64)


def worst(measured: object, expected: object) -> float:
    """The largest absolute error."""
    return float(np.abs(np.subtract(np.asarray(measured), np.asarray(expected))).max())


def worst_ratio(measured: object, expected: object) -> float:
    """The largest relative error."""
    return worst(np.asarray(measured) / np.asarray(expected), 1.0)


def _mesh(key: str, shape: trimesh.Trimesh) -> Mesh:
    return Mesh(key, np.array(shape.vertices, np.float32), np.array(shape.faces, np.int32))
