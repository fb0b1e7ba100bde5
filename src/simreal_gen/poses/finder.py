"""Turns a frame's detections and its depth into poses and ranked picks."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.poses.box_masks import mask_from_box
from simreal_gen.poses.cad import Cad
from simreal_gen.poses.confidence import choose, falling
from simreal_gen.poses.fitting import PoseFit, fit_shape
from simreal_gen.poses.patches import Observation, RgbdFrame, observe
from simreal_gen.poses.picks import find_suction
from simreal_gen.poses.results import CONFIDENT, Placement, PlacingOptions, nothing_placed
from simreal_gen.scene.camera import Intrinsics

log = logging.getLogger(__name__)

_SAME_BOX = 0.7  # the IoU from which two detections may be one part under two classes
_SAME_MASK = 0.6  # the share of a mask that another's must hold, for it to be of the same part
_MOST_CLASSES = 4  # of those that the detector offers for one part
_LIKELY = 0.2  # of the best class's score: a class from there up is tried even if that one fits
_UNLISTED_SCORE = 0.01  # of a class that the detector does not offer
_SURELY_A_PART = 0.3  # under this score, a detection that no pose fits is often the bin itself
_NEGLIGIBLE = 0.04  # of the winner's score: a twin below that cannot cost it its confidence


class Sightings(NamedTuple):
    """A frame's detections, best first."""

    boxes: Array  # (N, 4): x0, y0, x1, y1
    scores: Array
    class_ids: Array
    mask: Callable[[int], Array] | None  # gives one visible mask, bool (H, W)


class _Part(NamedTuple):
    row: int  # of the detection whose class it has
    seen: Observation
    fit: PoseFit | None
    confidence: float


def place_parts(
    cad: Cad, frame: RgbdFrame, found: Sightings, options: PlacingOptions, count: int | None = None
) -> Placement:
    """Give each part a pick, and a pose if one fits. Of its detections, only one gets them.

    Detections after the first `count` only offer further classes for the parts of those.
    """
    poses, confidences, picks = placed = nothing_placed(len(found.scores))
    sizes: list[float] = []
    rows = np.flatnonzero(found.scores[:count] >= options.min_fit_score).tolist()
    parts = list(_parts(cad, frame, found, rows, options.min_pose_score, sizes))
    is_doubtful = sizes and all(part.confidence < CONFIDENT for part in parts)
    if is_doubtful and (fault := _fault(frame.camera, sizes)):
        log.warning(
            f"{fault}, and no pose fits well, so there are no picks. Check that the depth is in "
            "mm, and that K is for this size of image."
        )
        return placed
    nearest = min((part.seen.distance_mm for part in parts), default=0)
    for index, seen, fit, confidence in parts:
        if fit:
            poses[index] = seen.camera_from_patch @ fit.pose @ fit.shape.centred_from_model
            confidences[index] = confidence
        elif found.scores[index] < _SURELY_A_PART:
            continue
        if suction := find_suction(frame, seen, fit, confidence, options.cup_diameter_mm):
            height = falling((seen.distance_mm - nearest) / seen.diameter_mm, 4, 1)
            trust = found.scores[index] * (0.02 + 0.98 * confidences[index] ** 3)
            picks[index] = *suction[:-1], suction.quality * height * trust, 0
    # A detection without a pick has the score 0, and so comes last.
    picks.rank[np.argsort(-picks.score, kind="stable")] = np.arange(len(picks))
    return placed


def _parts(
    cad: Cad, frame: RgbdFrame, found: Sightings, rows: list[int], least: float, sizes: list[float]
) -> Iterator[_Part]:
    """Yield each part once. `sizes` gets the diagonals of the boxes, in their CAD's diameters."""
    is_open = np.ones(len(found.scores), bool)
    taken = np.zeros(frame.depth_mm.shape, bool)  # by parts with a pose
    for index in rows:
        if not is_open[index]:
            continue
        box, diameter = found.boxes[index], cad.diameter_mm(int(found.class_ids[index]))
        window = _window(box)
        mask = found.mask(index) if found.mask else mask_from_box(frame.depth_mm, window, diameter)
        mask = np.ascontiguousarray(mask)
        same = [i for i in _overlapping(found, index, mask) if is_open[i]]
        is_open[same] = False
        readings = frame.depth_mm[window][mask[window]]
        if not readings.any() or _share(mask, taken, box) > _SAME_MASK:
            continue
        span = float(np.hypot(*box[2:] - box[:2])) / frame.camera.fx
        sizes.append(span * float(np.quantile(readings[readings > 0], 0.5)) / diameter)
        if _is_plausible(sizes[-1]) and (seen := observe(frame, mask, diameter)):
            part = _settle(cad, seen, found, same, least)
            if part.fit:
                taken[window] |= mask[window]
            yield part


def _fault(camera: Intrinsics, sizes: list[float]) -> str | None:
    """Return what suggests depth in another unit, or the K of a larger or smaller image."""
    if not _is_plausible(size := float(np.median(sizes))):
        return f"At their depth, the detections are {size:.2g} times as large as their CAD"
    width, height = 2 * camera.cx + 1, 2 * camera.cy + 1
    low, high = sorted((width / camera.width, height / camera.height))
    # Cropping moves the principal point too, but seldom by as much in x as in y.
    is_scaled = (high < 0.85 or low > 1.15) and high < 1.4 * low
    is_wider = abs(height / camera.height - 1) < 0.05 and abs(width / height - 16 / 9) < 0.1
    if is_scaled or (is_wider and high > 1.15):
        return f"K has its centre where an image of {width:.0f} x {height:.0f} pixels would"
    return None


def _is_plausible(size: float) -> bool:
    """Return whether a part can have a box whose diagonal is so many of its diameters."""
    return 0.15 < size < 2.5


def _window(box: Array) -> tuple[slice, slice]:
    x0, y0, x1, y1 = np.floor(box + 0.5).astype(int).clip(0)
    return slice(y0, y1), slice(x0, x1)


def _share(mask: Array, other: Array, box: Array) -> float:
    """Return the share of a mask's pixels, which lie in a box, that another mask has too."""
    own = mask[window := _window(box)]
    return float(other[window][own].mean()) if own.any() else 0.0


def _overlapping(found: Sightings, index: int, mask: Array) -> list[int]:
    """Return a detection, and after it the worse ones that show the same part."""
    box, boxes = found.boxes[index], found.boxes
    both = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    near = np.flatnonzero(both > _SAME_BOX * (areas + areas[index] - both)).tolist()
    return [index] + [
        i
        for i in near
        if i > index and (not found.mask or _share(found.mask(i), mask, boxes[i]) > _SAME_MASK)
    ]


def _settle(cad: Cad, seen: Observation, found: Sightings, same: list[int], least: float) -> _Part:
    """Fit the classes that the detector offers for one part, until one fits beyond doubt.

    Its twins are then fitted too, offered or not. If one that is not offered wins, none has a pose.
    """
    rows: dict[int, int] = {}
    for index in same:
        rows.setdefault(int(found.class_ids[index]), index)
    scores = {i: max(float(found.scores[row]), 1e-6) for i, row in rows.items()}
    fits, owners, tried = list[PoseFit](), list[int](), set[int]()
    best, confidence = 0, 0.0

    def fit(class_id: int) -> tuple[int, float]:
        tried.add(class_id)
        more = fit_shape(seen, cad.shape(class_id), fits)
        fits.extend(more)
        owners.extend([class_id] * len(more))
        odds = [scores.get(owner, _UNLISTED_SCORE) for owner in owners]
        return choose(seen, fits, odds) if more else (best, confidence)

    for class_id in list(rows)[:_MOST_CLASSES]:
        if confidence < CONFIDENT or scores[class_id] >= _LIKELY * found.scores[same[0]]:
            best, confidence = fit(class_id)
    if confidence >= CONFIDENT:
        lowest = _NEGLIGIBLE * scores[owners[best]]
        for twin in cad.twins(owners[best]):
            if twin not in tried and scores.get(twin, _UNLISTED_SCORE) >= lowest:
                best, confidence = fit(twin)
    if fits and confidence >= least and owners[best] in rows:
        return _Part(rows[owners[best]], seen, fits[best], confidence)
    return _Part(same[0], seen, None, 0.0)
