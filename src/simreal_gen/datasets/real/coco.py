"""COCO's annotation file, given itself or by a folder that holds it."""

import unicodedata
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import read_json
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import box, number, reading, whole
from simreal_gen.datasets.real.items import (
    ImageItem,
    ImageSet,
    Labels,
    Rle,
    clip_boxes,
    make_labels,
)
from simreal_gen.datasets.real.photos import children, image_size, is_image, load_rgb, walk_files
from simreal_gen.datasets.real.splits import split_rank

_EXPECTED = "COCO's images, annotations and categories"
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_")


def _looks_like_coco(file: Path) -> bool:
    """Tells label files from other JSON without parsing, so that a broken one is reported."""
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    if not file.stat().st_size:  # a failed export
        return any(word in file.name.lower() for word in ("annotations", "instances", "coco"))
    with file.open("rb") as stream:
        head = stream.read(1 << 20).replace(b"\0", b"")  # UTF-16 has a zero beside each letter
    marks = (b'"images"', b'"annotations"', b'"categories"', b'"file_name"')
    return sum(mark in head for mark in marks) >= 2 or (
        b'"category_id"' in head and marks[1] in head
    )


def find_coco_files(path: Path) -> list[Path]:
    """Annotation files in a folder or one level down, the one to score first."""
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    files = [file for file in children(path) if _looks_like_coco(file)]
    files = files or [f for sub in children(path) for f in children(sub) if _looks_like_coco(f)]
    files = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    return sorted(files, key=lambda file: split_rank(file.relative_to(path).as_posix()))


def read_coco(path: Path, files: list[Path], labels: bool | None) -> ImageSet:
    """Read the first of `files`."""
    file, notes = files[0].absolute(), []
    if len(files) > 1:
        notes.append(f"Took {files[0]} of {len(files)} annotation files; name a file for another.")
    content = read_json(file)
    with reading(file, _EXPECTED):
        classes = {whole(c["id"]): _class_name(c) for c in content.get("categories", [])}
        images = {whole(image["id"]): image for image in content["images"]}
        if len(images) != len(content["images"]) or not images:
            raise ValueError("image ids repeat" if images else "it lists no images")
        labelled = bool(labels or (labels is None and content.get("annotations")))
        by_image = _group(content["annotations"], images, notes) if labelled else {}
        with_masks = bool(by_image) and all(
            _has_outline(entry) for entries in by_image.values() for entry in entries
        )
    finder = _ImageFinder(file)
    items = []
    for image_id, image in sorted(images.items()):
        with reading(f"{file}, image {image_id}", _EXPECTED):
            source = finder.find(str(image["file_name"]))
            size, upright = _labelled_size(source, image)
            entries = by_image.get(image_id, [])
            found, outlines = _labels(entries, *size) if labelled else (None, [])
            scene_id = whole(image.get("scene_id", 0))
        load_masks = partial(_load_masks, file, outlines, *size) if with_masks else None
        load = partial(load_rgb, source, upright)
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


class _ImageFinder:
    """Labelling tools write paths of the machine they ran on: fall back on the path's tail."""

    def __init__(self, file: Path) -> None:
        self.file = file
        here = file.parent
        self.root = here.parent if here.name.lower() in ("annotations", "labels") else here
        split = file.stem.removeprefix("instances_")
        bases = dict.fromkeys([here, self.root])
        self.folders = [b / sub for b in bases for sub in (split, f"images/{split}", "", "images")]
        self.by_name: dict[str, list[Path]] | None = None

    def find(self, written: str) -> Path:
        relative = written.replace("\\", "/")
        for folder in self.folders:
            if is_image(folder / relative) and (folder / relative).is_file():
                return folder / relative
        if self.by_name is None:
            self.by_name = defaultdict(list)
            for path in filter(is_image, walk_files(self.root)):
                self.by_name[_folded(path.name)].append(path)
        tail = _folded(relative).split("/")
        matches = self.by_name.get(tail[-1], [])
        for depth in range(2, len(tail) + 1):
            ending = "/" + "/".join(tail[-depth:])
            matches = [m for m in matches if _folded(m.as_posix()).endswith(ending)] or matches
        if len(matches) != 1:
            problem = f"{len(matches)} files match it" if matches else "it is not"
            raise SimrealError(
                f"{self.file} lists the image {written!r}, but {problem} below {self.root}. "
                "Put the images there, or correct file_name."
            )
        return matches[0]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _labelled_size(source: Path, image: dict[str, Any]) -> tuple[tuple[int, int], bool]:
    """The size that the labels refer to, and whether they follow the EXIF rotation."""
    size = image_size(source)
    stated = whole(image.get("width") or size[0]), whole(image.get("height") or size[1])
    if stated not in (size, image_size(source, upright=False)):
        raise SimrealError(
            f"{source} is {size[0]} x {size[1]} pixels, but was labelled at {stated[0]} x "
            f"{stated[1]}. Use the images that were labelled, or export the labels again."
        )
    return stated, stated == size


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
        crowd=[_flag(entry.get("iscrowd")) for entry in entries],
        ignore=[_flag(entry.get("ignore")) for entry in entries],
        visib_fract=[number(entry["visib_fract"]) for entry in entries] if has_visibility else None,
    )
    kept = boxes[:, 2:].min(axis=1) > 0
    outlines = [e.get("segmentation") for e, keep in zip(entries, kept, strict=True) if keep]
    return labels.select(kept), outlines


def _flag(value: Any) -> bool:
    return str(value).lower() in ("1", "1.0", "true")
