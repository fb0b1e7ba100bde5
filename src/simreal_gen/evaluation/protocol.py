"""Scores a whole set under BOP's protocol, which says what images, classes and boxes count."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from simreal_gen.core.config.section import Count, Section
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.datasets.real.items import MIN_VISIBLE, ImageLabels, ImageSet, Rle
from simreal_gen.evaluation.ap import DEFAULT_CAP, Matches, Scores, mask_ap, match, summarize
from simreal_gen.evaluation.classes import ClassMatch
from simreal_gen.evaluation.detections import Detections


class ProtocolConfig(Section):
    """The scoring keys that `eval` and `gap` share."""

    max_detections: Count = Field(
        DEFAULT_CAP,
        ge=1,
        le=10_000,
        description="Maximum number of detections in an image. Raise it for fuller bins.",
    )
    boxes: Literal["amodal", "visible"] = Field(
        "amodal",
        description="Score against the whole part's box, as BOP does, or that of its visible "
        "pixels. COCO and YOLO sets have one kind, which is used as it is.",
    )
    class_map: dict[str, str] = Field(
        {},
        description="The real class for a detector's class, by name or id, where they do not "
        "match by themselves: class_map='{bolt: Schraube, 2: 7}'.",
    )
    depth: bool = Field(
        True,
        description="Where the photos have depth and poses, the model fits poses, which are "
        "scored. false saves that time.",
    )
    vsd_delta_mm: float = Field(
        15.0,
        gt=0,
        le=1000,
        description="How far behind the measured depth a model still counts as visible in VSD. "
        "BOP uses 5 for ITODD.",
    )

    def describe(self, images: ImageSet) -> dict[str, Any]:
        return {
            "boxes": self.boxes if images.has_amodal_boxes else "as labelled",
            "max_detections": self.max_detections,
            "min_visible": MIN_VISIBLE,
        }


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Labels and detections of the matched classes, in the set's ids, and their scores."""

    images: ImageSet
    labels: list[ImageLabels]
    detections: list[Detections]
    matches: Matches
    boxes: Scores
    masks: Scores | None
    warnings: list[str]

    def metrics(self) -> dict[str, Any]:
        names = self.images.classes
        masks = _as_json(self.masks, names) if self.masks else None
        return {**_as_json(self.boxes, names), "images": len(self.images), "masks": masks}


def _as_json(scores: Scores, names: Mapping[int, str]) -> dict[str, Any]:
    per_class = [{"id": i, "name": names[i], **asdict(one)} for i, one in scores.per_class.items()]
    return {**asdict(scores), "per_class": per_class}


def protocol_labels(images: ImageSet, boxes: str) -> list[ImageLabels]:
    """Return the set's labels, with amodal or visible `boxes` if the set has both."""
    return [
        replace(truth, boxes=truth.visible_boxes, stored_boxes=None)
        if boxes == "visible" and truth.visible_boxes is not None
        else truth
        for truth in images.labels
    ]


def evaluate(
    images: ImageSet,
    found: Sequence[Detections],
    classes: ClassMatch,
    protocol: ProtocolConfig,
    every_class: bool = False,
) -> Evaluation:
    """Score `found`, which has the detector's own ids, on the classes that both sides know.

    With `every_class`, a labelled class that the detector lacks counts too, and scores 0.
    """
    require_shared_classes(classes, images)
    everything = protocol_labels(images, protocol.boxes)
    known = [
        np.isin(truth.obj_ids, list(classes.ids.values())) | every_class for truth in everything
    ]
    labels = [truth.select(keep) for truth, keep in zip(everything, known, strict=True)]
    detections = [one.renumber(classes.ids) for one in found]
    cap = protocol.max_detections
    matches = match(labels, detections, cap)
    warnings = class_warnings(classes, everything, every_class)
    if (most := max(int((~truth.ignore).sum()) for truth in labels)) > cap:
        warnings.append(
            f"An image has {most} parts, but the cap is {cap} detections: raise max_detections."
        )

    def load_masks(index: int) -> list[Rle]:
        load = images[index].load_masks
        return [m for m, keep in zip(load() if load else [], known[index], strict=True) if keep]

    with_masks = [one.masks is not None for one in detections if len(one)]
    masks = None
    if images.has_masks and with_masks and all(with_masks):
        _check_mask_sizes(images, detections)
        masks = mask_ap(labels, detections, load_masks, cap)
    elif images.has_masks and any(with_masks):
        warnings.append("Masks are not scored, as only some detections have one.")
    return Evaluation(images, labels, detections, matches, summarize(matches), masks, warnings)


def shares_classes(classes: ClassMatch, labels: Sequence[ImageLabels]) -> bool:
    """Return whether any matched class has a labelled part."""
    return bool(set(labelled_classes(labels)) & set(classes.ids.values()))


def require_shared_classes(classes: ClassMatch, images: ImageSet) -> None:
    labelled = labelled_classes(images.labels)
    if not labelled:
        raise SimrealError(f"{images.path} labels no visible part, so there is nothing to score.")
    if not shares_classes(classes, images.labels):
        raise SimrealError(
            f"None of the detector's classes ({_named(classes.own, classes.own)}) is labelled in "
            f"{images.path} ({_named(labelled, classes.real)}). "
            "Pair them by name or id, as in class_map='{1: 0, 2: 1}'."
        )


def labelled_classes(labels: Sequence[ImageLabels]) -> list[int]:
    """Return the ids of the classes that have a part which is not ignored."""
    return sorted({i for truth in labels for i in truth.obj_ids[~truth.ignore].tolist()})


def _named(ids: Collection[int], names: Mapping[int, str]) -> str:
    return listing(str(i) if names[i] == str(i) else f"{i}: {names[i]}" for i in ids)


def class_warnings(
    classes: ClassMatch, labels: Sequence[ImageLabels], every_class: bool = False
) -> list[str]:
    warnings = classes.guess_notes()
    if unknown := [i for i in labelled_classes(labels) if i in classes.only_real]:
        names = _named(unknown, classes.real)
        fate = "score 0" if every_class else "are not scored"
        warnings.append(f"Labelled classes that the detector lacks {fate}: {names}.")
    if classes.only_own:
        names = _named(classes.only_own, classes.own)
        warnings.append(f"The detector's classes that the labels lack are not scored: {names}.")
    return warnings


def _check_mask_sizes(images: ImageSet, detections: Sequence[Detections]) -> None:
    for item, found in zip(images, detections, strict=True):
        for mask in found.masks or ():
            if list(mask["size"]) != [item.height, item.width]:
                raise SimrealError(
                    f"A detected mask in {item.name} has the size {mask['size']}, not the image's "
                    f"[{item.height}, {item.width}]. Scale masks back to the stored image."
                )
