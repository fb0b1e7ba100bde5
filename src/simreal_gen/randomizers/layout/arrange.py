"""Arranges a scene's ground, bin, parts and clutter."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from cachetools import LRUCache

from simreal_gen.assets.collision.bins import Bin, load_bin
from simreal_gen.assets.collision.solids import Solid, load_solid, prepare_solids
from simreal_gen.assets.library import AssetLibrary
from simreal_gen.assets.meshes.load import open_mesh
from simreal_gen.assets.parts.part import Part
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw, Streams
from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.randomizers.clutter import (
    Clutter,
    ClutterObject,
    ClutterPlacer,
    ClutterSource,
    far_reach_m,
)
from simreal_gen.randomizers.layout import heightmap
from simreal_gen.randomizers.layout.bin import draw_bin_pose, draw_labels, draw_tote, require_fit
from simreal_gen.randomizers.layout.config import (
    MAX_COUNT,
    Layout,
    draw_parts,
    made_sparse,
    with_defaults,
)
from simreal_gen.randomizers.layout.ground import board, draw_ground, draw_sheets
from simreal_gen.randomizers.layout.heap import Heap
from simreal_gen.randomizers.layout.heightmap import Block, place_fixtures
from simreal_gen.randomizers.layout.hover import hover_m
from simreal_gen.randomizers.layout.layers import pack
from simreal_gen.randomizers.layout.pile import Pile
from simreal_gen.randomizers.layout.table import place_on_table
from simreal_gen.randomizers.materials.finishes import material_of
from simreal_gen.randomizers.physics import Body, Physics, draw_body

log = logging.getLogger(__name__)

_GROUND_BELOW_M = 1e-4
_BOARD_SHARE = 0.15
_SOLID_CACHE_SIZE = 2048


@dataclass(frozen=True)
class _Job:
    """One scene's parts and streams."""

    config: Layout
    parts: list[Part]
    size_m: float
    layout: Draw
    physics: Draw
    clutter: Draw
    source: ClutterSource | None  # None without clutter
    blocks: list[Block]  # the fixtures; for the contents of a bin, in the bin's frame


class Arranger:
    """Turns the `layout`, `physics` and `clutter` streams of a scene into objects at rest."""

    def __init__(
        self, layout: Layout, physics: Physics, clutter: Clutter, library: AssetLibrary
    ) -> None:
        self._layout = with_defaults(layout, len(library.parts))
        self._physics, self._clutter, self._library = physics, clutter, library
        self._solids: LRUCache[tuple[str, bool], Solid] = LRUCache(_SOLID_CACHE_SIZE)
        facts = [(part.diameter_m, part.traits) for part in library.parts]
        self._diameters_m = [diameter_m for diameter_m, _ in facts]
        self._weights = [traits.weight for _, traits in facts]
        paints = [traits.paint for _, traits in facts] + [each.paint for each in library.fixtures]
        for paint in filter(None, paints):
            material_of(paint)  # an unknown name is refused before the run
        self._bin = None if layout.bin is None else load_bin(layout.bin, layout.bin_unit)
        self.hashes = {} if self._bin is None else {"layout.bin": self._bin.mesh.key}
        if self._bin is not None:
            self._require_fit(self._bin.inner_size_m, f"layout.bin={layout.bin}")
        elif self._layout.bin_size_m is not None:
            self._require_fit(np.array(self._layout.bin_size_m), f"layout.{layout.size_key}")

    def prepare(self) -> None:
        """Fill the caches that this config needs, so that workers only read them."""
        poses = self._layout.pose.stated() if self._layout.kind != "bin" else ("dropped",)
        packing, separators = self._layout.packing, self._layout.separators
        if "layers" in packing.stated():
            # Parts between separators are not simulated.
            settles = "heap" in packing.stated() or False in separators.stated()
            poses = ("packed", "dropped") if settles else ("packed",)
        for concave in sorted({self._physics.concave and pose == "dropped" for pose in poses}):
            prepare_solids(self._library.parts, concave)
        if self._clutter.enabled:
            prepare_solids(self._library.distractors, False)
            prepare_solids(self._library.shapes, False)
        for warning in open_mesh(self._layout.bin).warnings if self._layout.bin else ():
            log.warning(warning)
        if self._library.fixtures:
            log.info(f"fixtures: convex pieces to collide with: {len(self._blocks)}.")
        heightmap.warm_up()

    @cached_property
    def _fixtures(self) -> tuple[list[Placed], list[Block]]:
        return place_fixtures(self._library.fixtures)

    @property
    def _blocks(self) -> list[Block]:
        return self._fixtures[1]

    def arrange(self, streams: Streams) -> Arrangement:
        """Draw one scene's arrangement. Raise `SceneError` if it does not come to rest."""
        layout = streams.draw("layout", self._layout)
        clutter = streams.draw("clutter", self._clutter)
        sparse = layout.value(self._layout, "sparse")
        config = made_sparse(self._layout) if sparse else self._layout
        indices, size_m = draw_parts(config, self._diameters_m, layout, self._weights)
        parts = [self._library.parts[index] for index in indices]
        layout.note("obj_ids", [part.obj_id for part in parts])
        physics = streams.draw("physics", self._physics)
        source = None if sparse else self._clutter_source(clutter)
        job = _Job(config, parts, size_m, layout, physics, clutter, source, self._blocks)
        place = self._in_bin if self._layout.kind == "bin" else self._on_table
        objects, workspace = place(job)
        half_m = 1.5 * far_reach_m(workspace, size_m) * 3 ** layout.quantile("ground")
        half_m = max([half_m, *(1.5 * np.abs(b.bounds[:, :2]).max() for b in self._blocks)])
        ground = draw_ground(layout.note("ground_half_m", half_m), layout)
        if self._blocks or self._bin:  # A table top or a bin's floor may lie at z = 0 too.
            ground.world_from_model[2, 3] = -_GROUND_BELOW_M
        return Arrangement((ground, *objects, *self._fixtures[0]), workspace, size_m, sparse)

    def _in_bin(self, job: _Job) -> tuple[list[Placed], Array]:
        packs = job.layout.value(self._layout, "packing") == "layers" and job.parts
        # The bin is filled at the origin, and then moved with all that it holds.
        world_from_bin = draw_bin_pose(self._layout, job.layout)
        turn, shift_m = world_from_bin[:3, :3], world_from_bin[:3, 3]
        if self._layout.bin_moves:
            job = replace(job, blocks=[Block((b.corners - shift_m) @ turn) for b in job.blocks])
        container, contents = self._packed(job) if packs else self._heaped(job)
        pose, floor = container.world_from_model, container.floor_edges.reshape(-1, 2)
        room = [(*floor.min(axis=0), container.floor_z_m), (*floor.max(axis=0), container.rim_z_m)]
        objects = [Placed("bin", container.name, container.mesh, pose, interior=room - pose[:3, 3])]
        objects += contents + draw_labels(container, job.layout)
        objects = [
            replace(p, world_from_model=world_from_bin @ p.world_from_model) for p in objects
        ]
        corners = np.array(list(product(*container.bounds.T))) @ turn.T + shift_m
        workspace = np.array([corners.min(axis=0), corners.max(axis=0)])
        if job.source:
            placer = ClutterPlacer(workspace, job.size_m, job.source, job.clutter)
            placer.add_block(np.abs(workspace[:, :2]).max(axis=0))
            placer.add_fixtures(self._blocks)
            placer.scatter(job.clutter.value(self._clutter, "count") // 2)
            placer.fill_background(job.clutter.value(self._clutter, "background"))
            sheets = job.clutter.value(self._clutter, "sheets")
            # On a bin whose floor has no thickness they would show inside.
            sheets = sheets if container.floor_z_m > 1e-3 * job.size_m else 0
            objects += draw_sheets(sheets, workspace, container.floor_z_m, job.clutter)
            objects += placer.placed
        return objects, workspace

    def _packed(self, job: _Job) -> tuple[Bin, list[Placed]]:
        sheets = job.layout.value(self._layout, "separators")
        solids = [self._solid(part, self._physics.concave and not sheets) for part in job.parts]
        packed = pack(self._layout, job.parts, solids, self._bin, job.blocks, sheets, job.layout)
        job.layout.note("left_out", len(job.parts) - len(packed.bodies))
        bodies = dict(enumerate(packed.bodies))
        if not sheets:
            bodies = self._settle(packed.bodies, packed.container, job, packed.cells)
        parts = [_placed(job.parts[index], body) for index, body in bodies.items()]
        return packed.container, parts + packed.sheets

    def _heaped(self, job: _Job) -> tuple[Bin, list[Placed]]:
        solids = [self._solid(part, self._physics.concave) for part in job.parts]
        container = self._bin or draw_tote(job.config, solids, job.size_m, job.layout)
        fitted = not (self._bin or self._layout.bin_size_m)
        heap = Heap(container, job.size_m, fitted, job.blocks)
        # Foreign objects come last, so that the parts start as they would without them.
        foreign = self._foreign(job, container)
        contents: list[Part | ClutterObject] = [*job.parts, *(obj for obj, _ in foreign)]
        solids += [obj.solid for obj, _ in foreign]
        rngs = [job.layout.rng] * len(job.parts) + [item.rng for _, item in foreign]
        bodies = [
            self._drawn(what, Body(solid, np.eye(3), np.zeros(3)), job)
            for what, solid in zip(contents, solids, strict=True)
        ]
        pile = self._pile(container, job)
        no_room = heap.fill(pile, bodies, rngs, self._physics.freeze)
        missing = set(range(len(job.parts))) - pile.bodies.keys()
        job.layout.note("left_out", len(missing & no_room))
        job.physics.note("escaped", len(missing - no_room))
        for index, (_, item) in enumerate(foreign, len(job.parts)):
            item.note("placed", index in pile.bodies)
        return container, [_placed(contents[i], pile.bodies[i]) for i in sorted(pile.bodies)]

    def _foreign(self, job: _Job, container: Bin) -> list[tuple[ClutterObject, Draw]]:
        if job.source is None:
            return []
        largest_m = min(1.5 * job.size_m, 0.45 * container.inner_size_m[:2].min())
        count = job.clutter.value(self._clutter, "foreign")
        items = [job.clutter.item("foreign_draws") for _ in range(count)]
        return [(job.source.draw(item, job.size_m, largest_m), item) for item in items]

    def _on_table(self, job: _Job) -> tuple[list[Placed], Array]:
        pose = job.layout.value(self._layout, "pose")
        concave = self._physics.concave and pose == "dropped"
        solids = [self._solid(part, concave) for part in job.parts]
        ups = [part.traits.up for part in job.parts]
        bodies = place_on_table(job.config, pose, solids, job.size_m, job.layout, ups, self._blocks)
        if pose == "dropped":
            settled = self._settle(bodies, None, job, MAX_COUNT)
            job, bodies = replace(job, parts=[job.parts[i] for i in settled]), [*settled.values()]
        workspace, clutter = _bounds(bodies, job.size_m), list[Placed]()
        if job.source:
            bodies, clutter = self._clutter_table(job, job.source, bodies, workspace)
        parts = [_placed(part, body) for part, body in zip(job.parts, bodies, strict=True)]
        return parts + clutter, _bounds(bodies, job.size_m)

    def _clutter_table(
        self, job: _Job, source: ClutterSource, bodies: list[Body], workspace: Array
    ) -> tuple[list[Body], list[Placed]]:
        """Place a table's clutter. Return the parts, lifted if on a board, and the clutter."""
        draw = job.clutter
        placer = ClutterPlacer(workspace, job.size_m, source, draw)
        sheets = draw.value(self._clutter, "sheets")
        thinnest_m = min((np.ptp(body.corners()[:, 2]) for body in bodies), default=job.size_m)
        flat = draw_sheets(sheets, workspace, thinnest_m, draw)
        # A board would lift the parts into a fixture.
        if sheets and not self._blocks and draw.quantile("board") < _BOARD_SHARE:
            board_m = draw.note("board_m", job.size_m * (0.02 + 0.2 * draw.quantile("thickness")))
            half_m = np.abs(workspace[:, :2]).max(axis=0) + job.size_m * draw.quantile("margin")
            flat.append(board(half_m, board_m))
            placer.add_board(half_m, board_m)
            lift_m = np.array([0, 0, board_m])
            bodies = [replace(body, position_m=body.position_m + lift_m) for body in bodies]
        placer.add_parts(bodies)
        placer.add_fixtures(self._blocks)
        neighbours = draw.value(self._clutter, "neighbours")
        placer.stand_beside(round(neighbours * len(bodies)), bodies)
        placer.scatter(draw.value(self._clutter, "count"))
        placer.cover(draw.value(self._clutter, "covers"), bodies)
        placer.lay_across(draw.value(self._clutter, "occluders"), bodies)
        placer.fill_background(draw.value(self._clutter, "background"))
        return bodies, flat + placer.placed

    def _settle(
        self, bodies: list[Body], container: Bin | None, job: _Job, layer_size: int
    ) -> dict[int, Body]:
        """Settle the first parts from their given poses, and return those that rest by index."""
        drawn = [(i, self._drawn(job.parts[i], body, job)) for i, body in enumerate(bodies)]
        pile, step = self._pile(container, job), layer_size if self._physics.freeze else MAX_COUNT
        for first in range(0, len(drawn), step):
            pile.drop(dict(drawn[first : first + step]))
        job.physics.note("escaped", len(bodies) - len(pile.bodies))
        return pile.bodies

    def _drawn(self, what: Part | ClutterObject, body: Body, job: _Job) -> Body:
        mass_kg = what.traits.mass_kg if isinstance(what, Part) else None
        return draw_body(self._physics, replace(body, mass_kg=mass_kg), job.physics)

    def _pile(self, container: Bin | None, job: _Job) -> Pile:
        return Pile(container, [block.corners for block in job.blocks], job.physics)

    def _clutter_source(self, draw: Draw) -> ClutterSource | None:
        if not self._clutter.enabled:
            return None
        distractors, shapes = self._library.distractors, self._library.shapes
        share = draw.value(self._clutter, "distractor_share") if distractors else 0.0
        return ClutterSource(self._clutter, distractors, shapes, self._solid, share)

    def _solid(self, part: Part, concave: bool = False) -> Solid:
        key = part.mesh.key, concave
        if key not in self._solids:
            self._solids[key] = load_solid(part, concave)
        return self._solids[key]

    def _require_fit(self, inner_size_m: Array, key: str) -> None:
        for index, diameter_m in enumerate(self._diameters_m):
            if diameter_m >= inner_size_m[:2].min():
                part = self._library.parts[index]
                require_fit(part, self._solid(part), inner_size_m, key)


def _placed(what: Part | ClutterObject, body: Body) -> Placed:
    if isinstance(what, ClutterObject):
        return what.placed(body.rotation, body.position_m)
    pose, paint = body.world_from_model, what.traits.paint
    pose[2, 3] += hover_m(what.mesh)
    return Placed("part", what.name, what.mesh, pose, what.obj_id, paint=paint)


def _bounds(bodies: list[Body], size_m: float) -> Array:
    if not bodies:
        return size_m * np.array([[-1, -1, 0], [1, 1, 0.5]])
    corners = np.vstack([body.corners() for body in bodies])
    return np.array([corners.min(axis=0), corners.max(axis=0)])
