"""Loads photos at one bit depth for a whole set, and reads folders of unlabelled photos."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import (
    UNREAD_SUFFIXES,
    image_size,
    is_deep,
    is_image,
    load_rgb,
    opened,
    read_pixels,
    stated_white,
)
from simreal_gen.core.storage.walk import walk
from simreal_gen.datasets.real.items import ImageItem, ImageSet

_MEASURED = 200  # images
_WHITES = (255, 1023, 4095, 16383, 65535)
_BRIGHT = 0.999  # the quantile that a few hot pixels do not move
Kind = Literal["photos", "masks", "depth images", "derived images"]
_DERIVED = re.compile(
    r"depth(?![ _-]?(cam|sensor|gauge|of[ _-]?field))|disparity"
    r"|(?<![a-z])(normals|normal_?maps?|nocs|overlays?)(?![a-z])"
)
_MASK = re.compile(r"mask|seg|label|annot|instance|semantic|(?<![a-z])gt(?![a-z])")
_NUMBER = re.compile(r"[0-9]+")
_FLAT = 0.9  # of a mask's pixels equal their neighbour, even in a JPEG; noise prevents it in photos
_FIX_BY_SUFFIX = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".7z", ".rar"), "Unpack the archive first"),
    **dict.fromkeys((*UNREAD_SUFFIXES, ".exr", ".hdr", ".raw", ".psd"), "Convert them to PNG"),
    **dict.fromkeys((".mp4", ".mov", ".avi", ".mkv"), "For a video, name the file itself"),
}


class BitDepth:
    """The value of white in a set's 10- to 16-bit or floating-point images.

    It is measured when the first is loaded, so that all are scaled to 8 bits alike.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    @cached_property
    def white(self) -> dict[bool, float]:
        """The value of white, keyed by whether an image holds floats."""
        deep = list(filter(is_deep_file, self._files))
        levels: dict[bool, list[tuple[float, bool]]] = {}
        for index in evenly_spaced(len(deep), _MEASURED):
            if stated_white(deep[index]) is None:
                values = read_pixels(deep[index], upright=False)
                levels.setdefault(values.dtype.kind == "f", []).append(_levels(values))
        return {floats: _white(found, floats) for floats, found in levels.items()}


@dataclass(frozen=True)
class Photo:
    """Loads an image file as uint8 (H, W, 3). It is the `load` of an `ImageItem`."""

    path: Path
    upright: bool = True
    depth: BitDepth | None = None

    def __call__(self) -> Array:
        white: float | None = None
        if is_deep_file(self.path) and (white := stated_white(self.path)) is None:
            whites = (self.depth or BitDepth([self.path])).white
            if len(whites) == 1:
                (white,) = whites.values()
            else:
                white = whites.get(read_pixels(self.path).dtype.kind == "f")
        return load_rgb(self.path, self.upright, white=white)


def with_one_bit_depth(items: Sequence[ImageItem]) -> Sequence[ImageItem]:
    """Return the items with one shared `BitDepth`, so that all their files are scaled alike."""
    if not items or not isinstance(items[0].load, Photo):
        return items
    depth = BitDepth([item.load.path for item in items if isinstance(item.load, Photo)])
    return [
        replace(item, load=replace(item.load, depth=depth))
        if isinstance(item.load, Photo)
        else item
        for item in items
    ]


def is_deep_file(path: Path) -> bool:
    with opened(path) as image:
        return is_deep(image)


def white_level(values: Array) -> float:
    """Return the value of white in a lone image of 10 to 16 bits."""
    return _white([_levels(values)], floats=False)


def _levels(values: Array) -> tuple[float, bool]:
    """Return an image's top level, without outliers, and whether it is left-aligned in 16 bits."""
    if values.dtype.kind == "f":
        finite = values[np.isfinite(values)]
        # Filters and white balance overshoot a little.
        return float(np.quantile(finite, _BRIGHT)) / 1.25 if finite.size else 0, False
    bright = float(np.quantile(values, _BRIGHT, method="lower"))
    # A few brighter pixels may be hot. They are believed up to 12 bits, which most cameras have.
    brightest = min(values.max(where=values <= 4 * bright, initial=0), 4095)
    return max(bright, brightest), not (values & 15).any() and len(np.unique(values)) > 16


def _white(levels: list[tuple[float, bool]], floats: bool) -> float:
    """Return the white of the smallest usual bit depth that holds the levels of all images."""
    level, at_the_top = np.max(levels, axis=0)
    whites = (1, *_WHITES) if floats else _WHITES
    return 65535 if at_the_top else next((white for white in whites if level <= white), level)


def classify_images(files: Sequence[Path], root: Path) -> dict[Kind, list[Path]]:
    """Tell photos from the masks, depth images and overlays that were saved with them.

    Files whose names differ only in numbers go together. Names alone cannot tell, as a photo may
    show a mask, nor content, as a backlit part looks like one. So an image is no photo only if its
    content, its name or a twin among the photos agree.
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
        has_twin = any(len(owners[_frame(file)]) > 1 for file in members)
        may_be_masks = len(series) > 1 and (has_twin or _MASK.search(pattern))
        if len(_DERIVED.findall(pattern)) > usual:
            is_depth = "depth" in pattern and _is_deep_grey(members[0])
            kinds[pattern] = "depth images" if is_depth else "derived images"
        elif may_be_masks and _are_masks(members, pattern):
            kinds[pattern] = "masks"
        elif has_twin and _is_deep_grey(members[0]) and _has_holes(members[0]):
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


def photos_among(images: Sequence[Path], root: Path) -> list[Path]:
    """Return the images that are photos, not masks or depth images saved with them."""
    return classify_images(images, root).get("photos", []) if images else []


def _frame(file: Path) -> str:
    """Return the key that pairs a photo with its mask: the name's first number, or its stem."""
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
    """Return whether an image has zeros, as depth does. A camera's black level lies above 0."""
    return bool((read_pixels(file, upright=False) == 0).mean() > 0.001)


def load_depth_m(path: Path, scale_mm: float = 1.0) -> Array:
    """Load float32 (H, W) metres from an image whose values times `scale_mm` are mm."""
    values = read_pixels(path, upright=False)
    if values.ndim != 2 or not is_deep_file(path):
        raise SimrealError(f"{path} is no depth image: that has one channel of 16 bits or floats.")
    depth_mm = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    return depth_mm * np.float32(scale_mm / 1000)


def number_images(paths: list[Path]) -> list[int]:
    """Return image ids: the files' own numbers if all have distinct ones, else 0, 1, 2..."""
    numbers = [int(path.stem) for path in paths if re.fullmatch(r"[0-9]{1,15}", path.stem)]
    return numbers if len(set(numbers)) == len(paths) else list(range(len(paths)))


def photo_item(path: Path, root: Path, image_id: int, scene_id: int = 0) -> ImageItem:
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    return ImageItem(scene_id, image_id, name, *image_size(path), Photo(path))


def read_photos(path: Path) -> ImageSet:
    """Read one image, or all photos below a folder. Notes name the images left out."""
    found = walk(path)
    unread = [file for file in found.files if file.suffix.lower() in _FIX_BY_SUFFIX]
    images = [f for f in found.files if f.suffix.lower() not in _FIX_BY_SUFFIX and is_image(f)]
    if not images:
        fixes = _FIX_BY_SUFFIX | {
            ".txt": "If labels were exported without their images, put these in images/"
        }
        suffixes = {file.suffix.lower() for file in found.files}
        fix = next((fix for suffix, fix in fixes.items() if suffix in suffixes), "Check the path")
        raise SimrealError(f"{path} holds no images that can be read. {fix}.")
    kinds = classify_images(images, found.root)
    photos = kinds.pop("photos")
    notes = found.skipped(unread, "not an image format that is read")
    notes += [f"Skipped {found.names(files)}: {kind}, not photos." for kind, files in kinds.items()]
    ids = number_images(photos)
    items = [photo_item(file, found.root, i) for file, i in zip(photos, ids, strict=True)]
    return ImageSet(path, "images", items, notes=notes, depth_files=kinds.get("depth images", ()))
