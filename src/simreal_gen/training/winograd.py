"""3 x 3 convolutions with a quarter of the multiplications, for training on a CPU.

This is F(4 x 4, 3 x 3) of Lavin and Gray (CVPR 2016), which torch has on GPUs only. A tile's
output is A' [(G w G') * (B' x B)] A, and the sum over channels is 36 matrix products.
This file has it in float32, and chooses the layers.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from simreal_gen.core.arrays import Array
from simreal_gen.core.simd.types import LANES
from simreal_gen.training import winograd_bfloat16
from simreal_gen.training.bfloat16_products import PANEL
from simreal_gen.training.threads import in_shares
from simreal_gen.training.winograd_tiles import POINTS, STEP, collect, spread

_MIN_CHANNELS = 96  # with fewer, moving the tiles costs more than it saves
# It is bound by memory, and one thread transforms the filters, so more threads gain little.
_MAX_THREADS = {torch.float32: 4, torch.bfloat16: 2}


class _Transform(NamedTuple):
    """Between channels-last (count, height, width, channels) and (36, tiles, channels)."""

    matrix: Array  # (6, side)
    margin: int

    def spread(self, images: Tensor) -> Tensor:
        count, height, width, channels = images.shape
        domain = _new_domain(count * -(-height // STEP) * -(-width // STEP), channels)
        self._run(spread, images.detach().contiguous(), domain, self.matrix)
        return domain

    def collect(self, domain: Tensor, size: tuple[int, ...]) -> Tensor:
        images = domain.new_empty(*size, domain.shape[2])
        self._run(collect, images, domain, self.matrix.T)
        return images

    def _run(self, kernel: Any, images: Tensor, domain: Tensor, matrix: Array) -> None:
        square = np.zeros((POINTS, POINTS), np.float32)
        square[: matrix.shape[0], : matrix.shape[1]] = matrix
        plane, per_image = domain.stride(0), domain[0].numel() // len(images)
        sizes = (*images.shape[1:], plane, self.matrix.shape[1], self.margin)
        flat = domain.as_strided((len(domain) * plane,), (1,)).numpy()

        def share(start: int, stop: int) -> None:
            work = np.empty((POINTS + 1) * POINTS * LANES, np.float32)
            own = images[start:stop].numpy().ravel()
            kernel(own, flat[start * per_image :], sizes, square, work)

        in_shares(share, len(images))


def _new_domain(rows: int, columns: int) -> Tensor:
    """The gap after each plane keeps the planes from falling on the same cache sets."""
    planes = torch.empty(POINTS**2, rows * columns + 5 * LANES, dtype=torch.float32)
    return planes[:, : rows * columns].unflatten(1, (rows, columns))


def _transforms() -> tuple[_Transform, _Transform, _Transform]:
    """Those of input, weights and output, from polynomials evaluated at 5 points and infinity."""

    def evaluation(terms: int) -> Array:
        finite = np.vander([0, 1, -1, 2, -0.5], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    inputs = np.linalg.inv(evaluation(POINTS)).T
    return _Transform(inputs, 1), _Transform(evaluation(3), 0), _Transform(evaluation(STEP), 0)


_INPUT, _WEIGHT, _OUTPUT = _transforms()


def _products(left: Tensor, right: Tensor) -> Tensor:
    result = _new_domain(left.shape[1], right.shape[2])
    for a, b, product in zip(left, right, result, strict=True):
        torch.mm(a, b, out=product)
    return result


class _Convolution(torch.autograd.Function):
    """All tensors have their channels last, in shape too."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        tiles, filters = _INPUT.spread(images), _WEIGHT.spread(weight)
        context.save_for_backward(tiles, filters)
        return _OUTPUT.collect(_products(tiles, filters.mT), images.shape[:3])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        tiles, filters = context.saved_tensors
        slopes = _OUTPUT.spread(gradient)
        of_images = of_weight = None
        if context.needs_input_grad[0]:
            of_images = _INPUT.collect(_products(slopes, filters), gradient.shape[:3])
        if context.needs_input_grad[1]:
            products = _products(slopes.mT, tiles)
            of_weight = _WEIGHT.collect(products, (filters.shape[1], 3, 3))
        return of_images, of_weight


class _WinogradConv2d(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        pair = (each.permute(0, 2, 3, 1) for each in (input, weight))
        output = _Convolution.apply(*pair)
        return (output if bias is None else output + bias).permute(0, 3, 1, 2)


def use_winograd(network: nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """Switch the layers that gain from it when run in `dtype`. Their parameters stay the same."""
    if torch.get_num_threads() > _MAX_THREADS[dtype]:
        return
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or not _is_plain_3x3(layer):
            continue
        channels = layer.in_channels, layer.out_channels
        if dtype == torch.float32:
            if layer.bias is None and all(n >= _MIN_CHANNELS and n % LANES == 0 for n in channels):
                layer.__class__ = _WinogradConv2d
        elif winograd_bfloat16.is_fast() and all(n % PANEL == 0 for n in channels):
            layer.__class__ = winograd_bfloat16.Bfloat16Conv2d


def _is_plain_3x3(layer: nn.Conv2d) -> bool:
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros"
