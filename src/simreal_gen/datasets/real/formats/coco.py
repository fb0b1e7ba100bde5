"""Reads COCO annotation files, including labelling tools' variants of the format."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from simreal_gen.core.arrays import evenly_spaced
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.text import head_of, read_json
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import (
    dragged_box,
    flag,
    image_number,
    number,
    numbers,
    reading,
    whole,
)
from simreal_gen.datasets.real.finder import (
    ImageFinder,
    labelled_size,
    refuse_duplicates,
    short_names,
)
from simreal_gen.datasets.real.formats.label_studio import is_label_studio
from simreal_gen.datasets.real.formats.labelme import is_labelme
from simreal_gen.datasets.real.items import (
    ImageItem,
    ImageLabels,
    ImageSet,
    Rle,
    Size,
    clip_boxes,
    make_labels,
)
from simreal_gen.datasets.real.photos import Photo
from simreal_gen.datasets.real.shapes import envelope, label_notes, rotated_box
from simreal_gen.datasets.real.splits import Purpose, label_file
from simreal_gen.datasets.real.unlisted import with_unlisted_photos

_EXPECTED = "COCO's images, annotations and categories"
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_", "labels_")
_DECODED = 20  # masks that show whether all crowds have holes or pieces
_PART_SIZED = 2  # times the area of a typical part's box


def _normalize(content: dict[str, Any], labels: bool) -> list[str]:
    """Rewrite a labelling tool's file in COCO's own terms, in place. Return notes."""
    entries = content.get("annotations") or []
    _number_images(content["images"], entries)
    _drop_parent_class(content, entries)
    notes = _drop_repeats(content) if _is_from_label_studio(content) else []
    if not labels:
        return notes
    if any("segments_info" in entry for entry in entries):
        raise ValueError("it is a panoptic file, with segments_info. Name the instances file")
    if any(image.get("not_exhaustive_category_ids") for image in content["images"]):
        raise ValueError("LVIS's not_exhaustive_category_ids are not read. Remove such images")
    for entry in filter(_is_from_cvat, entries):
        if entry["attributes"].get("rotation") and not entry.get("segmentation"):
            degrees = number(entry["attributes"]["rotation"])
            entry["bbox"] = rotated_box(dragged_box(entry["bbox"]), degrees, 0.5)
    if parts := _false_crowds(content, entries):
        for entry in parts:
            entry["iscrowd"] = 0
        notes.append(
            f"The file's writer marks run-length masks as crowds. These {len(parts)} count as "
            "single parts."
        )
    return notes


def stated_box(entry: dict[str, Any]) -> list[float]:
    """Return an entry's x, y, width and height, also from corners in Detectron2's `bbox_mode`."""
    mode, (x, y, third, fourth) = str(entry.get("bbox_mode", 1)), numbers(entry["bbox"], 4)
    if mode == "0" or mode.endswith("XYXY_ABS"):
        return [x, y, third - x, fourth - y]
    if mode != "1" and not mode.endswith("XYWH_ABS"):
        raise ValueError(f"the bbox_mode {mode:.40} is not read, only XYXY_ABS and XYWH_ABS are")
    return [x, y, third, fourth]


def _is_from_cvat(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("attributes"), dict) and "occluded" in entry["attributes"]


def _false_crowds(content: dict[str, Any], entries: list[Any]) -> list[Any]:
    """Return the single parts that have `iscrowd` only because their masks are run lengths.

    CVAT sets it on every brush mask, and supervision on every mask with a hole or in pieces. True
    crowds are rare, at most one for an image and class, and larger than one part.
    """
    crowds = [entry for entry in entries if flag(entry.get("iscrowd"))]
    coded = [entry for entry in entries if isinstance(entry.get("segmentation"), dict)]
    if brushed := [e for e in coded if flag(e.get("iscrowd")) and _is_from_cvat(e)]:
        return [e for e in brushed if not flag(e["attributes"].get("is_crowd"))]
    if not crowds or list(map(id, crowds)) != list(map(id, coded)):
        return []
    if not (others := [entry for entry in entries if not flag(entry.get("iscrowd"))]):
        return crowds
    groups = Counter((str(entry["image_id"]), str(entry["category_id"])) for entry in crowds)
    part_sized = _typical_area(crowds) <= _PART_SIZED * _typical_area(others)
    if part_sized and max(groups.values()) > 1:
        return crowds
    parents = {category.get("supercategory") for category in content.get("categories") or ()}
    picks = (crowds[index] for index in evenly_spaced(len(crowds), _DECODED))
    suspect = part_sized or parents == {"common-objects"}  # supervision's
    return crowds if suspect and all(map(_is_no_polygon, picks)) else []


def _typical_area(entries: list[Any]) -> float:
    boxes = [stated_box(entry) for entry in entries if entry.get("bbox")] or [[0.0] * 4]
    return float(np.median(np.abs(np.prod(np.array(boxes)[:, 2:], axis=1))))


def _is_no_polygon(entry: dict[str, Any]) -> bool:
    """Return whether a mask has a hole or several pieces, or is one pixel thin."""
    pixels = np.ascontiguousarray(masks.to_pixels(entry["segmentation"]), np.uint8)
    rings, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    pieces, _ = cv2.connectedComponents(pixels, connectivity=4)
    return len(rings) != 1 or len(rings[0]) < 3 or pieces > 2


def _drop_repeats(content: dict[str, Any]) -> list[str]:
    """Keep only the last entry of an image that Label Studio lists once per annotation."""
    last = {image["file_name"]: image for image in content["images"]}
    if not (dropped := {i["id"] for i in content["images"] if last[i["file_name"]] is not i}):
        return []
    content["images"] = list(last.values())
    content["annotations"] = [e for e in content["annotations"] if e["image_id"] not in dropped]
    return [f"Left out {len(dropped)} other annotations of the same images."]


def _number_images(images: list[Any], entries: list[Any]) -> None:
    """Replace text ids, as in files made for Ultralytics, by the images' indices."""
    try:
        for image in images:
            image_number(image["id"])
    except ValueError:
        if not any(isinstance(image["id"], str) for image in images):
            raise
        indices = {str(image["id"]): index for index, image in enumerate(images)}
        for image in images:
            image |= {"id": indices[str(image["id"])], "text_id": str(image["id"])}
        for entry in entries:
            entry["image_id"] = indices.get(str(entry["image_id"]), -1)


def _drop_parent_class(content: dict[str, Any], entries: list[Any]) -> None:
    """Remove the class 0 that Roboflow adds for the project itself."""
    parent, *rest = content.get("categories") or [{}]
    is_parent = rest and all(other.get("supercategory") == parent.get("name") for other in rest)
    is_roboflow = is_parent and (parent.get("id"), parent.get("supercategory")) == (0, "none")
    if is_roboflow and all(entry.get("category_id") != 0 for entry in entries):
        content["categories"] = rest


def _is_from_label_studio(content: dict[str, Any]) -> bool:
    info = content.get("info")
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def _turn_upright(entries: list[Any], stored: Size) -> Size:
    """Fit the polygons of a photo with an EXIF quarter turn to its upright size; return that.

    Label Studio states the stored size and scales polygons by it, but all was drawn upright.
    """
    upright = stored[1], stored[0]
    for entry in entries:
        if (outlines := entry.get("segmentation")) and isinstance(outlines, list):
            points = np.reshape([number(v) for v in outlines[0]], (-1, 2)) * upright / stored
            entry |= {"segmentation": [points.ravel().tolist()], "bbox": envelope(points)}
    return upright


def _may_be_coco(file: Path) -> bool:
    is_json = file.suffix.lower() == ".json" and file.is_file()
    return is_json and not is_labelme(file) and not is_label_studio(file)


def _looks_like_coco(file: Path) -> bool:
    if not _may_be_coco(file) or _is_for_another_task(file):
        return False
    if not (head := head_of(file)):  # a failed export
        return any(word in file.name.lower() for word in ("annotations", "instances", "coco"))
    marks = ('"images"', '"annotations"', '"categories"', '"file_name"')
    return sum(mark in head for mark in marks) >= 2 or (
        '"category_id"' in head and marks[1] in head
    )


def _is_for_another_task(file: Path) -> bool:
    """Return whether a file is like `captions_val.json` beside `instances_val.json`."""
    twins = (file.name.replace(task, "instances_", 1) for task in _OTHER_TASKS)
    return any(twin != file.name and file.with_name(twin).exists() for twin in twins)


def find_coco_file(path: Path, purpose: Purpose, depth: int = 1) -> tuple[Path, list[str]] | None:
    """Find the annotation file that a path stands for, with a note if there are others."""
    if path.is_file():
        return (path, []) if _may_be_coco(path) else None
    return label_file(path, _looks_like_coco, purpose, depth)


def read_coco(
    path: Path, file: Path, notes: list[str], labels: bool | None, purpose: Purpose
) -> ImageSet:
    file = file.absolute()
    takes_all = labels is False and path.is_dir() and not notes  # which tell of other splits' files
    content = read_json(file)
    with reading(file, _EXPECTED):
        if not isinstance(content, dict):
            raise ValueError("the file does not hold an object")
        notes += _normalize(content, labels is not False)
        classes = class_names(content)
        images = {image_number(image["id"]): image for image in content["images"]}
        if len(images) != len(content["images"]) or not images:
            raise ValueError("image ids repeat" if images else "it lists no images")
        labelled = bool(labels or (labels is None and content.get("annotations")))
        by_image = _group(content["annotations"], images, notes) if labelled else {}
    finder, items, sources = _finder(path, file), [], []
    outlines: list[list[Any]] = []
    for image_id, image in sorted(images.items()):
        with reading(f"{file}, image {image_id}", _EXPECTED):
            source = finder.find(str(image["file_name"]), file)
            size, upright = labelled_size(source, image.get("width"), image.get("height"))
            entries = by_image.get(image_id, [])
            if not upright and _is_from_label_studio(content):
                size, upright = _turn_upright(entries, size), True
            found, shapes = _labels(entries, *size) if labelled else (None, [])
            scene_id = whole(image.get("scene_id", 0))
            text_id = str(image.get("text_id", "")) or None
        load = Photo(source, upright)
        items.append(ImageItem(scene_id, image_id, "", *size, load, found, text_id=text_id))
        sources.append(source)
        outlines.append(shapes)
    if labelled:
        refuse_duplicates(
            zip(sources, (f"image {i.image_id} of {file}" for i in items), strict=True)
        )
    outlined = [bool(outline) for shapes in outlines for outline in shapes]
    empty, with_masks = [], outlined and all(outlined)
    for index, (item, name) in enumerate(zip(items, short_names(sources), strict=True)):
        load_masks = partial(_load_masks, file, outlines[index], item.width, item.height)
        items[index] = replace(item, name=name, load_masks=load_masks if with_masks else None)
        empty += [name] * (len(by_image.get(item.image_id, ())) - len(outlines[index]))
    notes += label_notes(empty, outlined)
    used = {int(i) for item in items if item.labels is not None for i in item.labels.obj_ids}
    with reading(file, _EXPECTED):
        classes = _with_unlisted(classes, used, notes, purpose)
    result = ImageSet(path, "coco", items, classes, notes=notes)
    return with_unlisted_photos(result, file, sources, purpose) if takes_all else result


def class_names(content: dict[str, Any]) -> dict[int, str]:
    """Return names by id from a COCO file's `categories`."""
    classes: dict[int, str] = {}
    for category in content.get("categories") or ():
        obj_id, name = whole(category["id"]), category.get("name")
        name = ("" if name is None else str(name).strip()) or str(obj_id)
        if classes.setdefault(obj_id, name) != name:
            raise ValueError(f"category {obj_id} is both {classes[obj_id]!r} and {name!r}")
    return classes


def _with_unlisted(
    classes: dict[int, str], used: set[int], notes: list[str], purpose: Purpose
) -> dict[int, str]:
    """Add the ids that `categories` lacks. In scoring, the detections show if all are shifted."""
    if classes and (unlisted := sorted(used - classes.keys())):
        problem = f"categories lacks the category_id {listing(map(str, unlisted))}"
        if any({obj_id + step for obj_id in used} <= classes.keys() for step in (-1, 1)):
            problem += ": one of the two seems to count from 0, the other from 1"
            if purpose == "learn":
                raise ValueError(problem)
        notes.append(f"The file's {problem}. Its number stands for its name.")
    return dict(sorted(({obj_id: str(obj_id) for obj_id in used} | classes).items()))


def _group(entries: Any, images: dict[int, Any], notes: list[str]) -> dict[int, list[Any]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[image_number(entry["image_id"])].append(entry)
    if groups and not groups.keys() & images.keys():
        raise ValueError("no annotation has the image_id of an image that the file lists")
    if orphans := sum(len(group) for image_id, group in groups.items() if image_id not in images):
        notes.append(f"Left out {orphans} annotations of images that the file does not list.")
    return {image_id: group for image_id, group in groups.items() if image_id in images}


def _finder(path: Path, file: Path) -> ImageFinder:
    here = file.parent
    root = here.parent if here.name.lower() in ("annotations", "labels") else here
    split = file.stem.removeprefix("instances_")
    subs = split, f"images/{split}", "", "images", "data"
    folders = [base / sub for base in dict.fromkeys([here, root]) for sub in subs]
    return ImageFinder(root, folders, path)


def _outline(entry: dict[str, Any]) -> Any:
    """Return an entry's run lengths or polygons. A plain box has null, [], [[]] or `isbbox`."""
    outline = None if flag(entry.get("isbbox")) else entry.get("segmentation")
    return outline if isinstance(outline, dict) else masks.polygons_of(outline)


def _load_masks(file: Path, outlines: list[Any], width: int, height: int) -> list[Rle]:
    with reading(file, "polygons or run lengths in each segmentation"):
        return [masks.from_segmentation(outline, width, height) for outline in outlines]


def _box(entry: dict[str, Any], outline: Any, width: int, height: int) -> list[float]:
    """Return an entry's box, or its mask's where a tool left the box out, empty or at zero."""
    if outline and not any(entry.get("bbox") or ()):
        return masks.mask_box(masks.from_segmentation(outline, width, height))
    return dragged_box(stated_box(entry))


def _labels(entries: list[Any], width: int, height: int) -> tuple[ImageLabels, list[Any]]:
    outlines = [_outline(entry) for entry in entries]
    drawn = [_box(e, outline, width, height) for e, outline in zip(entries, outlines, strict=True)]
    boxes = clip_boxes(drawn, width, height)
    areas = np.abs([number(entry.get("area") or 0) for entry in entries])  # signed, for some tools
    has_visibility = bool(entries) and all("visib_fract" in entry for entry in entries)
    labels = make_labels(
        boxes,
        [whole(entry["category_id"]) for entry in entries],
        areas=np.where(areas > 0, areas, boxes[:, 2] * boxes[:, 3]),
        stored_boxes=np.reshape(drawn, (-1, 4)),
        crowd=[flag(entry.get("iscrowd")) for entry in entries],
        ignore=[flag(entry.get("ignore")) or flag(entry.get("difficult")) for entry in entries],
        visib_fract=[number(entry["visib_fract"]) for entry in entries] if has_visibility else None,
    )
    kept = np.flatnonzero(boxes[:, 2:].min(axis=1) > 0)
    return labels.select(kept), [outlines[index] for index in kept]
