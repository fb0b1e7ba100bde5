"""One scale from 10-, 12-, 14- or 16-bit or floating-point values to 8 bits, for a whole set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.images import is_deep, load_rgb, opened, read_pixels, stated_white
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.datasets.real.items import ImageItem

_MEASURED = 200  # images
_WHITES = (255, 1023, 4095, 16383, 65535)
_BRIGHT = 0.999  # the quantile that a few hot pixels do not move


class BitDepth:
    """The value of white in a set's deep images. It is measured when the first is loaded."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    @cached_property
    def white(self) -> dict[bool, float]:
        """For integers (False) and for floats (True)."""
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
    """The items, with all their files scaled alike."""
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


def _levels(values: Array) -> tuple[float, bool]:
    """The level that white must hold, and whether the values lie at the top of their 16 bits."""
    if values.dtype.kind == "f":
        finite = values[np.isfinite(values)]
        # Filters and white balance overshoot a little.
        return float(np.quantile(finite, _BRIGHT)) / 1.25 if finite.size else 0, False
    bright = float(np.quantile(values, _BRIGHT, method="lower"))
    # A few brighter pixels may be hot. They are believed up to 12 bits, which most cameras have.
    brightest = min(values.max(where=values <= 4 * bright, initial=0), 4095)
    return max(bright, brightest), not (values & 15).any() and len(np.unique(values)) > 16


def _white(levels: list[tuple[float, bool]], floats: bool) -> float:
    """The least usual depth that holds the levels of all images."""
    level, at_the_top = np.max(levels, axis=0)
    whites = (1, *_WHITES) if floats else _WHITES
    return 65535 if at_the_top else next((white for white in whites if level <= white), level)
