"""The `run.log` of an output folder: opened under the folder's lease, and redacted."""

import io
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from simreal_gen.core import storage
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.log import plain_text
from simreal_gen.core.storage import Location, StorePath
from simreal_gen.core.storage.cache import cache_root
from simreal_gen.core.storage.client import short_retry_timeout
from simreal_gen.core.storage.files import writing
from simreal_gen.core.storage.images import IMAGE_SUFFIXES, UNREAD_SUFFIXES
from simreal_gen.core.storage.lease import Lease, LeaseLost, hold
from simreal_gen.datasets.shards.format import LOG_NAME

# An object cannot be appended to, so a long log is uploaded less often.
_LOG_BYTES_PER_S = 50_000
_ADDRESS = r"(?:\d{1,3}(?:\.\d{1,3}){3}|\[?(?:[0-9a-f]*:){3,7}[0-9a-f]+\]?)"
_HOST = re.compile(rf"\S+ \({_ADDRESS}\)|(?<![\w.]){_ADDRESS}(?::\d+)?(?!\w)|(?<=host=)\S+")
_START = r"(?<![^\s'\"`(\[{=])"
# A path may hold spaces: any later word with a slash in it may still belong to it.
_REST = r"(?:[^\n]*/)?\S*?(?=[.,;:)'\"`]*(?:\s|$))"
_ABOUT_PHOTOS = re.compile(r"(Warning: )?(backgrounds|textures|cell_textures|hdris)[:=]")


class Claim(NamedTuple):
    """An output folder's lease and its open log file."""

    log: BinaryIO
    lease: Lease


@contextmanager
def claim(path: Location) -> Iterator[Claim]:
    """Lock an output folder against other runs, and open its log for appending."""
    with hold(path, LOG_NAME) as lease:
        with writing(path):
            file = path / LOG_NAME
            log = _LocalLog(file, lease) if isinstance(file, Path) else _StoredLog(file, lease)
        with log:
            yield Claim(log, lease)


class _LocalLog(io.FileIO):
    """A log file on disk, which drops writes once the run has lost its lease."""

    def __init__(self, path: Path, lease: Lease) -> None:
        super().__init__(path, "ab")
        self._lease = lease

    def write(self, data: Any) -> int:
        with suppress(LeaseLost):
            self._lease.confirm()
            return super().write(data)
        return len(data)


class _StoredLog(io.BytesIO):
    """A log in an object store, uploaded after the earlier runs' lines as the lease is renewed."""

    def __init__(self, path: StorePath, lease: Lease) -> None:
        super().__init__()
        self._path, self._lease, self._sent_bytes, self._due_at = path, lease, 0, 0.0
        self._earlier: bytes | None = None
        self._sending = threading.Lock()
        lease.on_beat = self._send_if_due

    def close(self) -> None:
        with self._sending:
            if not self.closed:
                with short_retry_timeout(), suppress(SimrealError, OSError):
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
        self._due_at = time.monotonic() + len(whole) / _LOG_BYTES_PER_S


class RunLog(logging.Handler):
    """A logging handler for `run.log`, which buffers records until the file is open."""

    def __init__(self) -> None:
        super().__init__()
        self._file: BinaryIO | None = None
        self._hidden: Sequence[str] = ()
        self._pending: list[logging.LogRecord] = []
        # The log may lie in the very store that is reported not to answer.
        self.addFilter(lambda record: not record.name.startswith(storage.__name__))

    def write_to(self, file: BinaryIO, hidden: Sequence[str] = ()) -> None:
        """Start writing to a file. If `hidden` lists any paths, messages are redacted."""
        self._file, self._hidden = file, hidden
        self._write_pending()

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg:
            self._pending.append(record)
        self._write_pending()

    def _write_pending(self) -> None:
        if self._file is None or self._file.closed:
            return
        with suppress(OSError):
            for record in self._pending:
                at = datetime.fromtimestamp(record.created).astimezone()
                text = plain_text(record)
                text = redacted(text, self._hidden) if self._hidden else text
                line = f"{at.isoformat(timespec='seconds')} {text}\n"
                self._file.write(line.encode(errors="replace"))
        self._pending.clear()


def redacted(message: str, paths: Iterable[str]) -> str:
    """Remove absolute paths, URLs, hosts, photos' names and the given paths from a message."""
    suffixes = set(re.findall(r"\.\w+", message.lower()))
    if _ABOUT_PHOTOS.match(message) or suffixes & {*IMAGE_SUFFIXES, *UNREAD_SUFFIXES}:
        return "A message that may name photos is left out."
    known = {*paths, os.getcwd(), os.path.expanduser("~"), str(cache_root())}
    whole = "|".join(re.escape(path) for path in sorted(known, key=len, reverse=True))
    message = re.sub(rf"{_START}(?:(?:{whole})(?!\w)|\w+://|~?/(?=\S)){_REST}", "<path>", message)
    host = rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])"
    return re.sub(host, "<host>", _HOST.sub("<host>", message))
