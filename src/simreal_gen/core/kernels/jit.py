"""Numba decorators with the project's settings, and the disk cache of compiled kernels."""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from simreal_gen.core.storage.cache import cache_root, replacing

_PACKAGE = Path(__file__).parents[2]
_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
# Parsing every file would slow each start. A match in a string only adds a file to the hash.
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from (\.*)([\w.]*) )?import (\([^)]*|.*)")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Fast maths, except for the flags that assume there is no NaN or infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "nogil": True}


class KernelCache(NullCache):
    """Stores compiled kernels, one checksummed file for each function, signature and target.

    A damaged file is a cache miss, and a kernel that cannot be stored stays in memory. Numba's own
    cache trusts a damaged file, notices changes only in a kernel's own source file, and moves into
    the package's folder when it cannot write to the one it was given.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        assert function.__closure__ is None, "what a kernel closes over would not be in its key"
        code = function.__code__
        self._folder = cache_root() / "kernels" / fingerprint(Path(code.co_filename))
        self._name = f"{function.__module__}.{function.__name__}-{code.co_firstlineno}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        pickled = self.read(signature, context.codegen().magic_tuple())
        return pickled and CompileResult._rebuild(context, *pickle.loads(pickled))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses, which hold in this process alone
            self.write(signature, result.codegen.magic_tuple(), dumps(result._reduce()))

    def read(self, signature: Any, target: object) -> bytes | None:
        """Return the code that was stored for these argument types and this processor."""
        try:
            content = self._path(signature, target).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return code if checksum == hashlib.sha256(code).digest() else None

    def write(self, signature: Any, target: object, code: bytes) -> None:
        """Store code, if the cache can be written to."""
        with suppress(OSError), replacing(self._path(signature, target)) as file:
            file.write(hashlib.sha256(code).digest() + code)

    def _path(self, signature: Any, target: object) -> Path:
        key = repr((list(map(str, signature)), target, _VERSIONS))
        return self._folder / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


@cache
def fingerprint(source: Path) -> str:
    """Hash a source file and all the package's files that it imports, directly or not."""
    hashes: dict[Path, bytes] = {}
    waiting = [source]
    while waiting:
        if (path := waiting.pop()) not in hashes:
            hashes[path], imported = _scan(path)
            waiting += imported
    return hashlib.sha256(b"".join(sorted(hashes.values()))).hexdigest()[:16]


@cache
def _scan(source: Path) -> tuple[bytes, list[Path]]:
    """Return a source file's hash, and the package's files that it imports."""
    content = source.read_bytes()
    imported = _imports(content.decode(errors="replace"), source)
    modules = (m for m in imported if m.is_relative_to(_PACKAGE))
    files = (file for m in modules for file in (m.with_suffix(".py"), m / "__init__.py"))
    return hashlib.sha256(content).digest(), list(filter(Path.is_file, files))


def _imports(code: str, source: Path) -> Iterator[Path]:
    """Yield the path, without a suffix, that each imported name would have as a module of ours."""
    for dots, module, names in _IMPORT.findall(code):
        start = source.parents[len(dots) - 1] if dots else _PACKAGE.parent
        yield (origin := start.joinpath(*module.split(".")))
        if origin.is_dir():
            for name in re.findall(r"\w[\w.]*", names):
                yield origin.joinpath(*name.split("."))


def inline(function: Callable[..., Any]) -> Any:
    """Compile a small function that only kernels call, and that LLVM inlines into them.

    It cannot allocate arrays: reference counting is off, as it would dominate inner loops.
    """
    return _inlined(function, _OPTIONS)


def exact(function: Callable[..., Any]) -> Any:
    """Compile an `inline` function that rounds as it is written: nothing is fused or reordered."""
    return _inlined(function, _OPTIONS | {"fastmath": False})


def _inlined(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return numba.njit(
        forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **options
    )(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is compiled on first use and cached on disk."""
    return _cached(function, counts_references=True)


def lane_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `kernel` without reference counting: it fills given arrays and allocates none."""
    return _cached(function, counts_references=False)


def device_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `lane_kernel` that `Device.launch` can also run on a GPU.

    It returns nothing, and writes only inside one of the loops of `simd.parallel`.
    """
    return lane_kernel(function)


def _cached(function: Callable[..., Any], counts_references: bool) -> Any:
    compiled = numba.njit(no_cfunc_wrapper=True, _nrt=counts_references, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled
