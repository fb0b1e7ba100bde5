"""ResNet's stem in one pass, as in `stem`, but in float32."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.jit import inline, lane_kernel
from simreal_gen.core.kernels.simd.memory import load, store
from simreal_gen.core.kernels.simd.types import LANES
from simreal_gen.training.cpu_kernels.float32 import multiply
from simreal_gen.training.cpu_kernels.stem import FILTERS, SIDE
from simreal_gen.training.cpu_kernels.threads import parallel_for, scratch

_COLUMN = 3 * SIDE  # values in a column of the window
_WINDOW = SIDE * _COLUMN


def run_float32_stem(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Run the stem: (B, 3, H, W) to (B, 64, H / 4, W / 4). H is a multiple of 4, and W of 32."""
    count, _, height, width = images.shape
    padded = functional.pad(images.permute(0, 2, 3, 1), (0, 0, 3, 3, 3, 3)).contiguous()
    panels = weight.permute(0, 3, 2, 1).reshape(-1, LANES, _WINDOW).mT.flatten(1).numpy()
    result = padded.new_empty(count, height // 4, width // 4, FILTERS)
    pixels, pooled = padded.numpy(), result.flatten(2).numpy()

    def task(start: int, stop: int) -> None:
        columns = scratch("left", padded.shape[2] * _COLUMN, np.float32)
        rows = scratch("tiles", 3 * width // 2 * FILTERS, np.float32).reshape(3, -1)
        for image in range(start, stop):
            _stem(pooled[image], pixels[image], panels, bias.numpy(), columns, rows)

    parallel_for(task, count)
    return result.permute(0, 3, 1, 2)


@inline
def _convolve_row(row: Array, image: Array, y: int, panels: Array, columns: Array) -> None:
    """Convolve one row. Stored by columns, seven image lines hold each window contiguously."""
    for x in range(image.shape[1]):
        for line in range(SIDE):
            for c in range(3):
                columns[np.uint64(x * _COLUMN + 3 * line + c)] = image[2 * y + line, x, c]
    for p in range(len(panels)):
        for x in range(0, len(row) // FILTERS, LANES):
            sums, windows = row[x * FILTERS + p * LANES :], columns[2 * x * _COLUMN :]
            multiply(sums, FILTERS, windows, 2 * _COLUMN, 1, panels[p], _WINDOW)


@lane_kernel
def _stem(
    result: Array, image: Array, panels: Array, bias: Array, columns: Array, rows: Array
) -> None:
    """Run the stem on one image. Each of `rows` is (width, 64)."""
    for y in range(len(result)):
        for own in range(2 * y, 2 * y + 2):
            _convolve_row(rows[own % 3], image, own, panels, columns)
        for x in range(0, rows.shape[1] // FILTERS, 2):
            for c in range(0, FILTERS, LANES):
                best = load(rows, (2 * y % 3, x * FILTERS + c))
                for i in range(-1, 2):
                    for j in range(-1, 2):
                        place = max(2 * y + i, 0) % 3, max(x + j, 0) * FILTERS + c
                        best = max(best, load(rows, place))
                store(result[y], x // 2 * FILTERS + c, max(0.0, best + load(bias, c)))
