"""`method=failures`: move the ranges towards the model's errors on real photos.

Half of the photos steer, and the other half decide whether a round is kept. Each trait is measured
the same way on photos and on generated images. Parts are weighted by the model's error on them, so
the images move towards the failures, not merely towards the photos.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.calibration.scene import view_of
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.datasets.real.items import ImageLabels, ImageSet
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.evaluation.gap.failures import covered_share
from simreal_gen.evaluation.gap.performance import bootstrap_groups
from simreal_gen.evaluation.gap.statistics import measure_image
from simreal_gen.evaluation.protocol import (
    Evaluation,
    ProtocolConfig,
    evaluate,
    protocol_labels,
    shares_classes,
)
from simreal_gen.pipelines.adapt.config import AdaptConfig
from simreal_gen.pipelines.adapt.edges import part_quality, sample_labels
from simreal_gen.pipelines.adapt.method import Detect, History, Method, Round
from simreal_gen.pipelines.adapt.ranges import HIGH, LOG_SCALE_KEYS, LOW, Ends, Range, Ranges

_GAMMA = 2.2
_LEAST_IMAGES = 2
_STEEPEST_FOR_ROLL_DEG = 75
_LONGEST_MOVE, _WIDEST = 1.5, 4.0  # in half the usual width: in one round, and in all
_LEADING, _TRAILING = 1.3, 0.7  # so a range widens as it moves
_PRIOR_PARTS = 5  # with the mean error, which each class starts from
_CLASS_WEIGHTS = 0.5, 3.0
_CLASSES_DIFFER = 1.25
WEIGHTS_KEY = "class_weights"
_MOST_PHOTOS = 100  # of each half: both are scored in every round
_BLOCKS = 4


class Trait(NamedTuple):
    topic: str
    words: tuple[str | None, str]  # for less of it, if that can make a model fail, and for more
    unit: str
    # How far it moves with each key, or with the key's logarithm if that is in `LOG_SCALE_KEYS`.
    sensitivity: Mapping[str, float]
    # In the generated images' standard deviations: a smaller gap is left alone. What an image
    # shows changes its colours and sharpness too, so these need a larger one.
    deadband: float = 0.5


_CROWDING = {"layout.coverage": 0.15, "clutter.covers": 0.03, "clutter.neighbours": 0.15}
_NEARNESS = {"camera.part_span": 1, "camera.bin_span": 1, "camera.distance_m": -1}
TRAITS = {
    "size": Trait("size", ("smaller parts", "larger parts"), "ln px", _NEARNESS, 0.1),
    "hidden": Trait("occlusion", (None, "more hidden"), "share", _CROWDING, 0.1),
    "overlap": Trait("occlusion", (None, "more overlap"), "share", _CROWDING, 0.1),
    "elevation": Trait(
        "view", ("lower views", "higher views"), "degrees", {"camera.elevation_deg": 1}, 0.1
    ),
    "roll": Trait("view", ("rolled left", "rolled right"), "degrees", {"camera.roll_deg": 1}),
    "brightness": Trait("light", ("darker", "brighter"), "stops", {"sensor.exposure_error_ev": 1}),
    "warmth": Trait("light", ("bluer", "redder"), "stops", {"sensor.warmth_error_ev": 1}),
    "saturation": Trait("light", ("paler", "more colourful"), "ln", {"sensor.saturation": 1.5}, 1),
    "noise": Trait("sensor", (None, "noisier"), "ln levels", {"sensor.shot_noise": 0.35}),
    "blur": Trait("sensor", (None, "more blurred"), "ln px", {"sensor.blur_px": 0.45}),
}


class Summary(NamedTuple):
    mean: float
    spread: float
    error: float  # of the mean


def measure_traits(rgb: Array, labels: ImageLabels) -> dict[str, Array]:
    """Return a float64 (parts,) array for each trait that can be measured in this image."""
    seen = measure_image(rgb)
    traits = {
        "size": np.log(labels.boxes[:, 2:].prod(axis=1).clip(1)) / 2,
        "overlap": covered_share(labels.boxes),
        "brightness": _GAMMA * math.log2(max(seen["brightness"], 1) / 255),
        "warmth": _GAMMA * seen["warmth"],
        "saturation": math.log(seen["saturation"] + 0.05),
        "noise": math.log(seen["noise"] + 0.2),
        "blur": math.log(seen["blur"]),
    }
    if labels.visib_fract is not None:
        traits["hidden"] = 1 - labels.visib_fract
    poses = labels.camera_from_model
    if poses is not None and (poses[:, 2, 3] > 0).all() and (view := view_of(poses)):
        traits["elevation"] = view.elevation_deg
        if view.elevation_deg < _STEEPEST_FOR_ROLL_DEG:
            traits["roll"] = view.roll_deg
    known = {name: value for name, value in traits.items() if np.isfinite(value).all()}
    return {name: np.broadcast_to(value, len(labels)) for name, value in known.items()}


def summarize(
    images: Sequence[Mapping[str, Array]],
    errors: Sequence[Array] | None = None,
    scenes: Sequence[int] | None = None,
) -> dict[str, Summary]:
    """Summarize each trait over all parts, weighted by `errors`. A scene is one observation."""
    summaries = {}
    for name in TRAITS:
        places = [place for place, traits in enumerate(images) if name in traits]
        values = [images[place][name] for place in places]
        weights = [errors[p] if errors else np.ones(len(images[p][name])) for p in places]
        totals = np.array([weight.sum() for weight in weights])
        if np.count_nonzero(totals) < max(_LEAST_IMAGES, len(images) / 3):
            continue
        mean = np.average(np.hstack(values), weights=np.hstack(weights))
        spread = np.average((np.hstack(values) - mean) ** 2, weights=np.hstack(weights)) ** 0.5
        residuals = np.array([w @ (v - mean) for v, w in zip(values, weights, strict=True)])
        groups = np.unique([scenes[p] if scenes else p for p in places], return_inverse=True)[1]
        residuals = np.bincount(groups, residuals)
        freedom = len(residuals) - 1
        squares = residuals @ residuals * len(residuals)
        error = math.sqrt(squares / freedom) / totals.sum() if freedom else spread
        summaries[name] = Summary(float(mean), float(spread), float(error))
    if "hidden" in summaries and errors:  # Overlap only stands in for it.
        summaries.pop("overlap", None)
    return summaries


def gap(trait: Trait, failing: Summary, generated: Summary) -> float:
    """Return the failures' mean minus the generated mean, shrunk by noise and the deadband."""
    difference = failing.mean - generated.mean
    uncertainty = math.hypot(failing.error, generated.error, trait.deadband * generated.spread)
    if trait.words[difference > 0] is None:
        return 0.0
    return math.copysign(max(abs(difference) - uncertainty, 0), difference)


def shifted(one: Range, ends: Ends, change: float) -> Ends:
    """Return the ends moved by about `change`, keeping the nominal value between them."""
    if one.key in LOG_SCALE_KEYS and not one.is_log:
        change = math.expm1(min(change, 3)) * sum(ends) / 2
    elif one.is_log and one.key not in LOG_SCALE_KEYS:
        change /= one.centre
    places = min(max(change / one.unit, -_LONGEST_MOVE), _LONGEST_MOVE)
    moved = list(ends)
    for side in one.sides if places else ():
        sign = 1 if side == HIGH else -1
        pace = _LEADING if sign * places > 0 else _TRAILING
        widest = max(_WIDEST, abs(one.normalize(one.start[side])))
        reach = sign * (one.normalize(ends[side]) + pace * places)
        moved[side] = one.denormalize(sign * min(max(reach, 0), widest))
    return moved[LOW], moved[HIGH]


def class_errors(obj_ids: Array, errors: Array) -> dict[int, float]:
    """Return each class's mean error relative to all parts'. Rare classes stay near 1."""
    mean = max(float(errors.mean()), 1e-6)
    own = {obj_id: errors[obj_ids == obj_id] for obj_id in np.unique(obj_ids).tolist()}
    return {
        obj_id: float(some.sum() / mean + _PRIOR_PARTS) / (len(some) + _PRIOR_PARTS)
        for obj_id, some in own.items()
    }


def class_weights(errors: Mapping[str, float], step_scale: float) -> dict[str, float]:
    """Return how much more often each class should appear, or {} if their errors are alike."""
    low, high = _CLASS_WEIGHTS
    weights = {k: min(max(error ** (2 * step_scale), low), high) for k, error in errors.items()}
    if max(weights.values(), default=1) < _CLASSES_DIFFER * min(weights.values(), default=1):
        return {}
    return {name: round(weight, 2) for name, weight in weights.items()}


def split_photos(images: ImageSet) -> tuple[ImageSet, ImageSet]:
    """Split the photos into a steering half and a held-out half.

    Views of a scene, and neighbours in a video, are near copies. So the halves take turns by scenes
    if there are enough, and else by quarters of the set.
    """
    scenes = np.unique([item.scene_id for item in images], return_inverse=True)[1]
    blocks = np.arange(len(images)) * min(_BLOCKS, len(images)) // len(images)
    turns = (scenes if scenes.max() + 1 >= _BLOCKS else blocks) % 2
    steering, held_out = (
        replace(images, items=[images[i] for i in np.flatnonzero(turns == turn).tolist()])
        for turn in (0, 1)
    )
    return steering, held_out


class FailureDriven(Method):
    """The `failures` method. A round that lowers held-out AP is undone, and the step halved."""

    rejects = True
    judged_images = 96

    def __init__(
        self,
        config: AdaptConfig,
        ranges: Ranges,
        photos: ImageSet,
        classes: Mapping[int, str],
        boxes: str,
    ) -> None:
        self._ranges, self._boxes, self._names = ranges, boxes, classes
        self._match = match_classes(
            classes, photos.classes, photos.ids_are_indices, config.class_map
        )
        self._protocol = ProtocolConfig.model_validate(
            {"max_detections": config.max_detections, "boxes": boxes}
        )
        self._weighs_classes = not config.ranges or "layout" in config.ranges
        self._weights = config.class_weights
        self.steering, self.held_out = halves = split_photos(photos)
        if not all(shares_classes(self._match, half.labels) for half in halves):
            raise SimrealError(
                f"real_train={photos.path} has too few labelled parts in its {len(photos)} "
                "photo(s): half of them steer and half are held out, and each half needs some. "
                "Give ten photos or more."
            )
        self._scored_halves = [half.spread(_MOST_PHOTOS) for half in halves]
        self._traits: list[dict[str, Array]] = []
        self._scenes: list[int] = []
        known, steering = list(self._match.ids.values()), self._scored_halves[0]
        labels, scenes = protocol_labels(steering, boxes), bootstrap_groups(steering)
        for item, truth, scene in zip(steering, labels, scenes, strict=True):
            if len(parts := truth.select(~truth.ignore & np.isin(truth.obj_ids, known))):
                self._traits.append(measure_traits(item.load(), parts))
                self._scenes.append(scene)

    def _scored(self, images: ImageSet, detect: Detect) -> Evaluation:
        found = [detect(item.load()) for item in images]
        return evaluate(images, found, self._match, self._protocol)

    def _errors(self, detect: Detect) -> dict[str, Any]:
        scored = self._scored(self._scored_halves[0], detect)
        parts = [truth.select(~truth.ignore) for truth in scored.labels]
        errors = [1 - part_quality(*pair) for pair in zip(parts, scored.detections, strict=True)]
        by_class = class_errors(np.hstack([each.obj_ids for each in parts]), np.hstack(errors))
        ids = self._match.ids
        failing = summarize(self._traits, [some for some in errors if len(some)], self._scenes)
        return {
            "steering_ap": scored.boxes.ap,
            "failing": {name: summary._asdict() for name, summary in failing.items()},
            "classes": {self._names[i]: by_class[ids[i]] for i in ids if ids[i] in by_class},
        }

    def _held_out_ap(self, detect: Detect) -> float:
        return self._scored(self._scored_halves[1], detect).boxes.ap

    def begin(self, history: History, detect: Detect) -> None:
        history.start = {"held_out_ap": self._held_out_ap(detect), **self._errors(detect)}

    def judge(self, history: History, detect: Detect, samples: Iterable[Sample]) -> str:
        *earlier, one = history.rounds
        kept = History(rounds=earlier).last_kept
        before = (kept.measured if kept else history.start).get("held_out_ap")
        ap = self._held_out_ap(detect)
        one.kept = before is None or ap >= before
        one.measured = {"held_out_ap": ap, "generated": self._generated(samples)}
        if one.kept:
            one.measured |= self._errors(detect)
        against = "" if before is None else f", against {100 * before:.1f}"
        return f"Held-out AP {100 * ap:.1f}{against}: {'kept' if one.kept else 'undone'}."

    def _generated(self, samples: Iterable[Sample]) -> dict[str, Any]:
        labelled = [(sample, sample_labels(sample, self._boxes)) for sample in samples]
        traits = [measure_traits(sample.rgb(), parts) for sample, parts in labelled if len(parts)]
        scenes = [sample.scene_id for sample, parts in labelled if len(parts)]
        return {name: one._asdict() for name, one in summarize(traits, None, scenes).items()}

    def plan(self, history: History) -> Round:
        if not history.rounds:
            return Round()
        errors, base = last_diagnosis(history)
        undone = next((n for n, one in enumerate(reversed(history.rounds)) if one.kept), None)
        # The first round moves nothing, so undoing it says nothing about the moves.
        step_scale = 0.5 ** (len(history.rounds) - 1 if undone is None else undone)
        ends, moves = self._ranges.ends(base.changes), []
        for name, difference in gaps(errors, base).items():
            trait, before = TRAITS[name], dict(ends)
            keys = [key for key in trait.sensitivity if key in self._ranges]
            for key in keys:
                change = step_scale * difference / trait.sensitivity[key] / len(keys)
                ends[key] = shifted(self._ranges[key], ends[key], change)
            if ends != before and (word := trait.words[difference > 0]):
                moves.append(word)
        changes = self._ranges.changes(ends)
        if self._weighs_classes and (weights := class_weights(errors["classes"], step_scale)):
            own = {name: self._weights.get(name, 1) * more for name, more in weights.items()}
            changes[WEIGHTS_KEY] = self._weights | own
            if more := [name for name, weight in weights.items() if weight > 1.1]:
                moves.append(f"more of {listing(more, 4)}")
        return Round(changes=changes, moves=moves)


def last_diagnosis(history: History) -> tuple[dict[str, Any], Round]:
    """Return the kept model's measurements, and the round whose ranges are in force."""
    kept = history.last_kept
    return (kept.measured, kept) if kept else (history.start, history.rounds[0])


def gaps(errors: Mapping[str, Any], base: Round) -> dict[str, float]:
    """Return the gap of each trait that was measured on both the photos and the round's images."""
    generated = base.measured["generated"]
    return {
        name: gap(TRAITS[name], Summary(**failing), Summary(**generated[name]))
        for name, failing in errors["failing"].items()
        if name in generated
    }
