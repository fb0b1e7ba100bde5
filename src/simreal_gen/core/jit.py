"""Numba decorators with the project's settings."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from simreal_gen.core.cache import cache_root

# Fast maths, except for the flags that assume there is no NaN or infinity.
FAST_MATH = ("nsz", "arcp", "contract", "afn", "reassoc")
_OPTIONS: dict[str, Any] = {"fastmath": set(FAST_MATH), "error_model": "numpy", "nogil": True}
_IMPORT = re.compile(r"^from (simreal_gen[\w.]*) import (\w*)", re.MULTILINE)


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
    # Numba checks only a kernel's own file for changes. So the cache folder is named after the
    # sources of all modules that the kernel's module imports, directly or not.
    compiled = numba.njit(no_cfunc_wrapper=True, _nrt=counts_references, **_OPTIONS)(function)
    users_folder = numba.config.CACHE_DIR
    folder = cache_root() / "kernels" / _fingerprint(function.__module__)
    numba.config.CACHE_DIR = str(folder)
    try:
        compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    return compiled


@cache
def _fingerprint(module: str) -> str:
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in sources and name in sys.modules:
            sources[name] = Path(sys.modules[name].__file__ or "").read_text("utf-8")
            for origin, first_name in _IMPORT.findall(sources[name]):
                waiting += [origin, f"{origin}.{first_name}"]  # the name may be a module
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]
