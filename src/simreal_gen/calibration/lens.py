"""Focal lengths, principal point and distortion: from views of a board, or as a set states them."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.calibration.board import BoardView
from simreal_gen.calibration.findings import Finding, Plot, around
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Distribution, Uniform
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.intrinsics import is_invertible
from simreal_gen.scene.camera import Intrinsics

LEAST_VIEWS = 4
_LEAST_TILT_DEG = 10
_MOST_FOCAL_ERROR = 0.02
_MOST_RMS = 0.002  # of the longer side
_NO_K3, _K1_ONLY = cv2.CALIB_FIX_K3, cv2.CALIB_FIX_K3 | cv2.CALIB_FIX_K2


class _Solution(NamedTuple):
    camera: Intrinsics
    rms_px: float
    deviations: Array  # standard errors of fx, fy, cx and cy
    view_errors_px: Array
    normals: Array  # (views, 3): of the board


def fit_lens(views: Sequence[BoardView], size: tuple[int, int]) -> tuple[Finding, Intrinsics]:
    """Zhang's method. Photos that do not pin the lens down are an error, not a wrong lens."""
    first = _solve(views, size, _NO_K3)
    limit_px = max(3 * float(np.median(first.view_errors_px)), 0.5)
    kept = [view for view, e in zip(views, first.view_errors_px, strict=True) if e <= limit_px]
    kept = kept if len(kept) >= LEAST_VIEWS else list(views)
    # More terms must earn their place, as they swing freely where no corner was seen.
    best = None
    for flags in (_K1_ONLY, _NO_K3, 0):
        fit = _solve(kept, size, flags)
        if is_invertible(fit.camera) and (best is None or fit.rms_px < 0.98 * best.rms_px):
            best = fit
    if best is None or not best.rms_px < max(_MOST_RMS * max(size), 1):
        raise SimrealError(
            f"No lens fits the board's corners (error {first.rms_px:.1f} px). Keep the board flat "
            "and the zoom fixed, and show it in the image's corners too. Fisheyes are not fitted."
        )
    camera = best.camera
    focal_error = float(max(best.deviations[:2] / (camera.fx, camera.fy)))
    tilt_deg = np.degrees(np.arccos(min(np.abs(best.normals @ best.normals.T).min(), 1)))
    if tilt_deg < _LEAST_TILT_DEG or not focal_error < _MOST_FOCAL_ERROR:
        raise SimrealError(
            "The board photos do not determine the focal length. Add some in which the board "
            "fills much of the image and is tilted by 20 to 45 degrees, in several directions."
        )
    shift = max(3 * float(max(best.deviations[2:] / size)), 0.003)
    scale = max(3 * focal_error, 0.005)
    keys: dict[str, Distribution] = {
        "camera.focal_scale": Uniform(round(1 - scale, 4), round(1 + scale, 4), 1),
        "camera.principal_shift": around([0], shift, -0.5, 0.5),
    }
    text = (
        f"{_described(camera)} From {len(kept)} of {len(views)} views of the board, with an error "
        f"of {best.rms_px:.2f} px; the focal length is good to {100 * focal_error:.2f} %."
    )
    points = np.concatenate([view.in_image for view in kept])
    if (np.ptp(points, axis=0) < 0.7 * np.array(size)).any():
        text += " The board stayed away from the image's edges, so distortion there is a guess."
    return Finding("Lens", text, keys, Plot("corners found: x", "y", points, None, size)), camera


def _solve(views: Sequence[BoardView], size: tuple[int, int], flags: int) -> _Solution:
    on_board, in_image = [v.on_board for v in views], [v.in_image for v in views]
    try:
        rms, matrix, terms, turns, _, deviations, _, errors = cv2.calibrateCameraExtended(
            on_board, in_image, size, np.eye(3), np.zeros(5), flags=flags
        )
    except cv2.error:
        raise SimrealError(
            "No lens fits the board's corners. Show the whole board, tilted in several directions."
        ) from None
    (fx, _, cx), (_, fy, cy) = matrix[:2].tolist()
    camera = Intrinsics(*size, fx, fy, cx, cy, tuple(terms.ravel()[:5].tolist()))
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    return _Solution(camera, rms, deviations.ravel()[:4], errors.ravel(), normals)


def stated_lens(cameras: Sequence[Intrinsics]) -> tuple[Finding, Intrinsics | None]:
    """The middle one of the cameras that a set's own files give."""
    if not cameras:
        return Finding("Lens", "It needs photos of a board, and board=9x6 or the like."), None
    camera = sorted(cameras, key=lambda camera: camera.fx)[len(cameras) // 2]
    if not is_invertible(camera):
        return Finding("Lens", "The set's own distortion folds back inside the image."), None
    shifts = [((c.cx - camera.cx) / c.width, (c.cy - camera.cy) / c.height) for c in cameras]
    keys: dict[str, Distribution] = {
        "camera.focal_scale": around([c.fx / camera.fx for c in cameras], 0.02, 0.25, 4),
        "camera.principal_shift": around([0], 0.01 + np.percentile(np.abs(shifts), 90), -0.5, 0.5),
    }
    return Finding("Lens", f"{_described(camera)} As the set's files state it.", keys), camera


def _described(camera: Intrinsics) -> str:
    terms = ", ".join(f"{term:z.4f}" for term in camera.distortion)
    return f"fx {camera.fx:.1f}, fy {camera.fy:.1f}, cx {camera.cx:.1f}, cy {camera.cy:.1f}; " + (
        "no distortion." if camera.is_pinhole else f"distortion {terms}."
    )
