"""A cache with a limit in bytes."""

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

    def get(self, key: str, make: Callable[[], Value]) -> Value:
        if key not in self._values:
            self._values[key] = make()
            self._held += self._values[key].nbytes
        self._values.move_to_end(key)
        while self._held > self._limit and len(self._values) > 1:
            self._held -= self._values.popitem(last=False)[1].nbytes
        return self._values[key]
