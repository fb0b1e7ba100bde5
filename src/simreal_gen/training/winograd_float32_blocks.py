"""Kernels of Winograd's convolution in float32, which work on blocks of tiles that fit the cache.

All arrays are flat. Images are (count, height, width, channels), and weights
(outputs, 3, 3, inputs). Channels come in multiples of 16. A panel holds 16 channels of one factor
of the 36 matrix products: (36, depth, 16), with a gap after each plane.
"""

from typing import Any

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.memory import gather, load, store
from simreal_gen.core.simd.types import LANES, floats, lane_index
from simreal_gen.training.float32_products import multiply
from simreal_gen.training.winograd_points import (
    GAP,
    PLANES,
    ROW,
    STEP,
    TILE,
    Sizes,
    from_filter,
    from_input,
    from_output,
    tile_place,
    to_filter,
    to_output,
)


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
    slopes: Array,
    sizes: Sizes,
    tiles: tuple[int, int, int],
    memory: tuple[Array, Array, Array],
) -> None:
    """Write the weights' gradient over the tiles in `range(*tiles)`, whose step is a block.

    `memory` takes the panels of a block of `slopes`, those of `images`, and 16 tiles.
    """
    (height, width, inputs, outputs), (start, stop, block) = sizes, tiles
    of_slopes, of_images, work = memory
    for first in range(start, stop, block):
        count = min(block, stop - first)
        _pack_inputs(of_images, images, (height, width, inputs), first, count, work)
        _pack_outputs(of_slopes, slopes, (height, width, outputs), first, count, work)
        stride = count * LANES + GAP
        for output in range(0, outputs, LANES):
            for c in range(0, inputs, LANES):
                for plane in range(PLANES):
                    left = of_slopes[(output // LANES * PLANES + plane) * stride :]
                    right = of_images[(c // LANES * PLANES + plane) * stride :]
                    multiply(work[plane * LANES :], TILE, left, 1, LANES, right, count)
                for row in range(LANES):
                    to_filter(work, row * TILE)
                    at = (output + row) * 9 * inputs + c
                    for tap in range(9):
                        value = load(work, row * TILE + tap // 3 * ROW + tap % 3 * LANES)
                        if first > start:
                            value += load(result, at + tap * inputs)
                        store(result, at + tap * inputs, value)
