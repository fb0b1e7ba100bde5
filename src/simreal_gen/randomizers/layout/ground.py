"""The ground, and the sheets and boards that lie on it."""

import math
from functools import cache

import numpy as np

from simreal_gen.assets.collision.solids import contact_tolerance_m
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.randomizers.arrangement import Placed
from simreal_gen.randomizers.layout import rotations
from simreal_gen.randomizers.layout.table import in_ring
from simreal_gen.scene.mesh import Mesh


@cache
def _polygon(sides: int, thick: bool) -> Mesh:
    """Build a regular polygon, 1 across its flats, at z = 0; if thick, with sides to z = -1."""
    angles = (np.arange(sides) + 0.5) * 2 * math.pi / sides
    top = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(sides)])
    vertices = top / (2 * math.cos(math.pi / sides))
    faces = [(0, index, index + 1) for index in range(1, sides - 1)]
    if thick:
        vertices = np.vstack([vertices, vertices - (0, 0, 1)])
        for index in range(sides):
            ahead = (index + 1) % sides
            faces += [(index, index + sides, ahead + sides), (index, ahead + sides, ahead)]
    key = f"polygon-{sides}-{'thick' if thick else 'flat'}"
    return Mesh(key, vertices.astype(np.float32), np.array(faces, np.int32))


def _pose(yaw_rad: float, position_m: tuple[float, float, float]) -> Array:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotations.about_z(yaw_rad), position_m
    return pose


def draw_ground(half_size_m: float, draw: Draw) -> Placed:
    """Draw a square ground, with a random yaw so that its grain does not follow the bin."""
    yaw_rad = draw.note("ground_yaw_rad", 2 * math.pi * draw.quantile("ground_yaw"))
    scale = (2 * half_size_m, 2 * half_size_m, 1.0)
    return Placed("ground", "ground", _polygon(4, False), _pose(yaw_rad, (0, 0, 0)), scale=scale)


def draw_sheets(count: int, workspace: Array, thinnest_m: float, draw: Draw) -> list[Placed]:
    """Draw sheets around the origin, so thin that the objects on them need not be lifted."""
    radius_m = float(np.linalg.norm(np.abs(workspace[:, :2]).max(axis=0)))
    stack_m = min(0.25 * contact_tolerance_m(radius_m), 0.05 * thinnest_m)
    sheets = []
    for layer in range(count):
        item = draw.item("sheet_draws")
        ((x, y),) = in_ring(0, 1.3 * radius_m, 1, item.rng)
        # Lower ones are larger, so that most stay in sight.
        length_m = radius_m * item.rng.uniform(0.25, 1.8 - 1.0 * layer / count)
        width_m = length_m * item.rng.choice([1, 0.7, 0.7, 0.5, 0.1])
        mesh = _polygon(32 if item.rng.random() < 0.15 else 4, False)
        pose = _pose(rotations.any_yaw(item.rng), (x, y, stack_m * (layer + 1) / count))
        item.note("size_m", [round(length_m, 5), round(float(width_m), 5)])
        sheets.append(Placed("clutter", "sheet", mesh, pose, scale=(length_m, float(width_m), 1.0)))
    return sheets


def board(half_size_m: Array, thickness_m: float) -> Placed:
    """Return a board on the ground, centred on the origin."""
    x, y = (2 * half_size_m).tolist()
    pose = _pose(0, (0, 0, thickness_m))
    return Placed("clutter", "board", _polygon(4, True), pose, scale=(x, y, thickness_m))
