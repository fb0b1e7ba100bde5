"""The disk cache of prepared assets, kernels and back-end environments, and an LRU in memory."""

import os
import secrets
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import platformdirs
from cachetools import LRUCache
from filelock import lock_descriptor, unlock_descriptor

Value = TypeVar("Value")


def cache_root() -> Path:
    """Return `SIMREAL_CACHE`, or the platform's cache folder. It is safe to delete between runs."""
    return Path(os.environ.get("SIMREAL_CACHE") or platformdirs.user_cache_dir("simreal-gen"))


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Hold a lock, so that processes do not repeat each other's work. Continue if locking fails."""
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
    """Open a cache file for an atomic write, which is safe if other processes write it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class ByteLru(Generic[Value]):
    """An LRU cache with a limit in bytes. The newest value stays even if it is over the limit."""

    def __init__(
        self, limit_bytes: int, size_of: Callable[[Value], int] = attrgetter("nbytes")
    ) -> None:
        size = partial(_capped_size, size_of, limit_bytes)
        self.entries: LRUCache[str, tuple[Value, object]] = LRUCache(limit_bytes, size)
        self._orphans: list[str] = []  # dropped later, as an owner may be collected during `get`

    def get(self, key: str, make: Callable[[], Value], owner: object = None) -> Value:
        """Return the cached value, or `make` it. It is dropped once its `owner` is collected."""
        while self._orphans:
            self.entries.pop(self._orphans.pop(), None)
        if key not in self.entries:
            watch = (
                None if owner is None else weakref.ref(owner, lambda _: self._orphans.append(key))
            )
            self.entries[key] = make(), watch
        return self.entries[key][0]


def _capped_size(size_of: Callable[[Value], int], limit: int, entry: tuple[Value, object]) -> int:
    """Return an entry's size, capped at the limit because `LRUCache` refuses larger entries."""
    return min(size_of(entry[0]), limit)
