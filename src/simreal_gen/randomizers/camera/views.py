"""Draws each view's camera pose, clear of the scene's objects."""

import math
from itertools import product

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Uniform
from simreal_gen.core.config.draw import Draw, brief, per_axis
from simreal_gen.core.errors import SceneError
from simreal_gen.randomizers.arrangement import Arrangement
from simreal_gen.randomizers.camera.config import CameraConfig
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer
from simreal_gen.randomizers.camera.mount import Mount, mount_pose
from simreal_gen.randomizers.materials.config import CARTON
from simreal_gen.scene.camera import Camera, Intrinsics, look_at

# A free camera keeps this share of its distance clear all round.
_CLEARANCE = 0.2
# A close-up stops where a part would be wider than this share of the image.
_CLOSEST_SPAN = 0.7
USUAL_ELEVATION_DEG = {"bin": Uniform(50, 90), "table": Uniform(18, 88)}


class Obstacles:
    """The oriented bounding boxes that a camera keeps away from. A bin's box counts as solid."""

    def __init__(self, arrangement: Arrangement) -> None:
        boxes = [
            (placed, box)
            for placed in arrangement.objects
            if placed.role != "ground"
            for box in ([placed.mesh.bounds] if placed.boxes is None else placed.boxes)
        ]
        objects = [placed for placed, _ in boxes]
        poses = np.array([placed.world_from_model for placed in objects]).reshape(-1, 4, 4)
        bounds = np.array([box * placed.scale for placed, box in boxes]).reshape(-1, 2, 3)
        self.roles = np.array([placed.role for placed in objects], str)
        self.axes = poses[:, :3, :3]  # (N, 3, 3), one axis per column
        self.centres = np.einsum("nij,nj->ni", self.axes, bounds.mean(axis=1)) + poses[:, :3, 3]
        self.half_sizes = np.abs(bounds[:, 1] - bounds[:, 0]) / 2

    def clearance_m(self, point: Array, without_role: str = "") -> float:
        """Return a point's distance to the nearest box: 0 inside one, or under the ground."""
        local = np.einsum("nij,ni->nj", self.axes, point - self.centres)
        outside = np.maximum(np.abs(local) - self.half_sizes, 0)[self.roles != without_role]
        nearest = np.sqrt((outside**2).sum(axis=1).min(initial=np.inf))
        return float(nearest) if point[2] > 0 else 0.0


class CameraDrawer:
    """Draws views of an arrangement, each from its own stream."""

    def __init__(self, config: CameraConfig, section: str = "camera") -> None:
        self.lenses, self._section = IntrinsicsDrawer(config), f"{section}.mount"
        self._fixed = mount_pose(config.mount, self._section) if config.mount.is_fixed else None
        self._configs = {
            kind: config.model_copy(update={"elevation_deg": config.elevation_deg or usual})
            for kind, usual in USUAL_ELEVATION_DEG.items()
        }

    def draw(
        self,
        arrangement: Arrangement,
        draws: list[Draw],
        lens_draws: list[Draw] | None = None,
        obstacles: Obstacles | None = None,
    ) -> tuple[Camera, ...]:
        """Draw a camera from each stream, which also gives its lens unless `lens_draws` does."""
        obstacles = obstacles or Obstacles(arrangement)
        in_bin = "bin" in obstacles.roles
        config = self._configs["bin" if in_bin else "table"]
        cameras = []
        for draw, lens_draw in zip(draws, lens_draws or draws, strict=True):
            intrinsics = self.lenses.draw(lens_draw)
            if self._fixed is not None:
                pose = _jittered(self._fixed, config.mount, self._section, obstacles, draw)
            else:
                view = _View(config, intrinsics, arrangement, obstacles, draw)
                pose = view.of_bin() if in_bin else view.of_table()
            draw.record.update(brief(draw.record, 5))
            cameras.append(Camera(intrinsics, pose))
        return tuple(cameras)


class _View:
    """One free view: its direction is drawn, and its aim and distance follow the scene."""

    def __init__(
        self,
        config: CameraConfig,
        intrinsics: Intrinsics,
        arrangement: Arrangement,
        obstacles: Obstacles,
        draw: Draw,
    ) -> None:
        self._config, self._arrangement = config, arrangement
        self._obstacles, self._draw = obstacles, draw
        # The image's width and height at a distance of 1.
        self._frame = np.array(
            [intrinsics.width / intrinsics.fx, intrinsics.height / intrinsics.fy]
        )
        principal = np.array([intrinsics.cx / intrinsics.fx, intrinsics.cy / intrinsics.fy])
        self._middle = self._frame / 2 - principal - (0.5 / intrinsics.fx, 0.5 / intrinsics.fy)
        self._elevation = math.radians(draw.value(config, "elevation_deg"))
        self._azimuth = math.radians(draw.value(config, "azimuth_deg"))
        self._roll = math.radians(draw.value(config, "roll_deg"))
        self._offset = np.array(per_axis(draw, config, "aim_offset", 2))
        self._part, self._part_size_m = self._pick_part()

    def of_table(self) -> Array:
        config, draw = self._config, self._draw
        distance_m = draw.value(config, "distance_m")
        if distance_m is None:
            distance_m = self._distance_for_span(draw.value(config, "part_span"))
        # From afar it aims at the whole group, and from close by at one part.
        low, high = self._arrangement.workspace
        taken_in = distance_m * self._frame.max() / max((high - low).max(), 1e-9)
        part, middle = self._part, (low + high) / 2
        middle[2] = part[2]
        aim = part + (middle - part) * min(0.6 * taken_in, 0.85)
        return self._clear_pose(aim, distance_m, self._roll, self._offset)

    def of_bin(self) -> Array:
        config, draw = self._config, self._draw
        low, high = bounds = _bin_bounds(self._arrangement)
        roll = self._roll + self._roll_along(high - low)
        aim, offset = (low + high) / 2, self._offset / 4
        distance_m = draw.value(config, "distance_m")
        if distance_m is None:
            distance_m = self._distance_to_fit(bounds, roll, draw.value(config, "bin_span"))
            if (nearer := draw.value(config, "close_up")) > 1:
                closest_m = min(self._distance_for_span(_CLOSEST_SPAN), distance_m)
                close_m = max(distance_m / nearer, closest_m)
                # No further out than keeps most of the view inside the bin.
                aim += (self._part - aim) * (1 - close_m / distance_m)
                distance_m = close_m
        return self._clear_pose(aim, distance_m, roll, offset)

    def _pick_part(self) -> tuple[Array, float]:
        """Pick a part to aim at. Return its centre, and the size that sets the distance.

        That is the scene's typical size, unless this part is far from it: a nut beside a long
        tool needs views of its own.
        """
        size_m, along_m = self._arrangement.part_size_m, self._obstacles.centres[:, 0]
        low_m, high_m = self._arrangement.workspace[:, 0] + (-size_m, size_m)
        # A belt may bring more parts from far upstream.
        is_near = (low_m < along_m) & (along_m < high_m)
        parts = np.flatnonzero((self._obstacles.roles == "part") & is_near)
        if not len(parts):
            return self._arrangement.workspace.mean(axis=0), size_m
        part = parts[int(self._draw.quantile("part") * len(parts))]
        sides = 2 * self._obstacles.half_sizes[part]
        size_m = min(max(size_m, sides.max() / 1.3), 1.3 * math.hypot(*sides))
        return self._obstacles.centres[part], float(size_m)

    def _distance_for_span(self, span: float) -> float:
        return float(self._part_size_m / (span * self._frame.max()))

    def _backward(self, elevation: float) -> Array:
        # Just short of straight down, the azimuth still says which way is up in the image.
        level = max(math.cos(elevation), 1e-5)
        return np.array(
            [level * math.cos(self._azimuth), level * math.sin(self._azimuth), math.sin(elevation)]
        )

    def _roll_along(self, size: Array) -> float:
        """Return the smallest roll that aligns the bin's longer side with the image's."""
        axes = look_at(self._backward(self._elevation), np.zeros(3))[:3, :2]
        right, down = axes[int((size[0] >= size[1]) != (self._frame[0] >= self._frame[1]))]
        return (math.atan2(down, right) + math.pi / 2) % math.pi - math.pi / 2

    def _distance_to_fit(self, bounds: Array, roll: float, span: float) -> float:
        """Return the distance at which the bin's rim just fits an image `span` times as large."""
        (low, high), aim = bounds, bounds.mean(axis=0)
        rim = np.array(list(product((low[0], high[0]), (low[1], high[1]), [high[2]])))
        rim = (rim - aim) @ look_at(self._backward(self._elevation), np.zeros(3), roll)[:3, :3]
        return float((np.abs(rim[:, :2]) / (span * self._frame / 2) - rim[:, 2:]).max())

    def _clear_pose(self, aim: Array, distance_m: float, roll: float, offset: Array) -> Array:
        """Return the camera's pose. If an object is in the way, it rises and then backs off."""
        elevation, clear_m = self._elevation, _CLEARANCE * distance_m
        highest = min(elevation + math.radians(30), math.pi / 2)
        while self._obstacles.clearance_m(aim + distance_m * self._backward(elevation)) < clear_m:
            if elevation < highest:
                elevation = min(elevation + math.radians(6), highest)
                self._draw.note("elevation_deg", math.degrees(elevation))
            else:
                distance_m *= 1.1
            self._draw.note("moved_clear", True)
        self._draw.note("distance_m", distance_m)
        self._draw.note("aim_m", aim)
        pose = look_at(aim + distance_m * self._backward(elevation), aim, roll)
        across, down = self._middle + offset * self._frame
        pose[:3, :3] = pose[:3, :3] @ _rotation_to_z(np.array([across, down, 1.0]))
        return pose


def _bin_bounds(arrangement: Arrangement) -> Array:
    """Return the (2, 3) bounds that a view of the bin should fit, without a carton's flaps."""
    bounds = arrangement.workspace.copy()
    for placed in arrangement.objects:
        if (placed.role, placed.name) == ("bin", CARTON):
            points = placed.mesh.vertices @ placed.world_from_model[:3, :3].T
            points += placed.world_from_model[:3, 3]
            base = points[points[:, 2] < 1e-3 * bounds[1, 2], :2]
            bounds[:, :2] = base.min(axis=0), base.max(axis=0)
    return bounds


def _rotation_to_z(ray: Array) -> Array:
    """Return the smallest (3, 3) rotation that takes a ray to +Z."""
    sine = math.hypot(ray[0], ray[1])
    angle = math.atan2(sine, ray[2])
    return _rotation(np.array([ray[1], -ray[0], 0.0]) * (angle / sine if sine else 0.0))


def _rotation(vector_rad: Array) -> Array:
    """Convert a rotation vector to a (3, 3) matrix, by Rodrigues' formula."""
    angle = float(np.linalg.norm(vector_rad))
    x, y, z = vector_rad / (angle or 1.0)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


def _jittered(fixed: Array, mount: Mount, section: str, obstacles: Obstacles, draw: Draw) -> Array:
    pose, position = fixed.copy(), fixed[:3, 3]
    placed = f"{section}.{mount.place_key} puts the camera at {position.round(3).tolist()}, inside"
    # A fixture may be as near as the camera's own bracket.
    free_m = min(obstacles.clearance_m(position, without_role="fixture"), position[2])
    if free_m < 0.05 * np.linalg.norm(position - mount.target_m):
        raise SceneError(
            f"{placed} or right against the bin, a part or clutter. Raise it; z is in metres above "
            "the ground."
        )
    if not (room_m := min(obstacles.clearance_m(position), free_m)):
        raise SceneError(f"{placed} a fixture's box. Move one of them; lengths are in metres.")
    shift = np.array(per_axis(draw, mount, "jitter_m", 3))
    if (length_m := np.linalg.norm(shift)) > room_m / 2:
        shift = draw.note("jitter_m", shift * room_m / 2 / length_m)
    pose[:3, :3] = pose[:3, :3] @ _rotation(np.radians(per_axis(draw, mount, "jitter_deg", 3)))
    pose[:3, 3] += shift
    return pose
