"""Kernels for the gradients of a float32 convolution with a square window of any side and stride.

All arrays are flat. Images are (count, height, width, channels), and weights
(outputs, taps, inputs). Channels come in multiples of 16. `sources` is (pixels, taps): the input
pixel under each tap of each output pixel, or -1 in the padding. Both kernels add to their result.
"""

from simreal_gen.core.arrays import Array
from simreal_gen.core.jit import lane_kernel
from simreal_gen.core.simd.memory import load, store
from simreal_gen.core.simd.types import LANES, floats
from simreal_gen.training.float32_products import multiply

BLOCK = 256  # output pixels
Memory = tuple[Array, Array, Array]  # a block of slopes, one panel, and 16 x 16 sums


@lane_kernel
def of_images(result: Array, weights: Array, slopes: Array, sources: Array, memory: Memory) -> None:
    packed, panel, sums = memory
    pixels, taps = sources.shape
    outputs = len(slopes) // pixels
    inputs = len(weights) // (outputs * taps)
    down = outputs + LANES  # keeps the rows from falling on the same cache sets
    for first in range(0, pixels, BLOCK):
        count = min(BLOCK, pixels - first)
        for row in range(-(-count // LANES) * LANES):
            for c in range(0, outputs, LANES):
                at = (first + min(row, count - 1)) * outputs + c
                store(packed, row * down + c, load(slopes, at))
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
def of_weights(result: Array, images: Array, slopes: Array, sources: Array, memory: Memory) -> None:
    packed, panel, sums = memory
    pixels, taps = sources.shape
    outputs = len(slopes) // pixels
    inputs = len(result) // (outputs * taps)
    for first in range(0, pixels, BLOCK):
        count = min(BLOCK, pixels - first)
        for row in range(count):
            for c in range(0, outputs, LANES):
                at = c * (count + 1) + row * LANES
                store(packed, at, load(slopes, (first + row) * outputs + c))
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
