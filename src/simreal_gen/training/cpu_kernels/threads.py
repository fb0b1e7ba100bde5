"""Runs kernels on torch's threads, and keeps their working memory."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.simd.memory import aligned_empty

_Result = TypeVar("_Result")
_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Not `threading.local`, which forgets a thread of OpenMP each time that it leaves Python.
_kept: dict[tuple[int, str], Array] = {}


def parallel_for(task: Callable[[int, int], _Result], count: int) -> list[_Result]:
    """Call `task(start, stop)` on even parts of `range(count)`, and return the results in order."""
    threads = min(torch.get_num_threads(), count)
    if threads == 1:
        return [task(0, count)]
    waiting = deque(range(threads))
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work(_: object = None) -> None:
        try:
            while (part := _take(waiting)) is not None:
                results[part] = task(count * part // threads, count * (part + 1) // threads)
        except BaseException as error:  # It cannot pass through C.
            errors.append(error)

    if parallel := _openmp_parallel():
        parallel(_Body(work), None, torch.get_num_threads(), 0)
    else:
        list(_pool(os.getpid()).map(work, range(threads)))
    if errors:
        raise errors[0]
    return [results[part] for part in range(threads)]


def scratch(use: str, count: int, dtype: Any) -> Array:
    """Return this thread's reusable buffer for `use`. Allocating per layer fragments memory."""
    size, key = count * np.dtype(dtype).itemsize, (threading.get_ident(), use)
    if len(_kept.get(key, ())) < size:
        _kept[key] = aligned_empty((size,), np.uint8)
    return _kept[key][:size].view(dtype)


def flat(tensor: torch.Tensor, dtype: torch.dtype = torch.float32) -> Array:
    """Return a contiguous tensor's memory as a flat array, for a kernel."""
    return tensor.detach().view(-1).view(dtype).numpy()


def _take(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@cache
def _openmp_parallel() -> Any:
    """Return the function that starts a parallel region in torch's OpenMP, or None.

    Its threads spin for milliseconds after each operator, so other threads would find no core.
    """
    try:
        function = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    function.argtypes = [_Body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    function.restype = None
    return function


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's thread pool. Each needs its own, as threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kernels")
