"""`find_parts` for the compact detector in tensors alone, so that tracing keeps sizes variable."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from simreal_gen.training.compact import Compact
from simreal_gen.training.crops import PAD_RGB
from simreal_gen.training.detector import Found
from simreal_gen.training.model_files import ModelInfo
from simreal_gen.training.suppress import best_of_each, inside, of_sizes


class Traceable(nn.Module):
    """uint8 (H, W, 3) RGB in. Boxes, scores, class ids and, if the model has them, masks out."""

    min_score: Tensor

    def __init__(self, detector: Compact, info: ModelInfo, min_score: float, limit: int) -> None:
        super().__init__()
        self.detector, self.pyramid, self.limit = detector, info.pyramid, limit
        self.class_ids = list(info.class_names)
        self.register_buffer("min_score", torch.tensor(min_score))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        found = Found.join([self._at_scale(image, scale) for scale in self.pyramid.scales])
        found = found.take(best_of_each(found.boxes, found.scores, found.labels, self.limit))
        outputs = found.boxes, found.scores, torch.tensor(self.class_ids)[found.labels]
        return outputs if found.masks is None else (*outputs, found.masks)

    def _at_scale(self, image: Tensor, scale: float) -> Found:
        size = _shape(image)[:2]
        scaled = (size.double() * torch.tensor(scale, dtype=torch.float64)).round().clamp(min=1)
        pixels = image.float()
        for axis in (0, 1) if scale != 1 else ():
            pixels = _resampled(pixels, axis, scaled[axis], scale)
        found = self._detect((pixels + 0.5).floor())
        back = (size / scaled).float()[[1, 0, 1, 0]]
        found = inside(found._replace(boxes=found.boxes * back), size.float()[[1, 0]])
        return of_sizes(found, *self.pyramid.size_range(scale))

    def _detect(self, pixels: Tensor) -> Found:
        """As `Compact.detect`, without tiles."""
        size, grey = _shape(pixels)[:2], torch.tensor(PAD_RGB, dtype=torch.float32)
        below, right = (31 - (size + 31) % 32).unbind()
        padded = functional.pad(pixels - grey, [0, 0, 0, right, 0, below]) + grey  # type: ignore[list-item]
        maps = self.detector.maps(padded[None])
        return self.detector.pick(maps, size.float()[[1, 0]], self.min_score, self.limit)


def _shape(tensor: Tensor) -> Tensor:
    return torch._shape_as_tensor(tensor)


def _resampled(pixels: Tensor, axis: int, count: Tensor, scale: float) -> Tensor:
    """Along one axis, as OpenCV does it: means over areas to shrink, and linear to enlarge."""
    length = _shape(pixels)[axis]
    step = length / count
    starts = torch.arange(count.long()).double() * step  # type: ignore[call-overload]
    # Linear interpolation is the mean over one pixel's width around the new centre.
    starts, width = (starts, step) if scale < 1 else (starts + (step - 1) / 2, 1)
    result = torch.zeros(1)
    # Rounding the size of a tiny image lengthens the step by up to a half.
    for offset in range(math.ceil(1.5 / scale) + 1 if scale < 1 else 2):
        taps = starts.floor() + offset
        share = ((taps + 1).minimum(starts + width) - taps.maximum(starts)).clamp(min=0) / width
        rows = pixels.index_select(axis, taps.clamp(min=0).long().minimum(length - 1))
        result = result + rows * share.float().reshape((-1, 1, 1)[: 3 - axis])
    return result
