"""Keeps a second run out of a folder, and opens the log of the one that has it."""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import writing
from simreal_gen.core.storage import Location, StorePath
from simreal_gen.core.storage.client import briefly
from simreal_gen.core.storage.lease import Lease, LeaseLost, hold
from simreal_gen.datasets.format import LOG_NAME

# An object cannot be appended to, so a long log is sent less often.
_LOG_BYTES_A_SECOND = 50_000


class Claim(NamedTuple):
    log: BinaryIO
    lease: Lease


@contextmanager
def claim(path: Location) -> Iterator[Claim]:
    with hold(path, LOG_NAME) as lease:
        with writing(path):
            file = path / LOG_NAME
            log = _LocalLog(file, lease) if isinstance(file, Path) else _StoredLog(file, lease)
        with log:
            yield Claim(log, lease)


class _LocalLog(io.FileIO):
    """Drops the lines of a run that has lost the folder."""

    def __init__(self, path: Path, lease: Lease) -> None:
        super().__init__(path, "ab")
        self._lease = lease

    def write(self, data: Any) -> int:
        with suppress(LeaseLost):
            self._lease.confirm()
            return super().write(data)
        return len(data)


class _StoredLog(io.BytesIO):
    """This run's lines, which go behind those of earlier runs with each renewal of the lease."""

    def __init__(self, path: StorePath, lease: Lease) -> None:
        super().__init__()
        self._path, self._lease, self._sent_bytes, self._due_at = path, lease, 0, 0.0
        self._earlier: bytes | None = None
        self._sending = threading.Lock()
        lease.on_beat = self._send_if_due

    def close(self) -> None:
        with self._sending:
            if not self.closed:
                with briefly(), suppress(SimrealError, OSError):
                    self._send()
            super().close()

    def _send_if_due(self) -> None:
        with self._sending:
            if not self.closed and time.monotonic() >= self._due_at:
                self._send()

    def _send(self) -> None:
        own = self.getvalue()
        if len(own) == self._sent_bytes:
            return
        if self._earlier is None:
            self._earlier = self._path.read_bytes() if self._path.is_file() else b""
        whole = self._earlier + own
        self._lease.write(self._path, lambda draft: draft.write_bytes(whole))
        self._sent_bytes = len(own)
        self._due_at = time.monotonic() + len(whole) / _LOG_BYTES_A_SECOND
