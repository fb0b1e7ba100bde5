"""Numba decorators with the project's settings."""

from collections.abc import Callable
from typing import Any

import numba

from simreal_gen.core.kernel_cache import KernelCache

# Fast maths, except for the flags that assume there is no NaN or infinity.
FAST_MATH = ("nsz", "arcp", "contract", "afn", "reassoc")
_OPTIONS: dict[str, Any] = {"fastmath": set(FAST_MATH), "error_model": "numpy", "nogil": True}


def inline(function: Callable[..., Any]) -> Any:
    """A small function that only kernels call, and that LLVM inlines into them.

    It cannot allocate arrays: reference counting is off, as it would dominate inner loops.
    """
    return numba.njit(
        forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS
    )(function)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls, compiled on first use and cached on disk."""
    return _cached(function, counts_references=True)


def lane_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that fills the arrays it is given and allocates none, as `inline` functions."""
    return _cached(function, counts_references=False)


def _cached(function: Callable[..., Any], counts_references: bool) -> Any:
    compiled = numba.njit(no_cfunc_wrapper=True, _nrt=counts_references, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled
