"""Kernels that move image tiles into and out of Winograd's domain, 16 channels at a time.

Images are flat float32 (count, height, width, channels). The domain is flat too: 36 planes of
(tiles, channels), `plane` values apart. Tiles lie 4 pixels apart, are `side` wide, and the first
starts `margin` before the image.
`collect` with the transposed matrix is the adjoint of `spread`.
"""

from typing import Any

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import inline, lane_kernel
from simreal_gen.core.simd.memory import load, store
from simreal_gen.core.simd.types import LANES

STEP = 4
POINTS = 6
Sizes = tuple[int, int, int, int, int, int]  # height, width, channels, plane, side, margin


@inline
def _times(matrix: Array, values: Array, start: int, stride: int, low: int, high: int) -> Any:
    """A (6, 6) matrix times a strided vector that is zero outside `low` to before `high`."""
    x = load(values, start + low * stride)
    a, b, c = x * matrix[0, low], x * matrix[1, low], x * matrix[2, low]
    d, e, f = x * matrix[3, low], x * matrix[4, low], x * matrix[5, low]
    for k in range(low + 1, high):
        x = load(values, start + k * stride)
        a, b, c = a + x * matrix[0, k], b + x * matrix[1, k], c + x * matrix[2, k]
        d, e, f = d + x * matrix[3, k], e + x * matrix[4, k], f + x * matrix[5, k]
    return a, b, c, d, e, f


@inline
def _put(values: Array, start: int, stride: int, six: Any) -> None:
    store(values, start, six[0])
    store(values, start + stride, six[1])
    store(values, start + 2 * stride, six[2])
    store(values, start + 3 * stride, six[3])
    store(values, start + 4 * stride, six[4])
    store(values, start + 5 * stride, six[5])


@lane_kernel
def spread(images: Array, domain: Array, sizes: Sizes, matrix: Array, work: Array) -> None:
    """Write M X M' for each tile X. `work` holds 42 x 16 values."""
    height, width, channels, plane, side, margin = sizes
    out = 0
    for image in range(len(images) // (height * width * channels)):
        for y in range(-margin, height - margin, STEP):
            top, bottom = max(-y, 0), min(height - y, side)
            for x in range(-margin, width - margin, STEP):
                left, right = max(-x, 0), min(width - x, side)
                corner = ((image * height + y) * width + x) * channels
                for c in range(0, channels, LANES):
                    for row in range(top, bottom):
                        at = corner + row * width * channels + c
                        six = _times(matrix, images, at, channels, left, right)
                        _put(work, row * POINTS * LANES, LANES, six)
                    for column in range(POINTS):
                        six = _times(matrix, work, column * LANES, POINTS * LANES, top, bottom)
                        _put(domain, out + column * plane + c, POINTS * plane, six)
                out += channels


@lane_kernel
def collect(images: Array, domain: Array, sizes: Sizes, matrix: Array, work: Array) -> None:
    """Write the sum of M X M' over the tiles X of the domain. `work` holds 42 x 16 values."""
    height, width, channels, plane, side, margin = sizes
    size, line, source = height * width * channels, POINTS * POINTS * LANES, 0
    for image in range(len(images) // size):
        for at in range(image * size, (image + 1) * size):
            images[at] = 0
        for y in range(-margin, height - margin, STEP):
            top, bottom = max(-y, 0), min(height - y, side)
            for x in range(-margin, width - margin, STEP):
                left, right = max(-x, 0), min(width - x, side)
                corner = ((image * height + y) * width + x) * channels
                for c in range(0, channels, LANES):
                    for column in range(POINTS):
                        at = source + column * plane + c
                        six = _times(matrix, domain, at, POINTS * plane, 0, POINTS)
                        _put(work, column * LANES, POINTS * LANES, six)
                    for row in range(top, bottom):
                        six = _times(matrix, work, row * POINTS * LANES, LANES, 0, POINTS)
                        _put(work, line, LANES, six)
                        for column in range(left, right):
                            at = corner + (row * width + column) * channels + c
                            store(images, at, load(images, at) + load(work, line + column * LANES))
                source += channels
