"""One image's entry in BOP's `scene_camera.json`, or a sample's `camera.json`."""

import re
from typing import Any

import numpy as np

from simreal_gen.datasets.real.fields import number, numbers
from simreal_gen.randomizers.calibration_names import lens_model
from simreal_gen.scene.camera import Intrinsics

# `cam_model` lists k1, k2, k3, p1, p2, k4, k5, k6. These are the places of OpenCV's terms in it.
_CAM_MODELS = {"PinholePlane": (), "OpenCV": (0, 1, 3, 4, 2), "Rational": (0, 1, 3, 4, 2, 5, 6, 7)}
_LENS_KEY = re.compile(r"(?i).*(dist(?!ance)|coeff|radial|tangential).*|(cam_)?(kc|d|[kp][1-6])")
_MAX_SKEW_PX = 0.5


class _UnsupportedError(Exception):
    """The entry is well formed, but `Intrinsics` cannot hold it."""


def parse_camera(
    camera: dict[str, Any], width: int, height: int, notes: list[str] | None = None
) -> Intrinsics | None:
    """None if the entry has no intrinsics, or none that we can follow, which `notes` then names."""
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
    places = _CAM_MODELS[name]
    fx, fy, cx, cy, *terms = numbers(model["projection_params"], 4 + len(places))
    size = int(number(model["image_width"])), int(number(model["image_height"]))
    return Intrinsics(*size, fx, fy, cx, cy, tuple(terms[place] for place in places) or (0.0,) * 5)
