"""Label Studio's own exports, JSON and JSON-MIN: a list of tasks, with shapes in percent."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import IMAGE_SUFFIXES, image_size
from simreal_gen.core.text import head_of, read_json
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import box, number, numbers, reading
from simreal_gen.datasets.real.finder import ImageFinder
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.real.shapes import (
    Drawing,
    Shape,
    Size,
    ellipse,
    named_set,
    polygon,
    turned_box,
)

_EXPECTED = "Label Studio's tasks, with an image and rectangles, polygons, ellipses or brush masks"
Region = dict[str, Any]  # a result's `value`, with `original_width` and `original_height`


def is_label_studio(file: Path) -> bool:
    head = head_of(file) if file.suffix.lower() == ".json" else ""
    return head.lstrip().startswith("[") and '"original_width"' in head


def read_label_studio(path: Path, file: Path, notes: list[str], labels: bool | None) -> ImageSet:
    here = file.absolute().parent
    finder = ImageFinder(here, [here, here / "images"])
    drawings: dict[Path, Drawing] = {}  # JSON-MIN repeats a task for each annotation
    undone = skipped = 0
    for position, task in enumerate(read_json(file), 1):
        with reading(f"{file}, task {position}", _EXPECTED):
            regions = _regions(task)
            if regions is None:
                undone += 1
                continue
            source = finder.find(_image_of(task), file)
            size, upright = _size(source, regions)
            shapes = [_shape(region, size) for region in regions]
        skipped += shapes.count(None)
        drawings[source] = Drawing(source, size, upright, list(filter(None, shapes)))
    if not drawings:
        raise SimrealError(f"{file} has no task with an annotation. Submit some, and export again.")
    if undone:
        notes.append(f"Left out {undone} tasks that were skipped or have no annotation.")
    if skipped:
        notes.append(f"Left out {skipped} regions that have no label or outline no part.")
    return named_set(path, here, "label-studio", list(drawings.values()), (), labels, notes)


def _image_of(task: dict[str, Any]) -> str:
    data = task["data"] if isinstance(task.get("data"), dict) else task
    texts = (value for value in [data.get("image"), *data.values()] if isinstance(value, str))
    found = next((t for t in texts if any(end in t.lower() for end in IMAGE_SUFFIXES)), None)
    return found or str(data["image"])


def _regions(task: dict[str, Any]) -> list[Region] | None:
    """Those of the annotation marked as ground truth, or else the newest. None without one."""
    if not isinstance(task.get("data"), dict):
        if not task.get("annotation_id", True):
            return None
        lists = (value for value in task.values() if isinstance(value, list))
        return [r for rows in lists for r in rows if isinstance(r, dict) and "original_width" in r]
    done = task.get("annotations") or task.get("completions") or ()
    done = [annotation for annotation in done if not annotation.get("was_cancelled")]
    if not done:
        return None
    best = max(done, key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
    # A region's shape, label and other properties may be several results with one id.
    regions: dict[Any, Region] = {}
    for position, result in enumerate(best["result"]):
        if "original_width" in result:
            size = {key: result[key] for key in ("original_width", "original_height")}
            regions.setdefault(result.get("id") or position, size).update(result["value"])
    return list(regions.values())


def _size(source: Path, regions: list[Region]) -> tuple[Size, bool]:
    """Browsers follow the EXIF rotation, though old ones did not. Percentages fit any size."""
    upright, stored = image_size(source), image_size(source, upright=False)
    seen = (regions[0]["original_width"], regions[0]["original_height"]) if regions else upright
    return (stored, False) if seen == stored != upright else (upright, True)


def _shape(region: Region, size: Size) -> Shape | None:
    given = next((value for key, value in region.items() if key.endswith("labels") and value), None)
    if not isinstance(given, list):
        return None
    name, degrees = str(given[0]).strip(), number(region.get("rotation") or 0)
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
        xywh = box([*pixels("x", "y"), *pixels("width", "height")])
        return Shape(name, turned_box(xywh, degrees, pivot=0))
    return None


def _brush(packed: Any, size: Size) -> Array:
    """bool (H, W) from the bit stream in which Label Studio stores a brush's RGBA picture.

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
