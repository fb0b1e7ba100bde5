"""Reads Label Studio's JSON and JSON-MIN exports: a list of tasks, with shapes in percent."""

import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import IMAGE_SUFFIXES, image_size
from simreal_gen.core.storage.text import head_of, read_json
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import dragged_box, number, numbers, reading
from simreal_gen.datasets.real.finder import ImageFinder
from simreal_gen.datasets.real.items import ImageSet, Size
from simreal_gen.datasets.real.shapes import (
    Drawing,
    Shape,
    ellipse,
    named_set,
    polygon,
    rotated_box,
)

_EXPECTED = "Label Studio's tasks, with an image and rectangles, polygons, ellipses or brush masks"
_GEOMETRY = {"x", "points", "rle", "vertices", "imageDataURL", "sequence"}
_TASK_KEY = re.compile(r'"(original_width|annotation_id|drafts|was_cancelled|rectanglelabels)"')
_SAME_SHAPE = 0.02  # between the aspect ratios of an image and a resized copy
Region = dict[str, Any]  # a result's `value`, with `original_width` and `original_height`


def is_label_studio(file: Path) -> bool:
    if file.suffix.lower() != ".json" or not head_of(file, 4096).lstrip().startswith("["):
        return False
    return bool(_TASK_KEY.search(head_of(file)))


def read_label_studio(path: Path, file: Path, notes: list[str], labels: bool | None) -> ImageSet:
    here = file.absolute().parent
    finder = ImageFinder(here, [here, here / "images"], path)
    # JSON-MIN repeats a task for each annotation, and an image may have been imported twice.
    newest: dict[str, tuple[tuple[bool, str], int, list[Region]]] = {}
    counts: Counter[str] = Counter()
    for position, task in enumerate(read_json(file), 1):
        with reading(f"{file}, task {position}", _EXPECTED):
            annotations = _annotations(task)
            counts["tasks that were skipped or have no annotation"] += not annotations
            for rank, regions in annotations:
                image = _image_of(task)
                counts["other annotations of the same images"] += image in newest
                if image not in newest or rank >= newest[image][0]:
                    newest[image] = rank, position, regions
    if not newest:
        raise SimrealError(f"{file} has no task with an annotation. Submit some, and export again.")
    drawings = []
    for image, (_, position, regions) in newest.items():
        with reading(origin := f"{file}, task {position}", _EXPECTED):
            source = finder.find(image, file)
            size, upright = _size(source, regions)
            shapes = [_shape(region, size) for region in regions]
        counts["regions that have no label or outline no part"] += shapes.count(None)
        counts["labels that follow a region's first"] += sum(len(_names(r)[1:]) for r in regions)
        drawings.append(Drawing(source, size, upright, list(filter(None, shapes)), origin=origin))
    notes += [f"Left out {count} {what}." for what, count in counts.items() if count]
    return named_set(path, here, "label-studio", drawings, (), labels, notes)


def _image_of(task: dict[str, Any]) -> str:
    data = task["data"] if isinstance(task.get("data"), dict) else task
    texts = (value for value in [data.get("image"), *data.values()] if isinstance(value, str))
    found = next((t for t in texts if any(end in t.lower() for end in IMAGE_SUFFIXES)), None)
    return found or str(data["image"])


def _annotations(task: dict[str, Any]) -> list[tuple[tuple[bool, str], list[Region]]]:
    """Return each annotation's rank and regions. Ground truth ranks highest, then the newest."""

    def rank(annotation: dict[str, Any]) -> tuple[bool, str]:
        return bool(annotation.get("ground_truth")), str(annotation.get("updated_at") or "")

    if isinstance(task.get("data"), dict):
        done = task.get("annotations") or task.get("completions") or ()
        return [
            (rank(one), _regions(one["result"])) for one in done if not one.get("was_cancelled")
        ]
    if not task.get("annotation_id", True) or task.get("was_cancelled"):
        return []
    lists = (value for value in task.values() if isinstance(value, list))
    return [(rank(task), [row for rows in lists for row in rows if _is_region(row)])]


def _is_region(value: Any) -> bool:
    return isinstance(value, dict) and not _GEOMETRY.isdisjoint(value)


def _regions(results: list[dict[str, Any]]) -> list[Region]:
    """Merge results into regions, as a shape and its label may be two results with one id."""
    regions: dict[Any, Region] = {}
    drawn = [result for result in results if _is_region(result.get("value"))]
    images = {(result.get("to_name"), result.get("item_index") or 0) for result in drawn}
    if len(images) > 1 or any(index for _, index in images):
        raise ValueError("it has regions on several images, and only one image a task is read")
    for position, result in enumerate(drawn):
        size = {key: result.get(key) for key in ("original_width", "original_height")}
        value = {key: v for key, v in result["value"].items() if v != []}
        # Imported regions may all have one id, so their places must agree too.
        key = result.get("id") or position, *(str(value.get(name)) for name in ("x", "y", "points"))
        regions.setdefault(key, size).update(value)
    return list(regions.values())


def _names(region: Region) -> list[Any]:
    """Return a region's labels, or else its choices."""
    keys = [*(key for key in region if key.endswith("labels")), "choices"]
    return next((v for key in keys if isinstance(v := region.get(key), list) and v), [])


def _size(source: Path, regions: list[Region]) -> tuple[Size, bool]:
    """Return the size at which an image was labelled, and whether that is upright.

    Browsers follow the EXIF rotation, though old ones did not. Percentages fit any size.
    """
    upright, stored = image_size(source), image_size(source, upright=False)
    seen = [
        number(region.get(f"original_{side}") or 0)
        for region in regions[:1]
        for side in ("width", "height")
    ]
    if min(seen, default=0) <= 1:  # as when the browser had not loaded the image
        return upright, True
    for size in (upright, stored):
        if abs(np.log(seen[0] * size[1] / (seen[1] * size[0]))) < _SAME_SHAPE:
            return size, size == upright
    raise SimrealError(
        f"{source} is {upright[0]} x {upright[1]} pixels, but was labelled at {seen[0]:.0f} x "
        f"{seen[1]:.0f}, which has another shape. Use the images that were labelled."
    )


def _shape(region: Region, size: Size) -> Shape | None:
    if not (names := _names(region)):
        return None
    if unread := {"vertices", "imageDataURL", "sequence"} & region.keys():
        raise ValueError(f"regions with {min(unread)} (vector, bitmask or video) are not read")
    name, degrees = str(names[0]).strip(), number(region.get("rotation") or 0)
    scale = np.array(size) / 100

    def pixels(*keys: str) -> list[float]:
        return (scale * [number(region[key]) for key in keys]).tolist()

    if "rle" in region:
        mask = masks.from_pixels(_brush(region["rle"], size))
        return Shape(name, masks.mask_box(mask), partial(dict, mask))
    if "points" in region:
        points = np.reshape([numbers(point, 2) for point in region["points"]], (-1, 2))
        return polygon(name, scale * points, size) if len(points) else None
    if "radiusX" in region:
        return ellipse(name, pixels("x", "y"), pixels("radiusX", "radiusY"), degrees, size)
    if "height" in region:  # a keypoint has a width too
        xywh = [*pixels("x", "y"), *pixels("width", "height")]
        return Shape(name, dragged_box(rotated_box(xywh, degrees, pivot=0)))
    return None


def _brush(packed: Any, size: Size) -> Array:
    """Decode a bool (H, W) mask from Label Studio's bit stream of a brush's RGBA picture.

    The head gives the count of values, their width, and four widths of lengths. Each block then
    says whether it repeats one value or lists several, which width its length has, and the length.
    """
    if not isinstance(packed, list):
        raise ValueError("a brush's rle is not a list of bytes")
    bits, at = (np.unpackbits(np.frombuffer(bytes(packed), np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("a brush's rle is cut short")
        return int(bits[at - count : at], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1]:
        raise ValueError(f"a brush mask was not drawn at the image's {size[0]} x {size[1]} pixels")
    values: list[int] = []
    ends = [0]
    while ends[-1] < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for _ in range(1 if repeats else length):
            values.append(take(value_bits))
            ends.append(min(total, ends[-1] + (length if repeats else 1)))
    alphas = np.diff(np.array(ends) // 4)  # every fourth value
    levels = np.array(values)
    return np.repeat(levels > levels[alphas > 0].max() / 2, alphas).reshape(size[::-1])
