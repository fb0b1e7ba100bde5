"""The clutter factor: draws unlabelled objects, and places them without simulation or overlap."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
from pydantic import Field

from simreal_gen.assets.collision.solids import Solid
from simreal_gen.assets.parts.part import Part
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import (
    Choice,
    Constant,
    Distribution,
    LogUniform,
    Uniform,
)
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Factor, ranged
from simreal_gen.randomizers.arrangement import Placed
from simreal_gen.randomizers.layout import rotations
from simreal_gen.randomizers.layout.heightmap import Block, Footprint, HeightMap, keep_off
from simreal_gen.randomizers.layout.table import in_ring, lowest_lean
from simreal_gen.randomizers.physics import Body

Form = Literal["plain", "stretched", "flat", "long"]
_FORMS: tuple[Form, ...] = ("plain",) * 3 + ("stretched",) * 4 + ("flat",) * 2 + ("long",)
_CELLS_PER_PART = 16
_PLACES = 24  # tried at once for an object
_STACKED_SHARE = 0.25
_TAKEN_M = 1e6  # the height of cells that nothing may lie on
# Clutter stays under a cone of this slope around the workspace, so cameras are seldom inside it.
_SKYLINE_SLOPE = 0.35
_BACKGROUND_REACH = 3.0  # times the reach of near clutter


def _count(default: Distribution, description: str, high: int, **options: Any) -> Distribution:
    return ranged(default, description, low=0, high=high, integer=True, **options)


class Clutter(Factor):
    """Unlabelled objects between, around and on the parts."""

    enabled: bool = Field(True, description="If false, scenes have only parts, bin and ground.")
    count: Distribution = _count(
        Uniform(15, 65),
        "The number of objects between and around the parts; half as many around a bin.",
        500,
    )
    background: Distribution = _count(
        Uniform(15, 40), "The number of larger objects further out, which low views see.", 500
    )
    sheets: Distribution = _count(
        Uniform(0, 10), "The number of sheets, mats and boards that lie under everything else.", 50
    )
    occluders: Distribution = _count(
        Choice([0, 1, 2, 3], weights=[4, 3, 2, 1]),
        "The number of objects laid across the parts on a table.",
        50,
    )
    covers: Distribution = _count(
        Constant(0),
        "The number of objects put on top of parts on a table.",
        50,
        record_default=False,
    )
    neighbours: Distribution = ranged(
        Constant(0),
        "The number of objects that stand right beside parts on a table, for each part.",
        low=0,
        high=10,
        record_default=False,
    )
    foreign: Distribution = _count(
        Choice([0, 1, 2, 4], weights=[13, 4, 2, 1]),
        "The number of objects dropped into a bin with the parts.",
        50,
    )
    size: Distribution = ranged(
        LogUniform(0.35, 2.5, nominal=1),
        "A built-in shape's size, as a multiple of the parts' diameter.",
        low=0.02,
        high=20,
    )
    distractor_share: Distribution = ranged(
        Uniform(0.3, 0.8),
        "The share of objects that come from `distractors`, if given, at about their true size.",
        low=0,
        high=1,
    )


@dataclass(frozen=True, eq=False)
class ClutterObject:
    """A scaled clutter object that has no pose yet."""

    part: Part
    scale: Array  # (3,)
    solid: Solid  # with the scale in it
    down: Array  # (3,): the side that it rests on

    def placed(self, rotation: Array, position_m: Array) -> Placed:
        pose, (x, y, z) = self.solid.world_from_model(rotation, position_m), self.scale.tolist()
        return Placed("clutter", self.part.name, self.part.mesh, pose, scale=(x, y, z))


@dataclass(frozen=True)
class ClutterSource:
    """Draws clutter objects from the user's distractors and the built-in shapes."""

    config: Clutter
    distractors: Sequence[Part]
    shapes: Sequence[Part]
    hull_of: Callable[[Part], Solid]
    distractor_share: float

    def draw(
        self, item: Draw, size_m: float, largest_m: float, form: Form | None = None
    ) -> ClutterObject:
        """Draw an object for parts of `size_m`. A shape replaces a distractor over `largest_m`."""
        if form is None and self.distractors and item.quantile("own") < self.distractor_share:
            part = self.distractors[int(item.quantile("distractor") * len(self.distractors))]
            if part.diameter_m <= largest_m:
                return self._distractor(part, item)
        part = self.shapes[int(item.quantile("shape") * len(self.shapes))]
        hull = self.hull_of(part)
        side = int(item.quantile("side") * len(hull.downs))
        form = form or _FORMS[int(item.quantile("form") * len(_FORMS))]
        stretch = _stretch(form, hull.downs[side], item)
        extent = np.ptp(part.mesh.bounds, axis=0)
        diameter_m = min(item.value(self.config, "size") * size_m, largest_m)
        scale = stretch * (diameter_m * np.linalg.norm(extent) / np.linalg.norm(extent * stretch))
        return _scaled(part, hull, scale / part.diameter_m, side, item)

    def _distractor(self, part: Part, item: Draw) -> ClutterObject:
        hull = self.hull_of(part)
        side = int(item.quantile("side") * len(hull.downs))
        # Household objects mostly stand as they were modelled, if they can.
        if item.quantile("upright") < 0.5 and hull.downs[:, 2].min() < -0.95:
            side = int(hull.downs[:, 2].argmin())
        return _scaled(part, hull, np.full(3, 0.75 + 0.4 * item.quantile("scale")), side, item)


def _stretch(form: Form, down: Array, item: Draw) -> Array:
    stretch = 2 ** np.array([2 * item.quantile(axis) - 1 for axis in "xyz"])
    vertical, thinning = np.abs(down).argmax(), 0.05 + 0.15 * item.quantile("thinning")
    if form in ("flat", "long"):
        stretch[vertical] = thinning
    if form == "long":
        stretch[vertical - 1] = thinning * (1 + 2 * item.quantile("width"))
    return np.ones(3) if form == "plain" else stretch


def _scaled(part: Part, hull: Solid, scale: Array, side: int, item: Draw) -> ClutterObject:
    item.note("name", part.name)
    item.note("scale", scale.round(5))
    solid = hull.stretched(scale)
    return ClutterObject(part, scale, solid, solid.downs[side])


class ClutterPlacer:
    """Places clutter on a height map of the ground around the parts or the bin."""

    def __init__(self, workspace: Array, size_m: float, source: ClutterSource, draw: Draw) -> None:
        # Beside a bin of many small parts, objects of their size would be specks.
        size_m = max(size_m, 0.25 * _radius_m(workspace))
        self._source, self._draw, self._size_m = source, draw, size_m
        self._radius_m, self._top_m = _radius_m(workspace), float(workspace[1, 2])
        self._reach_m = _near_reach_m(workspace, size_m)
        self._map = HeightMap(np.full(2, 1.3 * self._reach_m), size_m / _CELLS_PER_PART)
        self._board = (np.zeros(2), 0.0)
        self._stands: list[Array] = []
        self._blocks: Sequence[Block] = ()
        self.placed: list[Placed] = []

    def add_block(self, half_size_m: Array) -> None:
        """Keep everything off a rectangle around the origin."""
        self._map.raise_middle(half_size_m, _TAKEN_M)

    def add_fixtures(self, blocks: Sequence[Block]) -> None:
        """Keep everything off the ground that fixtures stand on or hang over."""
        self._blocks = blocks
        keep_off(self._map, blocks, _TAKEN_M)

    def add_board(self, half_size_m: Array, thickness_m: float) -> None:
        self._map.raise_middle(half_size_m, thickness_m)
        self._board = (half_size_m, thickness_m)

    def add_parts(self, parts: Sequence[Body]) -> None:
        for part in parts:
            # The map knows only cell centres. The cells around a centre cover what lies between.
            footprint = self._map.footprint(part.solid, part.rotation)
            for shift in product((-0.499, 0.499), repeat=2):
                self._map.add(footprint, part.position_m + np.append(shift, 0) * self._map.cell_m)

    def scatter(self, count: int) -> None:
        """Place objects between and around the parts, densest in the middle, some stacked."""
        for _ in range(count):
            item = self._draw.item("things")
            obj = self._source.draw(item, self._size_m, self._reach_m)
            footprint = self._standing(obj, item)
            if item.quantile("stacked") < _STACKED_SHARE and self._stack(obj, footprint, item):
                continue
            first_m = self._reach_m * (0.4 + 0.6 * item.quantile("reach"))
            self._stand(obj, footprint, item, [(0, first_m), (0, self._reach_m)])

    def stand_beside(self, count: int, parts: Sequence[Body]) -> None:
        """Place objects of about a part's size as near to parts as there is room."""
        for item, part, size_m in self._pick_parts("neighbour_draws", count, parts):
            obj = self._source.draw(item, 0.9 * size_m, 1.5 * size_m)
            apart_m = (size_m + obj.solid.diameter_m) / 2
            rings = [(0.3 * apart_m, 0.7 * apart_m), (0.7 * apart_m, 1.3 * apart_m)]
            self._stand(obj, self._standing(obj, item), item, rings, part.position_m[:2])

    def lay_across(self, count: int, parts: Sequence[Body]) -> None:
        """Place rods and strips that lie on a part or lean against it."""
        for item, part, size_m in self._pick_parts("occluder_draws", count, parts):
            obj = self._source.draw(item, 1.5 * size_m, 2.5 * size_m, "long")
            self._lay_on(part, obj, item)

    def cover(self, count: int, parts: Sequence[Body]) -> None:
        """Place objects of about a part's size on top of parts, to hide them from above too."""
        for item, part, size_m in self._pick_parts("cover_draws", count, parts):
            self._lay_on(part, self._source.draw(item, 0.8 * size_m, 1.2 * size_m), item)

    def _pick_parts(
        self, group: str, count: int, parts: Sequence[Body]
    ) -> Iterator[tuple[Draw, Body, float]]:
        for _ in range(count if parts else 0):
            item = self._draw.item(group)
            part = parts[int(item.rng.integers(len(parts)))]
            yield item, part, part.solid.diameter_m

    def _lay_on(self, part: Body, obj: ClutterObject, item: Draw) -> None:
        offset_m = in_ring(0, 0.3 * part.solid.diameter_m, 1, item.rng)
        place_m = self._map.snap(part.position_m[:2] + offset_m)
        lying = rotations.facing_down(obj.down, rotations.any_yaw(item.rng))
        footprint, height_m = lowest_lean(self._map, obj.solid, lying, place_m, item.rng)
        if item.note("placed", height_m < _TAKEN_M / 2):
            self._put(obj, footprint, np.append(place_m[0], height_m))

    def fill_background(self, count: int) -> None:
        """Place larger objects beyond all the others. Call it last: it coarsens the map."""
        near, far_m = self._map, _BACKGROUND_REACH * self._reach_m
        self._map = HeightMap(np.full(2, 1.3 * far_m), self._reach_m / _CELLS_PER_PART)
        self._map.take_over(near, _TAKEN_M)
        keep_off(self._map, self._blocks, _TAKEN_M)
        for _ in range(count):
            item = self._draw.item("background_draws")
            obj = self._source.draw(item, 0.6 * self._reach_m, far_m / 2)
            first_m = self._reach_m + (far_m - self._reach_m) * item.quantile("reach") ** 2
            rings = [(0.7 * self._reach_m, first_m), (self._reach_m, far_m)]
            self._stand(obj, self._standing(obj, item), item, rings)

    def _standing(self, obj: ClutterObject, item: Draw) -> Footprint:
        rotation = rotations.facing_down(obj.down, 2 * math.pi * item.quantile("yaw"))
        return self._map.footprint(obj.solid, rotation)

    def _stand(
        self,
        obj: ClutterObject,
        footprint: Footprint,
        item: Draw,
        rings: list[tuple[float, float]],
        centre_m: Array | float = 0.0,
    ) -> None:
        """Stand an object on the first free place in the rings around `centre_m`, if any."""
        for ring in rings:
            places_m = self._map.snap(centre_m + in_ring(*ring, _PLACES, self._draw.rng))
            board_half_m, board_m = self._board
            floor_m = np.where((np.abs(places_m) < board_half_m).all(axis=1), board_m, 0.0)
            heights_m = floor_m - footprint.lowest_m
            free = self._map.rest_heights(footprint, places_m) <= heights_m + 1e-5 * self._size_m
            free &= heights_m + footprint.top.max() <= self._skyline_m(places_m)
            if item.note("placed", bool(free.any())):
                position_m = np.append(places_m[free.argmax()], heights_m[free.argmax()])
                self._put(obj, footprint, position_m)
                self._stands.append(position_m[:2])
                return

    def _stack(self, obj: ClutterObject, footprint: Footprint, item: Draw) -> bool:
        """Try to put an object on an earlier one whose top is level under most of it."""
        for index in self._draw.rng.permutation(len(self._stands))[:8]:
            place_m = self._stands[index]
            height_m = self._map.rest_heights(footprint, place_m[None])[0]
            if height_m + footprint.top.max() > self._skyline_m(place_m):
                continue
            gaps_m = height_m + footprint.lowest_m - self._map.under(footprint, place_m)
            if (np.abs(gaps_m) < 0.02 * self._size_m).mean() > 0.6:
                self._put(obj, footprint, np.append(place_m, height_m))
                return item.note("placed", True)
        return False

    def _skyline_m(self, places_m: Array) -> Array:
        beyond_m = np.maximum(np.linalg.norm(places_m, axis=-1) - self._radius_m, 0)
        return max(1.2 * self._top_m, 1.3 * self._size_m) + _SKYLINE_SLOPE * beyond_m

    def _put(self, obj: ClutterObject, footprint: Footprint, position_m: Array) -> None:
        self._map.add(footprint, position_m)
        self.placed.append(obj.placed(footprint.rotation, position_m))


def _radius_m(workspace: Array) -> float:
    return float(np.abs(workspace[:, :2]).max())


def _near_reach_m(workspace: Array, size_m: float) -> float:
    return 1.4 * _radius_m(workspace) + 1.5 * max(size_m, 0.25 * _radius_m(workspace))


def far_reach_m(workspace: Array, size_m: float) -> float:
    """Return the greatest distance of a clutter object's centre from the origin."""
    return _BACKGROUND_REACH * _near_reach_m(workspace, size_m)
