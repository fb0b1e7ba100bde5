"""The images that a study scores on: real photos, or else held-out simulated domains.

A domain (a "reality" in keys and folder names) keeps the config's parts, kinds of material, camera
and layout. Like a real cell it has one light, one floor and one sensor. Some keys of `_SHIFTS` lie
just beyond the range that the config draws from, and the others are fixed inside it.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.config.distributions import Choice
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Factor, bounds_of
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

# Far from any seed that a user trains with, so that no scene is shared.
_FIRST_SEED = 2**62
_TAIL = 0.01  # a normal distribution counts as ending where this share lies beyond
_NEAREST = 0.25  # the near end of a shifted range, as a share of the step
_VIEWS = 2
_FLOORS = ("concrete", "rubber_mat", "wood", "tread_plate", "white_plastic", "cardboard", "zinc")


class _Shift(NamedTuple):
    """How far a key moves beyond its range: plus `step`, or with `log` times exp(step)."""

    step: float
    log: bool = False
    sides: tuple[int, ...] = (1, -1)


_UP, _DOWN = (1,), (-1,)
_SHIFTS = {
    "lighting": {
        "temperature_k": _Shift(0.3, log=True, sides=(-1, 1)),
        "lamp_share": _Shift(0.12),
        "lamp_size_deg": _Shift(0.5, log=True),
        "lamp_elevation_deg": _Shift(12, sides=_DOWN),
    },
    "materials": {
        "brightness": _Shift(0.35, log=True),
        "dirt": _Shift(0.3, sides=_UP),
        "tint": _Shift(0.15, sides=_UP),
        "scratches": _Shift(0.3, sides=_UP),
    },
    "clutter": {
        "count": _Shift(24, sides=_UP),
        "sheets": _Shift(6, sides=_UP),
    },
    "sensor": {
        "blur_px": _Shift(0.5, log=True, sides=_UP),
        "shot_noise": _Shift(1.4, log=True, sides=_UP),
        "exposure_error_ev": _Shift(0.5, sides=_DOWN),  # Beyond the other end, parts burn out.
        "warmth_error_ev": _Shift(0.25),
        "saturation": _Shift(0.2),
        "vignetting": _Shift(0.2, sides=_UP),
    },
}
# These tone the whole picture, and their shifts add up. Several at once would be a broken camera,
# so a domain has one outside, and the others near the middle of their ranges.
_TONES = ("temperature_k", "exposure_error_ev", "saturation", "warmth_error_ev")


@dataclass(frozen=True, eq=False)
class Photos:
    """Labelled photos, with the hashes that identify them."""

    images: ImageSet
    fingerprints: tuple[TunedPhoto, ...]  # one for each image, as `tuned_on` lists them
    sha256: str  # of pixels and labels, so the folder may move


def read_photos(config: StudyConfig, classes: dict[int, str]) -> tuple[Photos | None, ...]:
    """Read the photos of `real` and of `real_train`. Each is None if its key is unset.

    Refuses a set that labels none of `classes`, and photos in `real` that are also in `real_train`,
    in `tuned_on`, or among those that the model in `train.init` was tuned on.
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
    """Return whether `place` is a dataset root that keeps a separate split for scoring."""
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


class Domain(NamedTuple):
    name: str  # reality-1, reality-2, ...
    changes: dict[str, Any]  # dotted keys over the config's, with `seed` and `views`
    outside: dict[str, str]  # those changes that lie beyond the config's ranges


def held_out_domain(config: RunConfig, number: int, part: int = 0) -> Domain:
    """Return domain `number` (from 0), which depends on the config's ranges but not its seed.

    Another `part` gives other scenes of the same domain, to tune on one and score on another. Each
    pair of domains shifts every key once, and the next pair shifts it the other way. The keys of
    `_TONES` take turns over four domains.
    """
    changes: dict[str, Any] = {"augment.enabled": False, "sensor.enabled": True}
    outside = {}
    draw, shuffle = Draw(f"reality/{number}"), Draw(f"realities/{number // 2}")
    for name, shifts in _SHIFTS.items():
        factor: Factor = getattr(config, name)
        strength = factor.strength_or(config.strength)
        changes[f"{name}.strength"] = 1
        halved = sorted(shifts.keys() - _TONES, key=shuffle.quantile)[number % 2 :: 2]
        turns = {key: number // 2 + Draw("realities").seed(key) for key in halved}
        if (tone := _TONES[number % len(_TONES)]) in shifts:
            turns[tone] = number // len(_TONES)
        for key, turn in turns.items():
            if beyond := _beyond(factor, key, strength, shifts[key], turn):
                outside[f"{name}.{key}"] = beyond
        for key in shifts:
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
    return Domain(f"reality-{number + 1}", changes | outside, outside)


def _beyond(factor: Factor, key: str, strength: float, shift: _Shift, turn: int) -> str | None:
    """Return a range just outside the key's own, on a side where its bounds leave room."""
    bounds = bounds_of(type(factor), key)
    distribution = getattr(factor, key)
    if isinstance(distribution, Choice):
        values = list(map(float, distribution.stated() if strength else [distribution.nominal]))
    else:
        values = [
            distribution.sample(q, strength, bounds.low, bounds.high) for q in (_TAIL, 1 - _TAIL)
        ]
    first = turn % len(shift.sides)
    for side in shift.sides[first:] + shift.sides[:first]:
        edge = max(values) if side > 0 else min(values)
        steps = (side * shift.step * share for share in (_NEAREST, 1))
        near, far = (edge * math.exp(step) if shift.log else edge + step for step in steps)
        if bounds.low <= near <= bounds.high and near != edge:
            ends = sorted((near, min(max(far, bounds.low), bounds.high)))
            texts = (str(round(end)) if bounds.integer else _short(end) for end in ends)
            return f"uniform({', '.join(texts)})"
    return None


def _short(value: float) -> str:
    text = f"{value:.3g}"
    return str(float(text)) if "e+" in text else text
