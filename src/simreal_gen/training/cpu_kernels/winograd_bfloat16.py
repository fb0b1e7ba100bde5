"""Winograd's convolution for training in bfloat16 on a CPU with AVX-512 BF16.

The transformed tiles and filters are rounded to bfloat16, which leaves about 1 % of unbiased noise
in the output and in the gradients. A plain bfloat16 convolution leaves 0.3 %.

The kernels work on blocks of tiles that fit the cache.
All arrays are flat. Images are int16 (count, height, width, channels), and weights
(outputs, 3, 3, inputs). Channels come in multiples of `PANEL`. Sums are float32.

A factor of the 36 matrix products is int32: two bfloat16 that are neighbours along the summed
axis. As panels it is (columns / PANEL, 36, pairs, PANEL), with a gap after each plane.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from numba.core.registry import cpu_target
from torch import Tensor, nn

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline, lane_kernel
from simreal_gen.core.kernels.simd.memory import gather, load, store
from simreal_gen.core.kernels.simd.types import LANES, floats, lane_index
from simreal_gen.training.cpu_kernels.bfloat16 import (
    PANEL,
    ROWS,
    has_dot_products,
    load_halves,
    multiply,
    paired,
    put_products,
    store_halves,
    unpaired,
)
from simreal_gen.training.cpu_kernels.threads import flat, parallel_for, scratch
from simreal_gen.training.cpu_kernels.winograd_points import (
    GAP,
    PLANES,
    POINTS,
    ROW,
    STEP,
    TILE,
    Sizes,
    from_filter,
    from_input,
    from_output,
    tile_count,
    tile_place,
    to_filter,
    to_output,
)

_BLOCK = 32  # tiles
_GRADIENT_BLOCK = 64
_MIN_SIDE = 3  # a smaller map is mostly padding to its tile


@inline
def _multiply(sums: Array, left: Array, strides: Any, right: Array, rows: int, pairs: int) -> None:
    """Fill the tiles (rows, 2) of `sums` from `left` and one panel.

    `strides` are those of `left`: from plane to plane, row to row and pair to pair.
    """
    plane_stride, down, along = strides
    for plane in range(PLANES):
        panel = right[plane * (pairs * PANEL + GAP) :]
        for row in range(0, rows, ROWS):
            at, ahead = plane * plane_stride + row * down, pairs * PANEL + GAP + row * pairs
            products = multiply(left, at, down, along, panel, pairs, ahead)
            put_products(sums, 2 * row * TILE + plane * LANES, TILE, products)


@inline
def _read(tile: Array, at: int, images: Array, shape: Any, place: Any, c: int, margin: int) -> None:
    """Copy a tile's 4 x 4 pixels and a margin, with zeros for what lies outside the image."""
    (height, width, channels), (pixel, y, x) = shape, place
    for row in range(-margin, STEP + margin):
        for column in range(-margin, STEP + margin):
            value = floats(0)
            if 0 <= y + row < height and 0 <= x + column < width:
                value = load_halves(images, (pixel + row * width + column) * channels + c)
            store(tile, at + (row + margin) * ROW + (column + margin) * LANES, value)


@inline
def _put_pairs(panels: Array, pairs: int, pair: int, column: int, tiles: Array) -> None:
    """Write the first two of `tiles` as one pair."""
    stride = pairs * PANEL + GAP
    at = column // PANEL * PLANES * stride + pair * PANEL + column % PANEL
    for plane in range(PLANES):
        both = paired(load(tiles, plane * LANES), load(tiles, TILE + plane * LANES))
        store(panels, at + plane * stride, both)


@lane_kernel
def pack_filters(panels: Array, weights: Array, inputs: int, outputs: int, work: Array) -> None:
    """Pack the filters as panels for the forward `convolve`. `weights` are seen as int32."""
    pairs = inputs // 2
    for c in range(0, outputs, LANES):
        starts = (lane_index() + c) * (9 * pairs)
        for pair in range(pairs):
            for tap in range(9):
                first, second = unpaired(gather(weights, starts + tap * pairs + pair, starts >= 0))
                store(work, tap // 3 * ROW + tap % 3 * LANES, first)
                store(work, tap // 3 * ROW + tap % 3 * LANES + TILE, second)
            for half in range(2):
                from_filter(work, half * TILE)
            _put_pairs(panels, pairs, pair, c, work)


@lane_kernel
def pack_adjoint(panels: Array, weights: Array, inputs: int, outputs: int, work: Array) -> None:
    """Pack the filters as panels with which `convolve` computes the input's gradient."""
    for c in range(0, inputs, LANES):
        for pair in range(outputs // 2):
            for half in range(2):
                for tap in range(9):
                    value = load_halves(weights, ((2 * pair + half) * 9 + 8 - tap) * inputs + c)
                    store(work, half * TILE + tap // 3 * ROW + tap % 3 * LANES, value)
                from_filter(work, half * TILE)
            _put_pairs(panels, outputs // 2, pair, c, work)


@lane_kernel
def convolve(
    result: Array,
    images: Array,
    filters: Array,
    bias: Array,
    sizes: Sizes,
    tiles: tuple[int, int, int],
    spread: Array,
    work: Array,
) -> None:
    """Write the result's tiles in `range(*tiles)`, whose step, a multiple of 8, is a block.

    `spread` is (block, 36, inputs / 2) with gaps, and `work` holds two tiles for each of a block.
    """
    (height, width, inputs, outputs), (start, stop, block) = sizes, tiles
    pairs = inputs // 2
    stride, panel = PLANES * pairs + GAP, PLANES * (pairs * PANEL + GAP)
    for first in range(start, stop, block):
        rows = min(block, stop - first)
        for row in range(rows):
            place = tile_place(first + row, height, width)
            for c in range(0, inputs, LANES):
                _read(work, 0, images, (height, width, inputs), place, c, 1)
                from_input(work, 0)
                for plane in range(PLANES):
                    at = row * stride + plane * pairs + c // 2
                    store_halves(spread, at, load(work, plane * LANES))
        for c in range(0, outputs, PANEL):
            _multiply(work, spread, (pairs, stride, 1), filters[c // PANEL * panel :], rows, pairs)
            for row in range(rows):
                pixel, y, x = tile_place(first + row, height, width)
                for half in range(2):
                    at, channel = (2 * row + half) * TILE, c + half * LANES
                    to_output(work, at)
                    for i in range(min(STEP, height - y)):
                        for j in range(min(STEP, width - x)):
                            value = load(work, at + i * ROW + j * LANES) + load(bias, channel)
                            store_halves(result, (pixel + i * width + j) * outputs + channel, value)


def _tile_packer(transform: Any, margin: int) -> Any:
    @inline
    def pack(panels: Array, images: Array, shape: Any, first: int, count: int, work: Array) -> None:
        height, width, channels = shape
        pairs = (count + 1) // 2
        for pair in range(pairs):
            tile = first + 2 * pair
            # An odd tile's partner lies wholly outside the image.
            other = tile_place(tile + 1, height, width) if 2 * pair + 1 < count else (0, -POINTS, 0)
            places = tile_place(tile, height, width), other
            for c in range(0, channels, LANES):
                for half in range(2):
                    _read(work, half * TILE, images, shape, places[half], c, margin)
                    transform(work, half * TILE)
                _put_pairs(panels, pairs, pair, c, work)

    return pack


_pack_inputs, _pack_outputs = _tile_packer(from_input, 1), _tile_packer(from_output, 0)


@lane_kernel
def correlate(
    result: Array,
    images: Array,
    grad_output: Array,
    sizes: Sizes,
    tiles: tuple[int, int, int],
    panels: tuple[Array, Array],
    work: Array,
) -> None:
    """Write the weights' float32 gradient over the tiles in `range(*tiles)`, whose step is a block.

    `panels` take a block of `images` and of `grad_output`, and `work` holds 2 x `PANEL` tiles.
    """
    (height, width, inputs, outputs), (start, stop, block) = sizes, tiles
    right, left = panels
    for first in range(start, stop, block):
        count = min(block, stop - first)
        _pack_inputs(right, images, (height, width, inputs), first, count, work)
        _pack_outputs(left, grad_output, (height, width, outputs), first, count, work)
        pairs = (count + 1) // 2
        stride = pairs * PANEL + GAP
        for output in range(0, outputs, PANEL):
            rows = left[output // PANEL * PLANES * stride :]
            for c in range(0, inputs, PANEL):
                columns = right[c // PANEL * PLANES * stride :]
                _multiply(work, rows, (stride, 1, PANEL), columns, PANEL, pairs)
                for tile in range(2 * PANEL):
                    to_filter(work, tile * TILE)
                    at = (output + tile // 2) * 9 * inputs + c + tile % 2 * LANES
                    for tap in range(9):
                        value = load(work, tile * TILE + tap // 3 * ROW + tap % 3 * LANES)
                        if first > start:
                            value += load(result, at + tap * inputs)
                        store(result, at + tap * inputs, value)


@cache
def is_fast() -> bool:
    """Return whether these kernels beat torch's, which needs AVX-512 BF16 and no AMX."""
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

    def task(start: int, stop: int) -> None:
        # The last block's spare rows are multiplied too, and then ignored.
        spread = scratch("left", _BLOCK * (PLANES * images.shape[3] // 2 + GAP), np.int32)
        convolve(*arrays, sizes, (start, stop, _BLOCK), spread, _work(2 * _BLOCK))

    parallel_for(task, tile_count(*images.shape[:3]))
    return result


def _correlate(images: Tensor, grad_output: Tensor) -> Tensor:
    inputs, outputs = images.shape[3], grad_output.shape[3]
    sizes = *images.shape[1:], outputs

    def task(start: int, stop: int) -> Tensor:
        result = torch.empty(outputs, 3, 3, inputs, dtype=torch.float32)
        arrays = flat(result), flat(images, torch.int16), flat(grad_output, torch.int16)
        panels = (
            _panels("right", _GRADIENT_BLOCK // 2, inputs),
            _panels("left", _GRADIENT_BLOCK // 2, outputs),
        )
        correlate(*arrays, sizes, (start, stop, _GRADIENT_BLOCK), panels, _work(2 * PANEL))
        return result

    return reduce(Tensor.add_, parallel_for(task, tile_count(*images.shape[:3])))


class _Convolution(torch.autograd.Function):
    """The autograd function, with channels as the last axis and float32 weight and bias."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        images, weight = images.contiguous(), weight.bfloat16().contiguous()
        context.save_for_backward(images, weight)
        outputs, _, _, inputs = weight.shape
        filters = _panels("right", inputs // 2, outputs)
        pack_filters(filters, flat(weight, torch.int32), inputs, outputs, _work(2))
        return _convolve(images, filters, bias)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = context.saved_tensors
        grad_output = grad_output.contiguous()
        outputs, _, _, inputs = weight.shape
        grad_input = grad_weight = grad_bias = None
        if context.needs_input_grad[0]:
            filters = _panels("right", outputs // 2, inputs)
            pack_adjoint(filters, flat(weight, torch.int16), inputs, outputs, _work(2))
            grad_input = _convolve(grad_output, filters, torch.zeros(inputs, dtype=torch.float32))
        if context.needs_input_grad[1]:
            grad_weight = _correlate(images, grad_output)
        if context.needs_input_grad[2]:
            grad_bias = grad_output.sum((0, 1, 2)).float()
        return grad_input, grad_weight, grad_bias


class Bfloat16Conv2d(nn.Conv2d):
    """A Winograd convolution, which falls back to torch's outside autocast and for odd input."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = input.ndim == 4 and len(input) > 0 and input.shape[1] == self.in_channels
        if not (usual and min(input.shape[2:]) >= _MIN_SIDE and torch.is_autocast_enabled("cpu")):
            return super()._conv_forward(input, weight, bias)
        pair = (each.permute(0, 2, 3, 1) for each in (input.bfloat16(), weight))
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return _Convolution.apply(*pair, bias.float().contiguous()).permute(0, 3, 1, 2)
