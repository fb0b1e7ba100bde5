"""Parses one image's instances and camera from BOP's files.

BOP scores the box around the amodal mask, inside the image. `scene_gt_info.json` holds other boxes:
they are not cut at the border, and bop_toolkit writes width and height as the last pixel minus the
first.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import read_pixels
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import box, flag, number, numbers, whole
from simreal_gen.datasets.real.items import ImageLabels, Size, clip_boxes, make_labels
from simreal_gen.datasets.shards.ground_truth import is_cut
from simreal_gen.scene.calibration_files.names import lens_model
from simreal_gen.scene.camera import Intrinsics

Entry = dict[str, Any]  # of one instance: in scene_gt.json, scene_gt_info.json or COCO's file

# `cam_model` lists k1, k2, k3, p1, p2, k4, k5, k6. These are the indices of OpenCV's terms in it.
_CAM_MODELS = {"PinholePlane": (), "OpenCV": (0, 1, 3, 4, 2), "Rational": (0, 1, 3, 4, 2, 5, 6, 7)}
_LENS_KEY = re.compile(r"(?i).*(dist(?!ance)|coeff|radial|tangential).*|(cam_)?(kc|d|[kp][1-6])")
_MAX_SKEW_PX = 0.5


def parse_instances(
    poses: list[Entry], infos: list[Entry], size: Size
) -> tuple[ImageLabels, list[int]]:
    """Return labels from entries with `bbox_in_image`, and their indices in the lists.

    As in BOP, a wholly hidden part is no label, so a detection of it is false.
    """

    def boxes(key: str) -> Array | None:
        if not all(key in info for info in infos):
            return None
        return np.reshape([numbers(info[key], 4) for info in infos], (-1, 4))

    def column(key: str) -> list[float] | None:
        return [number(info[key]) for info in infos] if all(key in i for i in infos) else None

    visible = boxes("bbox_visib")
    labels = make_labels(
        clip_boxes(boxes("bbox_in_image"), *size),
        [whole(pose["obj_id"]) for pose in poses],
        stored_boxes=boxes("bbox_obj"),
        areas=column("px_count_visib"),
        visib_fract=column("visib_fract"),
        crowd=column("iscrowd"),
        visible_boxes=None if visible is None else clip_boxes(visible, *size),
        camera_from_model=_matrices(poses) if all("cam_R_m2c" in p for p in poses) else None,
    )
    if ignore := column("ignore"):
        labels = replace(labels, ignore=labels.crowd | np.array(ignore, bool))
    kept = np.flatnonzero((labels.boxes[:, 2:].min(axis=1) > 0) & (labels.areas > 0))
    return labels.select(kept), kept.tolist()


def _matrices(poses: list[Entry]) -> Array:
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    for matrix, pose in zip(matrices, poses, strict=True):
        matrix[:3, :3] = np.reshape(numbers(np.ravel(pose["cam_R_m2c"]).tolist(), 9), (3, 3))
        matrix[:3, 3] = numbers(np.ravel(pose["cam_t_m2c"]).tolist(), 3)
    return matrices


def read_mask(file: Path, size: Size) -> Array:
    """Read a mask image as bool (H, W)."""
    pixels = np.atleast_3d(read_pixels(file))
    if pixels.shape[1::-1] != size:
        raise SimrealError(f"{file} is not the size of its image, {size[0]} x {size[1]}.")
    return (pixels[..., 0] if pixels.shape[2] == 1 else pixels.max(axis=2)) != 0


def _measure(file: Path, size: Size) -> tuple[list[int], int]:
    """Return a mask's box and pixel count."""
    mask = np.ascontiguousarray(read_mask(file, size)).view(np.uint8)
    return list(cv2.boundingRect(mask)), cv2.countNonZero(mask)


def _is_ours(info: Entry) -> bool:
    """Return whether simreal-gen wrote an entry, in which case its boxes are not a pixel short."""
    return "occluded_by" in info


def _whole_boxes(info: Entry, is_short: bool) -> Entry:
    """Return the entry with its boxes 1 px wider and taller, if bop_toolkit left them short."""
    missing = np.multiply((0, 0, 1, 1), is_short and not _is_ours(info))
    keys = [key for key in ("bbox_obj", "bbox_visib") if key in info]
    return info | {key: (numbers(info[key], 4) + missing).tolist() for key in keys}


def from_masks(info: Entry, amodal: Path | None, visible: Path | None, size: Size) -> Entry:
    """Return an entry with its boxes measured on the masks. With both, `info` may be empty."""
    measured: Entry = {}
    if visible and not _is_ours(info):
        measured["bbox_visib"], measured["px_count_visib"] = _measure(visible, size)
    # A stored box that equals its mask's shows that the set's writer left no pixel out.
    is_short = not measured or measured["bbox_visib"] != info.get("bbox_visib")
    entry = _whole_boxes(info, is_short) | measured
    if amodal and (not _is_ours(info) or is_cut(entry["bbox_obj"], *size)):
        entry["bbox_in_image"], count = _measure(amodal, size)
        if measured and "visib_fract" not in entry:
            entry["visib_fract"] = min(entry["px_count_visib"] / max(count, 1), 1)
    elif "bbox_in_image" not in entry:
        is_open = entry.get("occluded_by") == []
        entry["bbox_in_image"] = entry["bbox_visib" if is_open else "bbox_obj"]
    return entry


def from_coco(
    annotations: list[Entry], poses: list[Entry], infos: list[Entry], size: Size
) -> tuple[list[Entry], list[Entry], list[int] | None]:
    """Return poses and entries for COCO's annotations, and their indices in `poses` if known."""
    found = [_annotation(annotation, size) for annotation in annotations]
    classes = [whole(annotation["category_id"]) for annotation in annotations]
    infos = [_whole_boxes(info, True) for info in infos]
    indices = _match_poses(found, classes, poses, infos, size)
    if indices is None:
        return [{"obj_id": obj_id} for obj_id in classes], found, None
    merged = [infos[index] | entry for index, entry in zip(indices, found, strict=True)]
    return [poses[index] for index in indices], merged, indices


def _annotation(annotation: Entry, size: Size) -> Entry:
    found: Entry = {"bbox_in_image": box(annotation["bbox"])}
    found |= {key: int(flag(annotation[key])) for key in ("iscrowd", "ignore") if key in annotation}
    if "area" in annotation:
        found["px_count_visib"] = annotation["area"]
    if outline := annotation.get("segmentation"):
        mask = masks.from_segmentation(outline, *size)
        found |= {"mask": mask, "bbox_visib": masks.mask_box(mask)}
    return found


def _match_poses(
    found: list[Entry], classes: list[int], poses: list[Entry], infos: list[Entry], size: Size
) -> list[int] | None:
    """Return the index of each COCO annotation's pose, or None if they do not match.

    COCO's file leaves hidden parts out and has no index, so class, box and area decide.
    """
    from scipy.optimize import linear_sum_assignment

    obj_ids = [whole(pose["obj_id"]) for pose in poses]
    if not all("bbox_obj" in info for info in infos):
        return list(range(len(poses))) if classes == obj_ids else None

    def traits(entries: list[Entry], key: str) -> Array:
        sides = np.sqrt([max(number(entry.get("px_count_visib", 0)), 0) for entry in entries])
        return np.column_stack([clip_boxes([entry[key] for entry in entries], *size), sides])

    costs = np.abs(traits(found, "bbox_in_image")[:, None] - traits(infos, "bbox_obj")).sum(axis=2)
    indices = linear_sum_assignment(costs + 1e12 * np.not_equal.outer(classes, obj_ids))[1].tolist()
    return indices if [obj_ids[index] for index in indices] == classes else None


class _UnsupportedError(Exception):
    """The entry is well formed, but `Intrinsics` cannot hold it."""


def parse_camera(
    camera: dict[str, Any], width: int, height: int, notes: list[str] | None = None
) -> Intrinsics | None:
    """Parse an entry of `scene_camera.json`, or a sample's `camera.json`.

    Returns None if it has no intrinsics, or unsupported ones, which `notes` then names.
    """
    if "cam_K" not in camera and "cam_model" not in camera:
        return None
    try:
        lens = _from_matrix(camera, width, height) if "cam_K" in camera else _from_model(camera)
        for key in filter(_LENS_KEY.fullmatch, camera.keys() - {"cam_dist", "cam_dist_model"}):
            if _is_set(camera[key]):
                raise _UnsupportedError(f"{key!r:.40} is not read. Give OpenCV's terms as cam_dist")
        if (lens.width, lens.height) != (width, height):
            raise _UnsupportedError(
                f"it is for {lens.width} x {lens.height} pixels, not the image's {width} x {height}"
            )
    except _UnsupportedError as error:
        if notes is not None:
            notes.append(f"The camera counts as unknown: {error}.")
        return None
    if min(lens.fx, lens.fy) <= 0:
        raise ValueError("the focal lengths are not positive")
    return lens


def _is_set(value: Any) -> bool:
    values = list(value.values()) if isinstance(value, dict) else value
    return any(map(_is_set, values)) if isinstance(values, list) else bool(value)


def _from_matrix(camera: dict[str, Any], width: int, height: int) -> Intrinsics:
    fx, skew, cx, _, fy, cy, *last_row = numbers(np.ravel(camera["cam_K"]).tolist(), 9)
    if last_row != [0, 0, 1]:
        raise _UnsupportedError("cam_K does not end in 0, 0, 1. Store it row by row")
    if abs(skew) * height / 2 > _MAX_SKEW_PX * abs(fy):
        raise _UnsupportedError("cam_K has a skew")
    distortion = tuple(map(number, np.ravel(camera.get("cam_dist") or [0] * 5).tolist()))
    try:
        model = lens_model(camera.get("cam_dist_model") or "opencv")
    except ValueError as error:
        raise _UnsupportedError(error) from None
    count = 4 if model == "fisheye" else 8
    if any(distortion[count:]) or len(distortion) < 4:
        raise _UnsupportedError(f"cam_dist has {len(distortion)} terms")
    size = int(number(camera.get("width", width))), int(number(camera.get("height", height)))
    return Intrinsics(*size, fx, fy, cx, cy, distortion[:count], model)


def _from_model(camera: dict[str, Any]) -> Intrinsics:
    model = camera["cam_model"]
    if (name := model["projection_model_type"]) not in _CAM_MODELS:
        raise _UnsupportedError(f"the lens model {name!r:.40} is not supported")
    indices = _CAM_MODELS[name]
    fx, fy, cx, cy, *terms = numbers(model["projection_params"], 4 + len(indices))
    size = int(number(model["image_width"])), int(number(model["image_height"]))
    return Intrinsics(*size, fx, fy, cx, cy, tuple(terms[index] for index in indices) or (0.0,) * 5)
