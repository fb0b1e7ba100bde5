"""An adaptation's images: one set of shards that grows round by round, on one pool of workers."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from simreal_gen.assets.library import AssetIndex, AssetLibrary
from simreal_gen.assets.parts.bop_models import write_models
from simreal_gen.core.arrays import Array
from simreal_gen.core.storage.files import publish, writing
from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.shards.format import MANIFEST_NAME, MODELS_NAME, shard_name
from simreal_gen.datasets.shards.manifest import Manifest, read_manifest, write_manifest
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.datasets.shards.verify import file_fault, missing_models
from simreal_gen.datasets.shards.writer import seal_shard, write_records
from simreal_gen.engine.config import RunConfig
from simreal_gen.engine.output.plan import Job, Plan
from simreal_gen.engine.stream import Feed
from simreal_gen.engine.workers.launch import started_workers, view_deadline_s
from simreal_gen.engine.workers.progress import LINE_INTERVAL_S
from simreal_gen.engine.workers.schedule import Pool
from simreal_gen.pipelines.run import describe_set
from simreal_gen.randomizers.compose import SceneDrawer

log = logging.getLogger(__name__)

SceneChanges = Callable[[int, int], Mapping[str, Any]]  # by scene, and its place in the round
_SHARDS_A_ROUND = 4  # at least, so that rounds come out about even and a kill costs little
_REPLAYED_SHARDS = 24  # an index holds few open


@dataclass(frozen=True)
class Schedule:
    """Which images and which steps belong to each round. A shard holds whole scenes of one."""

    n: int
    steps: int
    rounds: int
    shard_size: int

    @classmethod
    def of(cls, config: RunConfig, steps: int, rounds: int) -> "Schedule":
        images = min(config.shard_size, config.n // (rounds * _SHARDS_A_ROUND))
        return cls(config.n, steps, rounds, max(images // config.views, 1) * config.views)

    def _part(self, total: int, number: int) -> range:
        return range(total * number // self.rounds, total * (number + 1) // self.rounds)

    def shards(self, number: int) -> range:
        return self._part(-(-self.n // self.shard_size), number)

    def images(self, number: int) -> range:
        shards = self.shards(number)
        return range(shards.start * self.shard_size, min(shards.stop * self.shard_size, self.n))

    def steps_of(self, number: int) -> range:
        return self._part(self.steps, number)


class Samples(Sequence[Sample]):
    """Some samples of an index, opened on demand."""

    def __init__(self, index: ShardIndex, numbers: Array) -> None:
        self._index, self._numbers = index, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, place: int) -> Sample: ...
    @overload
    def __getitem__(self, place: slice) -> "Samples": ...
    def __getitem__(self, place: int | slice) -> "Sample | Samples":
        if isinstance(place, slice):
            return Samples(self._index, self._numbers[place])
        return self._index.sample(self._numbers[place])


def among(numbers: Array, images: range) -> Array:
    return numbers[(images.start <= numbers) & (numbers < images.stop)]


def to_learn(
    numbers: Array, schedule: Schedule, number: int, undone: Collection[int], seed: int
) -> Array:
    """A round's own images, and as many of earlier rounds, the later ones more likely.

    Its own alone show few scenes, and the model would forget the others.
    """
    fresh = among(numbers, schedule.images(number))
    kept = [among(numbers, schedule.images(n)) for n in range(number) if n not in undone]
    old = np.concatenate([numbers[:0], *kept])
    if not len(old):
        return fresh if len(fresh) else numbers
    rng = np.random.default_rng([seed, number])
    shards = np.unique(old // schedule.shard_size)
    count = min(max(_REPLAYED_SHARDS, 2 * len(schedule.shards(number))), len(shards))
    chosen = rng.choice(shards, count, replace=False, p=(shards + 1) / (shards + 1).sum())
    old = old[np.isin(old // schedule.shard_size, chosen)]
    count = min(len(schedule.images(number)), len(old))
    replayed = rng.choice(old, count, replace=False, p=(old + 1) / (old + 1).sum())
    return np.sort(np.concatenate([replayed, fresh]))


class GrowingSet:
    """An ordinary set to all that read one. Ray starts with the first missing image, and once."""

    def __init__(
        self, path: Path, config: RunConfig, assets: AssetIndex, schedule: Schedule
    ) -> None:
        self.path, self._assets, self._schedule = path, assets, schedule
        self._config = config.model_copy(update={"shard_size": schedule.shard_size})
        self._library = AssetLibrary(assets)
        self._drawer = SceneDrawer(self._config, self._library)
        header = describe_set(self._config, assets, self._drawer)
        # No one config made these images, so `run` must not continue them.
        self._header = header.model_copy(update={"assets": header.assets | {"rounds": "adapt"}})
        stored = read_manifest(path) if (path / MANIFEST_NAME).exists() else header
        shards = stored.shards if stored.shard_size == header.shard_size else ()
        self._shards = {s.index: s for s in shards if not file_fault(path, s, hashes=False)}
        self._stack = ExitStack()

    def begin(self, rounds: int) -> None:
        """Keep the shards of this many rounds. Later ones followed decisions that are lost."""
        stop = self._schedule.shards(rounds).start
        self._shards = {index: shard for index, shard in self._shards.items() if index < stop}
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
            if missing_models(self.path, self._save()):
                write_models(self._library.parts, self.path / MODELS_NAME)

    def _save(self) -> Manifest:
        shards = tuple(shard for _, shard in sorted(self._shards.items()))
        manifest = self._header.model_copy(update={"shards": shards})
        write_manifest(self.path, manifest)
        return manifest

    @cached_property
    def _pool(self) -> Pool:
        config, images = self._config, len(self._schedule.images(0))
        opening = started_workers(config, self._assets, self._drawer, images, None)
        return self._stack.enter_context(opening)

    def make(self, number: int, changes: SceneChanges) -> None:
        """The shards that a round lacks."""
        schedule, config = self._schedule, self._config
        images, shards = schedule.images(number), schedule.shards(number)
        done = frozenset(range(shards.start)) | self._shards.keys()
        plan = Plan(images.stop, config.views, schedule.shard_size, frozenset(done))
        if all(shard in done for shard in shards):
            return
        jobs = list(plan.jobs(1))

        def varied() -> Iterator[Job]:
            for job in jobs:
                yield job._replace(changes=changes(job.scene, job.scene * config.views - images[0]))

        said_at, end = time.monotonic(), 0
        with closing(Feed(self._pool, varied(), view_deadline_s(config), None)) as feed:
            for job in jobs:
                records, path = feed.take(), self.path / shard_name(job.shard)
                assert records is not None
                made, samples = job.first + len(job.views), plan.samples(job.shard)
                with writing(path):
                    end = write_records(path, end, [records])
                    if made == samples.stop:
                        self._shards[job.shard], end = seal_shard(path, end, len(samples)), 0
                        publish(path)
                        self._save()
                if time.monotonic() - said_at >= 2 * LINE_INTERVAL_S:
                    said_at = time.monotonic()
                    log.info(f"{made - images.start:,} of the round's {len(images):,} images.")

    def close(self) -> None:
        self._stack.close()
