"""Checks that things are drawn where the camera and the labels say. Each returns its error."""

import cv2
import numpy as np
from trimesh.transformations import euler_matrix

from simreal_gen.core.arrays import Array
from simreal_gen.generators.conformance.props import Render, ball, camera_at, cube, matte, moved
from simreal_gen.scene.camera import Camera, Intrinsics, look_at
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Instance, Scene

OFF_CENTRE = Intrinsics(96, 72, 110.0, 110.0, 53.3, 31.6)
NON_SQUARE = Intrinsics(96, 72, 104.0, 119.0, 43.2, 38.7)
DISTORTED = Intrinsics(96, 72, 104.0, 112.0, 51.4, 33.1, (-0.28, 0.09, 0.004, -0.003, 0.0))
_BLACK = matte((0.0, 0.0, 0.0))
_MARKER_PIXELS = ((12.3, 11.6), (83.7, 12.2), (47.1, 35.9), (13.5, 60.4), (82.8, 59.3))
_MARKER_RADIUS_PX = 4.0
_WINDOW_PX = 9


def marker_error_px(render: Render, intrinsics: Intrinsics) -> float:
    """How far the centres of black discs on white lie from where OpenCV projects them."""
    pose = look_at(np.array([0.4, -0.3, 0.5]), np.zeros(3), roll_rad=0.3)
    depth_m = 0.6
    centres = intrinsics.unproject(np.array(_MARKER_PIXELS)) * depth_m
    disc = _disc(_MARKER_RADIUS_PX * depth_m / intrinsics.fx)
    discs = tuple(Instance(disc, pose @ moved(*centre), _BLACK, obj_id=1) for centre in centres)
    darkness = 1 - render(Scene(discs, (Camera(intrinsics, pose),))).radiance.mean(axis=0)
    zero, distortion = np.zeros(3), np.array(intrinsics.distortion)
    expected = cv2.projectPoints(centres, zero, zero, intrinsics.matrix, distortion)[0][:, 0]
    return float(np.max([np.hypot(*(_centroid(darkness, at) - at)) for at in expected]))


def silhouette_error(render: Render) -> float:
    """1 - IoU of black objects on white against the label pass, through a distorting lens."""
    turned = euler_matrix(0.5, 0.3, 0.9)
    instances = (
        Instance(cube(), moved(-0.17, 0.02, 0) @ turned, _BLACK, scale=(0.3, 0.1, 0.16)),
        Instance(ball(), moved(0.15, -0.1, 0.05), _BLACK, scale=(0.2, 0.2, 0.2)),
        Instance(cube(), moved(0.3, 0.2, 0) @ turned.T, _BLACK, scale=(0.08, 0.4, 0.1)),
    )
    frame = render(Scene(instances, (camera_at((0.1, -0.5, 0.7), DISTORTED),)))
    drawn, labelled = frame.radiance.mean(axis=0) < 0.5, frame.labels.ids > 0
    return 1 - (drawn & labelled).sum() / (drawn | labelled).sum()


def _disc(radius_m: float, sides: int = 32) -> Mesh:
    angles = np.arange(sides) * 2 * np.pi / sides
    rim = radius_m * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(sides)])
    fan = np.array([(0, corner + 1, corner) for corner in range(1, sides - 1)], np.int32)
    return Mesh(f"check disc {radius_m} {sides}", rim.astype(np.float32), fan)


def _centroid(weights: Array, near: Array) -> Array:
    rows, columns = np.mgrid[: weights.shape[0], : weights.shape[1]]
    window = np.hypot(columns - near[0], rows - near[1]) <= _WINDOW_PX
    total = weights[window].sum()
    if not total > 1:  # no marker here
        return np.full(2, np.inf)
    return weights[window] @ np.column_stack([columns[window], rows[window]]) / total
