"""Reads a sample's `gt.json` and `gt_info.json` for training, scoring and export."""

from typing import Any, NamedTuple

import numpy as np

from simreal_gen.datasets.shards.codecs import rle_box
from simreal_gen.datasets.shards.reader import Sample


class GroundTruth(NamedTuple):
    camera: dict[str, Any]
    poses: list[dict[str, Any]]  # under a rolling shutter, each at the instant of its own row
    infos: list[dict[str, Any]]  # each with `bbox_in_image`


def read_ground_truth(sample: Sample) -> GroundTruth:
    """Read a sample's labels, adding `bbox_in_image` and rolling-shutter poses if needed."""
    camera, poses, infos = (sample.json(name) for name in ("camera", "gt", "gt_info"))
    width, height, masks = camera["width"], camera["height"], None
    for index, (pose, info) in enumerate(zip(poses, infos, strict=True)):
        if "bbox_in_image" not in info:  # a set of version 0.1.0
            if is_cut(info["bbox_obj"], width, height) and "mask.json" in sample.spans:
                masks = masks or sample.json("mask")
                info["bbox_in_image"] = rle_box(masks[str(index)]["counts"], height)
            else:
                info["bbox_in_image"] = _box_without_mask(info, width, height)
        if is_skewed(camera, pose):
            _, top, _, rows = info["bbox_in_image"]
            pose["time_s"] = time_s = (top + (rows - height) / 2) * camera["readout_s"] / height
            moved = np.add(pose["cam_t_m2c"], np.multiply(pose["cam_v_m2c"], time_s))
            pose["cam_t_m2c"] = moved.tolist()
    return GroundTruth(camera, poses, infos)


def is_cut(box: list[int], width: int, height: int) -> bool:
    """Return whether a box reaches beyond the image."""
    return min(box[:2]) < 0 or box[0] + box[2] > width or box[1] + box[3] > height


def is_skewed(camera: dict[str, Any], pose: dict[str, Any]) -> bool:
    """Return whether a part moves while a rolling shutter reads the image out."""
    return bool(camera.get("readout_s")) and any(pose.get("cam_v_m2c", ()))


def _box_without_mask(info: dict[str, Any], width: int, height: int) -> list[int]:
    """Estimate a part's box in the image. It is exact unless the part is cut and occluded."""
    if info.get("occluded_by") == []:
        return info["bbox_visib"]
    x, y, across, down = info["bbox_obj"]
    left, top = max(x, 0), max(y, 0)
    return [left, top, min(x + across, width) - left, min(y + down, height) - top]
