"""Packs parts into a bin in rows and layers, as a supplier does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simreal_gen.assets.collision.bins import Bin
from simreal_gen.assets.collision.convex import convex_hull
from simreal_gen.assets.collision.solids import Solid
from simreal_gen.assets.parts.fixtures import boxes_mesh
from simreal_gen.assets.parts.part import Paint, Part
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.errors import SceneError
from simreal_gen.randomizers.arrangement import Placed
from simreal_gen.randomizers.layout import rotations
from simreal_gen.randomizers.layout.bin import draw_tote
from simreal_gen.randomizers.layout.config import MAX_COUNT, Layout
from simreal_gen.randomizers.layout.heightmap import Block
from simreal_gen.randomizers.physics import Body

_USUAL_LAYERS = 3  # at most, in a bin that is made to fit
_ASKEW_RAD = math.radians(3)
SEPARATOR = "separator"
_SHEET = Paint("cardboard")


@dataclass(frozen=True)
class Packed:
    container: Bin
    bodies: list[Body]  # of the first parts; the others found no room
    sheets: list[Placed]
    cells: int  # in each layer


def pack(
    layout: Layout,
    parts: Sequence[Part],
    solids: Sequence[Solid],
    own_bin: Bin | None,
    blocks: Sequence[Block],
    with_sheets: bool,
    draw: Draw,
) -> Packed:
    """Put each part in a cell of one grid, layer by layer. Only the top may have empty cells."""
    turns = {part.obj_id: _aligned(part, solid) for part, solid in zip(parts, solids, strict=True)}
    sizes_m = np.array([_size(s, turns[p.obj_id]) for p, s in zip(parts, solids, strict=True)])
    largest_m = sizes_m.max(axis=0)
    cell_m = largest_m[:2] + max(draw.value(layout, "gap"), 1e-3) * largest_m[1]
    sheet_m = float(np.clip(0.03 * largest_m[1], 2e-4, 4e-3)) if with_sheets else 0.0
    pitch_m, most = largest_m[2] + sheet_m, draw.value(layout, "layers")
    if own_bin is None and layout.bin_size_m is None:
        most = most or 1 + int(draw.quantile("layers") * _USUAL_LAYERS)
        inner_m = _fitting_size(len(parts), most, cell_m, pitch_m, draw)
        layout = layout.model_copy(update={"bin_size_m": inner_m})
    container = own_bin or draw_tote(layout, solids, 0.0, draw)
    most = min(most or MAX_COUNT, max(int((container.inner_size_m[2] + sheet_m) / pitch_m), 1))
    top_m = container.floor_z_m + min(most, len(parts)) * pitch_m
    along, across = (_cells(container, size, blocks, top_m) for size in (cell_m, cell_m[::-1]))
    yaw_rad = 0.0
    if len(across) > len(along):
        along, cell_m, yaw_rad = across, cell_m[::-1], math.pi / 2
    if not len(along):
        size = " x ".join(f"{1000 * side:.0f}" for side in cell_m)
        fix = ", or keep fixtures off its floor" if blocks else ""
        raise SceneError(f"the bin has no free {size} mm for a packed part. Use a larger one{fix}")

    count, bodies, sheets = min(len(parts), most * len(along)), [], []
    floors_m = np.full(len(along), container.floor_z_m)
    for first in range(0, count, len(along)):
        if with_sheets and first:
            sheets.append(_sheet(along, np.append(cell_m, sheet_m), floors_m.max()))
            floors_m[:] = floors_m.max() + sheet_m
        members = range(first, min(first + len(along), count))
        # A picker works along the rows, or takes what is easiest.
        in_order = len(members) == len(along) or draw.quantile("picked") < 0.5
        cells = np.arange(len(along)) if in_order else draw.rng.permutation(len(along))
        for index, cell in zip(members, cells, strict=False):
            turn = rotations.about_z(yaw_rad) @ turns[parts[index].obj_id]
            place_m = np.append(along[cell], floors_m[cell])
            bodies.append(_in_cell(solids[index], turn, place_m, cell_m, draw.rng))
            floors_m[cell] += sizes_m[index, 2]
    draw.note("cells", len(along))
    draw.note("layers", math.ceil(count / len(along)))
    return Packed(container, bodies, sheets, len(along))


def _size(solid: Solid, rotation: Array) -> Array:
    return np.ptp(solid.hull @ rotation.T, axis=0)


def _aligned(part: Part, solid: Solid) -> Array:
    """Return the rotation in which a part is packed.

    It stands with its `up` upwards, or else in its likeliest resting pose, and the longer side of
    its smallest bounding rectangle lies along x.
    """
    if part.traits.up is not None:
        down = -np.array(part.traits.up)
    else:
        down = solid.downs[(solid.downs @ solid.downs.T > 0.999).sum(axis=1).argmax()]
    resting = rotations.facing_down(down, 0.0)
    outline = (solid.hull @ resting.T)[:, :2]
    outline = outline[convex_hull(outline).vertices]
    edges = np.roll(outline, 1, axis=0) - outline
    edges /= np.linalg.norm(edges, axis=1, keepdims=True)
    lengths = np.ptp(outline @ edges.T, axis=0)
    widths = np.ptp(outline @ (edges[:, ::-1] * (1, -1)).T, axis=0)
    best = int(np.argmin(lengths * widths))
    yaw_rad = -math.atan2(edges[best, 1], edges[best, 0])
    return rotations.about_z(yaw_rad + (lengths[best] < widths[best]) * math.pi / 2) @ resting


def _fitting_size(count: int, layers: int, cell_m: Array, pitch_m: float, draw: Draw) -> Array:
    """Draw the inner size of a bin, a little longer than wide, that holds these layers."""
    cells, aspect = math.ceil(count / layers), 1 + 0.6 * draw.quantile("aspect")
    columns = min(max(round(math.sqrt(cells * aspect * cell_m[1] / cell_m[0])), 1), cells)
    floor_m = cell_m * (columns, math.ceil(cells / columns)) + 0.1 * cell_m[1]
    depth_m = max(1.02 * layers * pitch_m, 0.2 * floor_m.min()) * (1 + 0.3 * draw.quantile("depth"))
    return np.append(np.sort(floor_m)[::-1], depth_m)


def _cells(container: Bin, cell_m: Array, blocks: Sequence[Block], top_m: float) -> Array:
    """Return the (N, 2) centres of the grid cells that lie on the floor, clear of fixtures."""
    corners = container.floor_edges.reshape(-1, 2)
    low, high = corners.min(axis=0), corners.max(axis=0)
    counts = np.minimum((high - low) // cell_m, 200).astype(int)
    steps = np.indices(counts).reshape(2, -1).T - (counts - 1) / 2
    centres, half_m = (low + high) / 2 + steps * cell_m, cell_m / 2 * (1 - 1e-9)
    free = container.is_floor(centres, 0.0)
    for ends in container.floor_edges:
        normal = (ends[1] - ends[0])[::-1] * (1, -1)
        crosses = np.abs((centres - ends[0]) @ normal) < np.abs(normal) @ half_m
        free &= ~(crosses & _overlap(centres, half_m, ends))
    for block in blocks:
        if block.bounds[0, 2] < top_m and block.bounds[1, 2] > container.floor_z_m:
            free &= ~_overlap(centres, half_m, block.bounds[:, :2])
    return centres[free]


def _overlap(centres: Array, half_m: Array, points: Array) -> Array:
    """Return a mask of the cells that overlap the bounding rectangle of (N, 2) points."""
    above, below = centres + half_m > points.min(axis=0), centres - half_m < points.max(axis=0)
    return (above & below).all(axis=1)


def _in_cell(
    solid: Solid, rotation: Array, place_m: Array, cell_m: Array, rng: np.random.Generator
) -> Body:
    """Stand a solid in its cell, with as much random yaw and offset as the cell allows."""
    askew = rotations.about_z(rng.uniform(-_ASKEW_RAD, _ASKEW_RAD)) @ rotation
    rotation = askew if (_size(solid, askew)[:2] < cell_m).all() else rotation
    corners = solid.hull @ rotation.T
    low, high = corners.min(axis=0), corners.max(axis=0)
    slack_m = np.minimum(cell_m - (high - low)[:2], 0.3 * (high - low)[:2])
    shift_m = slack_m * rng.uniform(-0.4, 0.4, 2) - (low + high)[:2] / 2
    return Body(solid, rotation, place_m + np.append(shift_m, -low[2]))


def _sheet(centres_m: Array, size_m: Array, height_m: float) -> Placed:
    """Build a separator from one box per cell, so that it fits any bin and its fixtures."""
    mesh = boxes_mesh(np.column_stack([centres_m, np.zeros(len(centres_m))]), size_m)
    pose = np.eye(4)
    pose[2, 3] = height_m + size_m[2] / 2
    return Placed("fixture", SEPARATOR, mesh, pose, paint=_SHEET)
