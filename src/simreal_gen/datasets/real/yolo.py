"""YOLO's text files: one for each image, with a box or a polygon on each line."""

import os
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import is_image
from simreal_gen.core.text import read_text, read_yaml
from simreal_gen.core.walk import children, folded, walk_files
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import box, number, reading, whole
from simreal_gen.datasets.real.finder import before_upload, is_upload
from simreal_gen.datasets.real.items import ImageItem, ImageSet, Rle, clip_boxes, make_labels
from simreal_gen.datasets.real.photos import number_images, photo_item
from simreal_gen.datasets.real.splits import (
    Purpose,
    first_split,
    folder_rank,
    split_note,
    split_rank,
)
from simreal_gen.datasets.real.yolo_splits import SPLITS, split_images

_LINE = "a class id from 0, then centre x, centre y, width and height (or a polygon) from 0 to 1"
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
Row = tuple[int, list[float]]
Pairs = list[tuple[Path, Path | None]]  # each image with its label file


class YoloSplit(NamedTuple):
    pairs: Pairs
    notes: list[str]


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find_yolo_split(path: Path, purpose: Purpose) -> YoloSplit | None:
    """The labelled split that comes first: test, validation, then the rest."""
    file = path if path.is_file() else next(filter(_is_data_yaml, children(path)), None)
    return (file and _stated_split(file, file == path, purpose)) or _split_by_folders(
        _root(path), purpose
    )


def _root(path: Path) -> Path:
    return Path(os.path.abspath(path if path.is_dir() else path.parent))


def _is_data_yaml(file: Path) -> bool:
    names = r"""(?m)(^|[{,])\s*["']?names["']?\s*:"""
    return is_yaml(file) and file.is_file() and bool(re.search(names, read_text(file)))


def _read_data_yaml(file: Path) -> dict[str, Any]:
    """As text, since YAML would read the part number 0123 as 83."""
    content = read_yaml(file, as_text=True)
    if not isinstance(content, dict):
        raise SimrealError(f"{file}: expected YOLO's keys, such as `val:` and `names:`.")
    # CVAT names the keys after its subsets, such as `Validation`.
    aliases = {0: "test", 1: "val", 3: "train"}
    words = {key: value for key, value in content.items() if isinstance(key, str) and key.isalpha()}
    return {aliases.get(split_rank(key), key): value for key, value in words.items()} | content


def _stated_split(file: Path, is_given: bool, purpose: Purpose) -> YoloSplit | None:
    """Where the user named the folder, the names of its subfolders go before `train`."""
    content = _read_data_yaml(file)
    order = SPLITS[:0:-1] if purpose == "learn" else SPLITS if is_given else SPLITS[:2]
    stated = [split for split in order if content.get(split)]
    for split in stated:
        if pairs := _with_labels(split_images(file, content, split, stay_inside=not is_given)):
            place = f"{split} split of {file.name}, in {pairs[0][0].parent}"
            return YoloSplit(pairs, [f"Took the {place}; name a folder for another."])
    if stated and is_given:
        raise SimrealError(
            f"{file}: found no images with label files at its {', '.join(stated)}. Correct these "
            "or `path`, or name the folder of the images."
        )
    return None


def _split_by_folders(root: Path, purpose: Purpose) -> YoloSplit | None:
    pairs = _with_labels([file for file in walk_files(root) if is_image(file)])
    if not pairs:
        return None
    ranks = [folder_rank(image, root) for image, _ in pairs]
    labelled = (image for image, label in pairs if label)
    first, *_ = first_split(labelled, lambda f: folder_rank(f, root), purpose, lambda f: f.parent)
    best = folder_rank(first, root)
    pairs = [pair for pair, rank in zip(pairs, ranks, strict=True) if rank == best]
    note = split_note(first.parent)
    return YoloSplit(pairs, [note] if len(pairs) < len(ranks) else [])


def _with_labels(files: list[Path]) -> Pairs:
    """Empty if no image has a label file."""
    listings: dict[Path, dict[str, Path]] = {}
    uploads: dict[Path, dict[str, Path]] = {}

    def entry(folder: Path, name: str) -> Path | None:
        if folder not in listings:
            listings[folder] = {folded(child.name): child for child in children(folder)}
        return listings[folder].get(folded(name))

    def named(folder: Path, name: str) -> Path | None:
        """Label Studio names a label file after its own copy of the image."""
        if (found := entry(folder, name)) is None and folder not in uploads:
            copies = [f for f in listings[folder].values() if is_upload(f.name)]
            counts = Counter(before_upload(copy.name) for copy in copies)
            uploads[folder] = {n: c for c in copies if counts[n := before_upload(c.name)] == 1}
        return found or (None if is_upload(name) else uploads[folder].get(before_upload(name)))

    def label_file(image: Path) -> Path | None:
        images = next((up for up in image.parents if up.name.lower() == "images"), image.parent)
        labels, name = entry(images.parent, "labels"), image.stem + ".txt"
        mirrored = labels and named(labels / image.parent.relative_to(images), name)
        return mirrored or entry(image.parent, name)

    pairs = [(image, label_file(image)) for image in files]
    return pairs if any(label for _, label in pairs) else []


def read_yolo(path: Path, split: YoloSplit, labels: bool | None) -> ImageSet:
    root, pairs, notes = _root(path), split.pairs, list(split.notes)
    ids = number_images([image for image, _ in pairs])
    items = [photo_item(image, root, i) for (image, _), i in zip(pairs, ids, strict=True)]
    classes, keypoints = _description(path, pairs)
    if labels is False:
        return ImageSet(path, "yolo", items, classes, notes=notes)
    rows = [_read_rows(label, classes, keypoints) if label else [] for _, label in pairs]
    if bare := sum(label is None for _, label in pairs):
        notes.append(f"{bare} images have no label file and count as showing no parts.")
    with_masks = any(rows) and all(len(values) > 4 for lines in rows for _, values in lines)
    items = [_labelled(item, lines, with_masks) for item, lines in zip(items, rows, strict=True)]
    classes = classes or {i: str(i) for i in sorted({i for lines in rows for i, _ in lines})}
    return ImageSet(path, "yolo", items, classes, notes=notes)


def _description(path: Path, pairs: Pairs) -> tuple[dict[int, str], bool]:
    """The class names, and whether keypoints follow each box.

    They come from the given YAML file, or the nearest list of names at most two folders up.
    """
    root, beside = _root(path), next((image, label) for image, label in pairs if label)
    folders = [root, root / "labels", *(file.parent for file in beside), *root.parents[:2]]
    files = [path] if path.is_file() else [file for folder in folders for file in children(folder)]
    for file in files:
        if file.name.lower() in _NAME_LISTS:
            lines = (line.strip() for line in read_text(file).splitlines())
            return dict(enumerate(line for line in lines if line)), False
        if _is_data_yaml(file):
            content = _read_data_yaml(file)
            with reading(file, "names as a list, or as a mapping from id to name"):
                return _names(content["names"]), bool(content.get("kpt_shape"))
    return {}, False


def _names(names: Any) -> dict[int, str]:
    pairs = enumerate(names) if isinstance(names, list) else names.items()
    return {whole(obj_id): str(name or obj_id) for obj_id, name in pairs}


def _read_rows(file: Path, classes: dict[int, str], keypoints: bool) -> list[Row]:
    rows = []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        words = line.split("#")[0].split()[: 5 if keypoints else None]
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
