"""Files in a child's folder, written once for each content key."""

import hashlib
from collections.abc import Callable
from pathlib import Path

BUDGET_BYTES = 256 * 2**20


class Shelf:
    """Keeps what the current scene uses, and of the rest the most recent, within a budget."""

    def __init__(self, folder: Path, budget_bytes: int = BUDGET_BYTES) -> None:
        self.folder = folder
        self._budget_bytes = budget_bytes
        self._sizes: dict[str, int] = {}  # the least recently used first
        self._in_use: set[str] = set()

    def put(self, key: str, suffix: str, write: Callable[[Path], object]) -> str:
        """The name of the key's file. `write` runs only if the file is not there yet."""
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32] + suffix
        if self._sizes.pop(name, None) is None:
            write(self.folder / name)
        self._sizes[name] = (self.folder / name).stat().st_size
        self._in_use.add(name)
        return name

    def end_scene(self) -> list[str]:
        """Delete what is over the budget, and return the names for the child to forget."""
        excess = sum(self._sizes.values()) - self._budget_bytes
        dropped = []
        for name in [name for name in self._sizes if name not in self._in_use]:
            if excess <= 0:
                break
            excess -= self._sizes.pop(name)
            (self.folder / name).unlink()
            dropped.append(name)
        self._in_use = set()
        return dropped
