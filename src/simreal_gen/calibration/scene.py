"""Fits the number of parts, the distance and the viewing angle to labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simreal_gen.calibration.findings import Finding, around, around_by_factor, by_frame, span_text
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, Uniform
from simreal_gen.datasets.real.items import ImageLabels
from simreal_gen.randomizers.layout.config import MAX_COUNT

_MIN_COSINE = math.cos(math.radians(15))
_STEEPEST_FOR_ROLL_DEG = 75


class View(NamedTuple):
    elevation_deg: float
    roll_deg: float
    upright: bool


def fit_scene(labels: Sequence[ImageLabels], size: tuple[int, int]) -> list[Finding]:
    shown = [kept for truth in labels if len(kept := truth.select(~truth.ignore))]
    if not shown:
        topic = "Parts, distance and viewing angle"
        return [Finding(topic, "They need frames with labelled parts.")]
    poses = [t.camera_from_model for t in shown if t.camera_from_model is not None]
    poses = [pose for pose in poses if (pose[:, 2, 3] > 0).all()]
    return [
        _fit_count([int((~truth.crowd).sum()) for truth in labels]),
        _fit_distance(poses) if poses else fit_span(_spans(shown, size)),
        _fit_angles(poses),
    ]


def _fit_count(counts: Sequence[int]) -> Finding:
    # Frames of an empty cell lower only the low end, or scenes could come out all empty.
    low = np.percentile(counts, 5)
    high, middle = np.percentile([count for count in counts if count], (95, 50))
    # A scene may hold more parts than a view of it shows.
    ends = math.floor(0.8 * low), math.ceil(1.3 * high), round(middle)
    return Finding(
        "Parts",
        f"{span_text(counts, digits=0)} in a frame.",
        {"layout.count": Uniform(*(min(end, MAX_COUNT) for end in ends))},
        by_frame(counts, "parts"),
    )


def _fit_distance(poses: Sequence[Array]) -> Finding:
    metres = [float(np.median(np.linalg.norm(pose[:, :3, 3], axis=1))) / 1000 for pose in poses]
    return Finding(
        "Distance",
        f"{span_text(metres, ' m')} to a frame's middle part.",
        {"camera.distance_m": around_by_factor(metres, 1.2, 0.001, 100)},
        by_frame(metres, "metres"),
    )


def _spans(labels: Sequence[ImageLabels], size: tuple[int, int]) -> list[float]:
    return [float(np.median(np.hypot(*truth.boxes[:, 2:].T))) / max(size) for truth in labels]


def fit_span(spans: Sequence[float]) -> Finding:
    return Finding(
        "Distance",
        f"A box's diagonal is {span_text(spans)} of the image's longer side. That sets the "
        "distance on a table; in a bin it needs BOP poses.",
        {"camera.part_span": around_by_factor(spans, 1.3, 0.01, 1.5)},
        by_frame(spans, "share of the image"),
    )


def view_of(poses: Array) -> View | None:
    """Estimate the camera's elevation and roll from part poses, or return None.

    Up is the parts' common +Z axis, or else the normal of the plane that they lie in.
    """
    axes, positions = poses[:, :3, 2], poses[:, :3, 3]
    agreeing = axes @ axes.T > _MIN_COSINE
    most = agreeing[agreeing.sum(axis=1).argmax()]
    centre = positions.mean(axis=0)
    if upright := bool(most.sum() >= max(3, 0.7 * len(poses))):
        up = axes[most].mean(axis=0)
        upright = bool(up @ centre < 0)
    elif len(poses) >= 5:
        _, extents, directions = np.linalg.svd(positions - centre, full_matrices=False)
        if not extents[2] < 0.2 * extents[1]:
            return None
        up = directions[2]
    else:
        return None
    up = up / np.linalg.norm(up) * (-1 if up @ centre > 0 else 1)
    elevation = math.asin(min(-up @ centre / np.linalg.norm(centre), 1))
    return View(math.degrees(elevation), math.degrees(math.atan2(-up[0], -up[1])), upright)


def _fit_angles(poses: Sequence[Array]) -> Finding:
    views = [view for view in map(view_of, poses) if view]
    if not views or len(views) < len(poses) / 3:
        return Finding(
            "Viewing angle", "It needs BOP poses of three upright parts, or of five in a plane."
        )
    elevations = [view.elevation_deg for view in views]
    keys: dict[str, Distribution] = {"camera.elevation_deg": around(elevations, 8, 1, 90)}
    text = f"{span_text(elevations, '°', 0)} above the ground, in {len(views)} frame(s)."
    upright = sum(view.upright for view in views)
    if upright >= 0.8 * len(poses):
        keys["layout.pose"] = Choice(["upright", "stable"], [4, 1])
        text += " The parts stand upright."
        # From straight above, no turn of the camera is more upright than another.
        rolls = [view.roll_deg for view in views if view.elevation_deg < _STEEPEST_FOR_ROLL_DEG]
        if len(rolls) >= len(views) / 2:
            keys["camera.roll_deg"] = around(rolls, 8, -180, 180)
            text += f" The camera is rolled by {span_text(rolls, '°', 0)}."
    return Finding("Viewing angle", text, keys, by_frame(elevations, "degrees above the ground"))
