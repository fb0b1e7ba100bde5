"""From a scene's index to its samples: every stage in one process, without Ray."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simreal_gen.assets.library import AssetIndex, AssetLibrary
from simreal_gen.augment.backdrop import Backdrop, BackgroundPhoto, draw_tint
from simreal_gen.augment.capture import capture
from simreal_gen.augment.effects import Effect, ViewEffects
from simreal_gen.core.config.draw import Draw, Streams
from simreal_gen.core.errors import SceneError, SimrealError
from simreal_gen.core.machine import Stopwatch, peak_memory_bytes
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.datasets.shards.format import sample_key
from simreal_gen.datasets.shards.writer import pack_sample
from simreal_gen.engine.backgrounds import load_background
from simreal_gen.engine.config import RunConfig, changed
from simreal_gen.engine.shortfall import SMALLEST_PX, PartCounts
from simreal_gen.generators.frames import FrameMaker
from simreal_gen.generators.registry import chosen_backend
from simreal_gen.randomizers.compose import SceneDrawer
from simreal_gen.randomizers.layout.config import FURNITURE
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.scene import Scene

# High enough that a config whose draws fail half the time still gets through a million images.
MAX_DRAWS = 25
_EMPTY_VIEWS_HELD = 8


@dataclass(frozen=True)
class JobReport:
    """What the driver learns of a job. The samples themselves never pass through it."""

    images: int
    size_bytes: int
    wall_s: float
    failed_draws: tuple[str, ...] = ()  # the reasons; only from the job that has view 0
    peak_memory_bytes: int = 0
    parts: PartCounts = field(default_factory=PartCounts)


class SampleMaker:
    """Holds a worker's assets and renderer. A sample does not depend on what it made before."""

    def __init__(self, config: RunConfig, assets: AssetIndex) -> None:
        self.stopwatch = Stopwatch()
        self._config, self._backgrounds = config, assets.backgrounds
        assert assets.backgrounds or not config.backgrounds, "use prepare_run_assets"
        self._usual, self._changes = config, dict[str, Any]()
        self._library = AssetLibrary(assets)
        self._drawer = SceneDrawer(config, self._library)
        self._effects = config.load_plugins(Effect)
        self._frames = FrameMaker(chosen_backend(config), self.stopwatch)

    def vary(self, changes: Mapping[str, Any]) -> None:
        """Draw from other ranges from now on: dotted keys over the first config's, unchecked."""
        if changes != self._changes:
            self._config, self._changes = changed(self._usual, changes), dict(changes)
            self._drawer = SceneDrawer(self._config, self._library)

    def make(self, scene_index: int, views: Sequence[int]) -> tuple[JobReport, bytes]:
        """Some views of a scene, as tar records."""
        start = time.monotonic()
        scene, streams, failed = self.draw(scene_index)
        records, parts = [], _part_counts(streams) if views[0] == 0 else PartCounts()
        # All before the first view, so that params.json has one order however views are split.
        effects = {view: ViewEffects(self._effects, streams, view) for view in views}
        for view, (frame, backdrop) in zip(views, self._views(scene, views, streams), strict=True):
            members = self._members(frame, backdrop, effects[view], streams, view, len(failed))
            for part in frame.labels.parts:
                name = self._library.index.classes[part.obj_id]
                parts.seen[name] += 1
                parts.tiny[name] += max(part.bbox_obj[2:]) < SMALLEST_PX
            with self.stopwatch("encode"):
                records.append(pack_sample(sample_key(scene_index, view), members))
        with self.stopwatch("encode"):
            payload = b"".join(records)
        wall_s, failed = time.monotonic() - start, failed if views[0] == 0 else ()
        report = JobReport(len(views), len(payload), wall_s, failed, peak_memory_bytes(), parts)
        return report, payload

    def draw(self, scene_index: int) -> tuple[Scene, Streams, tuple[str, ...]]:
        """The first draw of a scene that can be built, and why those before it could not."""
        config, failed = self._config, list[str]()
        for attempt in range(MAX_DRAWS):
            streams = Streams(config.seed, scene_index, config.strength, attempt)
            try:
                scene = self._drawer.draw(streams, config.views, self.stopwatch)
                return scene, streams, tuple(failed)
            except SceneError as error:
                failed.append(str(error))
        raise SimrealError(
            f"scene {scene_index} could not be built in {MAX_DRAWS} draws. The last: {failed[-1]}"
        )

    def _views(
        self, scene: Scene, views: Sequence[int], streams: Streams
    ) -> Iterator[tuple[Frame, Backdrop | None]]:
        if not self._backgrounds:
            yield from ((frame, None) for frame in self._frames.frames(scene, views, streams))
            return
        sensor = self._config.sensor
        draw = streams.draw("backgrounds", sensor)
        # Its number: a photo's name is the user's own, and the set may be shared.
        key = self._backgrounds[
            draw.note("photo", int(draw.quantile("photo") * len(self._backgrounds)))
        ]
        photo = BackgroundPhoto(load_background(key))
        full, empty = photo.scenes(scene)
        # The exposure and the cast that `calibrate` fitted are in the photo already.
        fitted = draw_tint(sensor, Draw("nominal", strength=0)) if self._config.tuned_on else 1
        # A back end holds one scene at a time.
        for start in range(0, len(views), _EMPTY_VIEWS_HELD):
            some = views[start : start + _EMPTY_VIEWS_HELD]
            bare = [frame for frame, _ in self._frames.instants(empty, some, streams)]
            instants = self._frames.instants(full, some, streams)
            for view, (frame, expose) in zip(some, instants, strict=True):
                tint = draw_tint(sensor, streams.draw("backgrounds", sensor, view)) / fitted
                with self.stopwatch("render"):
                    composed = photo.compose(frame, bare.pop(0), tint, expose)
                yield composed

    def _members(
        self,
        frame: Frame,
        backdrop: Backdrop | None,
        effects: ViewEffects,
        streams: Streams,
        view: int,
        attempt: int,
    ) -> dict[str, bytes]:
        config = self._config
        depth = "depth" in config.outputs
        frame = effects.on_light(frame)
        image = capture(
            frame, config.sensor, config.augment, streams, view, self.stopwatch, depth, backdrop
        )
        rgb = effects.on_image(image.rgb, frame)
        with self.stopwatch("encode"):
            return encode_sample(
                frame.camera,
                frame.labels.parts,
                rgb,
                image.depth_m,
                {"seed": config.seed, "attempt": attempt, **streams.params(view)},
                config.outputs,
                config.image_format,
            )

    def close(self) -> None:
        self._frames.close()


def _part_counts(streams: Streams) -> PartCounts:
    """How many parts a scene was to have, and how many of them it lacks."""
    params = streams.params(0)
    left_out = sum(params.get(name, {}).get("left_out", 0) for name in ("layout", *FURNITURE))
    escaped = params["physics"].get("escaped", 0)
    return PartCounts(len(params["layout"]["obj_ids"]), left_out, escaped)
