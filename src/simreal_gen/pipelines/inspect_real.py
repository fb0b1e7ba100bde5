"""`inspect real=`: the layout, classes and sizes of a set of photos, with some of them labelled."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import is_image
from simreal_gen.core.phrases import listing
from simreal_gen.core.walk import walk_files
from simreal_gen.datasets.image_set import ImageItem, ImageSet, open_image_set
from simreal_gen.datasets.real.items import Rle
from simreal_gen.datasets.real.masks import to_pixels
from simreal_gen.datasets.real.photos import photo_item
from simreal_gen.reports.inspection import Card, Inspection
from simreal_gen.reports.overlays import class_color, draw_boxes, draw_masks
from simreal_gen.reports.page import image_uri

_LONGEST_SIDE_PX = 640
_TINY_PX = 4
_MOST_MASKS = 300  # drawn on one image


def inspect_real(source: str, shown: int) -> tuple[Inspection, dict[int, str]]:
    """The findings and the classes. Only the images that are shown are decoded."""
    found = Inspection(source)
    images = _open(source, found)
    found.notes += images.notes
    found.figures = {"image" + "s" * (len(images) != 1): f"{len(images):,}"}
    sizes = Counter(f"{item.width} x {item.height}" for item in images)
    listed = listing((f"{size} ({count:,})" for size, count in sizes.most_common()), 5)
    found.notes.append(f"Read as: {images.layout}. Sizes in pixels: {listed or 'none'}.")
    if lens := next((item.intrinsics for item in images if item.intrinsics), None):
        found.notes.append(
            f"Camera: fx {lens.fx:.1f}, fy {lens.fy:.1f}, cx {lens.cx:.1f}, cy {lens.cy:.1f}."
        )
    if images.labels:
        _count_labels(images, found)
    elif not found.errors:
        found.warnings.append("no labels were found, so these photos cannot be scored.")
    cards = []
    for item in images.spread(shown):
        try:
            cards.append(_card(item, images.classes))
        except SimrealError as error:
            found.errors.append(str(error))
    found.galleries = {f"{len(cards):,} of the images": cards}
    return found, dict(images.classes)


def _open(source: str, found: Inspection) -> ImageSet:
    """As much as can be read: with labels, without them, or at last image by image."""
    try:
        return open_image_set(source, None)
    except SimrealError as error:
        first = error
    found.errors.append(str(first))
    with suppress(SimrealError):
        return open_image_set(source, False)
    root, items = Path(source).expanduser(), list[ImageItem]()
    for file in filter(is_image, walk_files(root) if root.is_dir() else []):
        try:
            items.append(photo_item(file, root, len(items)))
        except SimrealError as error:
            found.errors += [] if str(error) in found.errors else [str(error)]
    if not items:
        raise first
    return ImageSet(root, "images", items, notes=["Until that is mended, no labels are shown."])


def _count_labels(images: ImageSet, found: Inspection) -> None:
    labels = images.labels
    ids, ignored = (
        np.concatenate([getattr(x, key) for x in labels]) for key in ("obj_ids", "ignore")
    )
    boxes = np.concatenate([each.boxes for each in labels])
    in_images = Counter(obj_id for each in labels for obj_id in set(each.obj_ids.tolist()))
    for obj_id in sorted({*images.classes, *in_images}):
        own = ids == obj_id
        typical = "{:.0f} x {:.0f}".format(*np.median(boxes[own, 2:], axis=0)) if own.any() else ""
        row = {"Id": str(obj_id), "Name": images.classes.get(obj_id, "?")}
        row |= {"Instances": f"{own.sum():,}", "Ignored": f"{ignored[own].sum():,}"}
        found.rows.append(row | {"Images": f"{in_images[obj_id]:,}", "Median box, px": typical})
    found.figures |= {"class" + "es" * (len(found.rows) != 1): f"{len(found.rows):,}"}
    found.figures |= {"instance" + "s" * (len(ids) != 1): f"{len(ids):,}"}
    empty = sum(not len(each) for each in labels)
    kinds = "boxes and masks" if images.has_masks else "boxes"
    found.notes.append(f"Labels: {kinds}. Images with no objects: {empty:,}.")
    if unseen := [name for obj_id, name in images.classes.items() if not in_images[obj_id]]:
        found.warnings.append(f"no image has a label of: {listing(unseen, 5)}.")
    checks = {
        f"boxes under {_TINY_PX} px or outside the image": _has_tiny_boxes,
        "the same box twice": _has_twin_boxes,
    }
    for fault, check in checks.items():
        if names := [
            i.name for i in images if i.labels and check(i.labels.boxes[~i.labels.ignore])
        ]:
            found.warnings.append(f"{fault}, in {len(names):,} of the images: {listing(names, 5)}.")


def _has_tiny_boxes(boxes: Array) -> bool:
    return bool((boxes[:, 2:] < _TINY_PX).any())


def _has_twin_boxes(boxes: Array) -> bool:
    return len(set(map(tuple, boxes.tolist()))) < len(boxes)


def _card(item: ImageItem, classes: dict[int, str]) -> Card:
    scale = _LONGEST_SIDE_PX / max(item.width, item.height)
    size = [max(round(side * scale), 1) for side in (item.width, item.height)]
    picture = cv2.resize(item.load(), size, interpolation=cv2.INTER_AREA)
    facts = {"Pixels": f"{item.width} x {item.height}"}
    if item.labels is not None:
        ids = item.labels.obj_ids.tolist()
        names, colors = [classes.get(n, str(n)) for n in ids], [class_color(n) for n in ids]
        if item.load_masks is not None:
            masks = [_mask(runs, size) for runs in item.load_masks()[:_MOST_MASKS]]
            picture = draw_masks(picture, masks, colors)
        # OpenCV's font has no accents, so the picture has ids where a name needs them.
        tags = [name if name.isascii() else str(n) for name, n in zip(names, ids, strict=True)]
        picture = draw_boxes(picture, item.labels.boxes * scale, tags, colors)
        counts = Counter(names).items()
        facts["Labels"] = ", ".join(f"{count} x {name}" for name, count in counts) or "no objects"
    return Card(item.name, image_uri(picture), facts)


def _mask(runs: Rle, size: list[int]) -> Array:
    return cv2.resize(to_pixels(runs).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
