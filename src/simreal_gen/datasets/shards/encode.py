"""Encodes one labelled frame as the members of a BOP WebDataset sample."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import orjson

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.shards.codecs import (
    DEPTH_SCALES_MM,
    encode_png,
    encode_rgb,
    quantize_depth,
    rle_box,
)
from simreal_gen.datasets.shards.format import ImageFormat
from simreal_gen.scene.camera import Camera
from simreal_gen.scene.frame import PartLabel


def encode_sample(
    camera: Camera,
    parts: Sequence[PartLabel],
    rgb: Array,
    depth_m: Array | None,
    params: Mapping[str, Any],
    outputs: Collection[str] = ("rgb", "depth", "masks"),
    image_format: ImageFormat = "jpg",
) -> dict[str, bytes]:
    """Return bytes by member name, such as `rgb.jpg`. Metres become millimetres here."""
    size = [camera.intrinsics.height, camera.intrinsics.width]
    if list(rgb.shape[:2]) != size:
        raise ValueError(f"an image of shape {rgb.shape} does not fit its camera's {size}")
    members = {f"rgb.{image_format}": encode_rgb(rgb, image_format)}
    depth, depth_scale_mm = None, DEPTH_SCALES_MM[0]
    if depth_m is not None and "depth" in outputs:
        depth, depth_scale_mm = quantize_depth(depth_m)
        members["depth.png"] = encode_png(depth)
    if "masks" in outputs:
        members["mask.json"] = _masks([part.mask for part in parts], size)
        members["mask_visib.json"] = _masks([part.mask_visib for part in parts], size)
    infos = [_gt_info(part, size[0]) for part in parts]
    if depth is not None:
        for info, count in zip(infos, _valid_counts(parts, depth), strict=True):
            info["px_count_valid"] = count
    members["camera.json"] = _json(_camera(camera, depth_scale_mm))
    members["gt.json"] = _json([_gt(part) for part in parts])
    members["gt_info.json"] = _json(infos)
    members["params.json"] = _json(params)
    return members


def _camera(camera: Camera, depth_scale_mm: float) -> dict[str, Any]:
    intrinsics, camera_from_world = camera.intrinsics, camera.camera_from_world
    fields = {
        "cam_K": intrinsics.matrix.ravel(),
        "depth_scale": depth_scale_mm,
        "cam_R_w2c": camera_from_world[:3, :3].ravel(),
        "cam_t_w2c": camera_from_world[:3, 3] * 1000,
        "width": intrinsics.width,
        "height": intrinsics.height,
        "cam_dist": intrinsics.distortion,
        "cam_dist_model": intrinsics.model,
    }
    if shutter := camera.shutter:
        fields |= {"exposure_s": shutter.exposure_s, "readout_s": shutter.readout_s}
    return fields


def _gt(part: PartLabel) -> dict[str, Any]:
    velocity = {} if part.velocity_m_s is None else {"cam_v_m2c": part.velocity_m_s * 1000}
    return {
        "obj_id": part.obj_id,
        "cam_R_m2c": part.camera_from_model[:3, :3].ravel(),
        "cam_t_m2c": part.camera_from_model[:3, 3] * 1000,
        **velocity,
    }


def _gt_info(part: PartLabel, height: int) -> dict[str, Any]:
    return {
        "bbox_obj": part.bbox_obj,
        "bbox_in_image": rle_box(part.mask, height),
        "bbox_visib": part.bbox_visib,
        "px_count_all": part.px_count_all,
        "px_count_visib": part.px_count_visib,
        "visib_fract": part.visib_fract,
        "occluded_by": part.occluded_by,
    }


def _valid_counts(parts: Sequence[PartLabel], depth: Array) -> list[int]:
    """Count, for each part, the pixels of its amodal mask that have a depth reading."""
    # Runs go column by column. OpenCV transposes several times faster than NumPy.
    holes = np.flatnonzero(cv2.transpose((depth == 0).view(np.uint8)).view(bool))
    counts = []
    for part in parts:
        ends = np.cumsum(part.mask)
        readings = np.diff(ends - np.searchsorted(holes, ends))
        counts.append(int(readings[::2].sum()))
    return counts


def _masks(runs: list[Array], size: list[int]) -> bytes:
    return _json({str(index): {"counts": run, "size": size} for index, run in enumerate(runs)})


def _json(content: Any) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    # orjson hands over the arrays that are not contiguous.
    return orjson.dumps(content, default=np.ndarray.tolist, option=options)
