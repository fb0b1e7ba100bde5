"""All that evaluation knows of a detector: its classes, and a call from image to detections."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tqdm import tqdm

from simreal_gen.core.aliases import alias_of
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import Location
from simreal_gen.datasets.fingerprints import find_copies
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.shard_index import ShardIndex
from simreal_gen.evaluation.detections import Detections

_SIZE_RATIO = 1.5  # beyond the jitter of scale in training


class Detector(Protocol):
    @property
    def classes(self) -> Mapping[int, str]: ...

    @property
    def info(self) -> Mapping[str, Any]:
        """As in `model.json`."""

    def __call__(self, rgb: Array) -> Detections: ...


def detect_all(detector: Detector, images: ImageSet, label: str) -> list[Detections]:
    """Shows progress under `label` on a terminal."""
    return [detector(item.load()) for item in tqdm(images.items, label, leave=False, disable=None)]


def size_warnings(detector: Detector, images: ImageSet) -> list[str]:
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


def has_learnt(detector: Detector, folder: Location) -> bool:
    """Whether this generated set is the detector's training set, which may have grown or moved."""
    data, place = detector.info["data"], str(folder.resolve())
    same_place = data["path"] in (alias_of(place), place)
    return same_place or data.get("sha256") == ShardIndex(folder, "all").identity
