"""Caches finished measurements until a calibration is complete, and keeps its time budget.

Entries are keyed by the content of their input, so resuming needs no lock and compares no keys.
"""

import io
import math
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.assets.store import Arrays, content_key, read_arrays
from simreal_gen.core.cache import cache_root
from simreal_gen.core.files import write_atomically, writing

FORMAT_VERSION = 1


class OutOfTime(Exception):
    """The budget has ended. What was measured until then stands."""


class Journal:
    """The cached measurements for one `out`."""

    def __init__(self, out: Path, budget_s: float | None) -> None:
        name = content_key(FORMAT_VERSION, os.path.abspath(out))[:20]
        self.folder = cache_root() / "calibrate" / name
        self._end = time.monotonic() + (budget_s or math.inf)
        self.made = self.reused = 0
        self.ran_out = False

    def keep(self, key: str, make: Callable[[], Arrays]) -> Arrays:
        """What an earlier call made, or else `make()`. Any budget is good for one new entry."""
        path = self.folder / f"{key[:40]}.npz"
        if (arrays := read_arrays(path)) is not None:
            self.reused += 1
            return arrays
        if self.made and time.monotonic() >= self._end:
            self.ran_out = True
            raise OutOfTime
        arrays, packed = {k: np.asarray(v) for k, v in make().items()}, io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        self.write(path.name, packed.getvalue())
        self.made += 1
        return arrays

    def write(self, name: str, content: bytes) -> Path:
        with writing(path := self.folder / name):
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        return path

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def record_of(kind: Any, arrays: Arrays) -> Any:
    """The named tuple whose fields an entry holds, or None if it has none."""
    return kind(*map(arrays.get, kind._fields)) if kind._fields[0] in arrays else None
