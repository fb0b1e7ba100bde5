"""Winograd's convolution for training in float32. It equals a plain one to within rounding.

The kernels work on blocks of tiles that fit the cache.
All arrays are flat. Images are (count, height, width, channels), and weights
(outputs, 3, 3, inputs). Channels come in multiples of 16. A panel holds 16 channels of one factor
of the 36 matrix products: (36, depth, 16), with a gap after each plane.
"""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline, lane_kernel
from simreal_gen.core.kernels.simd.memory import gather, load, store
from simreal_gen.core.kernels.simd.types import LANES, floats, lane_index
from simreal_gen.training.cpu_kernels.float32 import multiply
from simreal_gen.training.cpu_kernels.threads import flat, parallel_for, scratch
from simreal_gen.training.cpu_kernels.winograd_points import (
    GAP,
    PLANES,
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
_LONE_BLOCK = 128  # up to here all tiles go at once, so that the filters need not be kept
_GRADIENT_BLOCK = 64


@inline
def _read(tile: Array, images: Array, shape: Any, place: Any, c: int, margin: int) -> None:
    """Copy a tile's 4 x 4 pixels and a margin, with zeros for what lies outside the image."""
    (height, width, channels), (pixel, y, x) = shape, place
    for row in range(-margin, STEP + margin):
        for column in range(-margin, STEP + margin):
            value = floats(0)
            if 0 <= y + row < height and 0 <= x + column < width:
                value = load(images, (pixel + row * width + column) * channels + c)
            store(tile, (row + margin) * ROW + (column + margin) * LANES, value)


@inline
def _scatter(planes: Array, at: int, stride: int, tile: Array) -> None:
    for plane in range(PLANES):
        store(planes, at + plane * stride, load(tile, plane * LANES))


@inline
def _pack_filters(
    panel: Array, weights: Array, sizes: Sizes, c: int, adjoint: bool, work: Array
) -> None:
    inputs, outputs = sizes[2], sizes[3]
    starts = (lane_index() + c) * (9 * inputs)
    for k in range(inputs):
        for tap in range(9):
            if adjoint:
                value = load(weights, (9 * k + 8 - tap) * outputs + c)
            else:
                value = gather(weights, starts + (tap * inputs + k), starts >= 0)
            store(work, tap // 3 * ROW + tap % 3 * LANES, value)
        from_filter(work, 0)
        _scatter(panel, k * LANES, inputs * LANES + GAP, work)


@lane_kernel
def convolve(
    result: Array,
    images: Array,
    weights: Array,
    bias: Array,
    adjoint: bool,
    sizes: Sizes,
    tiles: tuple[int, int, int],
    memory: tuple[Array, Array, Array],
) -> None:
    """Write the result's tiles in `range(*tiles)`, whose step, a multiple of 16, is a block.

    The `adjoint` turns a convolution's output gradient into its input's, and `sizes` are its own.
    `memory` takes a block's input as (36, block, inputs) with gaps, the filters' panels (just one
    if there is just one block), and a block of tiles.
    """
    (height, width, inputs, outputs), (start, stop, block) = sizes, tiles
    spread, filters, work = memory
    down, stride = inputs + GAP, inputs * LANES + GAP
    plane_stride = block * down + GAP
    panel_stride = PLANES * stride if stop - start > block else 0
    for first in range(start, stop, block):
        rows = min(block, stop - first)
        for row in range(-(-rows // LANES) * LANES):
            # Spare rows repeat the last: stale memory may hold denormals, which are slow.
            place = tile_place(first + min(row, rows - 1), height, width)
            for c in range(0, inputs, LANES):
                _read(work, images, (height, width, inputs), place, c, 1)
                from_input(work, 0)
                _scatter(spread, row * down + c, plane_stride, work)
        for c in range(0, outputs, LANES):
            panel = filters[c // LANES * panel_stride :]
            if first == start:
                _pack_filters(panel, weights, sizes, c, adjoint, work)
            for plane in range(PLANES):
                right = panel[plane * stride :]
                for row in range(0, rows, LANES):
                    left = spread[plane * plane_stride + row * down :]
                    multiply(work[row * TILE + plane * LANES :], TILE, left, down, 1, right, inputs)
            for row in range(rows):
                pixel, y, x = tile_place(first + row, height, width)
                to_output(work, row * TILE)
                for i in range(min(STEP, height - y)):
                    for j in range(min(STEP, width - x)):
                        value = load(work, row * TILE + i * ROW + j * LANES) + load(bias, c)
                        store(result, (pixel + i * width + j) * outputs + c, value)


def _tile_packer(transform: Any, margin: int) -> Any:
    @inline
    def pack(panels: Array, images: Array, shape: Any, first: int, count: int, work: Array) -> None:
        height, width, channels = shape
        stride = count * LANES + GAP
        for tile in range(count):
            place = tile_place(first + tile, height, width)
            for c in range(0, channels, LANES):
                _read(work, images, shape, place, c, margin)
                transform(work, 0)
                _scatter(panels, c // LANES * PLANES * stride + tile * LANES, stride, work)

    return pack


_pack_inputs, _pack_outputs = _tile_packer(from_input, 1), _tile_packer(from_output, 0)


@lane_kernel
def correlate(
    result: Array,
    images: Array,
    grad_output: Array,
    sizes: Sizes,
    tiles: tuple[int, int, int],
    memory: tuple[Array, Array, Array],
) -> None:
    """Write the weights' gradient over the tiles in `range(*tiles)`, whose step is a block.

    `memory` takes the panels of a block of `grad_output`, those of `images`, and 16 tiles.
    """
    (height, width, inputs, outputs), (start, stop, block) = sizes, tiles
    left_panels, right_panels, work = memory
    for first in range(start, stop, block):
        count = min(block, stop - first)
        _pack_inputs(right_panels, images, (height, width, inputs), first, count, work)
        _pack_outputs(left_panels, grad_output, (height, width, outputs), first, count, work)
        stride = count * LANES + GAP
        for output in range(0, outputs, LANES):
            for c in range(0, inputs, LANES):
                for plane in range(PLANES):
                    left = left_panels[(output // LANES * PLANES + plane) * stride :]
                    right = right_panels[(c // LANES * PLANES + plane) * stride :]
                    multiply(work[plane * LANES :], TILE, left, 1, LANES, right, count)
                for row in range(LANES):
                    to_filter(work, row * TILE)
                    at = (output + row) * 9 * inputs + c
                    for tap in range(9):
                        value = load(work, row * TILE + tap // 3 * ROW + tap % 3 * LANES)
                        if first > start:
                            value += load(result, at + tap * inputs)
                        store(result, at + tap * inputs, value)


def _panels(use: str, depth: int, channels: int) -> Array:
    return scratch(use, channels // LANES * PLANES * (depth * LANES + GAP), np.float32)


def _work(tiles: int) -> Array:
    return scratch("tiles", tiles * TILE, np.float32)


def _convolve(images: Tensor, weight: Tensor, bias: Tensor, adjoint: bool) -> Tensor:
    count, height, width, inputs = images.shape
    result = images.new_empty(count, height, width, len(bias))
    arrays = flat(result), flat(images), flat(weight), flat(bias)
    sizes = height, width, inputs, len(bias)

    def task(start: int, stop: int) -> None:
        lone = stop - start <= _LONE_BLOCK
        block = -(-(stop - start) // LANES) * LANES if lone else _BLOCK
        spread = scratch("left", PLANES * (block * (inputs + GAP) + GAP), np.float32)
        memory = spread, _panels("right", inputs, LANES if lone else len(bias)), _work(block)
        convolve(*arrays, adjoint, sizes, (start, stop, block), memory)

    parallel_for(task, tile_count(count, height, width))
    return result


def _correlate(images: Tensor, grad_output: Tensor) -> Tensor:
    count, height, width, inputs = images.shape
    outputs, block = grad_output.shape[3], _GRADIENT_BLOCK

    def task(start: int, stop: int) -> Tensor:
        result = images.new_empty(outputs, 3, 3, inputs)
        arrays = flat(result), flat(images), flat(grad_output)
        memory = _panels("left", block, outputs), _panels("right", block, inputs), _work(LANES)
        correlate(*arrays, (height, width, inputs, outputs), (start, stop, block), memory)
        return result

    return reduce(Tensor.add_, parallel_for(task, tile_count(count, height, width)))


class _Convolution(torch.autograd.Function):
    """The autograd function of the convolution. All tensors have channels as their last axis."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        images, weight = images.contiguous(), weight.contiguous()
        context.save_for_backward(images, weight)
        return _convolve(images, weight, bias.contiguous(), adjoint=False)

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = context.saved_tensors
        grad_output = grad_output.contiguous()
        grad_input = grad_weight = grad_bias = None
        if context.needs_input_grad[0]:
            grad_input = _convolve(
                grad_output, weight, weight.new_zeros(weight.shape[3]), adjoint=True
            )
        if context.needs_input_grad[1]:
            grad_weight = _correlate(images, grad_output)
        if context.needs_input_grad[2]:
            grad_bias = grad_output.sum((0, 1, 2))
        return grad_input, grad_weight, grad_bias


class Float32Conv2d(nn.Conv2d):
    """A Winograd convolution, which falls back to torch's for other precisions and odd input."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        usual = input.ndim == 4 and input.numel() > 0 and input.shape[1] == self.in_channels
        single = input.dtype == weight.dtype == torch.float32
        if not (usual and single) or torch.is_autocast_enabled("cpu"):
            return super()._conv_forward(input, weight, bias)
        pair = (each.permute(0, 2, 3, 1) for each in (input, weight))
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        return _Convolution.apply(*pair, bias).permute(0, 3, 1, 2)
