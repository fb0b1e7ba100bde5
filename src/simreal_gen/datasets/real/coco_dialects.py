"""Where labelling tools' COCO files mean something else than COCO's own would."""

from collections import Counter
from typing import Any

import cv2
import numpy as np

from simreal_gen.core.picks import evenly_spaced
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import dragged_box, flag, image_number, number, numbers
from simreal_gen.datasets.real.shapes import Size, envelope, turned_box

_DECODED = 20  # masks that show whether all crowds have holes or pieces
_PART_SIZED = 2  # times the area of a typical part's box


def mend(content: dict[str, Any], labels: bool) -> list[str]:
    """Rewrite a file's content in COCO's own terms. Returns notes for the user."""
    entries = content.get("annotations") or []
    _number_images(content["images"], entries)
    _drop_parent_class(content, entries)
    notes = _drop_repeats(content) if is_from_label_studio(content) else []
    if not labels:
        return notes
    if any("segments_info" in entry for entry in entries):
        raise ValueError("it is a panoptic file, with segments_info. Name the instances file")
    if any(image.get("not_exhaustive_category_ids") for image in content["images"]):
        raise ValueError("LVIS's not_exhaustive_category_ids are not read. Remove such images")
    for entry in filter(_is_from_cvat, entries):
        if entry["attributes"].get("rotation") and not entry.get("segmentation"):
            degrees = number(entry["attributes"]["rotation"])
            entry["bbox"] = turned_box(dragged_box(entry["bbox"]), degrees, 0.5)
    if parts := _false_crowds(content, entries):
        for entry in parts:
            entry["iscrowd"] = 0
        notes.append(
            f"The file's writer marks run-length masks as crowds. These {len(parts)} count as "
            "single parts."
        )
    return notes


def stated_box(entry: dict[str, Any]) -> list[float]:
    """x, y, width and height, also where Detectron2's `bbox_mode` says that these are corners."""
    mode, (x, y, third, fourth) = str(entry.get("bbox_mode", 1)), numbers(entry["bbox"], 4)
    if mode == "0" or mode.endswith("XYXY_ABS"):
        return [x, y, third - x, fourth - y]
    if mode != "1" and not mode.endswith("XYWH_ABS"):
        raise ValueError(f"the bbox_mode {mode:.40} is not read, only XYXY_ABS and XYWH_ABS are")
    return [x, y, third, fourth]


def _is_from_cvat(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("attributes"), dict) and "occluded" in entry["attributes"]


def _false_crowds(content: dict[str, Any], entries: list[Any]) -> list[Any]:
    """The single parts that have `iscrowd` only because COCO ties run lengths to that flag.

    CVAT sets it on every brush mask, and supervision on every mask with a hole or in pieces.
    True crowds are rare, at most one for an image and class, and larger than one part.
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
    """Whether a mask has a hole or several pieces, or is one pixel thin."""
    pixels = np.ascontiguousarray(masks.to_pixels(entry["segmentation"]), np.uint8)
    rings, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    pieces, _ = cv2.connectedComponents(pixels, connectivity=4)
    return len(rings) != 1 or len(rings[0]) < 3 or pieces > 2


def _drop_repeats(content: dict[str, Any]) -> list[str]:
    """Label Studio lists an image once for each of its annotations. The last one stays."""
    last = {image["file_name"]: image for image in content["images"]}
    if not (dropped := {i["id"] for i in content["images"] if last[i["file_name"]] is not i}):
        return []
    content["images"] = list(last.values())
    content["annotations"] = [e for e in content["annotations"] if e["image_id"] not in dropped]
    return [f"Left out {len(dropped)} other annotations of the same images."]


def _number_images(images: list[Any], entries: list[Any]) -> None:
    """Files made for Ultralytics use names as ids. They become places in the list."""
    try:
        for image in images:
            image_number(image["id"])
    except ValueError:
        if not any(isinstance(image["id"], str) for image in images):
            raise
        places = {str(image["id"]): place for place, image in enumerate(images)}
        for image in images:
            image |= {"id": places[str(image["id"])], "text_id": str(image["id"])}
        for entry in entries:
            entry["image_id"] = places.get(str(entry["image_id"]), -1)


def _drop_parent_class(content: dict[str, Any], entries: list[Any]) -> None:
    """Roboflow lists the project itself as class 0."""
    parent, *rest = content.get("categories") or [{}]
    is_parent = rest and all(other.get("supercategory") == parent.get("name") for other in rest)
    is_roboflow = is_parent and (parent.get("id"), parent.get("supercategory")) == (0, "none")
    if is_roboflow and all(entry.get("category_id") != 0 for entry in entries):
        content["categories"] = rest


def is_from_label_studio(content: dict[str, Any]) -> bool:
    info = content.get("info")
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def turn_upright(entries: list[Any], stored: Size) -> Size:
    """The upright size of a photo with an EXIF quarter turn, whose polygons are fitted to it.

    Label Studio states the stored size and scales polygons by it, but all was drawn upright.
    """
    upright = stored[1], stored[0]
    for entry in entries:
        if (outlines := entry.get("segmentation")) and isinstance(outlines, list):
            points = np.reshape([number(v) for v in outlines[0]], (-1, 2)) * upright / stored
            entry |= {"segmentation": [points.ravel().tolist()], "bbox": envelope(points)}
    return upright
