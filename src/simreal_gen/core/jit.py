"""Numba decorators with the project's settings."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

from simreal_gen.core.cache import cache_root

# Fast maths, except for the flags that assume there is no NaN or infinity.
FAST_MATH = ("nsz", "arcp", "contract", "afn", "reassoc")
_OPTIONS: dict[str, Any] = {"fastmath": set(FAST_MATH), "error_model": "numpy", "nogil": True}
_PACKAGE = __name__.partition(".")[0]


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
    # sources of all modules that the kernel's module takes names from.
    compiled = numba.njit(no_cfunc_wrapper=True, _nrt=counts_references, **_OPTIONS)(function)
    users_folder = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    folder = cache_root() / "kernels" / _fingerprint(function.__module__)
    numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    try:
        compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder  # type: ignore[attr-defined]
    return compiled


@cache
def _fingerprint(module: str) -> str:
    found, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name in found:
            continue
        found.add(name)
        for value in list(vars(sys.modules[name]).values()):
            origin = (
                value.__name__
                if isinstance(value, ModuleType)
                else getattr(value, "__module__", None)
            )
            if isinstance(origin, str) and origin.startswith(_PACKAGE + "."):
                waiting.append(origin)
    digest = hashlib.sha256()
    for name in sorted(found):
        digest.update(Path(sys.modules[name].__file__ or "").read_bytes())
    return digest.hexdigest()[:16]
