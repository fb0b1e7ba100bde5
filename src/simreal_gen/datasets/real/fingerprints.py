"""Recognises a photo under another name, in another format or at another size.

Perceptual hashes count differing bits, and so take all frames of a fixed camera for one. Here the
photo becomes 32 x 32 grey cells, and one cell that differs tells two photos apart.

The cells are not stored. A fingerprint is a secure sketch (Dodis et al., 2004) of sums over
scattered cells: each sum's remainder, and a checksum of all. A copy's own sums lie so near that the
remainders correct them, and the checksum then agrees. Its 79 bytes of information hold no picture.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.items import ImageItem

_SIDE, _CELLS_A_SUM = 32, 8
_SUMS = _SIDE**2 // _CELLS_A_SUM + 1  # and the mean level
# Grey levels. JPEG quality 30 moves a sum of LM-O's photos by up to 8; halving at quality 75, 9.
_TOLERANCE = 10
_MODULUS = 2 * _TOLERANCE + 1
_FORM = re.compile(f"[a-{chr(ord('a') + _MODULUS - 1)}]{{{_SUMS}}}-[0-9a-f]{{16}}")
# Stored fingerprints depend on these, and NumPy does not promise that its generators stay the same.
_RANDOM = np.frombuffer(hashlib.shake_128(b"simreal-gen").digest(8 * (_SIDE**2 + _SUMS)), "<u8")
_GROUPS = _RANDOM[_SUMS:].argsort().reshape(-1, _CELLS_A_SUM)
_CHECKSUM_WEIGHTS = _RANDOM[:_SUMS]


def fingerprint(rgb: Array) -> str:
    """Return a uint8 (H, W, 3) image's fingerprint. Compare with `FingerprintSet`, not ==."""
    return _sketch(_sums(_cells(rgb)))


def as_sketch(stored: str) -> str:
    """Validate a stored fingerprint, and convert version 0.1's grey thumbnail to today's form."""
    if _FORM.fullmatch(stored):
        return stored
    cells = np.frombuffer(base64.b64decode(stored, validate=True), np.uint8)
    if len(cells) != _SIDE**2:
        raise ValueError("it is no fingerprint of a photo")
    return _sketch(_sums(cells))


class FingerprintSet:
    """Looks images up among known photos. A cropped, turned or brightened copy is not found."""

    def __init__(self, fingerprints: Iterable[str]) -> None:
        try:
            parts = [as_sketch(one).split("-") for one in fingerprints]
        except ValueError:
            raise SimrealError(
                "A stored photo's fingerprint is damaged. Restore its file."
            ) from None
        letters = np.frombuffer("".join(part[0] for part in parts).encode(), np.uint8)
        self._remainders = letters.reshape(-1, _SUMS).astype(np.int16) - ord("a")
        self._checksums = np.array([int(part[1], 16) for part in parts], np.uint64)

    def find(self, rgb: Array) -> int | None:
        """Return the index of the fingerprint that this image is a copy of, if any."""
        sums = _sums(_cells(rgb))
        errors = (self._remainders - sums + _TOLERANCE) % _MODULUS - _TOLERANCE
        matches = np.flatnonzero(_checksum(sums + errors) == self._checksums)
        return int(matches[0]) if len(matches) else None


def find_copies(fingerprints: Sequence[str], images: Iterable[ImageItem]) -> list[ImageItem]:
    """Return the images that are among the fingerprinted photos. Without any, none is loaded."""
    known = FingerprintSet(fingerprints)
    return [item for item in images if fingerprints and known.find(item.load()) is not None]


def _cells(rgb: Array) -> Array:
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()


def _sums(cells: Array) -> Array:
    """Return the int16 (_SUMS,) sums of cells. Signs alternate, so a codec's bias cancels."""
    signs = np.resize([1, -1], _CELLS_A_SUM)
    return np.append(cells[_GROUPS] @ signs, round(cells.mean())).astype(np.int16)


def _checksum(sums: Array) -> Array:
    return sums.astype(np.uint64) @ _CHECKSUM_WEIGHTS


def _sketch(sums: Array) -> str:
    letters = (sums % _MODULUS + ord("a")).astype(np.uint8).tobytes().decode()
    return f"{letters}-{int(_checksum(sums)):016x}"
