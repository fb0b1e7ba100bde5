"""COCO's annotation file, given itself or by a folder that holds it."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.text import head_of, read_json
from simreal_gen.datasets.real import coco_dialects, masks
from simreal_gen.datasets.real.bit_depth import Photo
from simreal_gen.datasets.real.fields import box, flag, number, reading, whole
from simreal_gen.datasets.real.finder import ImageFinder, labelled_size
from simreal_gen.datasets.real.items import (
    ImageItem,
    ImageSet,
    Labels,
    Rle,
    clip_boxes,
    make_labels,
)
from simreal_gen.datasets.real.label_studio import is_label_studio
from simreal_gen.datasets.real.splits import Purpose, label_file

_EXPECTED = "COCO's images, annotations and categories"
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_")


def _looks_like_coco(file: Path) -> bool:
    if file.suffix.lower() != ".json" or not file.is_file() or is_label_studio(file):
        return False
    if not (head := head_of(file)):  # a failed export
        return any(word in file.name.lower() for word in ("annotations", "instances", "coco"))
    marks = ('"images"', '"annotations"', '"categories"', '"file_name"')
    return sum(mark in head for mark in marks) >= 2 or (
        '"category_id"' in head and marks[1] in head
    )


def _is_for_detection(file: Path) -> bool:
    return not file.name.startswith(_OTHER_TASKS) and _looks_like_coco(file)


def find_coco_file(path: Path, purpose: Purpose, depth: int = 1) -> tuple[Path, list[str]] | None:
    """The annotation file that a path stands for, and a note if there are others."""
    if path.is_file():
        return (path, []) if path.suffix.lower() == ".json" and not is_label_studio(path) else None
    found = label_file(path, _is_for_detection, purpose, depth)
    return found or label_file(path, _looks_like_coco, purpose, depth)


def read_coco(path: Path, file: Path, notes: list[str], labels: bool | None) -> ImageSet:
    file = file.absolute()
    content = read_json(file)
    with reading(file, _EXPECTED):
        if not isinstance(content, dict):
            raise ValueError("the file does not hold an object")
        notes += coco_dialects.mend(content)
        classes = {whole(c["id"]): _class_name(c) for c in content.get("categories", [])}
        images = {whole(image["id"]): image for image in content["images"]}
        if len(images) != len(content["images"]) or not images:
            raise ValueError("image ids repeat" if images else "it lists no images")
        labelled = bool(labels or (labels is None and content.get("annotations")))
        by_image = _group(content["annotations"], images, notes) if labelled else {}
        with_masks = bool(by_image) and all(
            _has_outline(entry) for entries in by_image.values() for entry in entries
        )
    finder = _finder(file)
    items = []
    for image_id, image in sorted(images.items()):
        with reading(f"{file}, image {image_id}", _EXPECTED):
            source = finder.find(str(image["file_name"]), file)
            size, upright = labelled_size(source, image.get("width"), image.get("height"))
            entries = by_image.get(image_id, [])
            if not upright and coco_dialects.is_from_label_studio(content):
                size, upright = coco_dialects.turn_upright(entries, size), True
            found, outlines = _labels(entries, *size) if labelled else (None, [])
            scene_id = whole(image.get("scene_id", 0))
        load_masks = partial(_load_masks, file, outlines, *size) if with_masks else None
        load = Photo(source, upright)
        items.append(ImageItem(scene_id, image_id, source.name, *size, load, found, load_masks))
    used = {int(i) for item in items if item.labels is not None for i in item.labels.obj_ids}
    classes = {obj_id: str(obj_id) for obj_id in used} | classes
    return ImageSet(path, "coco", items, dict(sorted(classes.items())), notes=notes)


def _class_name(category: dict[str, Any]) -> str:
    name = category.get("name")
    return ("" if name is None else str(name).strip()) or str(category["id"])


def _group(entries: Any, images: dict[int, Any], notes: list[str]) -> dict[int, list[Any]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[whole(entry["image_id"])].append(entry)
    if orphans := sum(len(group) for image_id, group in groups.items() if image_id not in images):
        notes.append(f"Left out {orphans} annotations of images that the file does not list.")
    return {image_id: group for image_id, group in groups.items() if image_id in images}


def _finder(file: Path) -> ImageFinder:
    here = file.parent
    root = here.parent if here.name.lower() in ("annotations", "labels") else here
    split = file.stem.removeprefix("instances_")
    subs = split, f"images/{split}", "", "images"
    return ImageFinder(root, [base / sub for base in dict.fromkeys([here, root]) for sub in subs])


def _has_outline(entry: dict[str, Any]) -> bool:
    """For a plain box, tools write null, [] or [[]]."""
    return any(entry.get("segmentation") or ())


def _mask(outline: Any, width: int, height: int) -> Rle:
    if not isinstance(outline, dict):
        polygons = outline if isinstance(outline[0], list) else [outline]
        return masks.from_polygons(polygons, width, height)
    mask = masks.compress(outline)
    if mask["size"] != [height, width]:
        raise ValueError(f"a mask's size {mask['size']} is not its image's [{height}, {width}]")
    return mask


def _load_masks(file: Path, outlines: list[Any], width: int, height: int) -> list[Rle]:
    with reading(file, "polygons or run lengths in each segmentation"):
        return [_mask(outline, width, height) for outline in outlines]


def _labels(entries: list[Any], width: int, height: int) -> tuple[Labels, list[Any]]:
    drawn = [
        box(e["bbox"])
        if e.get("bbox") or not _has_outline(e)
        else masks.mask_box(_mask(e["segmentation"], width, height))
        for e in entries
    ]
    boxes = clip_boxes(drawn, width, height)
    has_visibility = bool(entries) and all("visib_fract" in entry for entry in entries)
    labels = make_labels(
        boxes,
        [whole(entry["category_id"]) for entry in entries],
        areas=[number(e.get("area") or b[2] * b[3]) for e, b in zip(entries, boxes, strict=True)],
        stored_boxes=np.reshape(drawn, (-1, 4)),
        crowd=[flag(entry.get("iscrowd")) for entry in entries],
        ignore=[flag(entry.get("ignore")) for entry in entries],
        visib_fract=[number(entry["visib_fract"]) for entry in entries] if has_visibility else None,
    )
    kept = boxes[:, 2:].min(axis=1) > 0
    outlines = [e.get("segmentation") for e, keep in zip(entries, kept, strict=True) if keep]
    return labels.select(kept), outlines
