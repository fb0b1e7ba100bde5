"""The images that the `test`, `val` and `train` keys of Ultralytics' `data.yaml` name."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import is_image
from simreal_gen.core.text import read_text
from simreal_gen.core.walk import natural_order, walk_files
from simreal_gen.datasets.real.fields import reading


def split_images(
    file: Path, content: dict[str, Any], split: str, stay_inside: bool
) -> tuple[list[Path], list[Path]]:
    """The folders or lists that `content` names for a split, if they are there, and their images.

    With `stay_inside`, only the folder of `file` counts: a copied set still names its original.
    """
    here, entries = Path(os.path.abspath(file.parent)), content[split]
    within = here if stay_inside else None
    images: set[Path] = set()
    with reading(f"{file}, {split}", "a folder, a text file of image paths, or a list of these"):
        root = os.path.expanduser((content.get("path") or ".").replace("\\", "/"))
        roots = (_locate(".", [base / root], within) for base in (here, here / "datasets"))
        bases = [next(filter(None, roots), here)]
        entries = entries if isinstance(entries, list) else [entries]
        located = {entry: _locate(entry, bases, within) for entry in entries}
    places = [place for place in located.values() if place]
    if places and (absent := [entry for entry, place in located.items() if not place]):
        raise SimrealError(f"{file}: {absent[0]!r} of its {split} is not there. Correct the path.")
    for place in places:
        listed = walk_files(place) if place.is_dir() else listed_images(place, bases, within)
        images.update(filter(is_image, listed))
    return places, sorted(images, key=natural_order)


def _locate(written: str, bases: list[Path], within: Path | None, least: int = 2) -> Path | None:
    """Tools write paths of the machine they ran on, and Roboflow a stray `../`: try the tails."""
    parts = PurePosixPath(written.replace("\\", "/")).parts
    # A tail has at least two names, since a folder's alone, such as `images`, may be any split's.
    starts = range(max(len(parts) - least + 1, 2 if parts[:1] == ("..",) else 1))
    for start in starts:
        for base in bases:
            place = Path(os.path.abspath(base.joinpath(*parts[start:])))
            if (within is None or place.is_relative_to(within)) and os.path.exists(place):
                return place
    return None


def listed_images(file: Path, bases: list[Path], within: Path | None) -> list[Path]:
    """The images that a text file lists. Empty if none of them is there."""
    if is_image(file):
        return [file]
    lines = filter(None, map(str.strip, read_text(file).splitlines()))
    places = {line: _locate(line, [file.parent, *bases], within, least=1) for line in lines}
    found = [place for place in places.values() if place and is_image(place)]
    if found and (absent := [line for line, place in places.items() if not place]):
        raise SimrealError(
            f"{file} lists {len(absent)} images that are not there, such as {absent[0]!r}. "
            "Put them back, or take them off the list."
        )
    return sorted(set(found), key=natural_order)
