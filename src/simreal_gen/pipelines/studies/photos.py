"""A study's real photos: read, matched to the parts and kept apart, before any long work."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.config.distributions import Choice, Distribution
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Bounds, Factor, bounds_of
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.real.image_set import ImageSet, open_image_set
from simreal_gen.datasets.shards.manifest import TunedPhoto
from simreal_gen.engine.config import RunConfig
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.evaluation.detections import refuse_tuned_photos
from simreal_gen.evaluation.protocol import require_shared_classes
from simreal_gen.pipelines.results import read_frame_list
from simreal_gen.pipelines.studies.config import StudyConfig


@dataclass(frozen=True, eq=False)
class Photos:
    """A labelled set, with what recognises it again."""

    images: ImageSet
    fingerprints: tuple[TunedPhoto, ...]  # one for each image, as `tuned_on` lists them
    sha256: str  # of pixels and labels, so the folder may move


def read_photos(config: StudyConfig, classes: dict[int, str]) -> tuple[Photos | None, ...]:
    """Those of `real` and of `real_train`, each None if its key is unset.

    Refuses a set that labels none of `classes`, and photos in `real` that are also in
    `real_train`, in `tuned_on`, or among those that the model in `train.init` was tuned on.
    """
    from simreal_gen.training.plan import inherited_photos

    real = learnt = None
    if config.real_train:
        images = open_image_set(config.real_train, labels=True, purpose="learn")
        learnt = _checked(config, images, classes)
    if config.real:
        images = open_image_set(config.real, labels=True).spread(config.real_images)
        real = _checked(config, images, classes)
        known = [*read_frame_list(config.tuned_on), *inherited_photos(config.train)]
        known += learnt.fingerprints if learnt else ()
        refuse_tuned_photos([photo.fingerprint for photo in known], images)
    return real, learnt


def is_held_out(place: str) -> bool:
    """Whether this is a root whose photos to score are not those that may be learnt."""
    try:
        learnable = open_image_set(place, labels=True, purpose="learn")
    except SimrealError:  # It has only a test split.
        return True
    return not np.array_equal(learnable[0].load(), open_image_set(place, labels=True)[0].load())


def _checked(config: StudyConfig, images: ImageSet, classes: dict[int, str]) -> Photos:
    match = match_classes(classes, images.classes, images.ids_are_indices, config.class_map)
    require_shared_classes(match, images)
    digest, photos = hashlib.sha256(repr(sorted(match.ids.items())).encode()), []
    for item, truth in zip(images, images.labels, strict=True):
        rgb = item.load()
        photos.append(TunedPhoto(fingerprint=fingerprint(rgb)))
        for array in (rgb, truth.boxes, truth.obj_ids, truth.ignore):
            digest.update(array.tobytes())
    return Photos(images, tuple(photos), digest.hexdigest())


# MERGED Hidden simulated realities: stand-ins for a real cell, to score on when no photo is labelled.
#
# A reality keeps the config's parts, their materials' kinds, the camera and the layout. Like a real
# cell it has one light, one floor and one sensor. In each of the four factors below, some keys lie
# just beyond the range that the config draws from, and the others are fixed inside it.
# Far from any seed that a user trains with, so that no scene is shared.
_FIRST_SEED = 2**62
_TAIL = 0.01  # a normal distribution counts as ending where this share lies beyond
_NEAREST = 0.25  # of a step
_VIEWS = 2
_FLOORS = ("concrete", "rubber_mat", "wood", "tread_plate", "white_plastic", "cardboard", "zinc")


class _Reach(NamedTuple):
    """How far beyond its range a key goes: by adding `step`, or with `log` by exp(step) times."""

    step: float
    log: bool = False
    sides: tuple[int, ...] = (1, -1)


_UP, _DOWN = (1,), (-1,)
_REACHES = {
    "lighting": {
        "temperature_k": _Reach(0.3, log=True, sides=(-1, 1)),
        "lamp_share": _Reach(0.12),
        "lamp_size_deg": _Reach(0.5, log=True),
        "lamp_elevation_deg": _Reach(12, sides=_DOWN),
    },
    "materials": {
        "brightness": _Reach(0.35, log=True),
        "dirt": _Reach(0.3, sides=_UP),
        "tint": _Reach(0.15, sides=_UP),
        "scratches": _Reach(0.3, sides=_UP),
    },
    "clutter": {
        "count": _Reach(24, sides=_UP),
        "sheets": _Reach(6, sides=_UP),
    },
    "sensor": {
        "blur_px": _Reach(0.5, log=True, sides=_UP),
        "shot_noise": _Reach(1.4, log=True, sides=_UP),
        "exposure_error_ev": _Reach(0.5, sides=_DOWN),  # Beyond the other end, parts burn out.
        "warmth_error_ev": _Reach(0.25),
        "saturation": _Reach(0.2),
        "vignetting": _Reach(0.2, sides=_UP),
    },
}
# These tone the whole picture, and their shifts add up. Several at once would be a broken camera,
# so a reality has one outside, and the others near the middle of their ranges.
_TONES = ("temperature_k", "exposure_error_ev", "saturation", "warmth_error_ev")


class Reality(NamedTuple):
    name: str  # reality-1, reality-2, ...
    changes: dict[str, Any]  # dotted keys over the config's, with `seed` and `views`
    outside: dict[str, str]  # those of them that lie beyond the config's ranges


def hidden_reality(config: RunConfig, number: int, part: int = 0) -> Reality:
    """Reality `number`, from 0. It follows from the config's ranges alone, not from its seed.

    Another `part` shows other scenes of the same reality: to tune on one and score on another.
    Each pair of realities has every key outside once, and the next pair takes the other side.
    The keys that tone the whole picture take turns likewise, over four realities.
    """
    changes: dict[str, Any] = {"augment.enabled": False, "sensor.enabled": True}
    outside = {}
    draw, shuffle = Draw(f"reality/{number}"), Draw(f"realities/{number // 2}")
    for name, reaches in _REACHES.items():
        factor: Factor = getattr(config, name)
        strength = factor.strength_or(config.strength)
        changes[f"{name}.strength"] = 1
        halved = sorted(reaches.keys() - _TONES, key=shuffle.quantile)[number % 2 :: 2]
        turns = {key: number // 2 + Draw("realities").seed(key) for key in halved}
        if (tone := _TONES[number % len(_TONES)]) in reaches:
            turns[tone] = number // len(_TONES)
        for key, turn in turns.items():
            if beyond := _beyond(factor, key, strength, reaches[key], turn):
                outside[f"{name}.{key}"] = beyond
        for key in reaches:
            bounds, spread = bounds_of(type(factor), key), 0.4 if key in _TONES else 0.8
            quantile = 0.5 + spread * (draw.quantile(key) - 0.5)
            value = getattr(factor, key).sample(quantile, strength, bounds.low, bounds.high)
            changes[f"{name}.{key}"] = round(value) if bounds.integer else value
    if not config.clutter.enabled:
        outside = {key: value for key, value in outside.items() if not key.startswith("clutter.")}
    if config.materials.ground is None:
        changes["materials.ground"] = _FLOORS[number % len(_FLOORS)]
    changes |= {
        "lighting.lamp_count": 1 + number % 2,
        "seed": _FIRST_SEED + 1000 * number + part,
        "views": min(config.views, _VIEWS),
    }
    return Reality(f"reality-{number + 1}", changes | outside, outside)


def drawn_range(distribution: Distribution, strength: float, bounds: Bounds) -> tuple[float, float]:
    """The ends of what a numeric key gives at a strength."""
    if isinstance(distribution, Choice):
        values = list(map(float, distribution.stated() if strength else [distribution.nominal]))
    else:
        values = [
            distribution.sample(q, strength, bounds.low, bounds.high) for q in (_TAIL, 1 - _TAIL)
        ]
    return min(values), max(values)


def _beyond(factor: Factor, key: str, strength: float, reach: _Reach, turn: int) -> str | None:
    """A range next to the key's own, on a side where its physical bounds leave room."""
    bounds = bounds_of(type(factor), key)
    low, high = drawn_range(getattr(factor, key), strength, bounds)
    first = turn % len(reach.sides)
    for side in reach.sides[first:] + reach.sides[:first]:
        edge = high if side > 0 else low
        steps = (side * reach.step * share for share in (_NEAREST, 1))
        near, far = (edge * math.exp(step) if reach.log else edge + step for step in steps)
        if bounds.low <= near <= bounds.high and near != edge:
            ends = sorted((near, min(max(far, bounds.low), bounds.high)))
            texts = (str(round(end)) if bounds.integer else _short(end) for end in ends)
            return f"uniform({', '.join(texts)})"
    return None


def _short(value: float) -> str:
    text = f"{value:.3g}"
    return str(float(text)) if "e+" in text else text
