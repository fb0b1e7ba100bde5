"""A sample as an image and a detector's target, in NumPy arrays."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.section import Section
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.rle import decode_rle
from simreal_gen.datasets.targets import BoxKind, read_ids, read_instances, tight_boxes

_Side = Annotated[int, Field(ge=1)]


class TargetKeys(Section):
    boxes: BoxKind = Field("amodal", description="Around the whole part, or what shows of it.")
    min_visible: float = Field(0.1, ge=0, le=1, description="Parts that show less are left out.")
    masks: BoxKind | None = Field(None, description="Which masks to add, if any.")
    depth: bool = Field(False, description="Add the stored 16-bit depth.")
    crop: tuple[_Side, _Side] | None = Field(None, description="Width and height of a random crop.")


def read_item(
    sample: Sample, config: TargetKeys, rng: np.random.Generator
) -> tuple[Array, dict[str, Any]]:
    """uint8 (H, W, 3) and its labels. `rng` places the crop."""
    rgb = sample.rgb()
    window = _window(rgb.shape, config.crop, rng)
    return np.ascontiguousarray(rgb[window]), _target(sample, rgb.shape, window, config)


def _window(
    shape: tuple[int, ...], crop: tuple[int, int] | None, rng: np.random.Generator
) -> tuple[slice, slice]:
    size = np.minimum(crop[::-1], shape[:2]) if crop else np.array(shape[:2])
    top, left = rng.integers(np.array(shape[:2]) - size + 1)
    return slice(top, top + size[0]), slice(left, left + size[1])


def _tighten(boxes: Array, unclipped: Array, sample: Sample, window: tuple[slice, slice]) -> None:
    """Give each part that the window cuts the box of its amodal mask in it, in place."""
    cut = np.flatnonzero((boxes != unclipped).any(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(1))
    masks = sample.json("mask") if len(cut) else {}
    for index in cut:
        boxes[index] = tight_boxes(decode_rle(masks[str(index)])[window].view(np.uint8), 1)[0]


def _target(
    sample: Sample, shape: tuple[int, ...], window: tuple[slice, slice], config: TargetKeys
) -> dict[str, Any]:
    camera, instances = sample.json("camera"), read_instances(sample, config.boxes)
    rows, columns = window
    origin, end = (columns.start, rows.start), (columns.stop, rows.stop)
    boxes = (instances.boxes.clip(origin * 2, end * 2) - origin * 2).astype(np.float32)
    visible, count = instances.visib_fract, len(boxes)
    if config.crop or config.masks == "visible":
        whole = read_ids(sample, *shape[:2])
        ids = whole[window]
    if config.crop:
        before, after = (np.bincount(i.ravel("K"), minlength=count + 1)[1:] for i in (whole, ids))
        visible = visible * after / np.maximum(before, 1)
        if config.boxes == "visible":
            boxes = tight_boxes(ids, count)
        elif "mask.json" in sample.spans:
            _tighten(boxes, instances.boxes - origin * 2, sample, window)
    sizes = boxes[:, 2:] - boxes[:, :2]
    kept = np.flatnonzero((visible >= config.min_visible) & (visible > 0) & (sizes > 0).all(axis=1))
    matrix = np.array(camera["cam_K"], np.float64).reshape(3, 3)
    matrix[:2, 2] -= origin
    target = {
        "boxes": boxes[kept],
        "labels": instances.obj_ids[kept],
        "area": sizes[kept].prod(axis=1),
        "iscrowd": np.zeros(len(kept), np.int64),
        "visib_fract": visible[kept].astype(np.float32),
        "camera_from_model": instances.camera_from_model[kept],
        "cam_K": matrix,
        "cam_dist": np.array(camera["cam_dist"], np.float64),
        "scene_id": np.int64(sample.scene_id),
        "view": np.int64(sample.view),
    }
    if config.masks == "visible":
        target["masks"] = (np.ascontiguousarray(ids) == 1 + kept[:, None, None]).view(np.uint8)
    elif config.masks:
        amodal = sample.masks("mask") or []
        masks = np.array([amodal[index][window] for index in kept], np.uint8)
        target["masks"] = masks.reshape(len(kept), *np.subtract(end, origin)[::-1])
    if config.depth and (depth := sample.depth()) is not None:
        target["depth"] = np.ascontiguousarray(depth[window])
        target["depth_scale"] = np.float64(camera["depth_scale"])
    return target
