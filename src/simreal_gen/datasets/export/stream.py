"""Passes a set's samples through a layout's writer, holding one shard at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

from simreal_gen.core.storage import Location
from simreal_gen.datasets.export.views import Split, checked_samples
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.split import is_validation

_BATCH = 64


class LayoutWriter(Protocol):
    def convert(self, sample: Sample, split: Split) -> tuple[list[int], Any]:
        """Write an image's own files, on any thread. Returns its classes, and a record."""

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        """Take the record into files that images share. Called in the samples' order."""

    def finish(self, splits: list[Split]) -> None:
        """Write the files by which readers find the rest."""


@dataclass
class Tally:
    images: Counter[Split] = field(default_factory=Counter)
    instances: dict[Split, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))


def stream_set(
    folder: Location,
    manifest: Manifest,
    writer: LayoutWriter,
    holdout_every: int,
    threads: int,
    advance: Callable[[int], object],
) -> Tally:
    tally, pool = Tally(), ThreadPoolExecutor(threads)
    try:
        for entry in sorted(manifest.shards, key=lambda entry: entry.index):
            with checked_samples(folder, entry) as samples:
                for start in range(0, len(samples), _BATCH):
                    batch = samples[start : start + _BATCH]
                    splits: list[Split] = [
                        "val" if is_validation(s.scene_id, holdout_every) else "train"
                        for s in batch
                    ]
                    results = pool.map(writer.convert, batch, splits)
                    for sample, split, (ids, record) in zip(batch, splits, results, strict=True):
                        writer.add(sample, split, record)
                        tally.images[split] += 1
                        tally.instances[split].update(ids)
                    advance(len(batch))
    finally:
        pool.shutdown(cancel_futures=True)
    writer.finish(sorted(tally.images))
    return tally
