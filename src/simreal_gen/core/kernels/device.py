"""Where kernels run and their arrays lie: the CPU, whose interface `cuda.Gpu` shares."""

import bisect
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.simd import LANES, aligned_empty
from simreal_gen.core.storage.cache import ByteLru


class Device:
    """The CPU. Its arrays are NumPy's, which it never copies, and its work is done on return.

    A GPU queues its work and does it in order. Only `fetch`'s result, `download` and
    `synchronize` wait for it.
    """

    name = "cpu"
    is_gpu = False
    first_arena_words = 2**27  # so that it seldom grows: pages take no memory until they are used
    cache_share = 1.0  # of the usual room for the meshes and textures of earlier scenes

    def cache(self, usual_bytes: int) -> ByteLru[Any]:
        """Return a new cache for things that take this device's memory."""
        return ByteLru(int(self.cache_share * usual_bytes))

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Allocate an array, uninitialised."""
        return aligned_empty(shape, dtype)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any) -> Array:
        """Allocate an array with one value all over."""
        array = self.empty(shape, dtype)
        self.fill(array, value)
        return array

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Allocate an array of zeros."""
        return self.full(shape, 0, dtype)

    def fill(self, array: Array, value: float) -> None:
        """Set all of an array to one value."""
        array.fill(value)

    def upload(self, array: Array) -> Array:
        """Return an array's values on this device, in C order."""
        return np.ascontiguousarray(array)

    def copy(self, source: Array, out: Array) -> None:
        """Copy a NumPy array, or one of this device, to one of the same shape and type."""
        np.copyto(out, source, "no")

    def fetch(self, array: Array) -> Callable[[], Array]:
        """Start to copy an array to the host. The result waits for it, and returns it."""
        return lambda: array

    def download(self, array: Array) -> Array:
        """Wait for an array, and return it as NumPy's."""
        return self.fetch(array)()

    def synchronize(self) -> None:
        """Wait for all work."""

    def launch(self, kernel: Any, *arguments: Any) -> None:
        """Run a `device_kernel` on numbers, this device's arrays, and tuples of them.

        Small NumPy arrays will do as well, if it only reads them.
        """
        kernel(*arguments)

    def crop(self, array: Array, height: int, width: int) -> Array:
        """Return `array[..., :height, :width]` in C order."""
        return np.ascontiguousarray(array[..., :height, :width])

    def sort(self, array: Array) -> Array:
        """Return int64 (rows, N) with each row in ascending order."""
        return np.sort(array)


CPU = Device()


def device_of(array: Array) -> Device:
    """Return the device that an array lies on."""
    return CPU if isinstance(array, np.ndarray) else array.device


@dataclass(frozen=True, eq=False)
class Span:
    """An array's place in an `Arena`, which is free again once this object is collected."""

    offset: int  # in words, at the start of a cache line
    nbytes: int


class Arena:
    """One buffer for arrays that outlive a scene, so that tables can refer to them by offset.

    It grows as needed, so take `words` after storing all that a kernel will read.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.words = device.empty((device.first_arena_words,), np.int32)
        # Offset 0 is left unused, for tables to say that there is nothing.
        self._gaps = [(LANES, len(self.words))]  # ascending starts and ends
        self._freed: list[tuple[int, int]] = []  # apart, as a span may be collected at any time

    def store(self, array: Array) -> Span:
        """Copy a NumPy array whose items are whole words into the buffer."""
        words = np.ascontiguousarray(array).reshape(-1).view(np.int32)
        size = (len(words) // LANES + 1) * LANES
        start = self._take(size)
        self.device.copy(words, self.words[start : start + len(words)])
        span = Span(start, words.nbytes)
        weakref.finalize(span, self._freed.append, (start, start + size))
        return span

    def read(self, span: Span) -> Array:
        """Return a span's int32 words on the host."""
        return self.device.download(self.words[span.offset : span.offset + span.nbytes // 4])

    def _take(self, size: int) -> int:
        while self._freed:
            self._add_gap(*self._freed.pop())
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] * (end - start > size)
                return start
        old = self.words
        self.words = self.device.empty(
            (len(old) + max(len(old) // (2 * LANES) * LANES, size),), np.int32
        )
        self.device.copy(old, self.words[: len(old)])
        self._add_gap(len(old), len(self.words))
        return self._take(size)

    def _add_gap(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self._gaps, (start, end))
        if first > 0 and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        self._gaps[first:last] = [(start, end)]
