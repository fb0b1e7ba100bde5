"""Pairs a detector's classes with those of a labelled set."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.datasets.real.items import ImageLabels
from simreal_gen.evaluation.ap import close_pairs
from simreal_gen.evaluation.detections import Detections

Names = Mapping[int, str]
_NUMBERED = re.compile(r"(?:obj|object|class)?([0-9]{1,9})")
_MIN_VOTES = 4
_MIN_SHARE = 0.6


@dataclass(frozen=True)
class ClassMatch:
    """Two lists of classes, and the pairs between them."""

    own: Names  # the detector's or the generated set's
    real: Names
    ids: dict[int, int]  # real id by own id
    guessed: tuple[int, ...] = ()  # own ids that were paired by id or order, not by their names

    @property
    def is_guess(self) -> bool:
        return bool(self.guessed)

    @property
    def only_own(self) -> list[int]:
        return [obj_id for obj_id in self.own if obj_id not in self.ids]

    @cached_property
    def only_real(self) -> list[int]:
        paired = set(self.ids.values())
        return [obj_id for obj_id in self.real if obj_id not in paired]

    def as_key(self) -> str:
        """Return the `class_map=` argument that states these pairs."""
        pairs = ", ".join(f"{own}: {real}" for own, real in sorted(self.ids.items()))
        return f"class_map='{{{pairs}}}'"

    def guess_notes(self) -> list[str]:
        """Return a sentence on the guessed pairs, if there are any."""
        pairs = listing(f"{self.own[own]} = {self.real[self.ids[own]]}" for own in self.guessed)
        which = "No" if len(self.guessed) == len(self.ids) else "Not all"
        return [f"{which} class names agree, so ids decided: {pairs}."] if self.guessed else []


def match_classes(
    own: Names, real: Names, from_zero: bool = False, given: Mapping[str, str] | None = None
) -> ClassMatch:
    """Pair classes by `given`, then by equal names, then by names that are only a number.

    If that pairs nothing, ids decide. `from_zero` says that the real ids are list indices, as
    YOLO's are: they then follow the order of the own ids.
    """
    ids = given_pairs(own, real, given or {})
    nameless = from_zero and all(name == str(obj_id) for obj_id, name in real.items())
    guessed: tuple[int, ...] = ()
    if not nameless:
        _pair_names(ids, own, real)
        named = set(ids)
        _pair_numbers(ids, own, real, from_zero)
        guessed = tuple(i for i in ids if i not in named and name_number(real[ids[i]]) is None)
    if ids:
        return ClassMatch(own, real, ids, guessed)
    if from_zero:
        in_order = {obj_id: place for place, obj_id in enumerate(sorted(own)) if place in real}
        ids = in_order if nameless or len(own) == len(real) else {}
    else:
        ids = {i: i for i in own if i in real}
    return ClassMatch(own, real, ids, tuple(ids))


def given_pairs(own: Names, real: Names, given: Mapping[str, str]) -> dict[int, int]:
    """Convert the `class_map` key, which has names or ids, to pairs of ids."""
    return {_look_up(first, own): _look_up(second, real) for first, second in given.items()}


def _normalized(name: str) -> str:
    """Normalize a name: `Hex Nut` equals `hex-nut.stl`, but `M2.5` differs from `M25`."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_-]+", "", re.sub(r"\.(stl|obj|ply|glb|gltf|step|stp)$", "", name))


def name_number(name: str) -> int | None:
    """Return the number of a name that is nothing else, such as `obj_000005`."""
    match = _NUMBERED.fullmatch(_normalized(name))
    return int(match[1]) if match else None


def _pair_names(ids: dict[int, int], own: Names, real: Names) -> None:
    """Add pairs of equal names to `ids`, exact matches before normalized ones."""
    for spelling in (str, _normalized):
        # Of equal names the last wins: Roboflow lists an unused parent class first.
        free = {spelling(name): i for i, name in real.items() if i not in ids.values()}
        for own_id, name in own.items():
            if own_id not in ids and spelling(name) in free:
                ids[own_id] = free.pop(spelling(name))


def _pair_numbers(ids: dict[int, int], own: Names, real: Names, from_zero: bool) -> None:
    """Add pairs by number to `ids`: `obj_000005` matches `5`, and any class whose id is 5."""
    real_numbers = {real_id: name_number(name) for real_id, name in real.items()}
    for own_id in [own_id for own_id in own if own_id not in ids]:
        first = name_number(own[own_id])
        for real_id, second in real_numbers.items():
            if second is None and (first is None or from_zero):
                continue
            same = (own_id if first is None else first) == (real_id if second is None else second)
            if same and own_id not in ids and real_id not in ids.values():
                ids[own_id] = real_id


def _look_up(word: str, names: Names) -> int:
    if re.fullmatch("[0-9]{1,19}", word) and int(word) in names:
        return int(word)
    for obj_id, name in names.items():
        if _normalized(name) == _normalized(word):
            return obj_id
    known = listing(f"{obj_id} ({name})" for obj_id, name in names.items())
    raise SimrealError(f"class_map: {word!r} is not one of the classes {known}.")


def infer_match(
    current: ClassMatch, labels: Sequence[ImageLabels], detections: Sequence[Detections]
) -> ClassMatch | None:
    """Return a better match if the detector consistently calls parts by other classes.

    `detections` carry the detector's own ids. One confused class is no proof, since parts can look
    alike, unless that class has no partner at all.
    """
    votes = _votes(labels, detections)
    by_own: Counter[int] = Counter()
    by_real: Counter[int] = Counter()
    for (own, real), count in votes.items():
        by_own[own] += count
        by_real[real] += count
    consistent = {
        own: real
        for (own, real), count in sorted(votes.items())
        if count >= max(_MIN_VOTES, _MIN_SHARE * by_own[own], _MIN_SHARE * by_real[real])
    }
    moved = [own for own, real in consistent.items() if current.ids.get(own) != real]
    unpaired = [own for own in moved if not by_real[current.ids.get(own, -1)]]
    if len(moved) < 2 and not (unpaired and len(moved) == len(consistent)):
        return None
    offsets = {real - own for own, real in consistent.items()}
    if len(offsets) == 1:
        (offset,) = offsets
        ids = {own: own + offset for own in current.own if own + offset in current.real}
    else:
        ids = {own: real for own, real in current.ids.items() if real not in consistent.values()}
    return ClassMatch(current.own, current.real, dict(sorted((ids | consistent).items())))


def describe_shift(stated: ClassMatch, inferred: ClassMatch) -> str:
    """Return a sentence that says how the inferred class pairs differ from the stated ones."""
    moved = {own: real for own, real in inferred.ids.items() if stated.ids.get(own) != real}
    offsets = {real - stated.ids.get(own, own) for own, real in moved.items()}
    kind = (
        f"Shifted class ids (by {min(offsets):+d})"
        if len(offsets) == 1 and 0 not in offsets
        else "Shifted or exchanged class ids"
    )
    pairs = (
        f"{stated.own[own]} where the labels say {stated.real[real]}" for own, real in moved.items()
    )
    return f"{kind}: the photos steadily show {listing(pairs, 3)}."


def agreements(
    matches: Sequence[ClassMatch], labels: Sequence[ImageLabels], detections: Sequence[Detections]
) -> list[int]:
    """Count, for each match, the parts that are detected with the right class."""
    votes = _votes(labels, detections)
    return [sum(votes[pair] for pair in match.ids.items()) for match in matches]


def _votes(
    labels: Sequence[ImageLabels], detections: Sequence[Detections]
) -> Counter[tuple[int, int]]:
    """Count (detected class, labelled class) pairs, using each part's best-scoring detection."""
    votes: Counter[tuple[int, int]] = Counter()
    for truth, found in zip(labels, detections, strict=True):
        rows, parts, _ = close_pairs(found.boxes, truth.boxes)
        order = np.lexsort((rows, -found.scores[rows]))
        order = order[~truth.ignore[parts[order]]]
        best = order[np.unique(parts[order], return_index=True)[1]]
        ids = found.obj_ids[rows[best]].tolist(), truth.obj_ids[parts[best]].tolist()
        votes.update(zip(*ids, strict=True))
    return votes
