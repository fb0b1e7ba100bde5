"""Winograd's convolution for training in float32. It is a plain one's to within rounding."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from simreal_gen.core.arrays import Array
from simreal_gen.core.simd.types import LANES
from simreal_gen.training import winograd_float32_blocks as blocks
from simreal_gen.training.threads import flat, in_shares, scratch
from simreal_gen.training.winograd_points import GAP, PLANES, TILE, tile_count

_BLOCK = 32  # tiles
_LONE_BLOCK = 128  # up to here all tiles go at once, so that the filters need not be kept
_GRADIENT_BLOCK = 64


def _panels(use: str, depth: int, channels: int) -> Array:
    return scratch(use, channels // LANES * PLANES * (depth * LANES + GAP), np.float32)


def _work(tiles: int) -> Array:
    return scratch("tiles", tiles * TILE, np.float32)


def _convolve(images: Tensor, weight: Tensor, bias: Tensor, adjoint: bool) -> Tensor:
    count, height, width, inputs = images.shape
    result = images.new_empty(count, height, width, len(bias))
    arrays = flat(result), flat(images), flat(weight), flat(bias)
    sizes = height, width, inputs, len(bias)

    def share(start: int, stop: int) -> None:
        lone = stop - start <= _LONE_BLOCK
        block = -(-(stop - start) // LANES) * LANES if lone else _BLOCK
        spread = scratch("left", PLANES * (block * (inputs + GAP) + GAP), np.float32)
        memory = spread, _panels("right", inputs, LANES if lone else len(bias)), _work(block)
        blocks.convolve(*arrays, adjoint, sizes, (start, stop, block), memory)

    in_shares(share, tile_count(count, height, width))
    return result


def _correlate(images: Tensor, slopes: Tensor) -> Tensor:
    count, height, width, inputs = images.shape
    outputs, block = slopes.shape[3], _GRADIENT_BLOCK

    def share(start: int, stop: int) -> Tensor:
        result = images.new_empty(outputs, 3, 3, inputs)
        arrays = flat(result), flat(images), flat(slopes)
        memory = _panels("left", block, outputs), _panels("right", block, inputs), _work(LANES)
        blocks.correlate(*arrays, (height, width, inputs, outputs), (start, stop, block), memory)
        return result

    return reduce(Tensor.add_, in_shares(share, tile_count(count, height, width)))


class _Convolution(torch.autograd.Function):
    """All tensors have their channels last, in shape too."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        images, weight = images.contiguous(), weight.contiguous()
        context.save_for_backward(images, weight)
        return _convolve(images, weight, bias.contiguous(), adjoint=False)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = context.saved_tensors
        slopes = slopes.contiguous()
        of_images = of_weight = of_bias = None
        if context.needs_input_grad[0]:
            of_images = _convolve(slopes, weight, weight.new_zeros(weight.shape[3]), adjoint=True)
        if context.needs_input_grad[1]:
            of_weight = _correlate(images, slopes)
        if context.needs_input_grad[2]:
            of_bias = slopes.sum((0, 1, 2))
        return of_images, of_weight, of_bias


class Float32Conv2d(nn.Conv2d):
    """In another precision it is a plain convolution, and so it is for what torch would refuse."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = input.ndim == 4 and input.numel() > 0 and input.shape[1] == self.in_channels
        single = input.dtype == weight.dtype == torch.float32
        if not (usual and single) or torch.is_autocast_enabled("cpu"):
            return super()._conv_forward(input, weight, bias)
        pair = (each.permute(0, 2, 3, 1) for each in (input, weight))
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return _Convolution.apply(*pair, bias).permute(0, 3, 1, 2)
