"""Shared code of the belt and shelf layouts, which line a table's objects up in rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from simreal_gen.assets.parts.fixtures import BOX_FACES
from simreal_gen.assets.parts.part import Paint
from simreal_gen.assets.store import content_key
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Factor
from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.randomizers.layout.hover import hover_m
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Scene

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_TOUCH_M = 1e-4


class RowLayout(Factor):
    """The base of layouts that move a table's objects into rows on a belt or a shelf."""

    enabled: bool | None = Field(
        None,
        exclude=True,
        description="True, like any other key of this section, turns a table into this "
        "`layout.kind`. False turns it back.",
    )

    def change_arrangement(self, arrangement: Arrangement, draw: Draw) -> Arrangement:
        raise NotImplementedError

    def change_scene(self, scene: Scene, draw: Draw) -> Scene:
        return scene


def boxes(name: str, corners_m: ArrayLike, material: str | None = None) -> Placed:
    """Build one unlabelled object of axis-aligned boxes, each given by its two extreme corners."""
    bounds = np.reshape(np.asarray(corners_m, float), (-1, 2, 3))
    low, high = bounds[:, :1], bounds[:, 1:]
    vertices = (low + _CORNERS * (high - low)).reshape(-1, 3).astype(np.float32)
    faces = (BOX_FACES + 8 * np.arange(len(low))[:, None, None]).reshape(-1, 3).astype(np.int32)
    mesh = Mesh(content_key("boxes", vertices), vertices, faces)
    paint = None if material is None else Paint(material, origin=name)
    return Placed("fixture", name, mesh, np.eye(4), paint=paint, boxes=bounds)


def moved(placed: Placed, shift_m: ArrayLike) -> Placed:
    """Return an object shifted by a vector in the world frame."""
    pose = placed.world_from_model.copy()
    pose[:3, 3] += shift_m
    return replace(placed, world_from_model=pose)


@dataclass(frozen=True, eq=False)
class Item:
    """An object with its axis-aligned bounding box."""

    placed: Placed
    bounds: Array  # (2, 3), metres

    @classmethod
    def of(cls, placed: Placed) -> "Item":
        pose = placed.world_from_model
        points = (pose[:3, :3] * placed.scale) @ placed.mesh.vertices.T + pose[:3, 3:]
        return cls(placed, np.array([points.min(axis=1), points.max(axis=1)]))

    @property
    def size_m(self) -> Array:
        return self.bounds[1] - self.bounds[0]

    def moved(self, shift_m: ArrayLike) -> "Item":
        return Item(moved(self.placed, shift_m), self.bounds + shift_m)


class TableObjects:
    """A table's objects, grouped by role, without clutter that is flat or lay on other objects."""

    def __init__(self, arrangement: Arrangement, strays: int) -> None:
        size_m, objects = arrangement.part_size_m, arrangement.objects
        self.ground = [placed for placed in objects if placed.role == "ground"]
        self.fixed = [placed for placed in objects if placed.role in ("bin", "fixture")]
        parts = [Item.of(placed) for placed in objects if placed.role == "part"]
        clutter = [Item.of(placed) for placed in objects if placed.role == "clutter"]
        clutter = [c for c in clutter if c.bounds[0, 2] < 0.01 * size_m < c.size_m[2]]
        largest_m = max([size_m, *(part.size_m.max() for part in parts)])
        among = [item for item in clutter if item.size_m.max() <= largest_m][:strays]
        self.items = parts + among  # to line up
        self.around = [item for item in clutter if item not in among]
        self.room_m = float(largest_m)  # any item fits in a cube of this side

    def clear_of_fixtures(
        self, items: Sequence[Item], draw: Draw, travel_m: float = 0
    ) -> list[Item]:
        """Return the items that touch no fixture as they travel along X. Note the `left_out`."""
        pieces = np.array([b for placed in self.fixed for b in _piece_bounds(placed)])
        low, high = pieces.reshape(-1, 2, 3).transpose(1, 0, 2)
        low, high = low - (max(travel_m, 0), 0, 0), high - (min(travel_m, 0), 0, 0)
        clear = [
            item
            for item in items
            if not ((item.bounds[0] + _TOUCH_M < high) & (item.bounds[1] - _TOUCH_M > low))
            .all(axis=1)
            .any()
        ]
        if self.fixed:
            draw.note("left_out", sum(i.placed.role == "part" for i in items if i not in clear))
        return clear

    def clutter_outside(self, low_m: ArrayLike, high_m: ArrayLike) -> list[Placed]:
        """Return the remaining clutter that lies outside a rectangle on the ground."""
        return [
            item.placed
            for item in self.around
            if (item.bounds[1, :2] < low_m).any() or (item.bounds[0, :2] > high_m).any()
        ]


def _piece_bounds(placed: Placed) -> Array:
    """Return the (N, 2, 3) axis-aligned boxes of an object's pieces, in the world frame."""
    own = placed.mesh.bounds[None] if placed.boxes is None else placed.boxes
    pose = placed.world_from_model
    corners = (own[:, :1] + _CORNERS * (own[:, 1:] - own[:, :1])) @ pose[:3, :3].T + pose[:3, 3]
    return np.stack([corners.min(axis=1), corners.max(axis=1)], axis=1)


def line_up(items: Sequence[Item], width_m: float, gap_m: float, places: Array) -> list[Item]:
    """Stand items on z = 0 along a strip that is centred on the origin, and runs along X.

    Each takes a lane across the strip, and follows the last one there by `gap_m` on average.
    `places` is (N, 3), from 0 to 1: each item's turn, lane and gap.
    """
    lined: dict[int, Item] = {}
    for index in np.argsort(places[:, 0]).tolist():
        item, (_, lane, gap) = items[index], places[index]
        near_m = lane * (width_m - item.size_m[1]) - width_m / 2
        ends_m = (
            other.bounds[1, 0]
            for other in lined.values()
            if other.bounds[1, 1] > near_m and other.bounds[0, 1] < near_m + item.size_m[1]
        )
        start_m = max(ends_m, default=0.0) + 2 * gap * gap_m
        height_m = hover_m(item.placed.mesh) if item.placed.role == "part" else 0
        lined[index] = item.moved((start_m, near_m, height_m) - item.bounds[0])
    middle_m = bounds_of(list(lined.values()), 0).mean(axis=0)[0]
    return [lined[index].moved((-middle_m, 0, 0)) for index in range(len(items))]


def bounds_of(items: Sequence[Item], least_m: float) -> Array:
    """Return the (2, 3) bounds of items; without items, those of a cube of side `least_m`."""
    if not items:
        return least_m * np.array([[-0.5, -0.5, 0], [0.5, 0.5, 1]])
    corners = np.vstack([item.bounds for item in items])
    return np.array([corners.min(axis=0), corners.max(axis=0)])
