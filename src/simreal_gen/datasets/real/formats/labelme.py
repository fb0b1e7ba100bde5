"""Reads LabelMe's JSON file for each image, which X-AnyLabeling writes too."""

import base64
import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import image_size, load_rgb, read_pixels
from simreal_gen.core.storage.text import head_of, read_json
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import numbers, reading, whole
from simreal_gen.datasets.real.finder import labelled_size
from simreal_gen.datasets.real.formats.yolo_labels import find_name_list, read_name_list
from simreal_gen.datasets.real.items import ImageSet, Size
from simreal_gen.datasets.real.shapes import (
    Drawing,
    Shape,
    ellipse,
    envelope,
    merge_shapes,
    named_set,
    polygon,
    skipped_notes,
    with_flags,
)
from simreal_gen.datasets.real.sidecars import Sidecars, find_sidecars
from simreal_gen.datasets.real.splits import Purpose

_EXPECTED = "LabelMe's shapes, each with a label, a shape_type and points"
_MARKS = ({"shapes", "flags"}, {"shapes", "points"}, {"imageData"})
_BOXES = ("rectangle", "rotation", "oriented_rectangle", "cuboid")
_NO_OUTLINES = ("point", "points", "line", "linestrip")
_IGNORE, _BACKGROUND = "__ignore__", "_background_"  # LabelMe's own words, and no classes


def is_labelme(file: Path) -> bool:
    head = head_of(file, 16384) if file.suffix.lower() == ".json" else ""
    keys = set() if head.lstrip().startswith("[") else set(re.findall(r'"(\w+)"\s*:', head))
    return any(marks <= keys for marks in _MARKS)


def find_labelme_files(path: Path) -> list[Path]:
    """Find LabelMe's files, including any that a failed save broke, so that they are reported."""
    files = {file: is_labelme(file) for file in find_sidecars(path, ".json")}
    folders = {file.parent for file, is_marked in files.items() if is_marked}
    return [
        file
        for file, is_marked in files.items()
        if is_marked or (file.parent in folders and not re.match(r"\s*[{\[]", head_of(file, 99)))
    ]


def read_labelme(path: Path, files: list[Path], labels: bool | None, purpose: Purpose) -> ImageSet:
    sidecars, documents, used = Sidecars(path, files, purpose), {}, set[str]()
    for file in files:
        with reading(file, _EXPECTED):
            content = read_json(file)
            documents[file] = content | {"imageData": bool(content.get("imageData"))}
            drawn = (s for s in content["shapes"] if s.get("shape_type") not in _NO_OUTLINES)
            used.update(_label(shape) for shape in drawn)
    name_list = find_name_list(sidecars.root) or find_name_list(sidecars.root.parent)
    listed = read_name_list(name_list) if name_list else []
    names = [*(listed if used & set(listed) else ()), *sorted(used)]
    names = [name for name in dict.fromkeys(names) if name not in ("", _IGNORE, _BACKGROUND)]
    drawings, skipped = [], Counter[str]()
    for file in sidecars.files:
        with reading(file, _EXPECTED):
            drawing = _image(file, documents[file], sidecars)
        shapes = _shapes(file, documents[file]["shapes"], drawing.size, skipped)
        # A region to ignore holds for every class.
        regions = [
            s._replace(name=n, crowd=True) for s in shapes if s.name == _IGNORE for n in names
        ]
        drawings.append(drawing._replace(shapes=[s for s in shapes if s.name != _IGNORE] + regions))
    drawings = sidecars.with_unlabelled_images(drawings)
    notes = sidecars.notes + skipped_notes(skipped)
    return named_set(path, sidecars.root, "labelme", drawings, names, labels, notes)


def _label(entry: dict[str, Any]) -> str:
    return "" if entry["label"] is None else str(entry["label"]).strip()


def _image(file: Path, content: dict[str, Any], sidecars: Sidecars) -> Drawing:
    """Find the image file, or use the embedded copy if the file is gone or was resized."""
    written = str(content.get("imagePath") or "")
    stated = (max(whole(content.get(key) or 0), 0) for key in ("imageWidth", "imageHeight"))
    if not content["imageData"]:
        found = sidecars.image(file, written)
        return Drawing(found, *labelled_size(found, *stated), [], origin=file)
    source = next(iter(sidecars.own_images(file, written)), None)
    name = f"{file}, imageData"
    size = image_size(_embedded(file), name=name)
    if source and source.parent == file.parent and image_size(source) == size:
        return Drawing(source, size, True, [], origin=file)
    source = source or file.with_suffix(Path(written).suffix or ".png")
    return Drawing(source, size, True, [], partial(_load_embedded, file, name), file)


def _embedded(file: Path) -> bytes:
    with reading(file, "an image in Base64 as imageData"):
        return base64.b64decode(read_json(file)["imageData"].rpartition("base64,")[2])


def _load_embedded(file: Path, name: str) -> Array:
    return load_rgb(_embedded(file), name=name)


def _shapes(file: Path, entries: Any, size: Size, skipped: Counter[str]) -> list[Shape]:
    """Return an image's shapes.

    Those with one label and `group_id` are merged into one part, except X-AnyLabeling's boxes.
    """
    groups: dict[Any, list[Shape]] = defaultdict(list)
    for position, entry in enumerate(entries, 1):
        place = f"{file}, shape {position}"
        with reading(place, _EXPECTED):
            kind, name = entry.get("shape_type") or "polygon", _label(entry)
            if kind in _NO_OUTLINES or name == _BACKGROUND:
                skipped[name if name == _BACKGROUND else kind] += 1
                continue
            if not name:
                raise ValueError("its label is empty")
            attributes = entry | (entry.get("flags") or {})
            shape = with_flags(_shape(entry, name, kind, size, place), attributes)
            key = position if entry.get("group_id") is None else (name, str(entry["group_id"]))
            is_second_box = not shape.mask and any(not other.mask for other in groups.get(key, ()))
            groups[position if is_second_box and "difficult" in entry else key].append(shape)
    return [merge_shapes(pieces) for pieces in groups.values()]


def _shape(entry: dict[str, Any], name: str, kind: str, size: Size, place: str) -> Shape:
    points = np.array([numbers(point, 2) for point in entry["points"]])
    if len(points) < 2:
        raise ValueError(f"a {kind} cannot have {len(points)} points")
    if kind in _BOXES:
        return Shape(name, envelope(points))
    if kind in ("polygon", "quadrilateral"):
        return polygon(name, points, size)
    if kind == "circle":
        centre, rim = points
        return ellipse(name, centre, np.linalg.norm(rim - centre), 0, size)
    if kind == "mask":
        patch = read_pixels(base64.b64decode(entry["mask"]), name=place)
        left, top = np.rint(points.min(axis=0))
        mask = masks.paste(np.atleast_3d(patch).max(axis=2), left, top, *size)
        return Shape(name, masks.mask_box(mask), partial(dict, mask))
    raise SimrealError(f"{place}: the shape_type {kind!r:.40} is not read. Make it a polygon.")
