"""A faster backward pass for 7 x 7 depthwise convolutions, as ConvNeXt has them, on a CPU.

torch's own takes over twice as long.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import lane_kernel
from simreal_gen.core.simd.memory import load, store
from simreal_gen.core.simd.types import LANES
from simreal_gen.training.threads import in_shares

_SIDE = 7
_MARGIN = _SIDE // 2


@lane_kernel
def _add_filter_slopes(padded: Array, slopes: Array, sums: Array) -> None:
    """Channels last. `padded` has a margin all round, and `sums` is (7, 7, channels)."""
    count, height, width, channels = slopes.shape
    for image in range(count):
        for c in range(0, channels, LANES):
            for row in range(_SIDE):
                s0, s1 = load(sums, (row, 0, c)), load(sums, (row, 1, c))
                s2, s3 = load(sums, (row, 2, c)), load(sums, (row, 3, c))
                s4, s5 = load(sums, (row, 4, c)), load(sums, (row, 5, c))
                s6 = load(sums, (row, 6, c))
                for y in range(height):
                    for x in range(width):
                        slope = load(slopes, (image, y, x, c))
                        s0 = s0 + slope * load(padded, (image, y + row, x, c))
                        s1 = s1 + slope * load(padded, (image, y + row, x + 1, c))
                        s2 = s2 + slope * load(padded, (image, y + row, x + 2, c))
                        s3 = s3 + slope * load(padded, (image, y + row, x + 3, c))
                        s4 = s4 + slope * load(padded, (image, y + row, x + 4, c))
                        s5 = s5 + slope * load(padded, (image, y + row, x + 5, c))
                        s6 = s6 + slope * load(padded, (image, y + row, x + 6, c))
                for column, total in enumerate((s0, s1, s2, s3, s4, s5, s6)):
                    store(sums, (row, column, c), total)


def _filter_gradient(images: Tensor, gradient: Tensor) -> Tensor:
    padded = functional.pad(images.detach().permute(0, 2, 3, 1), (0, 0, *[_MARGIN] * 4))
    padded, slopes = (t.float().contiguous() for t in (padded, gradient.permute(0, 2, 3, 1)))

    def share(start: int, stop: int) -> Array:
        sums = np.zeros((_SIDE, _SIDE, images.shape[1]), np.float32)
        _add_filter_slopes(padded[start:stop].numpy(), slopes[start:stop].numpy(), sums)
        return sums

    return torch.from_numpy(np.sum(in_shares(share, len(images)), axis=0)).permute(2, 0, 1)[:, None]


def _convolve(images: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = None if bias is None else bias.to(images.dtype)
    return functional.conv2d(images, weight.to(images.dtype), bias, 1, _MARGIN, 1, len(weight))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(images, weight)
        return _convolve(images, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = context.saved_tensors
        of_images, of_weight, of_bias = context.needs_input_grad
        return (
            _convolve(gradient, weight.flip(2, 3)) if of_images else None,
            _filter_gradient(images, gradient) if of_weight else None,
            gradient.sum((0, 2, 3), dtype=torch.float32) if of_bias else None,
        )


class _DepthwiseConv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _Convolution.apply(input, weight, bias)


def use_fast_depthwise(network: nn.Module) -> None:
    """Switch the layers that gain from it. Their parameters stay the same."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.weight.requires_grad and _suits(layer):
            layer.__class__ = _DepthwiseConv2d


def _suits(layer: nn.Conv2d) -> bool:
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode
    plain = geometry == ((_SIDE, _SIDE), (1, 1), (_MARGIN, _MARGIN), (1, 1), "zeros")
    depthwise = layer.groups == layer.in_channels == layer.out_channels
    return plain and depthwise and layer.groups % LANES == 0
