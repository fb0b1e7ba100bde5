"""Where prepared assets, compiled kernels and back-end environments are kept."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs
from filelock import lock_descriptor, unlock_descriptor


def cache_root() -> Path:
    """`SIMREAL_CACHE` if set, else the platform's cache folder. Safe to delete between runs."""
    return Path(os.environ.get("SIMREAL_CACHE") or platformdirs.user_cache_dir("simreal-gen"))


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Spare rivals the same work. Where the lock cannot be had, each does it."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Without locks, `FileLock` waits for a marker, which a killed node leaves for good.
            descriptor = stack.enter_context(open(path, "ab")).fileno()
            lock_descriptor(descriptor)
            stack.callback(unlock_descriptor, descriptor)  # A forked child may have it open too.
        yield


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file of the cache, which appears whole even if rivals write it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
