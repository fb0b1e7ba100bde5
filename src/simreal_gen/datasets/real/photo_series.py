"""Telling a folder's photos from the masks, depth images and overlays that were saved with them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from simreal_gen.core.images import is_deep, opened, read_pixels
from simreal_gen.core.picks import evenly_spaced

Kind = Literal["photos", "masks", "depth images", "derived images"]

_DERIVED = re.compile(
    r"depth(?![ _-]?(cam|sensor|gauge|of[ _-]?field))|disparity"
    r"|(?<![a-z])(normals|normal_?maps?|nocs|overlays?)(?![a-z])"
)
_MASK = re.compile(r"mask|seg|label|annot|instance|semantic|(?<![a-z])gt(?![a-z])")
_NUMBER = re.compile(r"[0-9]+")
_FLAT = 0.9  # of a mask's pixels equal their neighbour, even in a JPEG; noise prevents it in photos


def sort_images(files: Sequence[Path], root: Path) -> dict[Kind, list[Path]]:
    """The files by kind, each in its order. Files whose names differ only in numbers go together.

    Names alone cannot tell, as a photo may show a mask, nor content, as a backlit part looks like
    one. So an image is no photo only if its content, its name or a twin among the photos agree.
    """
    names = {file: file.relative_to(root).as_posix().lower() for file in files}
    series: dict[str, list[Path]] = defaultdict(list)
    for file, name in names.items():
        series[_NUMBER.sub("0", name)].append(file)
    owners: dict[str, set[str]] = defaultdict(set)
    for pattern, members in series.items():
        for file in members:
            owners[_frame(file)].add(pattern)
    usual = min(len(_DERIVED.findall(pattern)) for pattern in series)  # as in rgb_and_depth/rgb

    kinds: dict[str, Kind] = {}
    for pattern, members in series.items():
        twins = {other for file in members for other in owners[_frame(file)]} - {pattern}
        if len(_DERIVED.findall(pattern)) > usual:
            is_depth = "depth" in pattern and _is_deep_grey(members[0])
            kinds[pattern] = "depth images" if is_depth else "derived images"
        elif len(series) > 1 and (twins or _MASK.search(pattern)) and _are_masks(members, pattern):
            kinds[pattern] = "masks"
        elif twins and _is_deep_grey(members[0]) and _has_holes(members[0]):
            kinds[pattern] = "depth images"
        else:
            kinds[pattern] = "photos"
    if "photos" not in kinds.values():  # as with backlit parts: then only names tell
        named = [p for p in series if _MASK.search(p) or len(_DERIVED.findall(p)) > usual]
        kinds |= dict.fromkeys(series.keys() - named or series, "photos")
    found: dict[Kind, list[Path]] = defaultdict(list)
    for file, name in names.items():
        found[kinds[_NUMBER.sub("0", name)]].append(file)
    return found


def _frame(file: Path) -> str:
    """What a photo's name shares with its mask's: the first number, or else the whole stem."""
    number = _NUMBER.search(file.stem)
    return number[0].lstrip("0") if number else file.stem.lower()


def _are_masks(files: list[Path], pattern: str) -> bool:
    is_jpeg = files[0].suffix.lower() in (".jpg", ".jpeg")
    if is_jpeg and not _MASK.search(pattern):
        return False
    for index in evenly_spaced(len(files), 3):
        pixels = np.atleast_3d(read_pixels(files[index], upright=False))
        flat = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
        has_void = not pixels.any(axis=2).all()
        if flat.sum() < _FLAT * flat.size or not (has_void or _MASK.search(pattern)):
            return False
        # A small part on a clipped background is as flat, but not inside. JPEG roughens masks too.
        apart = (pixels != np.median(pixels[::4, ::4], axis=(0, 1))).any(axis=2)
        inside = flat[apart[:, 1:] & apart[:, :-1]]
        if not (has_void if is_jpeg else 2 * inside.sum() >= inside.size):
            return False
    return True


def _is_deep_grey(file: Path) -> bool:
    with opened(file) as image:
        return is_deep(image) and len(image.getbands()) == 1


def _has_holes(file: Path) -> bool:
    """Depth sensors write 0 where they have no reading. A camera's black level lies above it."""
    return bool((read_pixels(file, upright=False) == 0).mean() > 0.001)
