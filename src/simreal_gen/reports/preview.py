"""The preview page of a generated set: images with label overlays, and label statistics."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, StorePath
from simreal_gen.datasets.real.items import MIN_VISIBLE
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import Sample, read_listed
from simreal_gen.reports.overlays import class_color, color_depth, mask_layer
from simreal_gen.reports.page import image_uri, write_page

_BINS = 10
# Statistics come from about this many images, so that a huge set takes no longer.
_COUNTED_IMAGES = 2048
_FETCHED_IMAGES = 512  # in a store, where labels come with their images
_LONGEST_SIDE_PX = 960

T = TypeVar("T")


@dataclass
class _LabelStatistics:
    """Statistics of labels. An instance is visible if at least `MIN_VISIBLE` of it shows."""

    visible_by_image: list[int] = field(default_factory=list)
    visib_fracts: list[float] = field(default_factory=list)
    sizes_px: list[float] = field(default_factory=list)  # root of a visible one's amodal box area
    distances_mm: list[float] = field(default_factory=list)
    instances_by_class: Counter[int] = field(default_factory=Counter)
    visible_by_class: Counter[int] = field(default_factory=Counter)

    def histograms(self) -> list[dict[str, Any]]:
        step = max(self.visible_by_image, default=0) // _BINS + 1
        edges = range(0, max(self.visible_by_image, default=0) + step + 1, step)
        return [
            _histogram("Visible instances in an image", self.visible_by_image, edges),
            _histogram("Visible share, %", np.multiply(self.visib_fracts, 100), range(0, 101, 10)),
            _histogram("Box size, px (root of the area)", self.sizes_px),
            _histogram("Distance from the camera, mm", self.distances_mm),
        ]


def _label_statistics(samples: Iterable[Sample]) -> _LabelStatistics:
    found = _LabelStatistics()
    for sample in samples:
        visible = 0
        for pose, info in zip(sample.json("gt"), sample.json("gt_info"), strict=True):
            found.instances_by_class[pose["obj_id"]] += 1
            found.visib_fracts.append(info["visib_fract"])
            if info["visib_fract"] >= MIN_VISIBLE:
                visible += 1
                found.visible_by_class[pose["obj_id"]] += 1
                found.sizes_px.append(math.sqrt(info["bbox_obj"][2] * info["bbox_obj"][3]))
                found.distances_mm.append(math.hypot(*pose["cam_t_m2c"]))
        found.visible_by_image.append(visible)
    return found


def _histogram(
    title: str, values: Sequence[float] | np.ndarray, edges: Sequence[float] | None = None
) -> dict[str, Any]:
    if edges is None:
        edges = _round_edges(*np.percentile(values, (0, 99.5))) if len(values) else (0, 1)
    # The few values past the last edge go into the last bar.
    counts = np.histogram(np.minimum(values, edges[-1]), edges)[0]
    return {"title": title, "labels": [f"{low:g}" for low in edges[:-1]], "counts": counts.tolist()}


def round_step(least: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _round_edges(low: float, high: float) -> list[float]:
    step = round_step(max(high - low, 1) / _BINS)
    return [step * i for i in range(math.floor(low / step), math.floor(high / step) + 2)]


def write_preview(folder: Location, path: Location, shown: int = 24) -> None:
    """Write the preview page, with images spread evenly over the finished shards."""
    manifest = read_manifest(folder)
    if not manifest.shards:
        raise SimrealError(f"{folder} has no finished shard yet. Let its run continue for longer.")
    counted = _FETCHED_IMAGES if isinstance(folder, StorePath) else _COUNTED_IMAGES
    entries = _spread(manifest.shards, -(-counted // manifest.shard_size))
    samples = [s for entry in entries for s in read_listed(folder, entry)]
    samples = _spread(samples, counted)
    names = manifest.class_names
    write_page(
        path,
        "preview.html",
        name=folder.resolve().name,
        manifest=manifest,
        statistics=_label_statistics(samples),
        min_visible=MIN_VISIBLE,
        colors={obj_id: _css_color(obj_id) for obj_id in names},
        tiles=[_tile(sample, names) for sample in _spread(samples, shown)],
    )


def _spread(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _css_color(obj_id: int) -> str:
    return "#{:02x}{:02x}{:02x}".format(*class_color(obj_id))


def _tile(sample: Sample, names: dict[int, str]) -> dict[str, Any]:
    rgb, depth = sample.rgb(), sample.depth()
    ids = [pose["obj_id"] for pose in sample.json("gt")]
    instances = [
        {**info, "name": names.get(obj_id, obj_id), "color": _css_color(obj_id)}
        for obj_id, info in zip(ids, sample.json("gt_info"), strict=True)
    ]
    return {
        "key": sample.key,
        "width": rgb.shape[1],
        "height": rgb.shape[0],
        "rgb": image_uri(_shrunk(rgb, cv2.INTER_AREA), quality=90),
        "depth": None if depth is None else image_uri(color_depth(_shrunk(depth)), quality=70),
        "masks": _mask_uri(sample, _shrunk(rgb).shape, ids),
        "instances": instances,
        "visible": sum(instance["visib_fract"] >= MIN_VISIBLE for instance in instances),
        "params": json.dumps(sample.json("params"), ensure_ascii=False),
    }


def _mask_uri(sample: Sample, shape: Sequence[int], ids: list[int]) -> str | None:
    if "mask_visib.json" not in sample.spans:
        return None
    # One at a time: hundreds of large masks would not fit in memory together.
    runs = sample.json("mask_visib").values()
    masks = (_shrunk(decode_rle(rle).view(np.uint8)) for rle in runs)
    return image_uri(mask_layer(shape, masks, [class_color(obj_id) for obj_id in ids]))


def _shrunk(image: Array, interpolation: int = cv2.INTER_NEAREST_EXACT) -> Array:
    scale = _LONGEST_SIDE_PX / max(image.shape[:2])
    if scale >= 1:
        return image
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=interpolation)
