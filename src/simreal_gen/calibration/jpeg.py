"""Estimates JPEG quality from quantization steps in the pixels, which survive saving as PNG."""

from collections.abc import Sequence

import numpy as np
from scipy.fft import dctn

from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.calibration.findings import Finding, around, by_frame, span_text
from simreal_gen.calibration.forward import luma
from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.config.distributions import Choice

# The lowest frequencies of a block, and their steps at quality 50 (ITU-T T.81, table K.1).
_ROWS, _COLUMNS = (0, 1, 1, 0, 2, 1, 2, 0, 3), (1, 0, 1, 2, 0, 2, 1, 3, 0)
_STEPS_AT_50 = np.array([11, 12, 12, 10, 14, 14, 13, 16, 14])
_QUALITIES = np.arange(10, 95)
_STEPS = np.arange(2, 81, dtype=np.float32)
_MAX_BLOCKS, _MIN_VALUES = 500, 25


def jpeg_quality(rgb: Array) -> int:
    """Return libjpeg's quality with the nearest steps, or `UNCOMPRESSED` if none show."""
    rows, columns = rgb.shape[0] // 8, rgb.shape[1] // 8
    blocks = rgb[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8, 3).swapaxes(1, 2)
    picks = np.array(evenly_spaced(rows * columns, min(rows * columns, _MAX_BLOCKS)))
    grey = luma(blocks[picks // columns, picks % columns].reshape(-1, 8, 3)).reshape(-1, 8, 8)
    values = dctn(grey, axes=(1, 2), norm="ortho")[:, _ROWS, _COLUMNS].T
    # Values near 0 are multiples of any step, so they have no vote.
    votes = np.abs(values) > _STEPS[:, None, None] / 2
    counts = votes.sum(axis=2)
    fits = (np.cos(2 * np.pi * values / _STEPS[:, None, None]) * votes).sum(axis=2)
    fits = np.where(counts >= _MIN_VALUES, fits / np.maximum(counts, 1), 0)
    # A step's divisors fit nearly as well, so the largest good one counts.
    good = (fits > 0.45) & (fits > 0.93 * fits.max(axis=0))
    seen = good.any(axis=0)
    if seen.sum() < 4:
        return UNCOMPRESSED
    steps = np.where(good, fits + 1e-3 * _STEPS[:, None], 0).argmax(axis=0) + _STEPS[0]
    scales = np.where(_QUALITIES < 50, 5000 // _QUALITIES, 200 - 2 * _QUALITIES)
    tables = np.maximum((scales[:, None] * _STEPS_AT_50 + 50) // 100, 1)
    errors = np.abs(np.log(tables / steps))[:, seen].sum(axis=1)
    return int(np.median(_QUALITIES[errors == errors.min()]))


def fit_jpeg(qualities: Sequence[int]) -> Finding:
    if np.percentile(qualities, 5) >= UNCOMPRESSED:
        return Finding(
            "JPEG",
            "The frames show no JPEG steps: they are lossless, above quality 92 or so, or resized.",
            {"augment.jpeg_quality": Choice([UNCOMPRESSED, 90], [4, 1])},
        )
    return Finding(
        "JPEG",
        f"Quality {span_text(qualities, digits=0)}.",
        {"augment.jpeg_quality": around(qualities, 5, 1, UNCOMPRESSED)},
        by_frame(qualities, "quality; 100 is none"),
    )
