"""The images that the `test`, `val` and `train` keys of Ultralytics' `data.yaml` name."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import is_image
from simreal_gen.core.text import read_text
from simreal_gen.core.walk import natural_order, walk_files
from simreal_gen.datasets.real.fields import reading

SPLITS = ("test", "val", "train")


def split_images(file: Path, content: dict[str, Any], split: str, stay_inside: bool) -> list[Path]:
    """The images of a split that `content` names. Empty if they are not there.

    With `stay_inside`, only the folder of `file` counts: a copied set still names its original.
    """
    here, entries = Path(os.path.abspath(file.parent)), content[split]
    within = here if stay_inside else None
    images: set[Path] = set()
    with reading(f"{file}, {split}", "a folder, a text file of image paths, or a list of these"):
        root = os.path.expanduser((content.get("path") or ".").replace("\\", "/"))
        roots = (_locate(".", [base / root], within) for base in (here, here / "datasets"))
        bases = [next(filter(None, roots), here)]
        for entry in entries if isinstance(entries, list) else [entries]:
            place = _locate(entry, bases, within)
            if place is None:
                return []
            listed = walk_files(place) if place.is_dir() else _listed(place, bases, within)
            images.update(filter(is_image, listed))
    return sorted(images, key=natural_order)


def _locate(written: str, bases: list[Path], within: Path | None) -> Path | None:
    """Tools write paths of the machine they ran on, and Roboflow a stray `../`: try the tails."""
    parts = PurePosixPath(written.replace("\\", "/")).parts
    # A last name alone, such as `images`, could be another split's.
    starts = range(max(len(parts) - 1, 2 if parts[:1] == ("..",) else 1))
    for start in starts:
        for base in bases:
            place = Path(os.path.abspath(base.joinpath(*parts[start:])))
            if (within is None or place.is_relative_to(within)) and os.path.exists(place):
                return place
    return None


def _listed(file: Path, bases: list[Path], within: Path | None) -> list[Path]:
    if is_image(file):
        return [file]
    lines = filter(None, map(str.strip, read_text(file).splitlines()))
    places = {line: _locate(line, [file.parent, *bases], within) for line in lines}
    found = [place for place in places.values() if place]
    if found and (absent := [line for line, place in places.items() if not place]):
        raise SimrealError(
            f"{file} lists {len(absent)} images that are not there, such as {absent[0]!r}. "
            "Put them back, or take them off the list."
        )
    return found
