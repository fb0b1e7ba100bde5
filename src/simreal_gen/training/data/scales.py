"""The image pyramid: the scales at which a detector runs, so that it finds parts of any size."""

import math
from dataclasses import dataclass

import numpy as np

from simreal_gen.core.arrays import Array

# All sizes are a box's longer side. Under three cells, a box is hard to place.
_SMALLEST_PX = 24
_MEDIAN_PX = 48
_MAX_ENLARGEMENT = 4.0


@dataclass(frozen=True)
class Pyramid:
    """Resize factors, finest first and an octave apart. Each serves a range of box sizes."""

    scales: tuple[float, ...]
    working: float  # the one of `scales` that serves the median box
    largest_px: float  # after resizing; a larger box would seldom lie whole in a crop

    def __post_init__(self) -> None:
        if self.working not in self.scales or not all(
            0 < s <= _MAX_ENLARGEMENT for s in self.scales
        ):
            raise ValueError("expected scales from 0 to 4, with the working scale among them")

    def scale_for(self, size_px: float) -> float:
        """Return the scale at which a box of this size is learnt."""
        scale = self.working
        while size_px * scale > self.largest_px and scale > self.scales[-1]:
            scale /= 2
        while size_px * scale < _SMALLEST_PX and scale < self.scales[0]:
            scale *= 2
        return scale

    def size_range(self, scale: float) -> tuple[float, float]:
        """Return the range of box sizes, in the original's pixels, that a scale serves.

        Neighbours overlap, so that a box near a border is not dropped by both.
        """

        def border(finer: float) -> float:
            return (_SMALLEST_PX * 2 if finer > self.working else self.largest_px) / finer

        low = 0.0 if scale == self.scales[0] else border(scale * 2) / 1.2
        high = math.inf if scale == self.scales[-1] else border(scale) * 1.2
        return low, high


def choose_pyramid(sizes_px: Array, crop_px: int, working: float | None = None) -> Pyramid:
    """Fit a pyramid to a sample of box sizes. The working scale is 1 if the median box allows."""
    largest_px = 0.75 * crop_px
    small, median, large = np.quantile(sizes_px, (0.1, 0.5, 0.99))
    if working is None:
        wanted_px = min(max(median, _MEDIAN_PX), crop_px / 2)
        working = round(min(float(wanted_px / median), _MAX_ENLARGEMENT), 4)
    scales = [working]
    while small * scales[0] < _SMALLEST_PX * 0.75 and scales[0] * 2 <= _MAX_ENLARGEMENT:
        scales.insert(0, scales[0] * 2)
    while large * scales[-1] > largest_px:
        scales.append(scales[-1] / 2)
    return Pyramid(tuple(scales), working, largest_px)
