"""Recognising a photo again under another name, in another format or at another size.

A fingerprint is the photo in grey at 32 x 32. Perceptual hashes count differing bits, and so take
all frames of a fixed camera for one. Here a single cell that differs tells two photos apart.
"""

import base64
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.items import ImageItem

_SIDE = 32
# Grey levels. JPEG quality 30 moves a cell of LM-O's photos by up to 4; halving at quality 75, 6.
_TOLERANCE = 6


def fingerprint(rgb: Array) -> str:
    """Of a uint8 (H, W, 3) image, as text for JSON. Compare them with `FingerprintSet`, not ==."""
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    cells = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return base64.b64encode(cells.tobytes()).decode()


class FingerprintSet:
    """Known photos. A cropped, turned or brightened copy counts as another photo."""

    def __init__(self, fingerprints: Iterable[str]) -> None:
        self._cells = np.array([_cells(one) for one in fingerprints], np.int16)
        self._cells = self._cells.reshape(-1, _SIDE**2)

    def find(self, rgb: Array) -> int | None:
        """The place of the fingerprint that this image is a copy of, if any."""
        differences = np.abs(self._cells - _cells(fingerprint(rgb))).max(axis=1)
        return int(differences.argmin()) if (differences <= _TOLERANCE).any() else None


def find_copies(fingerprints: Sequence[str], images: Iterable[ImageItem]) -> list[ImageItem]:
    """The images that are among the fingerprinted photos. Without any, none is loaded."""
    known = FingerprintSet(fingerprints)
    return [item for item in images if fingerprints and known.find(item.load()) is not None]


def _cells(text: str) -> Array:
    try:
        return np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(_SIDE**2)
    except (ValueError, TypeError):
        raise SimrealError("A stored photo's fingerprint is damaged. Restore its file.") from None
