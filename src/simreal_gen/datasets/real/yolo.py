"""YOLO's text files: one for each image, with a box or a polygon on each line."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import read_text, read_yaml
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import box, number, reading, whole
from simreal_gen.datasets.real.items import ImageItem, ImageSet, Rle, clip_boxes, make_labels
from simreal_gen.datasets.real.photos import (
    children,
    is_image,
    number_images,
    photo_item,
    walk_files,
)
from simreal_gen.datasets.real.splits import split_rank

_LINE = "a class id from 0, then centre x, centre y, width and height (or a polygon) from 0 to 1"
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
Row = tuple[int, list[float]]


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find_yolo_pairs(path: Path) -> list[tuple[Path, Path | None]]:
    """Each image below `path` with its label file. Empty if no image has one."""
    root = Path(os.path.abspath(path if path.is_dir() else path.parent))
    listings: dict[Path, dict[str, Path]] = {}

    def entry(folder: Path, name: str) -> Path | None:
        if folder not in listings:
            listings[folder] = {child.name.casefold(): child for child in children(folder)}
        return listings[folder].get(name.casefold())

    def label_file(image: Path) -> Path | None:
        images = next((up for up in image.parents if up.name.lower() == "images"), image.parent)
        labels, name = entry(images.parent, "labels"), image.stem + ".txt"
        mirrored = labels and entry(labels / image.parent.relative_to(images), name)
        return mirrored or entry(image.parent, name)

    pairs = [(image, label_file(image)) for image in walk_files(root) if is_image(image)]
    return pairs if any(label for _, label in pairs) else []


def read_yolo(path: Path, pairs: list[tuple[Path, Path | None]], labels: bool | None) -> ImageSet:
    """Read the labelled split that comes first: test, validation, then the rest."""
    root, notes = Path(os.path.abspath(path if path.is_dir() else path.parent)), []
    ranks = [split_rank(image.parent.relative_to(root).as_posix()) for image, _ in pairs]
    best = min(rank for rank, (_, label) in zip(ranks, pairs, strict=True) if label)
    pairs = [pair for pair, rank in zip(pairs, ranks, strict=True) if rank == best]
    if len(pairs) < len(ranks):
        notes.append(f"Took the split in {pairs[0][0].parent}; name a folder for another.")
    ids = number_images([image for image, _ in pairs])
    items = [photo_item(image, root, i) for (image, _), i in zip(pairs, ids, strict=True)]
    classes = _class_names(path, root, pairs[0][0].parent)
    if labels is False:
        return ImageSet(path, "yolo", items, classes, notes=notes)
    rows = [_read_rows(label, classes) if label else [] for _, label in pairs]
    if bare := sum(label is None for _, label in pairs):
        notes.append(f"{bare} images have no label file and count as showing no parts.")
    with_masks = any(rows) and all(len(values) > 4 for lines in rows for _, values in lines)
    items = [_labelled(item, lines, with_masks) for item, lines in zip(items, rows, strict=True)]
    classes = classes or {i: str(i) for i in sorted({i for lines in rows for i, _ in lines})}
    return ImageSet(path, "yolo", items, classes, notes=notes)


def _class_names(path: Path, root: Path, images: Path) -> dict[int, str]:
    """From the given YAML file, or the nearest list of names at most two folders up."""
    folders = [root, root / "labels", images, *root.parents[:2]]
    files = [path] if path.is_file() else [file for folder in folders for file in children(folder)]
    for file in files:
        if file.name.lower() in _NAME_LISTS:
            lines = (line.strip() for line in read_text(file).splitlines())
            return dict(enumerate(line for line in lines if line))
        if is_yaml(file) and re.search(r"""(?m)(^|[{,])\s*["']?names["']?\s*:""", read_text(file)):
            with reading(file, "names as a list, or as a mapping from id to name"):
                return _names(read_yaml(file)["names"])
    return {}


def _names(names: Any) -> dict[int, str]:
    pairs = enumerate(names) if isinstance(names, list) else names.items()
    return {whole(obj_id): str(name) for obj_id, name in pairs}


def _read_rows(file: Path, classes: dict[int, str]) -> list[Row]:
    rows = []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        words = line.split("#")[0].split()
        if not words:
            continue
        with reading(f"{file}, line {line_number}", _LINE):
            obj_id, values = whole(words[0]), [number(word) for word in words[1:]]
            if len(values) == 5:  # a confidence, left by the model that proposed the label
                values.pop()
            if obj_id < 0 or len(values) < 4 or len(values) % 2:
                raise ValueError(f"{line.strip()!r:.60} is neither a box nor a polygon")
            if max(values) > 2 or min(values) < -1:
                raise ValueError("the values look like pixels")
            if len(values) == 4:
                box(values)
        if classes and obj_id not in classes:
            raise SimrealError(
                f"{file}, line {line_number}: class {obj_id} is not among the {len(classes)} "
                "names. YOLO counts classes from 0: correct the id or the list of names."
            )
        rows.append((obj_id, values))
    return rows


def _labelled(item: ImageItem, rows: list[Row], with_masks: bool) -> ImageItem:
    size = item.width, item.height
    outlines = [np.reshape(values, (-1, 2)) * size for _, values in rows]
    drawn = [
        [*(points[0] - points[1] / 2), *points[1]]
        if len(points) == 2
        else [*points.min(axis=0), *np.ptp(points, axis=0)]
        for points in outlines
    ]
    obj_ids, stored = [obj_id for obj_id, _ in rows], np.reshape(drawn, (-1, 4))
    labels = make_labels(clip_boxes(stored, *size), obj_ids, stored_boxes=stored)
    kept = np.flatnonzero(labels.boxes[:, 2:].min(axis=1) > 0)
    polygons = [outlines[index].ravel().tolist() for index in kept]
    load_masks = partial(_load_masks, polygons, *size) if with_masks else None
    return replace(item, labels=labels.select(kept), load_masks=load_masks)


def _load_masks(polygons: list[list[float]], width: int, height: int) -> list[Rle]:
    return [masks.from_polygons([polygon], width, height) for polygon in polygons]
