"""Runs kernels on as many threads as torch uses."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


def in_shares(share: Callable[[int, int], _Result], count: int) -> list[_Result]:
    """Call `share(start, stop)` on even parts of `range(count)`. The results are in order."""
    threads = min(torch.get_num_threads(), count)
    first, *others = pairwise(count * i // threads for i in range(threads + 1))
    pending = [_pool(os.getpid()).submit(share, *other) for other in others]
    return [share(*first), *(future.result() for future in pending)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kernels")
