"""A faster backward pass for strided float32 convolutions on CPUs with AVX2.

oneDNN's forward pass is near the processor's peak there, and stays. Its backward pass is not.
"""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from simreal_gen.core.arrays import Array
from simreal_gen.core.simd.types import LANES
from simreal_gen.training import strided_gradients as kernels
from simreal_gen.training.strided_gradients import BLOCK
from simreal_gen.training.threads import flat, in_shares, scratch

_MAX_THREADS = 4  # each has whole images, and a gradient of the weights of its own


def use_strided_gradients(network: nn.Module) -> None:
    """Switch the layers that gain from it. Their parameters stay the same."""
    if torch.backends.cpu.get_cpu_capability() != "AVX2" or torch.get_num_threads() > _MAX_THREADS:
        return
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _suits(layer):
            layer.__class__ = _StridedConv2d


def _suits(layer: nn.Conv2d) -> bool:
    pairs = layer.kernel_size, layer.stride, layer.padding
    square = all(len(pair) == 2 and pair[0] == pair[1] for pair in pairs)
    plain = (layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), 1, "zeros")
    whole = layer.in_channels % LANES == layer.out_channels % LANES == 0
    return square and plain and whole and layer.stride[0] > 1 and layer.bias is None


def _sources(count: int, height: int, width: int, side: int, stride: int, padding: int) -> Array:
    pixels = torch.arange(count * height * width, dtype=torch.int32).view(count, height, width)
    padded = functional.pad(pixels, (padding,) * 4, value=-1)
    windows = padded.unfold(1, side, stride).unfold(2, side, stride)
    return windows.reshape(-1, side * side).contiguous().numpy()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        context.save_for_backward(images, weight)
        context.window = weight.shape[2], stride, padding
        return functional.conv2d(images, weight, None, stride, padding)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, slopes = (
            each.permute(0, 2, 3, 1).contiguous() for each in (*context.saved_tensors, slopes)
        )
        of_images = torch.zeros_like(images) if context.needs_input_grad[0] else None

        def share(start: int, stop: int) -> Tensor:
            sources = _sources(stop - start, *images.shape[1:3], *context.window)
            memory = (
                scratch("left", (BLOCK + 1) * (len(weight) + LANES), np.float32),
                scratch("right", max(BLOCK, len(weight)) * LANES, np.float32),
                scratch("tiles", LANES * LANES, np.float32),
            )
            rest = flat(slopes[start:stop]), sources, memory
            if of_images is not None:
                kernels.of_images(flat(of_images[start:stop]), flat(weight), *rest)
            of_weight = torch.zeros_like(weight)
            kernels.of_weights(flat(of_weight), flat(images[start:stop]), *rest)
            return of_weight

        both = of_images, reduce(Tensor.add_, in_shares(share, len(images)))
        return *(each if each is None else each.permute(0, 3, 1, 2) for each in both), None, None


class _StridedConv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = input.ndim == 4 and input.numel() > 0 and weight.requires_grad and bias is None
        if not (usual and weight.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
            return super()._conv_forward(input, weight, bias)
        return _Convolution.apply(input, weight, self.stride[0], self.padding[0])
