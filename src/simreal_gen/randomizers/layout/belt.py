"""`layout.kind=belt`: parts ride along +X on a conveyor whose top is z = 0."""

from dataclasses import replace

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Uniform
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import ranged
from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.randomizers.layout.rows import (
    RowLayout,
    TableObjects,
    bounds_of,
    boxes,
    line_up,
    moved,
)
from simreal_gen.randomizers.materials.finishes import MATERIAL_NAMES


class Belt(RowLayout):
    """The moving belt of layout.kind=belt, between two rails."""

    speed_m_s: Distribution = ranged(
        Uniform(0.1, 0.8, nominal=0.3), "The belt's speed along +X.", low=-20, high=20
    )
    width: Distribution = ranged(
        Uniform(1.5, 3.5), "The belt's width, in sizes of the largest part.", low=1, high=50
    )
    gap: Distribution = ranged(
        LogUniform(0.15, 1), "The mean gap behind a part, in part diameters.", low=0, high=50
    )
    strays: Distribution = ranged(
        Choice([0, 1, 3], [5, 3, 2]),
        "The number of pieces of clutter that ride among the parts.",
        low=0,
        high=100,
        integer=True,
    )
    material: Distribution = ranged(
        Choice(["rubber", "green_plastic", "blue_plastic", "white_plastic", "rubber_mat"]),
        "What the belt is made of.",
        options=MATERIAL_NAMES,
    )
    frame_material: Distribution = ranged(
        Choice(["aluminium", "steel", "paint"]),
        "What its rails and legs are made of.",
        options=MATERIAL_NAMES,
    )

    def change_arrangement(self, arrangement: Arrangement, draw: Draw) -> Arrangement:
        size_m = arrangement.part_size_m
        table = TableObjects(arrangement, draw.value(self, "strays"))
        room_m, places = table.room_m, draw.rng.random((len(table.items), 3))
        width_m = draw.note("width_m", room_m * draw.value(self, "width"))
        items = line_up(table.items, width_m, size_m * draw.value(self, "gap"), places)
        workspace = bounds_of(items, size_m)
        items = table.clear_of_fixtures(items, draw)
        half_m = np.array([workspace[1, 0] + 12 * width_m, width_m / 2])
        velocity = (draw.value(self, "speed_m_s"), 0.0, 0.0)
        belt = boxes(
            "belt", [(*-half_m, -0.1 * room_m), (*half_m, 0)], draw.value(self, "material")
        )
        rail_m, height_m = room_m * (0.1 + 0.25 * draw.quantile("rail")), 2 * room_m
        frame = self._frame(half_m, rail_m, height_m, draw)
        ground, clutter = (
            [moved(placed, (0, 0, -height_m)) for placed in group]
            for group in (table.ground, table.clutter_outside(-half_m - rail_m, half_m + rail_m))
        )
        riding = [replace(p, velocity_m_s=velocity) for p in (belt, *(g.placed for g in items))]
        return Arrangement((*ground, *table.fixed, frame, *riding, *clutter), workspace, size_m)

    def _frame(self, half_m: Array, rail_m: float, height_m: float, draw: Draw) -> Placed:
        (end_m, side_m), top_m = half_m, rail_m * draw.quantile("rail_height")
        corners = []
        for near_m in (-side_m - rail_m, side_m):
            corners.append([(-end_m, near_m, -2 * rail_m), (end_m, near_m + rail_m, top_m)])
            corners += [
                [(x_m, near_m, -height_m), (x_m + rail_m, near_m + rail_m, -2 * rail_m)]
                for x_m in np.linspace(-end_m, end_m - rail_m, 10)
            ]
        return boxes("frame", corners, draw.value(self, "frame_material"))


def renders_streaks(layout_kind: str, exposure_ms: Distribution | None) -> bool:
    """Return whether parts move while the shutter is open, which renders motion blur."""
    return layout_kind == "belt" and exposure_ms is not None and any(exposure_ms.stated())
