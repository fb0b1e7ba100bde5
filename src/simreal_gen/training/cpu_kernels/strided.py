"""A faster backward pass for strided float32 convolutions on CPUs with AVX2.

oneDNN's forward pass is near the processor's peak there, and stays. Its backward pass is not.

All arrays are flat. Images are (count, height, width, channels), and weights
(outputs, taps, inputs). Channels come in multiples of 16. `sources` is (pixels, taps): the input
pixel under each tap of each output pixel, or -1 in the padding. Both kernels add to their result.
"""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import lane_kernel
from simreal_gen.core.kernels.simd.memory import load, store
from simreal_gen.core.kernels.simd.types import LANES, floats
from simreal_gen.training.cpu_kernels.float32 import multiply
from simreal_gen.training.cpu_kernels.threads import flat, parallel_for, scratch

BLOCK = 256  # output pixels
Memory = tuple[Array, Array, Array]  # a block of gradients, one panel, and 16 x 16 sums
_MAX_THREADS = 4  # each takes whole images, and has its own weight gradient


@lane_kernel
def input_gradient(
    result: Array, weights: Array, grad_output: Array, sources: Array, memory: Memory
) -> None:
    packed, panel, sums = memory
    pixels, taps = sources.shape
    outputs = len(grad_output) // pixels
    inputs = len(weights) // (outputs * taps)
    down = outputs + LANES  # keeps the rows from falling on the same cache sets
    for first in range(0, pixels, BLOCK):
        count = min(BLOCK, pixels - first)
        for row in range(-(-count // LANES) * LANES):
            for c in range(0, outputs, LANES):
                at = (first + min(row, count - 1)) * outputs + c
                store(packed, row * down + c, load(grad_output, at))
        for tap in range(taps):
            for c in range(0, inputs, LANES):
                for output in range(outputs):
                    store(panel, output * LANES, load(weights, (output * taps + tap) * inputs + c))
                for top in range(0, count, LANES):
                    multiply(sums, LANES, packed[top * down :], down, 1, panel, outputs)
                    for row in range(min(LANES, count - top)):
                        source = sources[first + top + row, tap]
                        if source >= 0:
                            at = source * inputs + c
                            store(result, at, load(result, at) + load(sums, row * LANES))


@lane_kernel
def weight_gradient(
    result: Array, images: Array, grad_output: Array, sources: Array, memory: Memory
) -> None:
    packed, panel, sums = memory
    pixels, taps = sources.shape
    outputs = len(grad_output) // pixels
    inputs = len(result) // (outputs * taps)
    for first in range(0, pixels, BLOCK):
        count = min(BLOCK, pixels - first)
        for row in range(count):
            for c in range(0, outputs, LANES):
                at = c * (count + 1) + row * LANES
                store(packed, at, load(grad_output, (first + row) * outputs + c))
        for tap in range(taps):
            for c in range(0, inputs, LANES):
                for row in range(count):
                    source, value = sources[first + row, tap], floats(0)
                    if source >= 0:
                        value = load(images, source * inputs + c)
                    store(panel, row * LANES, value)
                for top in range(0, outputs, LANES):
                    multiply(sums, LANES, packed[top * (count + 1) :], 1, LANES, panel, count)
                    for row in range(LANES):
                        at = ((top + row) * taps + tap) * inputs + c
                        store(result, at, load(result, at) + load(sums, row * LANES))


def use_strided_gradients(network: nn.Module) -> None:
    """Give strided convolutions the faster backward pass. Their parameters stay the same."""
    if torch.backends.cpu.get_cpu_capability() != "AVX2" or torch.get_num_threads() > _MAX_THREADS:
        return
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _is_supported(layer):
            layer.__class__ = _StridedConv2d


def _is_supported(layer: nn.Conv2d) -> bool:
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
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, grad_output = (
            each.permute(0, 2, 3, 1).contiguous() for each in (*context.saved_tensors, grad_output)
        )
        grad_input = torch.zeros_like(images) if context.needs_input_grad[0] else None

        def task(start: int, stop: int) -> Tensor:
            sources = _sources(stop - start, *images.shape[1:3], *context.window)
            memory = (
                scratch("left", (BLOCK + 1) * (len(weight) + LANES), np.float32),
                scratch("right", max(BLOCK, len(weight)) * LANES, np.float32),
                scratch("tiles", LANES * LANES, np.float32),
            )
            rest = flat(grad_output[start:stop]), sources, memory
            if grad_input is not None:
                input_gradient(flat(grad_input[start:stop]), flat(weight), *rest)
            grad_weight = torch.zeros_like(weight)
            weight_gradient(flat(grad_weight), flat(images[start:stop]), *rest)
            return grad_weight

        both = grad_input, reduce(Tensor.add_, parallel_for(task, len(images)))
        return *(each if each is None else each.permute(0, 3, 1, 2) for each in both), None, None


class _StridedConv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = input.ndim == 4 and input.numel() > 0 and weight.requires_grad and bias is None
        if not (usual and weight.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
            return super()._conv_forward(input, weight, bias)
        return _Convolution.apply(input, weight, self.stride[0], self.padding[0])
