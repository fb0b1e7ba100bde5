"""A set's samples, one checked shard at a time, and the parts that each shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from simreal_gen.core.files import sha256_of
from simreal_gen.core.storage import Location, local_copy
from simreal_gen.datasets.ground_truth import read_ground_truth
from simreal_gen.datasets.manifest import ShardEntry
from simreal_gen.datasets.reader import Sample, ShardError, read_shard
from simreal_gen.datasets.real.items import Rle
from simreal_gen.datasets.targets import BoxKind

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
