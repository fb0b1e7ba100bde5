"""`layout.kind=shelf`: parts stand on the boards of a rack whose front faces -Y."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Uniform
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import ranged
from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.randomizers.layout.rows import RowLayout, TableObjects, bounds_of, boxes, line_up
from simreal_gen.randomizers.materials.finishes import MATERIAL_NAMES
from simreal_gen.scene.scene import Scene

_HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])


class Shelf(RowLayout):
    """The rack of layout.kind=shelf, which fits its parts and is lit from the front."""

    levels: Distribution = ranged(
        Uniform(2, 4), "The number of boards that hold parts.", low=1, high=20, integer=True
    )
    depth: Distribution = ranged(
        Uniform(1.1, 1.8), "A board's depth, in sizes of the largest part.", low=1, high=20
    )
    headroom: Distribution = ranged(
        Uniform(0.3, 0.9),
        "The room above the tallest object, in sizes of the largest part.",
        low=0.01,
        high=20,
    )
    gap: Distribution = ranged(
        LogUniform(0.08, 0.6), "The mean gap beside a part, in part diameters.", low=0, high=50
    )
    strays: Distribution = ranged(
        Uniform(0, 10),
        "The number of pieces of clutter among the parts.",
        low=0,
        high=100,
        integer=True,
    )
    closed: Distribution = ranged(
        Choice([True, False], [3, 2]),
        "Whether it has a back and sides, or only posts.",
        options=(True, False),
    )
    material: Distribution = ranged(
        Choice(["white_plastic", "zinc", "wood", "paint", "grey_plastic"]),
        "What the rack is made of.",
        options=MATERIAL_NAMES,
    )

    def change_arrangement(self, arrangement: Arrangement, draw: Draw) -> Arrangement:
        size_m, levels = arrangement.part_size_m, draw.value(self, "levels")
        table = TableObjects(arrangement, draw.value(self, "strays"))
        room_m, places = table.room_m, draw.rng.random((len(table.items), 3))
        depth_m, gap_m = room_m * draw.value(self, "depth"), size_m * draw.value(self, "gap")
        board_m = room_m * (0.04 + 0.08 * draw.quantile("board"))
        tallest_m = max([0.5 * size_m, *(item.size_m[2] for item in table.items)])
        pitch_m = board_m + tallest_m + room_m * draw.value(self, "headroom")
        tops_m = draw.note("tops_m", 0.5 * room_m + pitch_m * np.arange(levels + 1))
        items = list(table.items)
        for level, top_m in enumerate(tops_m[:-1]):
            row = line_up(items[level::levels], depth_m, gap_m, places[level::levels])
            items[level::levels] = [item.moved((0, 0, top_m)) for item in row]
        half_m = np.array([bounds_of(items, size_m)[1, 0] + 0.3 * room_m, depth_m / 2])
        items = table.clear_of_fixtures(items, draw)
        rack = self._rack(half_m, tops_m, board_m, draw)
        low, high = rack.mesh.bounds
        clutter = table.clutter_outside((low[0] - room_m, -math.inf), (high[0] + room_m, high[1]))
        objects = (*table.ground, *table.fixed, rack, *(item.placed for item in items), *clutter)
        return Arrangement(objects, rack.mesh.bounds, size_m)

    def _rack(self, half_m: Array, tops_m: Array, board_m: float, draw: Draw) -> Placed:
        (x, y), top = half_m, tops_m[-1]
        corners = [[(-x, -y, z - board_m), (x, y, z)] for z in tops_m]
        sides = (-x - board_m, x)
        if draw.value(self, "closed"):
            corners += [[(left, -y, 0), (left + board_m, y, top)] for left in sides]
            corners.append([(-x - board_m, y, 0), (x + board_m, y + board_m, top)])
        else:
            for left, near in product(sides, (-y, y - 2 * board_m)):
                corners.append([(left, near, 0), (left + board_m, near + 2 * board_m, top)])
        return boxes("rack", corners, draw.value(self, "material"))

    def change_scene(self, scene: Scene, draw: Draw) -> Scene:
        """Move the lamps that are behind the rack to its front."""
        behind = draw.note(
            "lamps_turned", [bool(a.world_from_light[1, 3] > 0) for a in scene.lamps]
        )
        lamps = (
            replace(lamp, world_from_light=_HALF_TURN @ lamp.world_from_light) if turn else lamp
            for lamp, turn in zip(scene.lamps, behind, strict=True)
        )
        return replace(scene, lamps=tuple(lamps))
