"""Places solids on a table: the ground around the origin."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from simreal_gen.assets.collision.solids import Solid
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.errors import SceneError
from simreal_gen.randomizers.layout import rotations
from simreal_gen.randomizers.layout.config import Layout
from simreal_gen.randomizers.layout.heightmap import Block, Footprint, HeightMap, Terrain
from simreal_gen.randomizers.physics import Body

_CELLS_PER_PART = 24
_PLACES, _MAX_ROUNDS = 32, 500
_LEANING_SHARE = 0.25
_PILED_SHARE = 0.5


def place_on_table(
    layout: Layout,
    pose: str,
    solids: Sequence[Solid],
    size_m: float,
    draw: Draw,
    ups: Sequence[tuple[float, ...] | None] = (),
    blocks: Sequence[Block] = (),
) -> list[Body]:
    """Draw poses that do not overlap. With `pose="dropped"` they must still be simulated."""
    area_m2 = sum(solid.shadow_m2 for solid in solids) / draw.value(layout, "coverage")
    radius_m = max(math.sqrt(area_m2 / math.pi), size_m / 2)
    # Room for every solid side by side, however high the coverage.
    room_m = radius_m + 1.5 * math.hypot(*(solid.diameter_m for solid in solids), size_m)
    room_m *= 2 if blocks else 1
    ground = HeightMap(np.full(2, room_m), size_m / _CELLS_PER_PART)
    terrain = Terrain(ground, blocks, max((solid.diameter_m for solid in solids), default=size_m))
    bodies: list[Body] = []
    for solid, up in zip_longest(solids, ups):
        rotation = _draw_rotation(layout, pose, solid, draw)
        if pose == "upright" and up is not None:
            rotation = rotation @ rotations.facing_down(-np.array(up), 0.0)
        if pose == "piled" and bodies and draw.rng.random() < _PILED_SHARE:
            under = bodies[draw.rng.integers(len(bodies))]
            if body := _pile_on(under, solid, rotation, ground, terrain, draw.rng):
                bodies.append(body)
                continue
        footprint = ground.footprint(solid, rotation)
        reach_m = radius_m
        for _ in range(_MAX_ROUNDS):
            places_m = ground.snap(in_ring(0, min(reach_m, room_m), _PLACES, draw.rng))
            heights_m = terrain.rest_heights(footprint, places_m)
            floors_m, level = terrain.floors(footprint, places_m)
            allowed_m = size_m if pose == "dropped" else 1e-5 * size_m
            # The map's heights are 32-bit.
            fits = heights_m + footprint.lowest_m <= allowed_m + floors_m * (1 + 3e-7)
            free = np.flatnonzero(fits & (level | (pose == "dropped")))
            if len(free):
                break
            reach_m *= 1.1
        else:
            raise SceneError("the fixtures leave no level place for a part near the origin")
        standing_m = floors_m[free[0]] - footprint.lowest_m
        height_m = heights_m[free[0]] if pose == "dropped" else standing_m
        bodies.append(Body(solid, footprint.rotation, np.append(places_m[free[0]], height_m)))
        ground.add(footprint, bodies[-1].position_m)
    return bodies


def _pile_on(
    under: Body,
    solid: Solid,
    rotation: Array,
    ground: HeightMap,
    terrain: Terrain,
    rng: np.random.Generator,
) -> Body | None:
    """Lay a solid on another or against it, unless that makes a tower or meets a fixture."""
    apart_m = (under.solid.diameter_m + solid.diameter_m) / 2
    place_m = ground.snap(under.position_m[:2] + in_ring(0.15 * apart_m, 0.5 * apart_m, 1, rng))
    footprint, _ = lowest_lean(ground, solid, rotation, place_m, rng)
    height_m = terrain.rest_heights(footprint, place_m)[0]
    clear_m = height_m + footprint.lowest_m - terrain.floors(footprint, place_m)[0][0]
    if clear_m > 0.7 * min(under.solid.diameter_m, solid.diameter_m):
        return None
    body = Body(solid, footprint.rotation, np.append(place_m[0], height_m))
    ground.add(footprint, body.position_m)
    return body


def lowest_lean(
    ground: HeightMap, solid: Solid, rotation: Array, place_m: Array, rng: np.random.Generator
) -> tuple[Footprint, float]:
    """Try a few tilts at a (1, 2) place, and return the lowest one's footprint and height."""
    tries = [rotations.tilted(rotation, tilt, rng) for tilt in np.linspace(0, 0.9, 8)]
    footprints = [ground.footprint(solid, each) for each in tries]
    heights_m = [float(ground.rest_heights(each, place_m)[0]) for each in footprints]
    best = int(np.argmin(heights_m))
    return footprints[best], heights_m[best]


def in_ring(inner_m: float, outer_m: float, count: int, rng: np.random.Generator) -> Array:
    """Draw (count, 2) points uniformly from a ring around the origin."""
    radii_m = np.sqrt(rng.uniform(inner_m**2, outer_m**2, count))
    angles = rng.uniform(0, 2 * math.pi, count)
    return np.column_stack([radii_m * np.cos(angles), radii_m * np.sin(angles)])


def _draw_rotation(layout: Layout, pose: str, solid: Solid, draw: Draw) -> Array:
    if pose == "dropped":
        return rotations.any_rotation(draw.rng)
    if pose in ("stable", "piled"):
        return rotations.any_resting(solid.downs, draw.rng)
    item = draw.item("parts")
    leans = item.quantile("leans") < _LEANING_SHARE
    tilt_deg = item.value(layout, "tilt_deg") if leans else item.note("tilt_deg", 0.0)
    upright = rotations.about_z(rotations.any_yaw(draw.rng))
    return rotations.tilted(upright, math.radians(tilt_deg), draw.rng)
