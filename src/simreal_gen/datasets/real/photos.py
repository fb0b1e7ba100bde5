"""Folders of photos without labels, and what every layout needs to list its images."""

import re
from pathlib import Path

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import UNREAD_SUFFIXES, image_size, is_image, read_pixels
from simreal_gen.core.walk import walk
from simreal_gen.datasets.real.bit_depth import Photo, is_deep_file
from simreal_gen.datasets.real.items import ImageItem, ImageSet
from simreal_gen.datasets.real.photo_series import sort_images

_FIXES = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".7z", ".rar"), "Unpack the archive first"),
    **dict.fromkeys((*UNREAD_SUFFIXES, ".exr", ".hdr", ".raw", ".psd"), "Convert them to PNG"),
    **dict.fromkeys((".mp4", ".mov", ".avi", ".mkv"), "For a video, name the file itself"),
}


def load_depth_m(path: Path, scale_mm: float = 1.0) -> Array:
    """float32 (H, W) from an image whose values times `scale_mm` are millimetres."""
    values = read_pixels(path, upright=False)
    if values.ndim != 2 or not is_deep_file(path):
        raise SimrealError(f"{path} is no depth image: that has one channel of 16 bits or floats.")
    depth_mm = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    return depth_mm * np.float32(scale_mm / 1000)


def number_images(paths: list[Path]) -> list[int]:
    """Image ids: the files' own numbers if all are named by distinct ones, else 0, 1, 2..."""
    numbers = [int(path.stem) for path in paths if re.fullmatch(r"[0-9]{1,15}", path.stem)]
    return numbers if len(set(numbers)) == len(paths) else list(range(len(paths)))


def photo_item(path: Path, root: Path, image_id: int, scene_id: int = 0) -> ImageItem:
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    return ImageItem(scene_id, image_id, name, *image_size(path), Photo(path))


def read_photos(path: Path) -> ImageSet:
    """One image, or all photos below a folder. Notes name the images that are left out."""
    found = walk(path)
    unread = [file for file in found.files if file.suffix.lower() in _FIXES]
    images = [f for f in found.files if f.suffix.lower() not in _FIXES and is_image(f)]
    if not images:
        fixes = _FIXES | {
            ".txt": "If labels were exported without their images, put these in images/"
        }
        suffixes = {file.suffix.lower() for file in found.files}
        fix = next((fix for suffix, fix in fixes.items() if suffix in suffixes), "Check the path")
        raise SimrealError(f"{path} holds no images that can be read. {fix}.")
    kinds = sort_images(images, found.root)
    photos = kinds.pop("photos")
    notes = found.skipped(unread, "not an image format that is read")
    notes += [f"Skipped {found.names(files)}: {kind}, not photos." for kind, files in kinds.items()]
    ids = number_images(photos)
    items = [photo_item(file, found.root, i) for file, i in zip(photos, ids, strict=True)]
    return ImageSet(path, "images", items, notes=notes, depth_files=kinds.get("depth images", ()))
