"""A GPU as a `Device`: one stream of copies and launches, and bounded memory."""

import ctypes
import gc
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.cuda import driver, kernels
from simreal_gen.core.kernels.cuda.driver import GpuError, GpuMemoryError
from simreal_gen.core.kernels.cuda.launch import LoadedKernel, flatten
from simreal_gen.core.kernels.cuda.memory import GpuArray, Loan, MemoryPool
from simreal_gen.core.kernels.device import Device

# Kernels stride over their loops, so one grid suits all. This one is a few times what a GPU holds
# at once, which evens out slow and fast iterations. Blocks without work end at once.
_BLOCKS_PER_MULTIPROCESSOR = 16
_SMALL_BYTES = 2**16  # the driver takes a copy up to this size from any memory, without waiting
_KEPT_ARGUMENTS = 256
_ROOMY_BYTES = 2**31  # under a lower limit, caches shrink with it
_STREAM_NON_BLOCKING = 1
_EVENT_SLEEPS, _EVENT_UNTIMED = 1, 2


class Gpu(Device):
    """An NVIDIA GPU. One thread at a time may queue work, and any may wait for a `fetch`.

    Memory can be lent again while queued work still uses it, because that work is done in order.
    """

    is_gpu = True
    first_arena_words = 2**23

    def __init__(self, index: int, memory_bytes: int, memory_key: str, max_registers: int) -> None:
        gpus = driver.describe_gpus()
        if not 0 <= index < len(gpus):
            raise GpuError(f"there is no GPU {index}: this process sees {len(gpus)}.")
        self.info = gpus[index]
        self.name = self.info.name
        if self.info.capability < driver.OLDEST_CAPABILITY:
            raise GpuError(f"the {self.name} is too old: it takes a T4, an RTX 2060 or later.")
        self.launches = self.waits = 0
        self._limit_bytes, self._memory_key = memory_bytes, memory_key
        self.cache_share = min(memory_bytes / _ROOMY_BYTES, 1)
        self._max_registers = max_registers
        self._api = driver.api()
        handle = driver.call(self._api, "cuDeviceGet", index)
        self._context = driver.call(self._api, "cuDevicePrimaryCtxRetain", handle)
        self._stream = self._call("cuStreamCreate", _STREAM_NON_BLOCKING)
        self._blocks = self.info.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        self._memory = MemoryPool(self._allocate)
        self._pinned = MemoryPool(lambda nbytes: self._call("cuMemHostAlloc", nbytes, 0))
        self._events: list[Any] = []
        self._copying: deque[tuple[Loan, Loan]] = deque()  # events, and the pinned blocks they free
        self._kernels: dict[tuple[Any, ...], LoadedKernel] = {}
        self._arguments: LRUCache[tuple[Any, ...], Array] = LRUCache(_KEPT_ARGUMENTS)
        self._timed: list[tuple[str, Any, Any]] | None = None

    @property
    def bytes_held(self) -> int:
        """How much of the GPU's memory its arrays take, with what is kept for new ones."""
        return self._memory.bytes_held

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        loan = self._memory.lend(math.prod(shape) * dtype.itemsize)
        return GpuArray(self, loan, loan.handle, shape, dtype)

    def fill(self, array: Any, value: float) -> None:
        if value != 0:
            self.launch(kernels.fill, array.reshape(-1), array.dtype.type(value))
        elif array.nbytes:
            self._queue("cuMemsetD8Async", array.address, 0, array.nbytes)

    def upload(self, array: Any) -> Array:
        if isinstance(array, GpuArray):
            return array  # type: ignore[return-value]
        out = self.empty(array.shape, array.dtype)
        self.copy(array, out)
        return out

    def copy(self, source: Any, out: Any) -> None:
        if (source.shape, source.dtype) != (out.shape, out.dtype):
            raise ValueError(f"cannot copy {source.dtype} {source.shape} to {out}")
        if not (nbytes := out.nbytes):
            return
        if isinstance(source, GpuArray):
            self._queue("cuMemcpyDtoDAsync", out.address, source.address, nbytes)
        elif nbytes <= _SMALL_BYTES:
            self._queue("cuMemcpyHtoDAsync", out.address, source.tobytes(), nbytes)
        else:
            block, staged = self._staging(out)
            staged[...] = source
            self._queue("cuMemcpyHtoDAsync", out.address, block.handle, nbytes)
            self._copying.append((self._mark(), block))

    def fetch(self, array: Any) -> Callable[[], Array]:
        if isinstance(array, np.ndarray):
            return lambda: array
        if not array.nbytes:
            return partial(np.empty, array.shape, array.dtype)
        block, staged = self._staging(array)
        self._queue("cuMemcpyDtoHAsync", block.handle, array.address, array.nbytes)
        self._copying.append(copying := (self._mark(), block))

        def result() -> Array:
            self._wait(copying[0])
            return staged.copy()

        return result

    def synchronize(self) -> None:
        self._wait(self._mark())

    def launch(self, kernel: Any, *arguments: Any) -> None:
        kinds, uploaded = [kernel], []
        numbers: list[Any] = []

        def upload(array: Array) -> Array:
            uploaded.append(self._argument(array))  # held, or the next one could take its memory
            return uploaded[-1]

        flatten(arguments, upload, kinds, numbers)
        try:
            if (loaded := self._kernels.get(key := tuple(kinds))) is None:
                loaded = self._kernels[key] = LoadedKernel(
                    self._call, kernel, arguments, self._max_registers
                )
            start = self._timed is not None and self._clock()
            loaded.launch(self._blocks, self._stream, numbers)
        except GpuError as error:
            raise type(error)(f"at kernel {kernel.__name__}, {error}") from None
        self.launches += 1
        if self._timed is not None:
            self._timed.append((kernel.__name__, start, self._clock()))

    def crop(self, array: Any, height: int, width: int) -> Array:
        if array.shape[-2:] == (height, width):
            return array
        out = self.empty((*array.shape[:-2], height, width), array.dtype)
        planes = array.reshape(-1, *array.shape[-2:])
        self.launch(kernels.crop, planes, out.reshape(len(planes), height, width))
        return out

    def sort(self, array: Array) -> Array:
        run = 1
        while run < array.shape[1]:
            source, array = array, self.empty(array.shape, array.dtype)
            self.launch(kernels.merge, source, run, array)
            run *= kernels.MERGED_RUNS
        return array

    @contextmanager
    def profile(self) -> Iterator[Counter[str]]:
        """Time the launches inside. Afterwards, the result has the GPU's seconds by kernel."""
        seconds: Any = Counter()
        timed: list[tuple[str, Any, Any]] = []
        self._timed = timed
        try:
            yield seconds
        finally:
            self._timed = None
        self.synchronize()
        for name, start, end in timed:
            seconds[name] += self._call("cuEventElapsedTime", start, end) / 1000
            self._call("cuEventDestroy", start)
            self._call("cuEventDestroy", end)

    def _call(self, function: str, *arguments: Any) -> Any:
        """Call the driver in this GPU's context, and restore the thread's, which is torch's GPU."""
        driver.call(self._api, "cuCtxPushCurrent", self._context)
        try:
            return driver.call(self._api, function, *arguments)
        finally:
            self._api.cuCtxPopCurrent()

    def _queue(self, function: str, *arguments: Any) -> None:
        self._call(function, *arguments, self._stream)

    def _mark(self) -> Loan:
        """Queue an event, which is done once all the work before it is."""
        event = Loan(
            self._events, partial(self._call, "cuEventCreate", _EVENT_SLEEPS | _EVENT_UNTIMED)
        )
        self._queue("cuEventRecord", event.handle)
        return event

    def _clock(self) -> Any:
        self._queue("cuEventRecord", event := self._call("cuEventCreate", 0))
        return event

    def _done(self, event: Loan) -> bool:
        return not self._api.cuEventQuery(event.handle)[0]

    def _wait(self, event: Loan) -> None:
        if not self._done(event):
            self.waits += 1
            self._call("cuEventSynchronize", event.handle)

    def _staging(self, array: GpuArray) -> tuple[Loan, Array]:
        """Lend pinned memory for a copy, as an array of the same shape and type."""
        while self._copying and self._done(self._copying[0][0]):
            self._copying.popleft()
        block = self._pinned.lend(array.nbytes)
        memory: Any = (ctypes.c_char * array.nbytes).from_address(block.handle)
        return block, np.frombuffer(memory, array.dtype).reshape(array.shape)

    def _argument(self, array: Array) -> Array:
        """Upload a kernel's NumPy argument. Small ones, like a camera's pose, go only once."""
        if array.nbytes > _SMALL_BYTES:
            return self.upload(array)
        key = array.dtype, array.shape, array.tobytes()
        if (kept := self._arguments.get(key)) is None:
            kept = self._arguments[key] = self.upload(array)
        return kept

    def _allocate(self, nbytes: int) -> int:
        with suppress(GpuMemoryError):
            if self.bytes_held + nbytes <= self._limit_bytes:
                return int(self._call("cuMemAlloc", nbytes))
        gc.collect()
        self.synchronize()
        self._memory.trim(partial(self._call, "cuMemFree"))
        wanted = f"rendering needs {(self.bytes_held + nbytes) / 2**30:.2f} GB or more of the GPU"
        if self.bytes_held + nbytes > self._limit_bytes:
            raise GpuMemoryError(
                f"{wanted}, over the limit of {self._limit_bytes / 2**30:.3g} GB a worker. Raise "
                f"{self._memory_key}, or lower camera.width and camera.height."
            )
        try:
            return int(self._call("cuMemAlloc", nbytes))
        except GpuMemoryError:
            raise GpuMemoryError(
                f"{wanted} in each worker, and the {self.name} is full. Lower workers or "
                f"{self._memory_key}, or end other programs that use it."
            ) from None
