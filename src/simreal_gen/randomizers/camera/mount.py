"""A fixed camera: its keys, its pose, and a check that it faces the parts."""

import logging
import math
from typing import Literal

import numpy as np
from pydantic import Field, model_validator
from scipy.spatial.transform import Rotation

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Distribution, Normal
from simreal_gen.core.config.section import Section, ranged
from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.calibration_files.poses import Pose, pose_matrix
from simreal_gen.scene.camera import Intrinsics, look_at
from simreal_gen.scene.units import Unit

log = logging.getLogger(__name__)

Point = tuple[float, float, float]
PLACE_KEYS = ("position_m", "world_from_camera", "camera_from_world")
_AIM_KEYS = ("target_m", "up", "roll_deg")
# These say how to read any pose, so the cameras of a rig can share them.
WORLD_KEYS = ("pose_unit", "axes", "bin_position_m", "bin_rotation_deg")
# OpenCV's x, y and z as columns, in each convention's axes.
_AXES = {
    "opencv": np.eye(3),
    "ros": np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
    "opengl": np.diag([1, -1, -1]),
}
# A mount's tilt from the vertical: up to the first +Y is up in its image, and from the second +Z.
_OVERHEAD_DEG, _OBLIQUE_DEG = 15, 30
# In between, the roll is blended. No blend is continuous all round (the hairy ball theorem), so
# its seam lies at this roll, away from the axes and diagonals where mounts usually are.
_SEAM_DEG = 152
_MAX_BIN_M = 50  # from the origin of a pose's world; more is likely in millimetres


class Mount(Section):
    """A fixed camera. The origin is on the ground, under the middle of the bin or the parts."""

    position_m: Point | None = Field(
        None, description="Where the camera is fixed, as [x, y, z] with z up. Unset: it moves."
    )
    target_m: Point = Field((0.0, 0.0, 0.0), description="The point that it looks at.")
    up: Point | None = Field(
        None,
        description="The direction that is up in its image. Unset: +y within 15 degrees of the "
        "vertical, +z beyond 30, and a gradual turn between.",
    )
    roll_deg: float = Field(
        0.0, description="The camera's roll about its axis, clockwise from behind."
    )
    world_from_camera: Pose = Field(
        None,
        description="Its calibrated pose, in place of `position_m`: 16 numbers row by row, or a "
        "file with a matrix, a quaternion, or rvec and tvec.",
    )
    camera_from_world: Pose = Field(
        None, description="The inverse of that pose, as OpenCV's solvePnP gives it."
    )
    pose_unit: Unit | None = Field(
        None, description="The unit of the pose's translation. Unset: the file's, or m."
    )
    pose_name: str | None = Field(None, description="Which of the file's poses, if it has several.")
    axes: Literal["opencv", "ros", "opengl"] = Field(
        "opencv",
        description="The pose's camera axes: opencv looks along +z, ros (camera_link) along +x, "
        "opengl along -z.",
    )
    bin_position_m: Point = Field(
        (0.0, 0.0, 0.0),
        description="Where the middle of the bin's underside is in the pose's world, such as a "
        "robot's base frame.",
    )
    bin_rotation_deg: Point = Field(
        (0.0, 0.0, 0.0),
        description="The bin's turns about that world's x, y and z. At 0 its length is along x.",
    )
    jitter_m: Distribution = ranged(
        Normal(0, 0.005), "Position noise along each axis.", low=-10, high=10
    )
    jitter_deg: Distribution = ranged(
        Normal(0, 1), "Rotation noise about each axis.", low=-45, high=45
    )

    @property
    def place_key(self) -> str | None:
        """The one of `PLACE_KEYS` that is set."""
        return next(iter(self._changed(PLACE_KEYS)), None)

    @property
    def is_fixed(self) -> bool:
        return self.place_key is not None

    @property
    def has_pose(self) -> bool:
        return self.place_key in PLACE_KEYS[1:]

    def require_pose(self, has_pose: bool, section: str) -> None:
        """Refuse keys that are about a pose, if no camera that they apply to has one."""
        if not has_pose and (idle := self._changed((*WORLD_KEYS, "pose_name"))):
            raise ValueError(f"{section}.mount.{idle[0]} needs a pose in world_from_camera")

    @property
    def files(self) -> dict[str, str]:
        """The path of the pose's file, if there is one, by its key."""
        return {key: path for key in PLACE_KEYS if isinstance(path := getattr(self, key), str)}

    def _changed(self, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if getattr(self, key) != Mount.model_fields[key].default]

    @model_validator(mode="after")
    def _can_look(self) -> "Mount":
        if len(places := self._changed(PLACE_KEYS)) > 1:
            raise ValueError(f"{' and '.join(places)} each place the camera; keep one")
        if max(map(abs, self.bin_position_m)) > _MAX_BIN_M:
            raise ValueError(f"bin_position_m must be in metres, and within {_MAX_BIN_M} of them")
        if self.position_m is None:
            if (idle := self._changed(_AIM_KEYS)) and places:
                raise ValueError(f"{places[0]} aims the camera; drop {idle[0]}")
            if idle:
                raise ValueError("a mount needs position_m, as in position_m=[0,0,0.8]")
        elif self.position_m == self.target_m:
            raise ValueError("position_m and target_m are the same point; move one")
        elif not 0 < self.position_m[2] <= 100:
            raise ValueError("position_m must be above the ground (z = 0), and in metres")
        elif self.up is not None:
            view = np.subtract(self.target_m, self.position_m)
            if abs(view @ self.up) >= 0.9999 * np.linalg.norm(view) * np.linalg.norm(self.up):
                raise ValueError("up must point across the view, as [0,1,0] does from overhead")
        return self


def mount_pose(mount: Mount, section: str = "camera.mount") -> Array:
    """Return a fixed camera's (4, 4) pose in the scene, before jitter."""
    if mount.position_m is not None:
        return look_at(np.array(mount.position_m), np.array(mount.target_m), _roll_rad(mount))
    return _in_scene(mount, _stated_pose(mount, section), mount.axes)


def check_pose(mount: Mount, lens: Intrinsics, section: str = "camera.mount") -> None:
    """Refuse a calibrated pose that does not see the origin, and warn of a doubtful one."""
    if not mount.has_pose:
        return
    stated = _stated_pose(mount, section)
    pose = _in_scene(mount, stated, mount.axes)
    offset = _off_centre(pose, lens)
    inverse = next(key for key in PLACE_KEYS[1:] if key != mount.place_key)
    readings = {
        f"If it is the inverse pose, give it as {section}.{inverse}.": (
            _in_scene(mount, np.linalg.inv(stated), mount.axes)
        ),
        **{
            f"If its camera has the axes of {axes}, set {section}.axes={axes}.": (
                _in_scene(mount, stated, axes)
            )
            for axes in _AXES
        },
    }
    # Seen from overhead, a pose and its inverse both look down, and may both see the bin.
    better = min(offset / 2, offset - 0.1, 1)
    fixes = [fix for fix, other in readings.items() if _off_centre(other, lens) < better]
    if offset > 1 and np.linalg.norm(stated[:3, 3]) < 0.01:
        fixes = [f"Its translation is under 1 cm: check {section}.pose_unit."]
    if offset > 1 or (offset > 0.6 and not any(mount.bin_position_m)):
        fixes.append(
            f"If it is in a robot's base frame, set {section}.bin_position_m to where the middle "
            f"of the bin's underside is in that frame{_aim_text(mount, stated)}."
        )
    if np.linalg.norm(pose[:3, 3]) < 0.01:
        raise SimrealError(
            f"{section}.{mount.place_key} puts the camera within 1 cm of the middle of the bin's "
            f"underside. Check the pose, and {section}.pose_unit."
        )
    where = f"{section}.{mount.place_key} puts the camera at {_rounded(pose[:3, 3])} m from the bin"
    if offset > 1:
        raise SimrealError(f"{where}, where it does not see the bin's middle. {' '.join(fixes)}")
    if fixes:
        log.warning(f"{where}, whose middle is {offset:.0%} towards the edge. {' '.join(fixes)}")


def _stated_pose(mount: Mount, section: str) -> Array:
    """Return `world_from_camera` in the user's world and axes."""
    key = str(mount.place_key)
    pose = pose_matrix(getattr(mount, key), f"{section}.{key}", mount.pose_unit, mount.pose_name)
    return pose if key == "world_from_camera" else np.linalg.inv(pose)


def _in_scene(mount: Mount, stated: Array, axes: str) -> Array:
    turn = Rotation.from_euler("xyz", mount.bin_rotation_deg, degrees=True).as_matrix().T
    pose = np.eye(4)
    pose[:3, :3] = turn @ stated[:3, :3] @ _AXES[axes]
    pose[:3, 3] = turn @ (stated[:3, 3] - mount.bin_position_m)
    return pose


def _off_centre(pose: Array, lens: Intrinsics) -> float:
    """Return where the origin lies, from 0 in the image's middle to 1 at its edge and beyond."""
    origin = -pose[:3, 3] @ pose[:3, :3]
    if pose[2, 3] <= 0 or origin[2] <= 0:
        return math.inf
    offset = np.abs((lens.project(origin) + 0.5) / (lens.width, lens.height) * 2 - 1).max()
    return float(offset) if np.isfinite(offset) else math.inf


def _aim_text(mount: Mount, stated: Array) -> str:
    """Say where the camera's axis meets the level of the bin, if it does."""
    eye, forward = stated[:3, 3], stated[:3, :3] @ _AXES[mount.axes][:, 2]
    height_m = eye[2] - mount.bin_position_m[2]
    if height_m <= 0 or forward[2] > -0.1:
        return ""
    return f": the camera looks at {_rounded(eye - forward * height_m / forward[2])}"


def _rounded(point: Array) -> str:
    return f"[{','.join(f'{value:g}' for value in point.round(3) + 0.0)}]"


def _roll_rad(mount: Mount) -> float:
    """Return a mount's roll from upright. Near the vertical, +Y is up, as upright is unstable."""
    axes = look_at(np.array(mount.position_m), np.array(mount.target_m))[:3, :3]
    right, down, _ = (mount.up or (0, 1, 0)) @ axes
    roll_deg = math.degrees(math.atan2(right, -down))
    if mount.up is None:
        tilt_deg = math.degrees(math.asin(min(math.hypot(*axes[:2, 2]), 1)))
        share = np.interp(tilt_deg, (_OVERHEAD_DEG, _OBLIQUE_DEG), (1, 0))
        roll_deg = share * (_SEAM_DEG - (_SEAM_DEG - roll_deg) % 360)
    return math.radians(roll_deg + mount.roll_deg)
