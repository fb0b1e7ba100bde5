"""Finding the inner corners of a chessboard or a ChArUco board."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError

_SEARCH_SIDE_PX = 1280
_LEAST_CORNERS = 8
# A marker's side over a square's. It only places the first guess of each corner.
_MARKER_SHARE = 0.7


class BoardView(NamedTuple):
    on_board: Array  # float32 (N, 3), in squares
    in_image: Array  # float32 (N, 2)


class Board:
    """`corners` counts inner corners. `dictionary` names a ChArUco board's markers."""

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
            if ids is None or len(ids) < _LEAST_CORNERS or board.checkCharucoCornersCollinear(ids):
                continue
            on_board = np.asarray(board.getChessboardCorners(), np.float32)[
                np.ravel(ids).astype(int)
            ]
            views.append(BoardView(on_board, points.reshape(-1, 2)))
            if len(ids) > np.prod(self.corners) / 2:
                break
        return max(views, key=lambda view: len(view.on_board), default=None)


def _refined(grey: Array, points: Array) -> Array:
    """Sub-pixel corners, from a window that reaches under a third of a square each way."""
    points = np.ascontiguousarray(points, np.float32)
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    reach = int(np.clip(0.3 * np.sort(apart, axis=1)[:, 1].min(), 2, 15))
    until = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001
    return cv2.cornerSubPix(grey, points, (reach, reach), (-1, -1), until).reshape(-1, 2)


def _charuco_detectors(corners: tuple[int, int], name: str) -> list[cv2.aruco.CharucoDetector]:
    """For the board either way round, in today's pattern and in that before OpenCV 4.6."""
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
