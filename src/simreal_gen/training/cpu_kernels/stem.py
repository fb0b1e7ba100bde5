"""ResNet's stem in one pass, in bfloat16 and without gradients.

That is a 7 x 7 convolution of RGB at stride 2, a bias, ReLU and a 3 x 3 maximum at stride 2. The
convolution's output, the network's largest map, exists only three rows at a time.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline, lane_kernel
from simreal_gen.core.kernels.simd.memory import load, store
from simreal_gen.core.kernels.simd.types import LANES
from simreal_gen.training.cpu_kernels.bfloat16 import (
    PANEL,
    ROWS,
    multiply,
    put_products,
    store_halves,
)
from simreal_gen.training.cpu_kernels.threads import parallel_for, scratch

SIDE = 7
FILTERS = 64
_LINE = 11  # pairs in a row of the window: its 21 values, and one with a weight of zero
_PAIRS = SIDE * _LINE
_WINDOW = _PAIRS + LANES  # with room for a whole vector at the end


def run_stem(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Run the stem: (B, 3, H, W) to (B, 64, H / 4, W / 4). H is a multiple of 4, and W of 16."""
    count, _, height, width = images.shape
    # On the right there is room to read a whole vector from the last window.
    padded = functional.pad(images.permute(0, 2, 3, 1).bfloat16(), (0, 0, 3, 7, 3, 3))
    lines = functional.pad(weight.permute(0, 2, 3, 1).flatten(2).bfloat16(), (0, 1))
    panels = lines.contiguous().view(torch.int32).view(-1, PANEL, _PAIRS).mT.flatten(1).numpy()
    pairs = padded.contiguous().flatten(2).view(torch.int32).numpy()
    result = padded.new_empty(count, height // 4, width // 4, FILTERS)
    halves = result.view(torch.int16).flatten(2).numpy()

    def task(start: int, stop: int) -> None:
        windows = scratch("left", width // 2 * _WINDOW, np.int32)
        rows = scratch("tiles", 3 * width // 2 * FILTERS, np.float32).reshape(3, -1)
        for image in range(start, stop):
            _stem(halves[image], pairs[image], panels, bias.numpy(), windows, rows)

    parallel_for(task, count)
    return result.permute(0, 3, 1, 2)


@inline
def _convolve_row(row: Array, image: Array, y: int, panels: Array, windows: Array) -> None:
    width = len(row) // FILTERS
    for x in range(width):
        for line in range(SIDE):
            store(windows, x * _WINDOW + line * _LINE, load(image, (2 * y + line, 3 * x)))
    for p in range(len(panels)):
        for x in range(0, width, ROWS):
            products = multiply(windows, x * _WINDOW, _WINDOW, 1, panels[p], _PAIRS, 0)
            put_products(row, (p * width + x) * PANEL, LANES, products)


@lane_kernel
def _stem(
    result: Array, image: Array, panels: Array, bias: Array, windows: Array, rows: Array
) -> None:
    """Run the stem on one image. Each of `rows` is (panels, width, PANEL)."""
    width = rows.shape[1] // FILTERS
    for y in range(len(result)):
        for own in range(2 * y, 2 * y + 2):
            _convolve_row(rows[own % 3], image, own, panels, windows)
        for x in range(0, width, 2):
            for c in range(0, FILTERS, LANES):
                at = c // PANEL * width * PANEL + c % PANEL
                best = load(rows, (2 * y % 3, at + x * PANEL))
                for i in range(-1, 2):
                    for j in range(-1, 2):
                        place = max(2 * y + i, 0) % 3, at + max(x + j, 0) * PANEL
                        best = max(best, load(rows, place))
                store_halves(result[y], x // 2 * FILTERS + c, max(0.0, best + load(bias, c)))
