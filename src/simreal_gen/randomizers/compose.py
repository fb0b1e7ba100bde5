"""Draws a whole scene: the arrangement, then its materials, light and views."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simreal_gen.core.config.draw import Draw, Streams
from simreal_gen.core.config.section import Factor
from simreal_gen.core.errors import SceneError, SimrealError
from simreal_gen.core.machine import Stopwatch
from simreal_gen.randomizers.arrangement import Arrangement
from simreal_gen.randomizers.camera.rig import RigDrawer
from simreal_gen.randomizers.enclosure import Enclosure
from simreal_gen.randomizers.lamps import CameraLight, carried
from simreal_gen.randomizers.layout.arrange import Arranger
from simreal_gen.randomizers.layout.layers import SEPARATOR
from simreal_gen.randomizers.lighting import LightingDrawer
from simreal_gen.randomizers.materials.draw import MaterialDrawer
from simreal_gen.randomizers.picking import picking_order
from simreal_gen.randomizers.plugin import Randomizer, changed_arrangement, changed_scene
from simreal_gen.randomizers.scene_config import SceneConfig
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.scene import Instance, Scene

if TYPE_CHECKING:
    from simreal_gen.assets.library import AssetLibrary


# Over a bin, a fixed camera would otherwise see the same outlines in every view.
_USUAL_PICKED = 0.5


class Moment(NamedTuple):
    """A scene as some of its views show it."""

    scene: Scene  # with the cameras of these views only
    views: range
    instance_ids: Sequence[int]  # the index that each instance has in the scene as it was drawn


@dataclass
class _Drawn:
    """What the moments of a scene are made from."""

    arrangement: Arrangement
    cameras: tuple[Camera, ...]
    is_enclosed: bool  # by fixtures that shut the room's light out
    hook_draws: dict[str, Draw]  # of the layout and the plugins, before their `change_scene`
    picks: list[list[int]] | None = None
    takes: dict[int, tuple[Scene, list[int]]] = field(default_factory=dict)  # only the latest


class SceneDrawer:
    """Checks a config against the assets once, and then draws any number of scenes."""

    def __init__(
        self, config: SceneConfig, library: "AssetLibrary", arranger: type[Arranger] = Arranger
    ) -> None:
        self._config, self._obj_ids = config, {0, *library.index.classes}
        self._plugins = config.load_plugins(Randomizer)
        for plugin in self._plugins:
            plugin.call("check", config)
        self.rig = RigDrawer(config)
        self._rows = {"belt": config.belt, "shelf": config.shelf}.get(config.layout.kind)
        between, is_fixed = config.between_views, self.rig.is_fixed
        self._relights = is_fixed if between.relight is None else between.relight
        picks = is_fixed and config.layout.kind == "bin" and config.layout.count is None
        self._picked = _USUAL_PICKED * picks if between.picked is None else between.picked
        # The user's own lamps stay where they are.
        self._walls = Enclosure(() if config.lighting.lamps else library.fixtures)
        self._lighting = LightingDrawer(config.lighting, library.textures)
        self._materials = MaterialDrawer(config.materials, library.index.classes, library.textures)
        library = library.reweighted(config.class_weights)
        self._arranger = arranger(config.layout, config.physics, config.clutter, library)

    @property
    def hashes(self) -> dict[str, str]:
        """The hashes of the files that the config names, for the manifest."""
        hashes = self._arranger.hashes | self.rig.hashes
        for choice in self._config.plugin_choices:
            hashes |= choice.hashes
        return hashes

    def prepare(self) -> None:
        """Fill the caches that workers will read."""
        self._arranger.prepare()

    def draw(self, streams: Streams, views: int, stopwatch: Stopwatch | None = None) -> Scene:
        """Draw a scene as it starts, with all cameras of `views` takes. It may raise `SceneError`.

        `moments` then gives it as each view shows it.
        """
        config, stopwatch = self._config, stopwatch or Stopwatch()
        with stopwatch("physics"):
            arrangement = self._arranger.arrange(streams)
        with stopwatch("randomizers"):
            draws: dict[str, Draw] = {}
            if rows := self._rows:
                draw = draws[config.layout.kind] = streams.draw(config.layout.kind, rows)
                duration_s = [(config.frames - 1) / config.fps] if rows is config.belt else []
                arrangement = rows.change_arrangement(arrangement, draw, *duration_s)
            for plugin in self._plugins:
                draw = draws[plugin.name] = streams.draw(plugin.name, plugin.plugin)
                arrangement = changed_arrangement(plugin, arrangement, draw)
            cameras = self.rig.draw(arrangement, streams, views)
            is_enclosed = self._walls.is_closed(arrangement.workspace)
            hook_draws = deepcopy(draws) if self._relights else {}
            self._drawn = _Drawn(arrangement, cameras, is_enclosed, hook_draws)
            return self._finished(self._dressed(streams.draw), draws)

    def moments(
        self, scene: Scene, streams: Streams, views: Sequence[int]
    ) -> Iterator[tuple[Moment, list[int]]]:
        """Group views of the scene that was drawn last, by the moment that they show."""
        shots, size = self._config.shots, len(scene.cameras)
        if self._changes_each_instant(scene):
            size = len(shots.cameras)
        elif self._relights or self._picked:
            size = shots.per_take
        for number, own in groupby(views, lambda view: view // size):
            yield self._moment(scene, streams, range(number * size, (number + 1) * size)), [*own]

    def _changes_each_instant(self, scene: Scene) -> bool:
        moves = self._config.frames > 1 and any(any(i.velocity_m_s) for i in scene.instances)
        return moves or any(isinstance(lamp, CameraLight) for lamp in scene.lamps)

    def _moment(self, scene: Scene, streams: Streams, views: range) -> Moment:
        shot, drawn = self._config.shots.at(views.start), self._drawn
        if shot.take not in drawn.takes:
            drawn.takes = {shot.take: self._take(scene, streams, shot.take)}
        scene, kept = drawn.takes[shot.take]
        instances = tuple(_after(scene.instances[i], shot.frame / self._config.fps) for i in kept)
        cameras = scene.cameras[views.start : views.stop]
        lamps = carried(scene.lamps, cameras[0].world_from_camera)
        return Moment(
            replace(scene, instances=instances, cameras=cameras, lamps=lamps), views, kept
        )

    def _take(self, first: Scene, streams: Streams, take: int) -> tuple[Scene, list[int]]:
        """Return the scene with a take's light and materials, and the instances still in it."""
        scene, drawn, gone = first, self._drawn, set[int]()
        if take and self._relights:
            # Each job must find a scene valid by its first take. If a plugin refuses this look,
            # the first one stays.
            with suppress(SceneError):
                dressed = self._dressed(partial(streams.redraw, take=take))
                scene = self._finished(dressed, deepcopy(drawn.hook_draws))
        if take and self._picked:
            takes = len(first.cameras) // self._config.shots.per_take
            parts = {index for index, each in enumerate(first.instances) if each.obj_id}
            wanted = round(len(parts) * self._picked * take / (takes - 1))
            drawn.picks = drawn.picks or _picks(first, drawn.arrangement)
            for pick in drawn.picks:
                if len(gone & parts) < wanted:
                    gone.update(pick)
            streams.redraw("between_views", Factor(), take).note("picked", len(gone & parts))
        return scene, [index for index in range(len(scene.instances)) if index not in gone]

    def _dressed(self, stream: Callable[[str, Factor], Draw]) -> Scene:
        """Draw light and materials for the arrangement. The scene has no cameras yet."""
        arrangement, camera = self._drawn.arrangement, self._drawn.cameras[0]
        light = stream("lighting", self._config.lighting)
        environment, lamps = self._lighting.draw(
            arrangement, light, camera.world_from_camera, self._drawn.is_enclosed
        )
        materials = self._materials.draw(arrangement, stream("materials", self._config.materials))
        instances = tuple(
            Instance(
                p.mesh, p.world_from_model, material, p.obj_id, p.scale, p.velocity_m_s, p.interior
            )
            for p, material in zip(arrangement.objects, materials, strict=True)
        )
        return Scene(instances, (), environment, lamps, light.seed("renderer"))

    def _finished(self, scene: Scene, draws: dict[str, Draw]) -> Scene:
        """Add the cameras, and let the layout and the plugins change the scene."""
        scene = replace(scene, cameras=self._drawn.cameras)
        if self._rows and not self._config.lighting.lamps:  # The user's lamps stay where they are.
            scene = self._rows.change_scene(scene, draws[self._config.layout.kind])
        if self._drawn.is_enclosed:
            workspace = self._drawn.arrangement.workspace
            lamps = tuple(self._walls.moved_inside(lamp, workspace) for lamp in scene.lamps)
            scene = replace(scene, lamps=lamps)
        for plugin in self._plugins:
            scene = changed_scene(plugin, scene, draws[plugin.name])
        if self._plugins and (unknown := {i.obj_id for i in scene.instances} - self._obj_ids):
            names = " or ".join(plugin.name for plugin in self._plugins)
            raise SimrealError(f"plugin {names} gave an obj_id, {min(unknown)}, that is no class.")
        return scene


def _picks(scene: Scene, arrangement: Arrangement) -> list[list[int]]:
    """Return the instances that go with each pick. Only parts and what lies among them may."""
    among = {p.mesh.key for p in arrangement.objects if p.role == "clutter" or p.name == SEPARATOR}
    reach_m = np.abs(arrangement.workspace[:, :2]).max(axis=0) + 2 * arrangement.part_size_m
    loose = [
        index
        for index, each in enumerate(scene.instances)
        if each.obj_id
        or (each.mesh.key in among and (abs(each.world_from_model[:2, 3]) < reach_m).all())
    ]
    picks = picking_order([scene.instances[index] for index in loose], arrangement.part_size_m)
    return [[loose[index] for index in pick] for pick in picks]


def _after(instance: Instance, time_s: float) -> Instance:
    if not (time_s and any(instance.velocity_m_s)):
        return instance
    pose = instance.world_from_model.copy()
    pose[:3, 3] += np.multiply(instance.velocity_m_s, time_s)
    return replace(instance, world_from_model=pose)
