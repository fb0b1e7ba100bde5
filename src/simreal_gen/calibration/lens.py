"""Finds the intrinsics and distortion, from views of a board or from a set's own files."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.calibration.findings import Finding, Plot, around
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Distribution, Uniform
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.camera.intrinsics import is_invertible
from simreal_gen.scene.camera import Intrinsics

_SEARCH_SIDE_PX = 1280
_MIN_CORNERS = 8
# A marker's side over a square's. It only places the first guess of each corner.
_MARKER_SHARE = 0.7

MIN_VIEWS = 4
_MIN_TILT_DEG = 10
_MAX_FOCAL_ERROR = 0.02
_MAX_RMS = 0.002  # of the longer side
_NO_K3, _K1_ONLY = cv2.CALIB_FIX_K3, cv2.CALIB_FIX_K3 | cv2.CALIB_FIX_K2


class BoardView(NamedTuple):
    """The corners of a board that were found in one frame."""

    on_board: Array  # float32 (N, 3), in squares
    in_image: Array  # float32 (N, 2)


class Board:
    """A chessboard with `corners` inner corners, or a ChArUco board if it has a `dictionary`."""

    def __init__(self, corners: tuple[int, int], dictionary: str | None = None) -> None:
        self.corners, self.name = corners, f"{corners} {dictionary}"
        self._detectors = _charuco_detectors(corners, dictionary) if dictionary else []

    def find(self, rgb: Array) -> BoardView | None:
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        return self._find_charuco(grey) if self._detectors else self._find_chessboard(grey)

    def _find_chessboard(self, grey: Array) -> BoardView | None:
        scale = min(_SEARCH_SIDE_PX / max(grey.shape), 1.0)
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        # Without LARGER, a part of a larger board could pass for the whole.
        found, points, grid = cv2.findChessboardCornersSBWithMeta(
            small, self.corners, cv2.CALIB_CB_LARGER
        )
        if not found or sorted(grid.shape) != sorted(self.corners):
            return None
        on_board = np.argwhere(np.ones((*grid.shape, 1)))[:, (1, 0, 2)].astype(np.float32)
        points = (points.reshape(-1, 2) + 0.5) / scale - 0.5
        return BoardView(on_board, _refined(grey, points))

    def _find_charuco(self, grey: Array) -> BoardView | None:
        views = []
        for detector in self._detectors:
            points, ids, _, _ = detector.detectBoard(grey)
            board = detector.getBoard()
            if ids is None or len(ids) < _MIN_CORNERS or board.checkCharucoCornersCollinear(ids):
                continue
            corners = np.asarray(board.getChessboardCorners(), np.float32)
            views.append(BoardView(corners[np.ravel(ids).astype(int)], points.reshape(-1, 2)))
            if len(ids) > np.prod(self.corners) / 2:
                break
        return max(views, key=lambda view: len(view.on_board), default=None)


def _refined(grey: Array, points: Array) -> Array:
    """Refine corners to sub-pixel accuracy, in a window of under a third of a square each way."""
    points = np.ascontiguousarray(points, np.float32)
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    reach = int(np.clip(0.3 * np.sort(apart, axis=1)[:, 1].min(), 2, 15))
    until = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001
    return cv2.cornerSubPix(grey, points, (reach, reach), (-1, -1), until).reshape(-1, 2)


def _charuco_detectors(corners: tuple[int, int], name: str) -> list[cv2.aruco.CharucoDetector]:
    """Return detectors for both orientations of the board, and for OpenCV's pattern before 4.6."""
    names = {n[5:].lower(): getattr(cv2.aruco, n) for n in dir(cv2.aruco) if n.startswith("DICT_")}
    if (plain := name.lower().removeprefix("dict_")) not in names:
        raise SimrealError(f"charuco={name[:40]}: expected one of {', '.join(names)}.")
    dictionary = cv2.aruco.getPredefinedDictionary(names[plain])
    across, down = (count + 1 for count in corners)
    if across * down // 2 > len(dictionary.bytesList):
        raise SimrealError(
            f"charuco={name} has too few markers for {across} x {down} squares. Check both keys."
        )
    detectors = []
    for squares, legacy in product(((across, down), (down, across)), (False, True)):
        if not (legacy and squares[1] % 2):  # With an odd number of rows the two are the same.
            board = cv2.aruco.CharucoBoard(squares, 1.0, _MARKER_SHARE, dictionary)
            board.setLegacyPattern(legacy)
            detectors.append(cv2.aruco.CharucoDetector(board))
    return detectors


class _Solution(NamedTuple):
    camera: Intrinsics
    rms_px: float
    deviations: Array  # standard errors of fx, fy, cx and cy
    view_errors_px: Array
    normals: Array  # (views, 3): of the board


def fit_lens(views: Sequence[BoardView], size: tuple[int, int]) -> tuple[Finding, Intrinsics]:
    """Fit the lens by Zhang's method. Raise an error if the views do not determine it."""
    first = _solve(views, size, _NO_K3)
    limit_px = max(3 * float(np.median(first.view_errors_px)), 0.5)
    kept = [view for view, e in zip(views, first.view_errors_px, strict=True) if e <= limit_px]
    kept = kept if len(kept) >= MIN_VIEWS else list(views)
    # Add distortion terms only if they lower the error: they swing where no corner was seen.
    best = None
    for flags in (_K1_ONLY, _NO_K3, 0):
        fit = _solve(kept, size, flags)
        if is_invertible(fit.camera) and (best is None or fit.rms_px < 0.98 * best.rms_px):
            best = fit
    if best is None or not best.rms_px < max(_MAX_RMS * max(size), 1):
        raise SimrealError(
            f"No lens fits the board's corners (error {first.rms_px:.1f} px). Keep the board flat "
            "and the zoom fixed, and show it in the image's corners too. Fisheyes are not fitted."
        )
    camera = best.camera
    focal_error = float(max(best.deviations[:2] / (camera.fx, camera.fy)))
    tilt_deg = np.degrees(np.arccos(min(np.abs(best.normals @ best.normals.T).min(), 1)))
    if tilt_deg < _MIN_TILT_DEG or not focal_error < _MAX_FOCAL_ERROR:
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
        rms, matrix, terms, rotations, _, deviations, _, errors = cv2.calibrateCameraExtended(
            on_board, in_image, size, np.eye(3), np.zeros(5), flags=flags
        )
    except cv2.error:
        raise SimrealError(
            "No lens fits the board's corners. Show the whole board, tilted in several directions."
        ) from None
    (fx, _, cx), (_, fy, cy) = matrix[:2].tolist()
    camera = Intrinsics(*size, fx, fy, cx, cy, tuple(terms.ravel()[:5].tolist()))
    normals = np.array([cv2.Rodrigues(rotation)[0][:, 2] for rotation in rotations])
    return _Solution(camera, rms, deviations.ravel()[:4], errors.ravel(), normals)


def stated_lens(cameras: Sequence[Intrinsics]) -> tuple[Finding, Intrinsics | None]:
    """Return the camera with the median focal length among those that a set's files state."""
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
