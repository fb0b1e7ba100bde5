"""Passes a set's samples through a layout's writer, holding one shard at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, local_copy
from simreal_gen.core.storage.files import sha256_of
from simreal_gen.datasets.loading.targets import BoxKind
from simreal_gen.datasets.real.items import Rle
from simreal_gen.datasets.shards.format import is_validation
from simreal_gen.datasets.shards.ground_truth import read_ground_truth
from simreal_gen.datasets.shards.manifest import Manifest, ShardEntry
from simreal_gen.datasets.shards.reader import Sample, ShardError, read_shard

# MERGED A set's samples, one checked shard at a time, and the parts that each shows.
Split = Literal["train", "val"]
MaskKind = Literal["rle", "polygons", "none"]


@contextmanager
def checked_samples(folder: Location, entry: ShardEntry) -> Iterator[list[Sample]]:
    """Images are copied without decoding, so only the hash can show that one is damaged."""
    path = folder / entry.name
    if not path.is_file():
        raise ShardError(path, "missing")
    with local_copy(path) as copy:
        if sha256_of(copy) != entry.sha256:
            raise ShardError(path, "its SHA-256 is not the manifest's")
        yield read_shard(copy, entry.count)


def image_member(sample: Sample) -> str:
    return "rgb.png" if "rgb.png" in sample.spans else "rgb.jpg"


def image_name(sample: Sample) -> str:
    return sample.key + image_member(sample).removeprefix("rgb")


class Part(NamedTuple):
    obj_id: int
    box: list[int]  # x, y, width, height, within the image
    info: dict[str, Any]  # as in gt_info.json
    mask: Rle | None  # visible


@dataclass(frozen=True)
class PartChoice:
    """Which parts get a label, and of what kind."""

    boxes: BoxKind
    masks: MaskKind
    min_visible: float

    def parts(self, sample: Sample) -> tuple[list[Part], int, int]:
        """With the image's width and height."""
        camera, poses, infos = read_ground_truth(sample)
        size = camera["width"], camera["height"]
        masks = {} if self.masks == "none" else sample.json("mask_visib")
        key = "bbox_in_image" if self.boxes == "amodal" else "bbox_visib"
        parts = [
            Part(pose["obj_id"], info[key], info, masks.get(str(index)))
            for index, (pose, info) in enumerate(zip(poses, infos, strict=True))
            if info["px_count_visib"] and info["visib_fract"] >= self.min_visible
        ]
        return parts, *size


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
