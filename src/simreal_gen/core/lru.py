"""A cache with a limit in bytes."""

import weakref
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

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
