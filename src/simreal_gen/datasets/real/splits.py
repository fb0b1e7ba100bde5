"""Chooses which split of a set to take when the user names only its root."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, TypeVar

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.walk import children
from simreal_gen.datasets.real.items import ImageSet

Purpose = Literal["score", "learn"]
Candidate = TypeVar("Candidate")
TEST, VAL, OTHER, TRAIN = range(4)
_ORDER = {"score": (TEST, VAL, OTHER, TRAIN), "learn": (TRAIN, OTHER, VAL, TEST)}
_WORDS = {
    rank: rf"(?:{word})(?:[ _-]?(?:set|split|data|images|imgs))?"
    for rank, word in {
        TEST: "test|testing",
        VAL: "val|valid|validation",
        TRAIN: "train|training",
    }.items()
}


@lru_cache(maxsize=1024)
def split_rank(name: str) -> int:
    """Return the split that a name or relative path denotes. `test_rig/train` is TRAIN."""
    for pattern in ("(?:^|/){}[0-9]*(?:[./]|$)", "(?<![a-z]){}(?![a-z])"):
        for rank, word in _WORDS.items():
            if re.search(pattern.format(word), name.lower()):
                return rank
    return OTHER


def are_other_splits(first: int, second: int) -> bool:
    return first != second and OTHER not in (first, second)


def in_order(
    candidates: Iterable[Candidate], rank_of: Callable[[Candidate], int], purpose: Purpose
) -> list[Candidate]:
    """Sort by preference: test before validation for scoring, and the reverse for learning."""
    return sorted(candidates, key=lambda candidate: _ORDER[purpose].index(rank_of(candidate)))


def first_split(
    candidates: Iterable[Candidate],
    rank_of: Callable[[Candidate], int],
    purpose: Purpose,
    place_of: Callable[[Candidate], object] = str,
) -> list[Candidate]:
    """Return the candidates of the preferred split. Refuses to learn from a test split."""
    ordered = in_order(candidates, rank_of, purpose)
    if ordered and purpose == "learn" and rank_of(ordered[0]) == TEST:
        raise only_a_test_split(place_of(ordered[0]))
    return [candidate for candidate in ordered if rank_of(candidate) == rank_of(ordered[0])]


def only_a_test_split(place: object) -> SimrealError:
    """Return the error for a set that has only a test split to learn from."""
    return SimrealError(
        f"The set has only a test split, which is kept for scoring. Give other photos to learn "
        f"from or, to learn from these all the same, name {place} itself."
    )


def folder_rank(file: Path, root: Path) -> int:
    """Return the split of a file, judged by the folders between the root and it."""
    return split_rank(file.parent.relative_to(root).as_posix())


def split_note(folder: Path) -> str:
    return f"Took the split in {folder}; name a folder for another."


def label_file(
    path: Path, is_label: Callable[[Path], bool], purpose: Purpose, depth: int = 1
) -> tuple[Path, list[str]] | None:
    """Find the file that labels a whole split, up to `depth` folders down, with any note."""
    if path.is_file():
        return (path, []) if is_label(path) else None
    level = [path]
    for _ in range(depth + 1):
        level = [child for folder in level for child in children(folder)]
        if files := list(filter(is_label, level)):
            file, *_ = first_split(
                files, lambda file: split_rank(file.relative_to(path).as_posix()), purpose
            )
            note = f"Took {file} of {len(files)} annotation files; name a file for another."
            return file, [note] if len(files) > 1 else []
    return None


def photos_to_learn(photos: ImageSet) -> ImageSet:
    """Drop the images in test and validation folders, if the set has such folders."""

    def rank_of(name: str) -> int:
        return split_rank(name.rpartition("/")[0])

    def folder_of(name: str) -> Path:
        return Path(str(photos.path), name).parent

    names = [item.name for item in photos]
    if not {TEST, VAL} & set(map(rank_of, names)):
        return photos
    first, *others = first_split(names, rank_of, "learn", folder_of)
    rank, root = rank_of(first), Path(str(photos.path))
    return replace(
        photos,
        items=[item for item in photos if rank_of(item.name) == rank],
        depth_files=[file for file in photos.depth_files if folder_rank(file, root) == rank],
        notes=[*photos.notes, *[split_note(folder_of(first))] * (len(others) + 1 < len(names))],
    )
