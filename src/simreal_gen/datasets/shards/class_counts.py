"""Counts instances by class as shards are finished, so that no large set is read again."""

import logging
from collections import Counter
from collections.abc import Iterable

from simreal_gen.datasets.real.items import MIN_VISIBLE
from simreal_gen.datasets.shards.manifest import ClassCounts, ShardEntry
from simreal_gen.datasets.shards.reader import Sample

log = logging.getLogger(__name__)


class CountedShard(ShardEntry):
    """A shard's entry with its instances by class. The manifest keeps only the counts' sum."""

    counts: ClassCounts

    @property
    def entry(self) -> ShardEntry:
        return ShardEntry(**self.model_dump(exclude={"counts"}))


def count_instances(samples: Iterable[Sample]) -> ClassCounts:
    instances: Counter[int] = Counter()
    visible: Counter[int] = Counter()
    for sample in samples:
        for pose, info in zip(sample.json("gt"), sample.json("gt_info"), strict=True):
            instances[pose["obj_id"]] += 1
            visible[pose["obj_id"]] += info["visib_fract"] >= MIN_VISIBLE
    return ClassCounts(instances=dict(instances), visible=dict(visible))


def count_shard(entry: ShardEntry, samples: Iterable[Sample]) -> CountedShard:
    spans = {"shards": ((entry.index, entry.index + 1),)}
    return CountedShard(**dict(entry), counts=count_instances(samples).model_copy(update=spans))


def warn_if_hidden(counts: ClassCounts) -> None:
    """Warn if the first images of a config show no part."""
    if not any(counts.visible.values()):
        log.warning(
            f"no part is {MIN_VISIBLE:.0%} visible in the first images. Check that the camera "
            "faces the parts, and sees over the bin's wall."
        )


def covers(counts: ClassCounts, index: int) -> bool:
    return any(start <= index < stop for start, stop in counts.shards)


def with_shard(counts: ClassCounts, shard: CountedShard) -> ClassCounts:
    """Add a shard's counts, unless they are included: a rebuilt shard has the same labels."""
    if covers(counts, shard.index):
        return counts
    spans: list[tuple[int, int]] = []
    for start, stop in sorted(counts.shards + shard.counts.shards):
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, stop))
    return ClassCounts(
        shards=tuple(spans),
        instances=_sum(counts.instances, shard.counts.instances),
        visible=_sum(counts.visible, shard.counts.visible),
    )


def _sum(first: dict[int, int], second: dict[int, int]) -> dict[int, int]:
    return {i: first.get(i, 0) + second.get(i, 0) for i in sorted(first.keys() | second.keys())}
