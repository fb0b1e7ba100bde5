"""Winograd's convolution for training in bfloat16 on a CPU with AVX-512 BF16.

The transformed tiles and filters are rounded to bfloat16, which leaves about 1 % of unbiased noise
in the output and in the gradients. A plain bfloat16 convolution leaves 0.3 %.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from numba.core.registry import cpu_target
from torch import Tensor, nn

from simreal_gen.core.arrays import Array
from simreal_gen.training import winograd_bfloat16_blocks as blocks
from simreal_gen.training.bfloat16_lanes import has_dot_products
from simreal_gen.training.bfloat16_products import PANEL
from simreal_gen.training.threads import flat, in_shares, scratch
from simreal_gen.training.winograd_points import GAP, PLANES, TILE, tile_count

_BLOCK = 32  # tiles
_GRADIENT_BLOCK = 64
_MIN_SIDE = 3  # a smaller map is mostly padding to its tile


@cache
def is_fast() -> bool:
    """The kernels run anywhere, but gain only with AVX-512 BF16, and not against AMX."""
    context = cpu_target.target_context
    return has_dot_products(context) and "+amx-bf16" not in context.codegen().magic_tuple()[2]


def _panels(use: str, pairs: int, columns: int) -> Array:
    return scratch(use, columns // PANEL * PLANES * (pairs * PANEL + GAP), np.int32)


def _work(tiles: int) -> Array:
    return scratch("tiles", tiles * TILE, np.float32)


def _convolve(images: Tensor, filters: Array, bias: Tensor) -> Tensor:
    result = images.new_empty(*images.shape[:3], len(bias))
    arrays = flat(result, torch.int16), flat(images, torch.int16), filters, flat(bias)
    sizes = *images.shape[1:], len(bias)

    def share(start: int, stop: int) -> None:
        # The last block's spare rows are multiplied too, and then ignored.
        spread = scratch("left", _BLOCK * (PLANES * images.shape[3] // 2 + GAP), np.int32)
        blocks.convolve(*arrays, sizes, (start, stop, _BLOCK), spread, _work(2 * _BLOCK))

    in_shares(share, tile_count(*images.shape[:3]))
    return result


def _correlate(images: Tensor, slopes: Tensor) -> Tensor:
    inputs, outputs = images.shape[3], slopes.shape[3]
    sizes = *images.shape[1:], outputs

    def share(start: int, stop: int) -> Tensor:
        result = torch.empty(outputs, 3, 3, inputs, dtype=torch.float32)
        arrays = flat(result), flat(images, torch.int16), flat(slopes, torch.int16)
        panels = (
            _panels("right", _GRADIENT_BLOCK // 2, inputs),
            _panels("left", _GRADIENT_BLOCK // 2, outputs),
        )
        blocks.correlate(*arrays, sizes, (start, stop, _GRADIENT_BLOCK), panels, _work(2 * PANEL))
        return result

    return reduce(Tensor.add_, in_shares(share, tile_count(*images.shape[:3])))


class _Convolution(torch.autograd.Function):
    """All tensors have their channels last, in shape too. Weight and bias are float32."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        images, weight = images.contiguous(), weight.bfloat16().contiguous()
        context.save_for_backward(images, weight)
        outputs, _, _, inputs = weight.shape
        filters = _panels("right", inputs // 2, outputs)
        blocks.pack_filters(filters, flat(weight, torch.int32), inputs, outputs, _work(2))
        return _convolve(images, filters, bias)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = context.saved_tensors
        slopes = slopes.contiguous()
        outputs, _, _, inputs = weight.shape
        of_images = of_weight = of_bias = None
        if context.needs_input_grad[0]:
            filters = _panels("right", outputs // 2, inputs)
            blocks.pack_adjoint(filters, flat(weight, torch.int16), inputs, outputs, _work(2))
            of_images = _convolve(slopes, filters, torch.zeros(inputs, dtype=torch.float32))
        if context.needs_input_grad[1]:
            of_weight = _correlate(images, slopes)
        if context.needs_input_grad[2]:
            of_bias = slopes.sum((0, 1, 2)).float()
        return of_images, of_weight, of_bias


class Bfloat16Conv2d(nn.Conv2d):
    """Outside autocast it is a plain convolution, and so it is for what torch would refuse."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = input.ndim == 4 and len(input) > 0 and input.shape[1] == self.in_channels
        if not (usual and min(input.shape[2:]) >= _MIN_SIDE and torch.is_autocast_enabled("cpu")):
            return super()._conv_forward(input, weight, bias)
        pair = (each.permute(0, 2, 3, 1) for each in (input.bfloat16(), weight))
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return _Convolution.apply(*pair, bias.float().contiguous()).permute(0, 3, 1, 2)
