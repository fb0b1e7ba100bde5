"""Detections, their file in BOP's format, and what evaluation needs to know of a detector."""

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
_SIZE_RATIO = 1.5  # beyond the jitter of scale in training


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections in one image."""

    boxes: Array  # float (N, 4): x, y, width, height in pixels from the top-left corner
    scores: Array  # float (N,)
    obj_ids: Array  # int (N,)
    masks: list[Rle] | None = None  # COCO run lengths, compressed or not
    time_s: float = -1.0  # for the whole image; BOP's -1 means unknown
    poses: Array | None = None  # float (N, 4, 4): camera from model, mm; NaN where there is none
    pose_scores: Array | None = None  # float (N,)

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))

    def select(self, which: Array) -> "Detections":
        """Return the detections picked by a boolean mask or by indices."""
        picks = np.arange(len(self))[which]
        masks = None if self.masks is None else [self.masks[index] for index in picks]
        arrays: Any = {k: v[picks] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, masks=masks, **arrays)

    def renumber(self, new_ids: Mapping[int, int]) -> "Detections":
        """Return a copy with new class ids. Classes that `new_ids` lacks are dropped."""
        kept = self.select(np.isin(self.obj_ids, list(new_ids)))
        obj_ids = np.array([new_ids[i] for i in kept.obj_ids.tolist()], np.int64)
        return replace(kept, obj_ids=obj_ids)


def write_detections(path: str | Path, found: Mapping[ImageKey, Detections]) -> None:
    """Write BOP's list of detections atomically."""
    write_atomically(Path(path), encode_detections(found))


def encode_detections(
    found: Mapping[ImageKey, Detections],
    files: Mapping[ImageKey, str] | None = None,
    classes: Mapping[int, str] | None = None,
) -> bytes:
    """Encode detections as BOP's list, at full precision so that the file scores the same.

    The names in `files` and `classes` let it be scored on a set that has other ids for them.
    """
    rows = []
    for key, one in found.items():
        for index, obj_id in enumerate(one.obj_ids.tolist()):
            row = {
                "scene_id": int(key[0]),
                "image_id": int(key[1]),
                "category_id": int(obj_id),
                "score": float(one.scores[index]),
                "bbox": one.boxes[index].tolist(),
                "time": one.time_s,
            }
            if one.masks is not None:
                row["segmentation"] = rle.compress(one.masks[index])
            if files:
                row["file_name"] = files[key]
            if classes:
                row["category_name"] = classes[obj_id]
            rows.append(json.dumps(row))
    return ("[" + ",\n".join(rows) + "]\n").encode()


def read_detections(path: str | Path) -> dict[ImageKey, Detections]:
    """Read BOP's list, or COCO's, which has no `scene_id`: that counts as scene 0."""
    entries = read_json(Path(path))
    return group_detections(entries, path, image_keys(entries, path))


def image_key(entry: dict[str, Any]) -> ImageKey:
    return whole(entry.get("scene_id", 0)), image_number(entry["image_id"])


def image_keys(entries: Any, path: object) -> list[ImageKey]:
    return _parse_each(image_key, entries, path)


def group_detections(entries: Any, path: object, keys: Sequence[Key]) -> dict[Key, Detections]:
    """Parse a file's entries and group them by `keys`, which has one key for each entry."""
    by_image = defaultdict(list)
    for key, row in zip(keys, _parse_each(_parse, entries, path), strict=True):
        by_image[key].append(row)
    return {key: _gather(rows) for key, rows in by_image.items()}


def _parse_each(parse: Callable[[dict[str, Any]], Key], entries: Any, path: object) -> list[Key]:
    with reading(path, EXPECTED):
        if not isinstance(entries, list):
            raise ValueError("the file does not hold a list")
    results = []
    for position, entry in enumerate(entries, 1):
        with reading(f"{path}, detection {position}", EXPECTED):
            results.append(parse(entry))
    return results


def _parse(entry: dict[str, Any]) -> tuple[Any, ...]:
    outline = entry.get("segmentation") or entry.get("poly")  # the corners of a rotated box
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


class ImageDetector(Protocol):
    """A callable from an RGB image to its detections, with its class names."""

    @property
    def classes(self) -> Mapping[int, str]: ...

    @property
    def info(self) -> Mapping[str, Any]:
        """The content of the model's `model.json`."""

    def __call__(self, rgb: Array, *depth_mm_and_camera: Any) -> Detections: ...


def detect_all(
    detector: ImageDetector, images: ImageSet, label: str, with_depth: bool = False
) -> list[Detections]:
    """Run the detector on every image, with a progress bar named `label`.

    `with_depth` also gives it each image's depth and camera, from which it fits poses.
    """
    return [
        detector(item.load(), *(item.depth_arguments() if with_depth else ()))
        for item in tqdm(images.items, label, leave=False, disable=None)
    ]


def size_advice(info: Mapping[str, Any], width: int, height: int) -> str | None:
    """Return what to do if an image is much larger or smaller than those a model was trained on."""
    trained = info["camera"]["width"], info["camera"]["height"]
    if 1 / _SIZE_RATIO < max(width, height) / max(trained) < _SIZE_RATIO:
        return None
    sizes_px = info["box_size_px"]
    return (
        f"{width} x {height}, but the model was trained on {trained[0]} x {trained[1]}, with parts "
        f"of {sizes_px['p5']:.0f} to {sizes_px['p95']:.0f} px. If yours are far from that, resize "
        "the photos, or generate at their size with camera.width and camera.height."
    )


def size_warnings(detector: ImageDetector, images: ImageSet) -> list[str]:
    """Warn of the images that `size_advice` has advice for."""
    advice = [text for i in images if (text := size_advice(detector.info, i.width, i.height))]
    return [f"{len(advice)} of {len(images)} images have a size such as {a}" for a in advice[:1]]


def tuned_fingerprints(info: Mapping[str, Any]) -> list[str]:
    """Return the fingerprints of the real photos that a model was trained or tuned on."""
    return [photo["fingerprint"] for photo in info.get("tuned_on", ())]


def refuse_tuned_photos(fingerprints: Sequence[str], images: ImageSet) -> None:
    """Raise an error if any image is a photo that the model was trained or tuned on."""
    if copies := find_copies(fingerprints, images):
        raise SimrealError(
            f"{len(copies)} of the {len(images)} photos to score in {images.path} are, or look "
            "just like, photos that the model learns from (real_train, unlabelled), that "
            "`calibrate` fitted its images to, or that decided its config in `ablate` or `adapt`: "
            f"{listing(item.name for item in copies)}. Take them out of real=, or train without "
            "them."
        )


def has_learnt(detector: ImageDetector, folder: Location) -> bool:
    """Return whether the detector was trained on this set, which may have grown or moved."""
    data, place = detector.info["data"], str(folder.resolve())
    same_place = data["path"] in (alias_of(place), place)
    return same_place or data.get("sha256") == ShardIndex(folder, "all").identity
