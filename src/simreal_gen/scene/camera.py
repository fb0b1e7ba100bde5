"""Cameras, with OpenCV's axes (x right, y down, z forward) and pixel centres at integers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.scene.lens import Lens, make_fisheye, make_lens, project_points, unproject_pixels

LensModel = Literal["opencv", "fisheye"]
Velocity = tuple[float, float, float]  # world frame, metres a second
AT_REST: Velocity = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Intrinsics:
    """Image size, focal lengths and principal point in pixels, and the lens's distortion."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5  # OpenCV's k1, k2, p1, p2, k3[, k4, k5, k6]
    model: LensModel = "opencv"  # a fisheye's `distortion` is cv2.fisheye's k1 to k4

    @property
    def matrix(self) -> Array:
        """The camera matrix K, float64 (3, 3)."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @property
    def is_pinhole(self) -> bool:
        return self.model == "opencv" and not any(self.distortion)

    @property
    def lens(self) -> Lens:
        """The same lens as a plain tuple, which compiled kernels can take."""
        make = make_fisheye if self.model == "fisheye" else make_lens
        return make(self.fx, self.fy, self.cx, self.cy, tuple(self.distortion))

    def project(self, points: Array) -> Array:
        """Project camera-frame points (..., 3) to pixels (..., 2). NaN where the lens is blind."""
        return project_points(self.lens, points)

    def unproject(self, pixels: Array) -> Array:
        """Turn pixels (..., 2) into rays (..., 3) with z = 1. NaN where the lens has no ray."""
        return unproject_pixels(self.lens, pixels)


@dataclass(frozen=True)
class Shutter:
    """When each row is exposed. Poses hold at the middle of the middle row's exposure."""

    exposure_s: float = 0.0
    readout_s: float = 0.0  # each row is this over the height later than the row above it


@dataclass(frozen=True, eq=False)
class Camera:
    """One view of a scene."""

    intrinsics: Intrinsics
    world_from_camera: Array  # float64 (4, 4), rigid, metres
    shutter: Shutter | None = None  # None freezes all motion
    velocity_m_s: Velocity = AT_REST

    @property
    def camera_from_world(self) -> Array:
        return np.linalg.inv(self.world_from_camera)


def look_at(eye: Array, target: Array, roll_rad: float = 0.0) -> Array:
    """Return `world_from_camera` of a camera at `eye` that faces `target`. With no roll, +Z is up.

    Looking straight down, +Y is up.
    """
    forward = np.asarray(target, np.float64) - eye
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, (0, 0, 1) if abs(forward[2]) < 1 - 1e-12 else (0, 1, 0))
    right /= np.linalg.norm(right)
    right = np.cos(roll_rad) * right + np.sin(roll_rad) * np.cross(forward, right)
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    return pose
