"""Uncompressed COCO run lengths: column-major, starting with a run of zeros."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array


def encode_rle(mask: Array) -> dict[str, Any]:
    """An (H, W) mask as `{"counts": [...], "size": [H, W]}`."""
    flat = np.asarray(mask, bool).ravel(order="F")
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    counts = np.diff(changes, prepend=0, append=flat.size)
    return {"counts": counts.tolist(), "size": list(mask.shape)}


def decode_rle(rle: Mapping[str, Any]) -> Array:
    """bool (H, W), in Fortran order. Raises ValueError if the runs do not fill the size."""
    height, width = rle["size"]
    counts = np.asarray(rle["counts"], np.int64)
    if counts.ndim != 1 or counts.sum() != height * width or (counts < 0).any():
        raise ValueError(f"the run lengths do not fill {width} x {height} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T


def rle_box(counts: Any, height: int) -> list[int]:
    """x, y, width and height of a mask, without decoding it. All -1 if it is empty."""
    ends = np.cumsum(counts)
    first, last = ends[:-1:2], ends[1::2] - 1
    (left, top), (right, bottom) = (np.divmod(at[first <= last], height) for at in (first, last))
    if not len(left):
        return [-1] * 4
    # A run that goes on in the next column touches both the last row and the first.
    low, high = (0, height - 1) if (left != right).any() else (top.min(), bottom.max())
    return [int(left[0]), int(low), int(right[-1] - left[0] + 1), int(high - low + 1)]
