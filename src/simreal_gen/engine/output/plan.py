"""Divide a set into shards, and the shards into jobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from simreal_gen.datasets.shards.manifest import Manifest

# Bounds the bytes that one job returns.
MAX_JOB_VIEWS = 32


class Job(NamedTuple):
    """A unit of work: consecutive views of one scene, all in one shard."""

    shard: int
    first: int  # the index of its first sample
    scene: int
    views: range
    changes: Mapping[str, Any] | None = None  # for this job alone, as `SampleMaker.vary` takes them


@dataclass(frozen=True)
class Plan:
    """The shards of a set, and which of them are finished.

    Sample i is view `i % views` of scene `i // views`, and lies in shard `i // shard_size`.
    """

    n: int
    views: int
    shard_size: int
    finished: frozenset[int] = frozenset()

    @classmethod
    def to_finish(cls, manifest: Manifest) -> "Plan":
        """Plan the shards that a set lacks. A short last shard is remade when `n` has grown."""
        whole = cls(manifest.n, manifest.views, manifest.shard_size)
        finished = (s.index for s in manifest.shards if s.count == len(whole.samples(s.index)))
        return cls(whole.n, whole.views, whole.shard_size, frozenset(finished))

    def samples(self, shard: int) -> range:
        return range(shard * self.shard_size, min((shard + 1) * self.shard_size, self.n))

    @property
    def shard_count(self) -> int:
        return -(-self.n // self.shard_size)

    @property
    def missing(self) -> int:
        """The number of images still to make."""
        return self.n - sum(len(self.samples(shard)) for shard in self.finished)

    def jobs(self, workers: int) -> Iterator[Job]:
        """Yield the missing jobs in order. Scenes are split if there are fewer than workers."""
        max_views = max(self.missing // workers, 1)
        for shard in range(self.shard_count):
            if shard not in self.finished:
                yield from split_into_jobs(self.samples(shard), self.views, max_views, shard)


def split_into_jobs(samples: range, views: int, max_views: int, shard: int = 0) -> Iterator[Job]:
    first = samples.start
    while first < samples.stop:
        scene, view = divmod(first, views)
        count = min(views - view, samples.stop - first, max_views, MAX_JOB_VIEWS)
        yield Job(shard, first, scene, range(view, view + count))
        first += count
