"""`method=failures`: half of the photos show what the model gets wrong, and half judge the cure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.evaluation.performance import noise_groups
from simreal_gen.evaluation.protocol import (
    Evaluation,
    Protocol,
    evaluate,
    protocol_labels,
    shares_classes,
)
from simreal_gen.pipelines.adaptation.config import AdaptConfig
from simreal_gen.pipelines.adaptation.diagnosis import (
    TRAITS,
    Summary,
    class_errors,
    class_weights,
    gap,
    measure_traits,
    shifted,
    summarize,
)
from simreal_gen.pipelines.adaptation.method import Detect, History, Method, Round
from simreal_gen.pipelines.adaptation.quality import part_quality, sample_labels
from simreal_gen.pipelines.adaptation.ranges import Ranges

WEIGHTS_KEY = "class_weights"
_MOST_PHOTOS = 100  # of each half: both are searched in every round
_MEASURED_IMAGES = 96
_BLOCKS = 4


def split_photos(images: ImageSet) -> tuple[ImageSet, ImageSet]:
    """Those that steer, and those that are held out.

    Views of a scene, and neighbours in a video, are near copies. So the halves take turns by
    scenes if there are enough, and else by quarters of the set.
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
    """After a round that is not kept, the next starts from the last kept one, and dares half."""

    rejects = True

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
            classes, photos.classes, photos.ids_are_places, config.class_map
        )
        self._protocol = Protocol.model_validate(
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
        self._searched = [half.spread(_MOST_PHOTOS) for half in halves]
        self._traits: list[dict[str, Array]] = []
        self._scenes: list[int] = []
        known, steering = list(self._match.ids.values()), self._searched[0]
        labels, scenes = protocol_labels(steering, boxes), noise_groups(steering)
        for item, truth, scene in zip(steering, labels, scenes, strict=True):
            if len(parts := truth.select(~truth.ignore & np.isin(truth.obj_ids, known))):
                self._traits.append(measure_traits(item.load(), parts))
                self._scenes.append(scene)

    def _scored(self, images: ImageSet, detect: Detect) -> Evaluation:
        found = [detect(item.load()) for item in images]
        return evaluate(images, found, self._match, self._protocol)

    def _errors(self, detect: Detect) -> dict[str, Any]:
        scored = self._scored(self._searched[0], detect)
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
        return self._scored(self._searched[1], detect).boxes.ap

    def begin(self, history: History, detect: Detect) -> None:
        history.start = {"held_out_ap": self._held_out_ap(detect), **self._errors(detect)}

    def judge(self, history: History, detect: Detect, samples: Sequence[Sample]) -> str:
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

    def _generated(self, samples: Sequence[Sample]) -> dict[str, Any]:
        some = [samples[place] for place in evenly_spaced(len(samples), _MEASURED_IMAGES)]
        labelled = [(sample, sample_labels(sample, self._boxes)) for sample in some]
        traits = [measure_traits(sample.rgb(), parts) for sample, parts in labelled if len(parts)]
        scenes = [sample.scene_id for sample, parts in labelled if len(parts)]
        return {name: one._asdict() for name, one in summarize(traits, None, scenes).items()}

    def plan(self, history: History) -> Round:
        if not history.rounds:
            return Round()
        errors, base = diagnosed(history)
        undone = next((n for n, one in enumerate(reversed(history.rounds)) if one.kept), None)
        # The first round moves nothing, so its fate says nothing of the moves.
        trust = 0.5 ** (len(history.rounds) - 1 if undone is None else undone)
        ends, moves = self._ranges.ends(base.changes), []
        for name, difference in gaps(errors, base).items():
            trait, before = TRAITS[name], dict(ends)
            keys = [key for key in trait.slopes if key in self._ranges]
            for key in keys:
                change = trust * difference / trait.slopes[key] / len(keys)
                ends[key] = shifted(self._ranges[key], ends[key], change)
            if ends != before and (word := trait.words[difference > 0]):
                moves.append(word)
        changes = self._ranges.changes(ends)
        if self._weighs_classes and (weights := class_weights(errors["classes"], trust)):
            own = {name: self._weights.get(name, 1) * more for name, more in weights.items()}
            changes[WEIGHTS_KEY] = self._weights | own
            if more := [name for name, weight in weights.items() if weight > 1.1]:
                moves.append(f"more of {listing(more, 4)}")
        return Round(changes=changes, moves=moves)


def diagnosed(history: History) -> tuple[dict[str, Any], Round]:
    """What was measured on the kept model, and the round whose ranges stand."""
    kept = history.last_kept
    return (kept.measured, kept) if kept else (history.start, history.rounds[0])


def gaps(errors: Mapping[str, Any], base: Round) -> dict[str, float]:
    """By trait, for those that both the photos and the round's images tell."""
    generated = base.measured["generated"]
    return {
        name: gap(TRAITS[name], Summary(**failing), Summary(**generated[name]))
        for name, failing in errors["failing"].items()
        if name in generated
    }
