"""Reads a file of detections (BOP, COCO, Ultralytics, `predict`) and pairs it with a set."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.images import IMAGE_SUFFIXES
from simreal_gen.core.storage.text import read_json
from simreal_gen.core.storage.walk import folded
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import reading, whole
from simreal_gen.datasets.real.finder import shared_tail
from simreal_gen.datasets.real.formats.coco import class_names
from simreal_gen.datasets.real.items import ImageSet, Size
from simreal_gen.datasets.real.photos import Photo
from simreal_gen.evaluation.ap import box_ious
from simreal_gen.evaluation.detections import (
    DETECTIONS_NAME,
    EXPECTED,
    RECORD_NAME,
    Detections,
    ImageKey,
    group_detections,
    image_key,
    image_keys,
)
from simreal_gen.evaluation.turning import as_labelled

CLEAR_LEAD = 1.5  # the factor by which one reading of a file must fit the labels better
Stems = Literal["no", "perhaps", "yes"]
Entries = list[dict[str, Any]]


@dataclass(frozen=True)
class DetectionFile:
    """A file's detections, in the order of a labelled set's images."""

    found: list[Detections]  # in the order of the set's images, with the file's own class ids
    classes: dict[int, str]  # empty unless the file names them
    # Whether `image_id` is a file's stem, as in Ultralytics' files, and whether it can only be.
    stems: Stems
    has_file_names: bool
    warnings: list[str]


def read_detection_file(path: Path, images: ImageSet) -> DetectionFile:
    """Read detections and pair them with images: by name where there are names, else by id."""
    with reading(path, EXPECTED):
        entries, listed, classes = _unpack(read_json(path), path)
        if not classes and entries and all(entry.get("category_name") for entry in entries):
            classes = {whole(e["category_id"]): str(e["category_name"]) for e in entries}
        has_scenes = any("scene_id" in entry for entry in entries)
        has_file_names = all(entry.get("file_name") for entry in entries)
        ids = [str(entry.get("image_id", "")) for entry in entries]
        names = [str(e["file_name"]) for e in entries] if has_file_names else ids
    stems: Stems = "no"
    refs: Sequence[Any] = names
    pairs: Mapping[Any, int]
    warnings = []
    if has_file_names and not _should_pair_by_id(entries, [*listed] or names, images, path):
        pairs = _pair_by_name(dict.fromkeys([*listed, *names]), images, path)
        if not has_scenes and all(
            _is_stem(i, name) for i, name in set(zip(ids, names, strict=True))
        ):
            stems = "yes"
        absent = [images[i].name for i in sorted(set(range(len(images))) - set(pairs.values()))]
        if listed and absent:
            warnings.append(
                f"{len(absent)} of the set's images were not predicted, so their parts count as "
                f"missed: {listing(absent, 3)}."
            )
    elif texts := _text_ids(set(ids), images, has_scenes):
        refs, pairs, stems = ids, texts, "perhaps"
    elif not has_scenes and not all(re.fullmatch(r"\s*(-?[0-9]+(\.0*)?)?\s*", i) for i in ids):
        refs, pairs, stems = ids, _pair_by_name(dict.fromkeys(ids), images, path), "yes"
    else:
        refs = image_keys(entries, path)
        pairs = _pair_by_id(set(refs), images)
        if not has_scenes:
            pairs, stems = _ids_or_stems(group_detections(entries, path, refs), pairs, images, path)
    warnings += _unpaired_warnings(refs, pairs, images, path)
    found = _per_image(entries, refs, pairs, images, path)
    for ref, index in pairs.items():
        found[index] = as_labelled(found[index], listed.get(str(ref)), images[index])
    return DetectionFile(found, classes, stems, has_file_names, warnings)


def class_readings(
    used: Collection[int], classes: Mapping[int, str], are_indices: bool, is_certain: bool
) -> dict[str, dict[int, int]]:
    """Return the possible mappings from `category_id` to `classes`, likeliest first.

    Ultralytics writes a class's index in a list: early versions count from 0, later ones from 1,
    and on COCO itself it writes COCO's ids. Unless the file `is_certain` to be Ultralytics', ids
    come first.
    """
    indices = {
        obj_id if are_indices else index: obj_id for index, obj_id in enumerate(sorted(classes))
    }
    by_id = {"be the set's ids": {obj_id: obj_id for obj_id in classes}}
    counted = {
        f"count from {first}": {first + index: obj_id for index, obj_id in indices.items()}
        for first in ((0,) if 0 in used else (1, 0))
    }
    readings = counted | by_id if is_certain else by_id | counted
    distinct = {tuple(ids.items()): name for name, ids in reversed(readings.items())}
    possible = {
        name: ids
        for name, ids in readings.items()
        if name in distinct.values() and ids.keys() >= set(used)
    }
    return possible or dict([next(iter(readings.items()))])


def _unpack(content: Any, path: Path) -> tuple[Entries, dict[str, Size | None], dict[int, str]]:
    """Return the detections, all predicted images' sizes by name, and the detector's classes.

    A whole COCO file has these tables itself, and `predict` writes them beside its detections.
    """
    if isinstance(content, dict) and "images" in content:
        names = {str(image["id"]): str(image["file_name"]) for image in content["images"]}
        entries = [
            e | {"file_name": names.get(str(e["image_id"]), "?")} for e in content["annotations"]
        ]
        return entries, dict.fromkeys(names.values()), class_names(content)
    if not isinstance(content, list) or not all(isinstance(entry, dict) for entry in content):
        raise ValueError("the file does not hold a list of detections")
    with suppress(SimrealError, KeyError, TypeError, ValueError):  # there is no record of these
        record = read_json(path.with_name(RECORD_NAME))
        if path.name == DETECTIONS_NAME and record["command"] == "predict":
            files = {image_key(row): str(row["name"]) for row in record["images"]}
            entries = [{"file_name": files[image_key(entry)]} | entry for entry in content]
            sizes = {str(row["name"]): _size(row) for row in record["images"]}
            return entries, sizes, class_names({"categories": record["classes"]})
    return content, {}, {}


def _size(row: dict[str, Any]) -> Size | None:
    return (whole(row["width"]), whole(row["height"])) if "width" in row else None


def _should_pair_by_id(entries: Entries, names: list[str], images: ImageSet, path: Path) -> bool:
    """Return whether ids take priority over names: in BOP scenes, or frames without files."""
    if not all("scene_id" in entry for entry in entries):
        return False
    if images.layout in ("bop", "shards") and any(entry["scene_id"] for entry in entries):
        return True
    names = list(dict.fromkeys(names))
    has_files = images.layout != "shards" and any(
        _as_path(n).suffix in IMAGE_SUFFIXES for n in names
    )
    return not has_files and not _pair_by_name(names, images, path)


def _is_stem(image_id: str, name: str) -> bool:
    return _unpadded(_stem(_as_path(image_id))) == _unpadded(_stem(_as_path(name)))


def _text_ids(ids: set[str], images: ImageSet, has_scenes: bool) -> dict[str, int]:
    """Return the image index for each id that is a string id in the set's COCO file."""
    texts = {item.text_id: index for index, item in enumerate(images) if item.text_id}
    return {} if has_scenes else {text: texts[text] for text in ids & texts.keys()}


def _ids_or_stems(
    found: Mapping[Any, Detections],
    by_id: Mapping[Any, int],
    images: ImageSet,
    path: Path,
) -> tuple[Mapping[Any, int], Stems]:
    """Decide by box overlap whether numeric ids are COCO's ids or Ultralytics' file stems."""
    try:
        named = _pair_by_name([str(key[1]) for key in found], images, path)
    except SimrealError:  # stems repeat, so they cannot be meant
        named = {}
    by_stem = {(0, int(stem)): index for stem, index in named.items()}
    if not by_stem or by_stem == by_id:
        return by_id, "perhaps" if by_stem else "no"

    def overlap(pairs: Mapping[Any, int]) -> float:
        truths = ((found[key].boxes, images[index].labels) for key, index in pairs.items())
        return sum(box_ious(boxes, truth.boxes).max(0).sum() for boxes, truth in truths if truth)

    as_ids, as_stems = overlap(by_id), overlap(by_stem)
    is_clear = max(as_ids, as_stems) > CLEAR_LEAD * min(as_ids, as_stems)
    are_stems = as_stems > as_ids if is_clear else len(by_stem) > len(by_id)
    if not is_clear and len(by_stem) == len(by_id) and as_stems > as_ids:
        raise SimrealError(
            f"{path}: each image_id may be an id of {images.path} or the number in a file's name, "
            "and the boxes do not tell. Add file_name to each detection, or for ids scene_id: 0."
        )
    return (by_stem, "yes") if are_stems else (by_id, "no")


def _unpaired_warnings(
    refs: Sequence[Any], pairs: Mapping[Any, int], images: ImageSet, path: Path
) -> list[str]:
    if not (unpaired := sorted(set(refs) - pairs.keys())):
        return []
    if not pairs:
        keys = [item.key for item in images]
        own = (
            f"has {images[0].name!r}"
            if isinstance(unpaired[0], str)
            else f"has the (scene_id, image_id) {min(keys)} to {max(keys)}"
        )
        raise SimrealError(
            f"{path} is about other images than {images.path}: it has {unpaired[0]!r:.100}, and "
            f"the set {own}. Name the split that was predicted."
        )
    return [
        f"Left out the detections of {len(unpaired)} images that the set lacks, such as "
        f"{unpaired[0]!r:.100}."
    ]


def _per_image(
    entries: Entries, refs: Sequence[Any], pairs: Mapping[Any, int], images: ImageSet, path: Path
) -> list[Detections]:
    """Return the detections of each image of the set, with polygons turned into masks."""
    indices = [pairs.get(ref) for ref in refs]
    for entry, index in zip(entries, indices, strict=True) if images.has_masks else ():
        with reading(path, "polygons or run lengths in each segmentation"):
            if index is not None and (rings := masks.polygons_of(entry.get("segmentation"))):
                size = images[index].width, images[index].height
                entry["segmentation"] = masks.from_polygons(rings, *size)
    found = group_detections(entries, path, indices)
    return [found.get(index) or Detections.empty() for index in range(len(images))]


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(folded(name).replace("\\", "/"))


def _stem(path: PurePosixPath) -> str:
    return path.stem if path.suffix in IMAGE_SUFFIXES else path.name


def _unpadded(stem: str) -> str:
    """Strip the leading zeros of a numeric stem, as Ultralytics does."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _pair_by_id(keys: Collection[ImageKey], images: ImageSet) -> dict[ImageKey, int]:
    """Return the image index for each (scene_id, image_id) that the set has."""
    indices = {item.key: index for index, item in enumerate(images)}
    scenes, found_scenes = {key[0] for key in indices}, {key[0] for key in keys}
    # Outside BOP there are no scenes, so a file and a set need not agree on a number for none.
    if len(scenes) == len(found_scenes) == 1 and 0 in scenes | found_scenes:
        indices = {(min(found_scenes), image_id): index for (_, image_id), index in indices.items()}
    return {key: indices[key] for key in keys if key in indices}


def _pair_by_name(names: Collection[str], images: ImageSet, source: object) -> dict[str, int]:
    """Return the image index for each path, name or stem that the set has.

    Paths are compared from their end. Where `val/a.png` is among them, `train/b.png` is not the
    set's `val/b.png`.
    """
    paths = [
        _as_path(os.path.abspath(item.load.path) if isinstance(item.load, Photo) else item.name)
        for item in images
    ]
    by_stem: dict[str, list[int]] = defaultdict(list)
    for index, path in enumerate(paths):
        by_stem[_unpadded(_stem(path))].append(index)
    fits: dict[str, dict[int, tuple[int, bool]]] = defaultdict(dict)
    deepest: dict[PurePosixPath, int] = defaultdict(int)  # for each folder of the set
    for name in names:
        given = _as_path(name)
        for index in by_stem.get(_unpadded(_stem(given)), ()):
            path = paths[index]
            if _stem(path) == _stem(given) or given.name == _unpadded(_stem(path)):
                depth = shared_tail(given.parts[:-1], path.parts[:-1])
                fits[name][index] = depth, path.name == given.name
                deepest[path.parent] = max(deepest[path.parent], depth)
    claims: dict[int, dict[str, tuple[int, bool]]] = defaultdict(dict)
    for name, fit in fits.items():
        if fit := {i: f for i, f in fit.items() if f[0] == deepest[paths[i].parent]}:
            index, *twins = (i for i in fit if fit[i] == max(fit.values()))
            if twins:
                raise SimrealError(
                    f"{source} has {name!r:.100}, which {images[index].name} and "
                    f"{images[twins[0]].name} of {images.path} both fit. Rename one, or predict "
                    "on the folder above both."
                )
            claims[index][name] = fit[index]
    pairs = {}
    for index, claim in claims.items():
        name, *others = (n for n in claim if claim[n] == max(claim.values()))
        if others:
            raise SimrealError(
                f"{source} has {name!r:.100} and {others[0]!r:.100}, which both fit "
                f"{images[index].name} of {images.path}. Predict on the set's own images."
            )
        pairs[name] = index
    return pairs
