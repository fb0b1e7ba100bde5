"""Where labelling tools' COCO files mean something else than COCO's own would."""

from typing import Any

import numpy as np

from simreal_gen.datasets.real.fields import box, flag, number, whole
from simreal_gen.datasets.real.shapes import Size, envelope, turned_box


def mend(content: dict[str, Any]) -> list[str]:
    """Rewrite a file's content in COCO's own terms. Returns notes for the user."""
    entries = content.get("annotations") or []
    _number_images(content["images"], entries)
    _drop_parent_class(content, entries)
    masks = 0
    for entry in entries:
        attributes = entry.get("attributes")
        if not isinstance(attributes, dict) or "occluded" not in attributes:  # not from CVAT
            continue
        if flag(entry.get("iscrowd")) and isinstance(entry.get("segmentation"), dict):
            entry["iscrowd"] = 0
            masks += 1
        if attributes.get("rotation") and not entry.get("segmentation"):
            entry["bbox"] = turned_box(box(entry["bbox"]), number(attributes["rotation"]), 0.5)
    note = f"CVAT marks every brush mask as a crowd. These {masks} count as single parts."
    return [note] if masks else []


def _number_images(images: list[Any], entries: list[Any]) -> None:
    """Files made for Ultralytics use names as ids. They become places in the list."""
    try:
        for image in images:
            whole(image["id"])
    except ValueError:
        if not any(isinstance(image["id"], str) for image in images):
            raise
        places = {str(image["id"]): place for place, image in enumerate(images)}
        for image in images:
            image["id"] = places[str(image["id"])]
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
