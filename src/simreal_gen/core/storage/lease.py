"""A lease that admits one writer to a folder or prefix, without file locks or shared clocks.

The holder renews a small file every few seconds. Whoever finds one watches it: if it changes, the
holder lives, and if it does not, the lease is free to take.

A holder may be suspended at any moment, so a check before a write is not enough. It writes a draft,
then checks the lease, and then has the store copy the draft to its name, or renames it. A new
holder first removes all drafts. So a write that passed its check before the take-over has nothing
left to copy, and a later one fails the check. On S3 the copy is conditional as well, which stops
one that the server has already begun.
"""

import hashlib
import json
import logging
import os
import re
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import unlock_descriptor

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import s3
from simreal_gen.core.storage.client import StoreError, request, short_retry_timeout
from simreal_gen.core.storage.files import fenced_by, try_lock, writing
from simreal_gen.core.storage.location import Location, StorePath

log = logging.getLogger(__name__)

LEASE_NAME, DRAFTS_NAME = ".run.lock", ".drafts"
LEASE_FORMAT_VERSION = 1
BEAT_S = 3.0
STALE_BEATS = 7
_LARGEST_LEASE_BYTES = 4096
_ANY_OWNER = "[0-9a-f]{32}"


class FolderInUse(SimrealError):
    """Another running process holds the folder's lease."""


class LeaseLost(SimrealError):
    """Another process has taken the folder over."""


@dataclass(frozen=True)
class Holder:
    """The identity of a lease's holder, which workers receive to check the lease themselves."""

    folder: Location
    owner: str

    def confirm(self) -> None:
        """Read the lease, and raise if it is another's."""
        if _parse(_read(self.folder / LEASE_NAME)).get("owner") != self.owner:
            raise self.lost()

    def lost(self) -> LeaseLost:
        return LeaseLost(
            f"{self.folder} was taken over by another run while this one was silent. This one has "
            "written nothing since. Let that one finish."
        )

    def draft(self, name: str) -> Location:
        """Return a hidden temporary path, which the next holder removes."""
        return self.folder / DRAFTS_NAME / f"{self.owner}-{name}"


@contextmanager
def hold(folder: Location, lock_name: str | None = None, holder: str = "run") -> Iterator["Lease"]:
    """Keep other writers out of a folder, and send this thread's writes there through the lease.

    Where the file system has locks, one on the file `lock_name` refuses a second writer at once,
    even while this one is suspended.
    """
    lease, lock = Lease(folder), None
    try:
        with writing(folder):
            if isinstance(folder, Path) and lock_name:
                folder.mkdir(parents=True, exist_ok=True)
                lock = open(folder / lock_name, "ab")  # noqa: SIM115
            if (lock and not try_lock(lock.fileno())) or not lease.acquire():
                raise FolderInUse(
                    f"{folder} is in use by another {holder}. Wait for it, or choose another out=."
                )
        try:
            with fenced_by(lease):
                yield lease
        except Exception:
            lease.confirm_if_reachable()  # A lost lease is the cause of whatever else has failed.
            raise
        lease.confirm_if_reachable()
    finally:
        lease.release()
        if lock:
            # Closing is not enough: a forked data loader shares the lock for as long as it lives.
            with lock, suppress(OSError):
                unlock_descriptor(lock.fileno())


class Lease:
    """A lease, made by `hold`. A thread renews it, and calls `on_beat` after each renewal."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.holder = folder, Holder(folder, secrets.token_hex(16))
        self.on_beat: Callable[[], None] = lambda: None
        self._path = folder / LEASE_NAME
        self._beats, self._confirmed_at, self._is_lost = 0, 0.0, False
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> bool:
        """Take the lease, or return False if a running process holds it."""
        seen, found = s3.etag(self._path), _read(self._path)
        if found is not None and not _has_ended(_parse(found)):
            now = self._watch(found)
            if now not in (found, None):
                return False
            found = now
        self._take(found, seen)
        try:
            self.confirm()
            self._remove_all_drafts()
            self.confirm()
        except LeaseLost:
            return False
        self._thread.start()
        return True

    def confirm(self) -> None:
        """Read the lease, and raise if it is another's."""
        started_at = time.monotonic()
        self.raise_if_lost()
        try:
            self.holder.confirm()
        except LeaseLost:
            self._is_lost = True
            raise
        self._confirmed_at = started_at

    def confirm_if_reachable(self) -> None:
        with short_retry_timeout(), suppress(StoreError):
            self.confirm()

    def raise_if_lost(self) -> None:
        """Raise if the last renewal found the lease lost. Makes no request."""
        if self._is_lost:
            raise self.holder.lost()

    def covers(self, path: Location) -> bool:
        if isinstance(path, Path) and isinstance(self.folder, Path):
            return path.parent.resolve().is_relative_to(self.folder.resolve())
        return isinstance(path, StorePath) and path.url.startswith(f"{self.folder}/")

    def draft(self, name: str) -> Location:
        """Return a temporary path to write to, first checking the lease if a renewal is overdue."""
        if self._is_lost or time.monotonic() - self._confirmed_at > 2 * BEAT_S:
            self.confirm()
        (self.folder / DRAFTS_NAME).mkdir(exist_ok=True)
        return self.holder.draft(name)

    def write(self, path: Location, fill: Callable[[Any], object]) -> None:
        """Replace `path` by the draft that `fill` writes."""
        for tries_left in (1, 0):
            draft = self.draft(secrets.token_hex(8))
            try:
                fill(draft)
                return self.publish(draft, path)
            except FileNotFoundError:
                # One who failed to take the lease may have removed the draft or its folder.
                self.confirm()
                if not tries_left:
                    raise
            finally:
                with short_retry_timeout(), suppress(StoreError, OSError):
                    draft.unlink()

    def publish(self, draft: Location, path: Location, size_bytes: int = 0) -> None:
        """Give a finished draft its name. In a store that is a copy, and the draft stays."""
        seen = s3.etag(path)
        self.confirm()
        if isinstance(draft, Path) and isinstance(path, Path):
            os.replace(draft, path)
            return
        assert isinstance(draft, StorePath) and isinstance(path, StorePath)
        if not s3.copy(draft, path, seen, size_bytes):
            self.confirm()
            request(path.url, lambda store: store.cp_file(draft.url, path.url), writes=True)

    def remove_drafts(self, start: str = "") -> None:
        """Remove this holder's drafts whose names begin with `start`, if the store answers."""
        with short_retry_timeout(), suppress(StoreError, OSError):
            for path in self._drafts(f"{self.holder.owner}-{start}"):
                _remove(path)

    def release(self) -> None:
        if not self._beats:
            return
        self._released.set()
        if self._thread.is_alive():
            self._thread.join()
        self.remove_drafts()
        with short_retry_timeout(), suppress(StoreError, LeaseLost, OSError):
            if isinstance(drafts := self.folder / DRAFTS_NAME, Path):
                with suppress(OSError):
                    drafts.rmdir()
            seen = s3.etag(self._path)
            if isinstance(self._path, StorePath):
                self._remove_all_drafts()
                if s3.remove(self._path, seen):
                    return
            self.confirm()
            self._path.unlink()

    def _watch(self, found: bytes) -> bytes | None:
        """Wait until the lease changes or goes stale, and return its content."""
        for poll in range(3 * STALE_BEATS):
            if poll == 6:
                log.info(f"{self.folder} is held by a run that seems to have died. Waiting.")
            time.sleep(BEAT_S / 3)
            if (now := _read(self._path)) != found:
                return now
        return found

    def _take(self, found: bytes | None, seen: str | None) -> None:
        """Write the lease, unless another process has done so since it was `found`."""
        path, content = self._path, self._next_content()
        if isinstance(path, Path):
            if found is not None:
                path.unlink(missing_ok=True)
            with suppress(FileExistsError), open(path, "xb", buffering=0) as file:
                try:
                    file.write(content)
                except OSError:
                    path.unlink()
                    raise
            return
        is_done = s3.create(path, content) if found is None else s3.replace(path, content, seen)
        if not is_done and _read(path) == found:
            path.write_bytes(content)

    def _renew(self) -> None:
        while not self._is_lost and not self._released.wait(BEAT_S):
            with short_retry_timeout(), suppress(SimrealError, OSError):
                self.write(self._path, lambda draft: draft.write_bytes(self._next_content()))
                self.on_beat()

    def _next_content(self) -> bytes:
        self._beats += 1
        holder = {"owner": self.holder.owner, "machine": _machine(), "pid": os.getpid()}
        content = {"format_version": LEASE_FORMAT_VERSION, **holder, "beat": self._beats}
        return json.dumps(content).encode()

    def _drafts(self, start: str) -> list[Location]:
        return [p for p in (self.folder / DRAFTS_NAME).glob("*") if re.match(start, p.name)]

    def _remove_all_drafts(self) -> None:
        """Remove all drafts. They are listed before the lease check, so none is a successor's."""
        drafts, uploads = self._drafts(_ANY_OWNER), []
        # A large shard is uploaded in parts, and a huge one is copied to its name in parts too.
        for start in (f"{DRAFTS_NAME}/", "shard-"):
            uploads += s3.open_uploads(self.folder, start)
        self.confirm()
        for path in drafts:
            _remove(path)
        s3.abort_uploads(uploads)


def _remove(path: Location) -> None:
    if isinstance(path, Path) and path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _read(path: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        if isinstance(path, Path):
            return path.read_bytes()
        # A range takes one request. A worker starts with this one, so it is retried like a write.
        return request(
            path.url, lambda s: s.cat_file(path.url, start=0, end=_LARGEST_LEASE_BYTES), True
        )
    return None


def _parse(lease: bytes | None) -> dict[str, Any]:
    try:
        return dict(json.loads(lease or b""))
    except (ValueError, TypeError):
        return {}


def _machine() -> str:
    """Return an id that two processes share only if they see the same process ids."""
    name = socket.gethostname()
    with suppress(OSError):  # Only Linux has these, and containers.
        name = Path("/proc/sys/kernel/random/boot_id").read_text()
        name += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _has_ended(holder: dict[str, Any]) -> bool:
    return holder.get("machine") == _machine() and not _is_process(holder.get("pid"))


def _is_process(pid: Any) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except (OSError, TypeError, OverflowError):
        pass
    return True
