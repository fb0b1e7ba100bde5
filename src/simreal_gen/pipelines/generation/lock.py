"""Keeps a second run out of a folder, and opens the log of the one that has it."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import try_lock, writing
from simreal_gen.core.storage import Location, StorePath
from simreal_gen.core.storage.lease import Lease
from simreal_gen.datasets.format import LEASE_NAME, LOG_NAME

# An object cannot be appended to, so a long log is sent less often.
_LOG_BYTES_A_SECOND = 50_000


class Claim(NamedTuple):
    log: BinaryIO
    require: Callable[[], None]  # raises if the folder is no longer ours


@contextmanager
def claim(path: Location) -> Iterator[Claim]:
    with _lease(path) if isinstance(path, StorePath) else _lock(path) as claimed:
        yield claimed


def _in_use(path: Location) -> SimrealError:
    return SimrealError(f"{path} is in use by another run. Wait for it, or choose another out=.")


@contextmanager
def _lock(path: Path) -> Iterator[Claim]:
    """The kernel drops this lock when the process ends, however it ends."""
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        log = open(path / LOG_NAME, "ab", buffering=0)  # noqa: SIM115
    with log:
        if not try_lock(log.fileno()):
            raise _in_use(path)
        yield Claim(log, lambda: None)


@contextmanager
def _lease(path: StorePath) -> Iterator[Claim]:
    log = _StoredLog(path / LOG_NAME)
    lease = Lease(path / LEASE_NAME, log.send)
    if not lease.acquire():
        raise _in_use(path)
    try:
        yield Claim(log, lease.require)
    finally:
        log.due_at = 0.0
        lease.release()
        log.close()


class _StoredLog(io.BytesIO):
    """This run's lines, which go behind those of earlier runs."""

    def __init__(self, path: StorePath) -> None:
        super().__init__()
        self._path, self._sent_bytes, self.due_at = path, 0, 0.0
        self._earlier: bytes | None = None

    def send(self) -> None:
        own = self.getvalue()
        if len(own) == self._sent_bytes or time.monotonic() < self.due_at:
            return
        if self._earlier is None:
            self._earlier = self._path.read_bytes() if self._path.is_file() else b""
        self.due_at = time.monotonic() + len(self._earlier + own) / _LOG_BYTES_A_SECOND
        try:
            self._path.write_bytes(self._earlier + own)
        except SimrealError:
            self.due_at = 0.0
            raise
        self._sent_bytes = len(own)
