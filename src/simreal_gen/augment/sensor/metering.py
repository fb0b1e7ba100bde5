"""What a camera measures before it takes a picture: exposure, colour cast and distance."""

from dataclasses import dataclass

import numpy as np

from simreal_gen.augment.sensor.buffers import packed
from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import kernel
from simreal_gen.scene.frame import Frame, Labels

LUMA = np.array([0.2126, 0.7152, 0.0722], np.float32)
MID_GREY = 0.18
_THUMBNAIL_SIDE = 80
_HIGHLIGHT_QUANTILE = 0.97
_HIGHLIGHT_LEVEL = 0.92
# A window in view is allowed to burn out, rather than to leave all else dark.
_MAX_HIGHLIGHT_PROTECTION = 2**1.5
# ln(red / blue) of the bluest and the reddest light that auto white balance undoes in full.
_CAST_LIMITS = (-0.4, 1.8)


@dataclass(frozen=True, eq=False)
class Metered:
    """One frame's readings, which the colour and the depth camera share."""

    exposure: float  # the gain from radiance to 1 at white
    thumbnail: Array  # float32 (3, h, w), exposed
    distance_m: float


def meter(frame: Frame) -> Metered:
    """Measure a frame's exposure and the distance of its parts."""
    small = thumbnail(frame.radiance)
    exposure = auto_exposure(small)
    return Metered(exposure, small * exposure, subject_distance_m(frame.labels))


def thumbnail(light: Array) -> Array:
    """Shrink float32 (3, H, W) by block means, to at most 80 pixels on the longer side."""
    _, height, width = light.shape
    step = -(-max(height, width) // _THUMBNAIL_SIDE)
    rows, columns = (
        np.linspace(0, size, max(size // step, 1) + 1).round().astype(np.int64)
        for size in (height, width)
    )
    small = np.empty((3, len(rows) - 1, len(columns) - 1), np.float32)
    _block_means(packed(light), rows, columns, np.empty(width, np.float32), small)
    return small


@kernel
def _block_means(light: Array, rows: Array, columns: Array, sums: Array, out: Array) -> None:
    for channel in range(3):
        for i in range(len(rows) - 1):
            share = np.float32(1 / (rows[i + 1] - rows[i]))
            for x in range(len(sums)):
                sums[x] = 0
            for y in range(rows[i], rows[i + 1]):
                for x in range(len(sums)):
                    sums[x] += share * light[channel, y, x]
            for j in range(len(columns) - 1):
                total = 0.0
                for x in range(columns[j], columns[j + 1]):
                    total += sums[np.uint64(x)]
                out[channel, i, j] = total / (columns[j + 1] - columns[j])


def auto_exposure(small: Array) -> float:
    """The gain that brings a thumbnail's centre-weighted mean to mid grey, sparing highlights."""
    luma = (LUMA[:, None, None] * small.astype(np.float64)).sum(axis=0)
    rank = int(_HIGHLIGHT_QUANTILE * luma.size)
    highlight = np.partition(luma.ravel(), rank)[rank] or luma.max()
    down, across = (1 - 0.6 * np.linspace(-1, 1, size) ** 2 for size in luma.shape)
    mean = np.average(np.minimum(luma, highlight), weights=np.outer(down, across))
    if not mean > 1e-36:
        return 1.0
    gain = MID_GREY / mean
    return float(np.clip(_HIGHLIGHT_LEVEL / highlight, gain / _MAX_HIGHLIGHT_PROTECTION, gain))


def color_cast(exposed: Array) -> float:
    """Estimate the light's colour, as ln(red / blue), from an exposed thumbnail.

    Only what could be a grey surface under a lamp or daylight has a vote. A plain grey-world
    average would turn the parts in a blue bin yellow.
    """
    red, green, blue = np.log(np.clip(exposed[:, ::2, ::2], 1e-4, 1e4))
    warmth, tint = red - blue, green - (red + blue) / 2
    greyness = np.exp(-(((warmth - 0.3) / 1.2) ** 2) - ((tint - 0.07 * warmth) / 0.15) ** 2)
    # A bright surface is more often white.
    votes = greyness * np.minimum(exposed[1, ::2, ::2], 1.0) ** 2
    # With next to no votes the answer falls back to neutral.
    cast = (votes * warmth).mean() / (votes.mean() + 0.005 * MID_GREY**2)
    return float(np.clip(cast, *_CAST_LIMITS))


def subject_distance_m(labels: Labels) -> float:
    """The median depth of the labelled parts in view; failing that of all in view; or 1 m."""
    step = max(max(labels.ids.shape) // _THUMBNAIL_SIDE, 1)
    ids, depth_m = labels.ids[::step, ::step], labels.depth_m[::step, ::step]
    is_part = np.zeros(len(labels.materials) + 1, bool)
    is_part[[part.instance + 1 for part in labels.parts]] = True
    hit = depth_m > 0
    for chosen in (hit & is_part[ids], hit):
        if chosen.any():
            return float(np.median(depth_m[chosen]))
    return 1.0
