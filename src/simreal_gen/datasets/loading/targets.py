"""Reads a stored sample as an image and a detector's target, in NumPy arrays."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.section import Section
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.ground_truth import read_ground_truth
from simreal_gen.datasets.shards.reader import Sample, ShardError

BoxKind = Literal["amodal", "visible"]
_Side = Annotated[int, Field(ge=1)]


@dataclass(frozen=True, eq=False)
class Instances:
    """The labelled parts of one image. Pixel i spans the coordinates from i to i + 1."""

    # float32 (N, 4): x0, y0, x1, y1. An amodal box is its mask's in the image, but a side where
    # the part leaves the image lies beyond the border, which tells training that it is cut.
    boxes: Array
    obj_ids: Array  # int64 (N,)
    visib_fract: Array  # float64 (N,)
    camera_from_model: Array  # float32 (N, 4, 4), mm


def read_instances(sample: Sample, boxes: BoxKind) -> Instances:
    """Read every part of `gt.json` in its order, hidden or not."""
    camera, poses, infos = read_ground_truth(sample)
    corners = _corners(infos, "bbox_in_image" if boxes == "amodal" else "bbox_visib")
    if boxes == "amodal":
        at_border = corners == (0, 0, camera["width"], camera["height"])
        corners = np.where(at_border, _corners(infos, "bbox_obj"), corners)
    camera_from_model = np.tile(np.eye(4, dtype=np.float32), (len(poses), 1, 1))
    camera_from_model[:, :3, :3] = np.reshape([pose["cam_R_m2c"] for pose in poses], (-1, 3, 3))
    camera_from_model[:, :3, 3] = np.reshape([pose["cam_t_m2c"] for pose in poses], (-1, 3))
    return Instances(
        corners,
        np.array([pose["obj_id"] for pose in poses], np.int64),
        np.array([info["visib_fract"] for info in infos], np.float64),
        camera_from_model,
    )


def read_ids(sample: Sample, height: int, width: int) -> Array:
    """Return a uint16 (H, W) map of 1 + the instance that each pixel shows, or 0.

    In a set without masks, visible boxes stand in for them, smaller ones in front.
    """
    if "mask_visib.json" not in sample.spans:
        ids = np.zeros((height, width), np.uint16)
        boxes = _corners(sample.json("gt_info"), "bbox_visib").astype(int)
        for index in np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable"):
            x0, y0, x1, y1 = boxes[index].clip(0)
            ids[y0:y1, x0:x1] = index + 1
        return ids
    # Visible masks never overlap, so one running sum decodes them all.
    steps = np.zeros(height * width + 1, np.int16)
    for value, mask in enumerate(sample.json("mask_visib").values(), 1):
        ends = np.cumsum(mask["counts"])
        if ends[-1] != height * width:
            raise ShardError(sample.shard, f"a mask of {sample.key} does not fit its image")
        np.add.at(steps, ends[:-1:2], np.int16(value))
        np.add.at(steps, ends[1::2], np.int16(-value))
    return steps[:-1].cumsum(dtype=np.int16).view(np.uint16).reshape(width, height).T


def tight_boxes(ids: Array, count: int) -> Array:
    """Return float32 (count, 4) boxes around each instance's pixels; zeros if it has none."""
    from scipy.ndimage import find_objects

    boxes = np.zeros((count, 4), np.float32)
    for index, found in enumerate(find_objects(ids, count) if count else ()):
        if found:
            boxes[index] = found[1].start, found[0].start, found[1].stop, found[0].stop
    return boxes


def _corners(infos: list[dict[str, Any]], key: str) -> Array:
    boxes = np.array([info[key] for info in infos], np.float32).reshape(-1, 4)
    boxes[:, 2:] = boxes[:, :2] + boxes[:, 2:].clip(0)
    return boxes


class TargetKeys(Section):
    boxes: BoxKind = Field("amodal", description="Around the whole part, or what shows of it.")
    min_visible: float = Field(0.1, ge=0, le=1, description="Parts that show less are left out.")
    masks: BoxKind | None = Field(None, description="Which masks to add, if any.")
    depth: bool = Field(False, description="Add the stored 16-bit depth.")
    crop: tuple[_Side, _Side] | None = Field(None, description="Width and height of a random crop.")


def read_item(
    sample: Sample, config: TargetKeys, rng: np.random.Generator
) -> tuple[Array, dict[str, Any]]:
    """Return a uint8 (H, W, 3) image and its target. `rng` places the crop."""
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
