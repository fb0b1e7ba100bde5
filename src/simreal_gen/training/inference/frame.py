"""Checks the arrays that a caller gives a model, and converts them to what the network takes."""

from dataclasses import dataclass
from typing import Any, cast

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.photos import white_level
from simreal_gen.scene.camera import Intrinsics, LensModel

_NEAREST_MM = 20  # no depth camera sees a whole scene closer, but depth in metres would


@dataclass(frozen=True, eq=False)
class CameraFrame:
    rgb: Array  # uint8 (H, W, 3)
    depth_mm: Array | None = None  # float32 (H, W): z, or 0 for no reading
    K: Array | None = None  # float64 (3, 3)


def read_frame(rgb: Any, depth_mm: Any, K: Any) -> CameraFrame:
    """Return a checked frame, or raise an error that says what is wrong with the arrays."""
    image = _colour(rgb)
    if depth_mm is not None and K is None:
        raise SimrealError("depth_mm needs K, the camera's 3 x 3 matrix in pixels.")
    depth = None if depth_mm is None else _depth(depth_mm, image.shape[:2])
    return CameraFrame(image, depth, None if K is None else _matrix(K))


def _numbers(name: str, given: Any) -> Array:
    try:
        values = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        values = np.array(None)
    if values.dtype.kind not in "uif":
        raise SimrealError(f"{name}: expected an array of numbers, not {type(given).__name__}.")
    return values


def _colour(given: Any) -> Array:
    image = _numbers("rgb", given)
    channels = image.shape[2:]
    if image.ndim < 2 or channels not in ((), (1,), (3,), (4,)) or not image.size:
        raise SimrealError(
            f"rgb: expected one frame of shape (H, W) or (H, W, 3), not {image.shape}."
        )
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise SimrealError(
            f"rgb: expected uint8 or uint16, not {image.dtype}. Scale it to 0 to 255, and convert "
            "it with astype(numpy.uint8)."
        )
    image = np.atleast_3d(image)[..., :3]
    if image.itemsize == 2:
        image = (image * np.float32(255 / white_level(image)) + 0.5).clip(0, 255).astype(np.uint8)
    image = np.ascontiguousarray(image)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.shape[2] == 1 else image


def _depth(given: Any, shape: tuple[int, ...]) -> Array:
    depth = _numbers("depth_mm", given)
    if depth.shape not in (shape, (*shape, 1)):
        raise SimrealError(
            f"depth_mm has the shape {depth.shape}, but the frame has {shape}. Register the depth "
            "to the colour camera."
        )
    if depth.itemsize == 1:
        raise SimrealError("depth_mm has 8 bits, as a picture of depth has. Give the millimetres.")
    depth = depth.reshape(shape).astype(np.float32)
    depth[~(np.isfinite(depth) & (depth > 0))] = 0
    if 2 * np.count_nonzero(depth > _NEAREST_MM) < np.count_nonzero(depth):
        raise SimrealError(
            f"Most of depth_mm is under {_NEAREST_MM}, so it seems to be in metres. Multiply it "
            "by 1000, or for files put depth_scale: 1000 into the calibration."
        )
    return depth


def read_camera(frame: CameraFrame, distortion: Any, lens_model: str) -> Intrinsics:
    """Return the camera of a frame that has K, with OpenCV's coefficients of distortion."""
    assert frame.K is not None
    (fx, skew, cx), (_, fy, cy) = frame.K[:2].tolist()
    terms = _numbers("distortion", [0] * 4 if distortion is None else distortion).ravel().tolist()
    counts = {"opencv": (4, 5, 8), "fisheye": (4,)}.get(lens_model)
    if counts is None:
        raise SimrealError(f'lens_model={lens_model!r}: expected "opencv" or "fisheye".')
    if not any(terms[counts[-1] :]):  # OpenCV pads its rational model to 14
        terms = terms[: counts[-1]]
    if len(terms) not in counts or not np.isfinite(terms).all():
        raise SimrealError(
            "distortion: expected OpenCV's k1, k2, p1, p2[, k3[, k4, k5, k6]], or with "
            'lens_model="fisheye" its k1 to k4.'
        )
    if abs(skew) > fx / 500:
        raise SimrealError(
            f"K has a skew of {skew:g}, which is not modelled. Calibrate without it."
        )
    height, width = frame.rgb.shape[:2]
    return Intrinsics(width, height, fx, fy, cx, cy, tuple(terms), cast(LensModel, lens_model))


def _matrix(given: Any) -> Array:
    matrix = _numbers("K", given).astype(np.float64)
    if matrix.shape in ((3, 3), (9,)) and np.isfinite(matrix).all():
        matrix = matrix.reshape(3, 3)
        if min(matrix[0, 0], matrix[1, 1]) > 0 and np.allclose(matrix[2], (0, 0, 1)):
            return matrix
    raise SimrealError("K: expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels.")
