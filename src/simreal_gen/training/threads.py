"""Runs kernels on as many threads as torch uses, and keeps their working memory."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

from simreal_gen.core.arrays import Array
from simreal_gen.core.simd.memory import aligned_empty

_Result = TypeVar("_Result")
_kept = threading.local()


def in_shares(share: Callable[[int, int], _Result], count: int) -> list[_Result]:
    """Call `share(start, stop)` on even parts of `range(count)`. The results are in order."""
    threads = min(torch.get_num_threads(), count)
    first, *others = pairwise(count * i // threads for i in range(threads + 1))
    pending = [_pool(os.getpid()).submit(share, *other) for other in others]
    return [share(*first), *(future.result() for future in pending)]


def scratch(use: str, count: int, dtype: Any) -> Array:
    """This thread's memory for one use. Allocating it for each layer would scatter the heap."""
    size = count * np.dtype(dtype).itemsize
    if len(getattr(_kept, use, ())) < size:
        setattr(_kept, use, aligned_empty((size,), np.uint8))
    return getattr(_kept, use)[:size].view(dtype)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kernels")
