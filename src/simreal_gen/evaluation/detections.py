"""What a detector found, and BOP's file for it."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from tqdm import tqdm

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.aliases import alias_of
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import Location
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.core.storage.text import read_json
from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.real import masks as rle
from simreal_gen.datasets.real.fields import box, image_number, number, reading, whole
from simreal_gen.datasets.real.fingerprints import find_copies
from simreal_gen.datasets.real.formats.coco import stated_box
from simreal_gen.datasets.real.items import ImageSet, Rle
from simreal_gen.datasets.real.shapes import envelope

ImageKey = tuple[int, int]  # scene_id, image_id
Key = TypeVar("Key")
DETECTIONS_NAME = "detections.json"
RECORD_NAME = "images.json"  # beside the detections of `predict`: its images and classes
EXPECTED = "a list of {scene_id, image_id, category_id, score, bbox: [x, y, width, height]}"


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image."""

    boxes: Array  # float (N, 4): x, y, width, height in pixels from the top-left corner
    scores: Array  # float (N,)
    obj_ids: Array  # int (N,)
    masks: list[Rle] | None = None  # COCO run lengths, compressed or not
    time_s: float = -1.0  # for the whole image; BOP's -1 means unknown

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))

    def select(self, which: Array) -> "Detections":
        """The detections picked by a mask or by indices."""
        picks = np.arange(len(self))[which]
        masks = None if self.masks is None else [self.masks[index] for index in picks]
        return Detections(
            self.boxes[picks], self.scores[picks], self.obj_ids[picks], masks, self.time_s
        )

    def renumber(self, new_ids: Mapping[int, int]) -> "Detections":
        """With other class ids. Classes that `new_ids` lacks are dropped."""
        kept = self.select(np.isin(self.obj_ids, list(new_ids)))
        return replace(
            kept, obj_ids=np.array([new_ids[i] for i in kept.obj_ids.tolist()], np.int64)
        )


def write_detections(path: str | Path, found: Mapping[ImageKey, Detections]) -> None:
    """Write BOP's list, whole or not at all."""
    write_atomically(Path(path), encode_detections(found))


def encode_detections(
    found: Mapping[ImageKey, Detections],
    files: Mapping[ImageKey, str] | None = None,
    classes: Mapping[int, str] | None = None,
) -> bytes:
    """Values keep every digit, so that the file scores exactly as the detections did.

    With the names of `files` and `classes`, it also fits a set that has other ids for them.
    """
    rows = [
        json.dumps(
            row
            | ({"file_name": files[key]} if files else {})
            | ({"category_name": classes[row["category_id"]]} if classes else {})
        )
        for key, one in found.items()
        for row in _rows(key, one)
    ]
    return ("[" + ",\n".join(rows) + "]\n").encode()


def _rows(key: ImageKey, found: Detections) -> list[dict[str, Any]]:
    return [
        {
            "scene_id": int(key[0]),
            "image_id": int(key[1]),
            "category_id": int(found.obj_ids[index]),
            "score": float(found.scores[index]),
            "bbox": found.boxes[index].tolist(),
            "time": found.time_s,
            **({} if found.masks is None else {"segmentation": rle.compress(found.masks[index])}),
        }
        for index in range(len(found))
    ]


def read_detections(path: str | Path) -> dict[ImageKey, Detections]:
    """Read BOP's list, or COCO's, which has no `scene_id`: that counts as scene 0."""
    entries = read_json(Path(path))
    return group_detections(entries, path, image_keys(entries, path))


def image_key(entry: dict[str, Any]) -> ImageKey:
    return whole(entry.get("scene_id", 0)), image_number(entry["image_id"])


def image_keys(entries: Any, path: object) -> list[ImageKey]:
    return _each(image_key, entries, path)


def group_detections(entries: Any, path: object, keys: Sequence[Key]) -> dict[Key, Detections]:
    """The content of a file of detections, by the key that each has in `keys`."""
    by_image = defaultdict(list)
    for key, row in zip(keys, _each(_parse, entries, path), strict=True):
        by_image[key].append(row)
    return {key: _gather(rows) for key, rows in by_image.items()}


def _each(parse: Callable[[dict[str, Any]], Key], entries: Any, path: object) -> list[Key]:
    with reading(path, EXPECTED):
        if not isinstance(entries, list):
            raise ValueError("the file does not hold a list")
    results = []
    for position, entry in enumerate(entries, 1):
        with reading(f"{path}, detection {position}", EXPECTED):
            results.append(parse(entry))
    return results


def _parse(entry: dict[str, Any]) -> tuple[Any, ...]:
    outline = entry.get("segmentation") or entry.get("poly")  # the corners of a turned box
    mask = rle.compress(outline) if outline and isinstance(outline, dict) else None
    if entry.get("bbox") or not outline:
        xywh = box(stated_box(entry))
    elif mask:
        xywh = rle.mask_box(mask)
    else:
        values = [number(value) for ring in rle.polygons_of(outline) for value in ring]
        xywh = envelope(np.reshape(values, (-1, 2)))
    time_s = number(entry["time"]) if entry.get("time") is not None else -1.0
    return xywh, number(entry["score"]), whole(entry["category_id"]), mask, time_s


def _gather(rows: list[tuple[Any, ...]]) -> Detections:
    boxes, scores, obj_ids, masks, times = zip(*rows, strict=True)
    arrays = np.array(boxes), np.array(scores), np.array(obj_ids, np.int64)
    return Detections(*arrays, list(masks) if all(masks) else None, times[0])


# MERGED All that evaluation knows of a detector: its classes, and a call from image to detections.
_SIZE_RATIO = 1.5  # beyond the jitter of scale in training


class ImageDetector(Protocol):
    @property
    def classes(self) -> Mapping[int, str]: ...

    @property
    def info(self) -> Mapping[str, Any]:
        """As in `model.json`."""

    def __call__(self, rgb: Array) -> Detections: ...


def detect_all(detector: ImageDetector, images: ImageSet, label: str) -> list[Detections]:
    """Shows progress under `label` on a terminal."""
    return [detector(item.load()) for item in tqdm(images.items, label, leave=False, disable=None)]


def size_warnings(detector: ImageDetector, images: ImageSet) -> list[str]:
    """A phone's photos show parts many times larger than a model of small images knows them."""
    width, height = (detector.info["camera"][side] for side in ("width", "height"))
    others = [
        item
        for item in images
        if not 1 / _SIZE_RATIO < max(item.width, item.height) / max(width, height) < _SIZE_RATIO
    ]
    if not others:
        return []
    sizes_px = detector.info["box_size_px"]
    return [
        f"{len(others)} of {len(images)} images have a size such as {others[0].width} x "
        f"{others[0].height}, but the model learnt {width} x {height}, with parts of "
        f"{sizes_px['p5']:.0f} to {sizes_px['p95']:.0f} px. If yours are far from that, resize "
        "the photos, or generate at their size with camera.width and camera.height."
    ]


def tuned_fingerprints(info: Mapping[str, Any]) -> list[str]:
    """Of the real photos that a model has learnt, from its `model.json`."""
    return [photo["fingerprint"] for photo in info.get("tuned_on", ())]


def refuse_tuned_photos(fingerprints: Sequence[str], images: ImageSet) -> None:
    """A score on photos that a model has learnt says nothing about new ones."""
    if copies := find_copies(fingerprints, images):
        raise SimrealError(
            f"{len(copies)} of the {len(images)} photos to score in {images.path} are, or look "
            "just like, photos that the model learns from (real_train), that `calibrate` fitted "
            "its images to, or that decided its config in `ablate` or `adapt`: "
            f"{listing(item.name for item in copies)}. Take them out of real=, or train without "
            "them."
        )


def has_learnt(detector: ImageDetector, folder: Location) -> bool:
    """Whether this generated set is the detector's training set, which may have grown or moved."""
    data, place = detector.info["data"], str(folder.resolve())
    same_place = data["path"] in (alias_of(place), place)
    return same_place or data.get("sha256") == ShardIndex(folder, "all").identity
