"""Where prepared assets, compiled kernels and back-end environments are kept."""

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


# MERGED A cache with a limit in bytes.
Value = TypeVar("Value")


class ByteLru(Generic[Value]):
    """Forgets the least recently used values once they pass the limit; never the newest."""

    def __init__(
        self, limit_bytes: int, size_of: Callable[[Value], int] = attrgetter("nbytes")
    ) -> None:
        size = partial(_capped_size, size_of, limit_bytes)
        self.entries: LRUCache[str, tuple[Value, object]] = LRUCache(limit_bytes, size)
        self._orphans: list[str] = []  # only noted at first, as an owner may go in mid-`get`

    def get(self, key: str, make: Callable[[], Value], owner: object = None) -> Value:
        """A value that is made for an `owner` is also forgotten once that object is gone."""
        while self._orphans:
            self.entries.pop(self._orphans.pop(), None)
        if key not in self.entries:
            watch = (
                None if owner is None else weakref.ref(owner, lambda _: self._orphans.append(key))
            )
            self.entries[key] = make(), watch
        return self.entries[key][0]


def _capped_size(size_of: Callable[[Value], int], limit: int, entry: tuple[Value, object]) -> int:
    """A value above the limit counts as just filling the cache, which would else refuse it."""
    return min(size_of(entry[0]), limit)
