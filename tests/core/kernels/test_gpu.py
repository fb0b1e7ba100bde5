"""Devices, their arrays and their limits. The GPU is the emulated one."""

import gc
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from numba.core.errors import TypingError

from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.cuda import GpuError, GpuMemoryError, compiler, gpu_count, open_gpu
from simreal_gen.core.kernels.device import CPU, Arena, device_of
from simreal_gen.core.kernels.jit import device_kernel
from tests.core.kernels.emulator import emulated_gpu, fake_driver, gpu_waits, the_driver
from tests.core.kernels.emulator.fake_driver import Status


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return CPU if request.param == "cpu" else emulated_gpu()


@pytest.mark.parametrize("size", [0, 5, 100_000])
def test_copies_keep_the_values_of_the_moment(size):
    gpu, values = emulated_gpu(), np.arange(2 * size, dtype=np.int32)
    uploaded = [gpu.upload((values + step)[::2]) for step in range(3)]
    gpu.fetch(uploaded[0])  # never waited for, so its pinned block must not be lent too soon
    uploaded.append(gpu.upload(values[::2] + 3))
    results = [gpu.fetch(array) for array in uploaded]
    gpu.fill(uploaded[1], 0)
    with ThreadPoolExecutor(1) as other_thread:
        for step, result in enumerate(results):
            np.testing.assert_array_equal(other_thread.submit(result).result(), values[::2] + step)


def test_views_agree_with_numpy():
    gpu, values = emulated_gpu(), np.arange(120, dtype=np.int32).reshape(5, 4, 6)
    array = gpu.upload(values)
    for view in (
        lambda a: a[-1][1:],
        lambda a: a[1:3].reshape(-1, 8)[2],
        lambda a: a[7:],
        lambda a: a[2].view(np.uint8).reshape((2, 48)),
    ):
        np.testing.assert_array_equal(gpu.download(view(array)), view(values), strict=True)
    for misuse in (np.asarray, lambda a: a[::2], lambda a: a[0, 1], lambda a: a[0][0][0]):
        with pytest.raises(TypeError):
            misuse(array)
    assert (device_of(array), device_of(values)) == (gpu, CPU)


def test_fill_crop_and_sort(device):
    np.testing.assert_array_equal(device.download(device.full((3, 700), 2.5, np.float32)), 2.5)
    values = np.random.default_rng(0).integers(-300, 300, (2, 5, 900)) << 40
    array = device.upload(values)
    np.testing.assert_array_equal(device.download(device.crop(array, 3, 301)), values[:, :3, :301])
    np.testing.assert_array_equal(device.download(device.sort(array[1])), np.sort(values[1]))


class _Mixed(NamedTuple):
    flag: bool
    single: np.float32
    pair: tuple[int, float]
    small: np.int32
    records: np.ndarray


_RECORD = np.dtype([("flag", np.bool_), ("pose", np.float32, (2, 3))], align=True)
_CONSTANT = np.array([10.0, 20.0])


@device_kernel
def _spread_out(mixed, matrix, out):
    for row in simd.items(len(out)):
        record = mixed.records[row]
        out[row, 0], out[row, 1], out[row, 2] = mixed.flag, mixed.single, mixed.small
        out[row, 3], out[row, 4] = mixed.pair
        out[row, 5], out[row, 6] = record["flag"], record["pose"][1, 2]
        out[row, 7] = np.floor(np.sqrt(matrix[row, 1])) + math.ceil(_CONSTANT[row] / 3)


def test_each_kind_of_argument_arrives(device):
    records, out = np.zeros(2, _RECORD), device.empty((2, 8), np.float64)
    records[1] = True, np.arange(6).reshape(2, 3)
    mixed = _Mixed(True, np.float32(0.5), (-(2**40), 0.1), np.int32(-7), device.upload(records))
    matrix = np.zeros((2, 2), np.float32)
    for root in (3, 4):
        matrix[1, 1] = root**2 + 1
        device.launch(_spread_out, mixed, matrix, out)
        assert device.download(out)[1].tolist() == [1, 0.5, -7, -(2**40), 0.1, 1, 5, root + 7]


@device_kernel
def _count_up(out):
    for at in simd.each(0, len(out), simd.LANES):
        simd.store(out, at, simd.lane_index() + at)


def test_only_a_download_waits():
    gpu, before = emulated_gpu(), gpu_waits()
    out = gpu.upload(np.zeros(2**16, np.int32))
    gpu.launch(_count_up, out)
    result = gpu.fetch(out)
    assert gpu_waits() == before
    np.testing.assert_array_equal(result(), np.arange(2**16))
    with gpu.profile() as seconds:
        gpu.launch(_count_up, out)
    assert list(seconds) == ["_count_up"]


def test_a_kernel_cannot_write_to_the_host():
    with pytest.raises(TypingError, match="read-only"):
        emulated_gpu().launch(_count_up, np.zeros(16, np.int32))


@device_kernel
def _exponentials(out):
    for index in simd.items(len(out)):
        out[index] = math.exp(out[index])


def test_what_takes_a_maths_library_is_named():
    with pytest.raises(TypeError, match=r"_exponentials calls .*exp"):
        emulated_gpu().launch(_exponentials, emulated_gpu().zeros((4,), np.float64))


@device_kernel
def _vote_apart(out):
    for at in simd.each(0, len(out), simd.LANES):
        value = simd.load(out, at)
        if simd.any_lane(value > 3):
            simd.store(out, at, simd.total(value))


def test_the_emulator_notices_divergence():
    gpu = emulated_gpu()
    gpu.launch(_vote_apart, gpu.upload(np.arange(16, dtype=np.int32)))
    with pytest.raises(AssertionError, match="diverged"):
        gpu.synchronize()


@device_kernel
def _sum_four(source, at, out):
    for index in simd.items(1):
        a, b, c, d = simd.load4(source, at)
        out[index] = a + b + c + d


@pytest.mark.parametrize(("at", "fault"), [(-4, "outside"), (8, "outside"), (2, "misaligned")])
def test_the_emulator_notices_loads_that_a_cpu_forgives(at, fault):
    gpu = emulated_gpu()
    source, out = gpu.upload(np.arange(32, dtype=np.int32))[4:14], gpu.empty((1,), np.int32)
    gpu.launch(_sum_four, source, at, out)
    with pytest.raises(AssertionError, match=fault):
        gpu.synchronize()
    gpu.launch(_sum_four, source, 4, out)
    assert gpu.download(out).tolist() == [8 + 9 + 10 + 11]


def test_torchs_gpu_stays_the_current_one():
    gpu, torchs = emulated_gpu(), object()
    the_driver().cuCtxPushCurrent(torchs)  # as `torch.cuda.set_device` does
    assert gpu.download(gpu.full((3,), 7, np.int32)).tolist() == [7] * 3
    assert the_driver().cuCtxPopCurrent()[1] is torchs


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("cuDevicePrimaryCtxRetain", "OUT_OF_MEMORY", "Lower workers"),
        ("cuDevicePrimaryCtxRetain", "DEVICE_UNAVAILABLE", "exclusive.*MPS"),
        ("cuModuleLoadData", "OUT_OF_MEMORY", "kernel _count_up.*Lower workers"),
        ("cuLaunchKernel", "ILLEGAL_ADDRESS", "kernel _count_up.*CUDA_LAUNCH_BLOCKING"),
    ],
)
def test_the_drivers_errors_say_what_to_do(function, status, message, monkeypatch):
    monkeypatch.setattr(the_driver(), function, lambda *_: (Status[f"CUDA_ERROR_{status}"],))
    with fake_driver(), pytest.raises(GpuError, match=message):
        gpu = open_gpu()
        gpu.launch(_count_up, gpu.empty((16,), np.int32))


def test_ptx_is_compiled_once(monkeypatch):
    emulated_gpu().launch(_count_up, emulated_gpu().empty((16,), np.int32))
    monkeypatch.delattr(compiler, "assemble")
    with fake_driver():
        other = open_gpu()
    other.launch(_count_up, out := other.empty((16,), np.int32))
    assert other.download(out).tolist() == list(range(16))


def test_memory_is_used_again_and_bounded(monkeypatch):
    with fake_driver() as driver:
        assert gpu_count() == 1
        gpu = open_gpu(memory_bytes=2**20, memory_key="some.key")
        with pytest.raises(GpuError, match="no GPU 1"):
            open_gpu(1)
    for size in (*range(1000, 700_000, 30_000), 600_000):
        gpu.zeros((size,), np.uint8)
        assert gpu.bytes_held <= 2**20
    held = gpu.full((150_000,), 3, np.float32)
    with pytest.raises(GpuMemoryError, match=r"Raise some\.key"):
        gpu.empty((600_000,), np.uint8)
    monkeypatch.setattr(driver, "memory_bytes", 0)
    with pytest.raises(GpuMemoryError, match=r"is full\. Lower workers"):
        gpu.empty((1000,), np.uint8)
    np.testing.assert_array_equal(gpu.download(held), 3)


def test_what_a_cache_keeps_in_an_arena_stays_under_a_low_limit():
    with fake_driver():
        gpu = open_gpu(memory_bytes=2**24)
    gpu.first_arena_words = 2**16
    arena, kept = Arena(gpu), gpu.cache(400 * 2**20)
    for number in range(200):
        span = kept.get(str(number), lambda n=number: arena.store(np.full(2**16, n, np.int32)))
    np.testing.assert_array_equal(arena.read(span), 199)
    assert len(kept.entries) > 8


def test_an_arena_keeps_what_is_held_and_reuses_the_rest(device, monkeypatch):
    monkeypatch.setattr(device, "first_arena_words", 256)
    arena, rng, held = Arena(device), np.random.default_rng(0), {}
    for _ in range(300):
        values = rng.integers(0, 2**31, rng.integers(0, 400), np.int32)
        held[rng.integers(8)] = arena.store(values), values
    for span, values in held.values():
        assert span.offset > 0 and span.offset % 16 == 0
        np.testing.assert_array_equal(arena.read(span), values)
    size = len(arena.words)
    assert size < 8192
    del span, held
    gc.collect()
    assert arena.store(np.zeros(size - 32, np.float32)).offset == 16
