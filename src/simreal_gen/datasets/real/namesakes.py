"""Decides which of several images with one name a label is for."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.walk import folded
from simreal_gen.datasets.real.photos import photos_among

IMAGE_FOLDERS = ("jpegimages", "images")


def best(images: list[Path], *scores: Callable[[Path], Any]) -> list[Path]:
    """Return the images with the highest score. Each further score only breaks a tie."""
    for score in scores:
        if len(images) < 2:
            break
        top = max(values := [score(image) for image in images])
        images = [image for image, value in zip(images, values, strict=True) if value == top]
    return images


class Namesakes:
    """A set's images. Photos are told from masks and depth only once two names collide."""

    def __init__(self, images: Sequence[Path], root: Path) -> None:
        self._images, self._root = images, root

    @cached_property
    def _photos(self) -> set[Path]:
        # A data.yaml may lie outside its set.
        top = os.path.commonpath([self._root, *{image.parent for image in self._images}])
        return set(photos_among(self._images, Path(top)))

    def is_photo(self, image: Path) -> bool:
        return image in self._photos

    def likeliest(self, rivals: list[Path], written: str = "") -> list[Path]:
        """Prefer what lies in `images/`, then photos, then the file name `written` in the label."""
        named = best(rivals, lambda image: folded(image.name) == folded(written))

        def is_in_place(image: Path) -> bool:
            folders = image.parts[len(self._root.parts) : -1]
            return image in named and any(name.lower() in IMAGE_FOLDERS for name in folders)

        return best(rivals, is_in_place, self.is_photo, named.__contains__)


def require_one_folder(label: Path, images: Sequence[Path]) -> None:
    """Raise if a label file fits images in several folders. Those in one are copies of a photo."""
    for other in images[1:]:
        if other.parent != images[0].parent:
            raise SimrealError(
                f"{label} may label {images[0]} or {other}. Put the label files beside their "
                "photos, or move the other folder out of the set."
            )
