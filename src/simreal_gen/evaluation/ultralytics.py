"""Ultralytics' `predictions.json`, which knows images by name and classes by their place."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import IMAGE_SUFFIXES
from simreal_gen.core.walk import folded
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.evaluation.detections import Detections, group_detections


def _stem(name: Any) -> str:
    """Ultralytics turns a stem of digits into a number, which loses its zeros."""
    path = PurePosixPath(folded(str(name)).replace("\\", "/"))
    stem = path.stem if path.suffix in IMAGE_SUFFIXES else path.name
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def names_images(entries: Any) -> bool:
    """Whether a file's `image_id` is the stem of an image's name."""
    if not isinstance(entries, list) or not entries:
        return False
    if not all(isinstance(e, dict) and "image_id" in e and "scene_id" not in e for e in entries):
        return False
    texts = (entry["image_id"] for entry in entries if isinstance(entry["image_id"], str))
    return any(not re.fullmatch(r"\s*[0-9]+(\.0*)?\s*", text) for text in texts) or all(
        "file_name" in entry and _stem(entry["file_name"]) == _stem(entry["image_id"])
        for entry in entries
    )


def align_by_name(
    entries: list[Any], images: ImageSet, source: object
) -> tuple[list[Detections], list[str]]:
    """The detections in the order of the set's images, and warnings about the rest."""
    found = group_detections(entries, source, lambda entry: _stem(entry["image_id"]))
    owners = defaultdict(list)
    for item in images:
        owners[_stem(item.name)].append(item.name)
    if twins := next((owners[stem] for stem in found if len(owners.get(stem, ())) > 1), None):
        raise SimrealError(
            f"{source} knows images by their stem, which {twins[0]} and {twins[1]} of "
            f"{images.path} share. Rename one, and predict again."
        )
    strays = sorted(found.keys() - owners.keys())
    if len(strays) == len(found):
        raise SimrealError(
            f"{source} is about other images than {images.path}: it has {strays[0]!r:.100}, and "
            f"the set has {images[0].name!r}. Name the split that was predicted."
        )
    warnings = [
        f"Left out the detections of {len(strays)} images that the set lacks, such as "
        f"{stray!r:.100}."
        for stray in strays[:1]
    ]
    return [found.get(_stem(item.name)) or Detections.empty() for item in images], warnings


def file_ids(
    entries: list[Any], used: Collection[int], classes: Mapping[int, str], are_places: bool
) -> tuple[dict[int, int], list[str]]:
    """Which of `classes` each `category_id` is, and a warning if the file leaves that open.

    Early versions count from 0. Later ones count from 1, and later still add `file_name`.
    """
    places = {
        obj_id if are_places else place: obj_id for place, obj_id in enumerate(sorted(classes))
    }
    first = 0 if 0 in used else 1
    is_plain = not first or "file_name" in entries[0] or max(used) > max(places, default=0)
    warning = (
        "The file's classes are taken to count from 1, as Ultralytics' do now. Its early versions "
        "count from 0, which class_map can state."
    )
    return {first + place: obj_id for place, obj_id in places.items()}, [] if is_plain else [
        warning
    ]
