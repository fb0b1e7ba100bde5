import numpy as np

from simreal_gen.core.kernels.jit import lane_kernel
from simreal_gen.core.kernels.simd import maths
from simreal_gen.core.kernels.simd.memory import (
    gather,
    load,
    load_block,
    load_doubled,
    store,
    store_block,
)
from simreal_gen.core.kernels.simd.types import lane_index


@lane_kernel
def _functions(a, b, out):
    for at in range(0, len(a), 16):
        x, y = load(a, at), load(b, at)
        store(out, (0, at), maths.sine_of_turns(x))
        store(out, (1, at), maths.arctan2(y, x))
        store(out, (2, at), maths.clamp(x / y, -1.0, 2.0))
        store(out, (3, at), maths.total(x))


@lane_kernel
def _moves(grid, out, block):
    store(out, (0, 0), load_block(grid, (1, 2)))
    store(out, (1, 0), load_doubled(grid, (3, 1)))
    store(out, (2, 0), gather(grid, lane_index() * 1000 - 2995, lane_index() == 3))
    store_block(block, (1, 1), lane_index())


def test_functions_agree_with_numpy():
    a, b = np.random.default_rng(0).uniform(-3, 3, (2, 4096)).astype(np.float32)
    a[0] = b[0] = 0
    out = np.empty((4, 4096), np.float32)
    _functions(a, b, out)
    np.testing.assert_allclose(out[0], np.sin(2 * np.pi * a), atol=1e-5)
    np.testing.assert_allclose(out[1], np.arctan2(b, a), atol=2e-5)
    np.testing.assert_allclose(out[2], [-1, *np.clip(a[1:] / b[1:], -1, 2)], rtol=1e-5)
    np.testing.assert_allclose(out[3, ::16], a.reshape(-1, 16).sum(axis=1), atol=1e-4)


def test_loads_and_stores_agree_with_slices():
    grid = np.arange(60, dtype=np.int32).reshape(6, 10)
    out, block = np.zeros((3, 16), np.int32), np.zeros((6, 6), np.int32)
    _moves(grid, out, block)
    np.testing.assert_array_equal(out[0], grid[1:5, 2:6].ravel())
    np.testing.assert_array_equal(out[1], grid[3, 1:9].repeat(2))
    np.testing.assert_array_equal(out[2], np.eye(16)[3] * 5)
    np.testing.assert_array_equal(block, np.pad(np.arange(16).reshape(4, 4), 1))
