"""Passes a set's samples through a layout's writer, holding one shard at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location
from simreal_gen.datasets.export.views import Split, checked_samples
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.split import is_validation

_BATCH = 64


class Conversion(NamedTuple):
    obj_ids: list[int]
    record: Any = None  # for `add`
    is_undistorted: bool = False


class LayoutWriter(Protocol):
    def convert(self, sample: Sample, split: Split) -> Conversion | None:
        """Write an image's own files, on any thread. None if the layout leaves the image out."""

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        """Take the record into files that images share. Called in the samples' order."""

    def finish(self, splits: list[Split]) -> None:
        """Write the files by which readers find the rest."""


@dataclass
class Tally:
    images: Counter[Split] = field(default_factory=Counter)
    instances: dict[Split, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    undistorted: int = 0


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
                    for sample, split, result in zip(batch, splits, results, strict=True):
                        if result:
                            writer.add(sample, split, result.record)
                            tally.images[split] += 1
                            tally.instances[split].update(result.obj_ids)
                            tally.undistorted += result.is_undistorted
                    advance(len(batch))
    finally:
        pool.shutdown(cancel_futures=True)
    if not tally.images:
        raise SimrealError(f"No image of {folder} shows a part, so BOP's tools could read none.")
    writer.finish(sorted(tally.images))
    return tally
