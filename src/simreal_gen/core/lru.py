"""A cache with a limit in bytes."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Value = TypeVar("Value", bound=_Sized)


class ByteLru(Generic[Value]):
    """Forgets the least recently used values once they pass the limit; never the newest."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit = limit_bytes
        self._held = 0
        self._values: OrderedDict[str, Value] = OrderedDict()
        self._owners: dict[str, weakref.ref[object]] = {}
        self._orphans: list[str] = []  # only noted at first, as an owner may go in mid-`get`

    def get(self, key: str, make: Callable[[], Value], owner: object = None) -> Value:
        """A value that is made for an `owner` is also forgotten once that object is gone."""
        while self._orphans:
            self._forget(self._orphans.pop())
        if key not in self._values:
            self._values[key] = make()
            self._held += self._values[key].nbytes
            if owner is not None:
                self._owners[key] = weakref.ref(owner, lambda _: self._orphans.append(key))
        self._values.move_to_end(key)
        while self._held > self._limit and len(self._values) > 1:
            self._forget(next(iter(self._values)))
        return self._values[key]

    def _forget(self, key: str) -> None:
        self._owners.pop(key, None)
        if key in self._values:
            self._held -= self._values.pop(key).nbytes
