"""Atomic writes: files that appear whole or not at all."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

from filelock import lock_descriptor

from simreal_gen.core.errors import SimrealError


class Fence(Protocol):
    """Performs the writes to a folder, and fails once this process has lost its lease on it."""

    def covers(self, path: Any) -> bool: ...

    def confirm(self) -> None: ...

    def write(self, path: Any, fill: Callable[[Any], object]) -> None: ...


_fences: ContextVar[tuple[Fence, ...]] = ContextVar("fences", default=())


@contextmanager
def fenced_by(fence: Fence) -> Iterator[None]:
    """Send this thread's `replace_file` calls through a fence, so that none skips the lease."""
    _fences.set((fence, *_fences.get()))
    try:
        yield
    finally:
        _fences.set(tuple(other for other in _fences.get() if other is not fence))


def _fence_of(path: Any) -> Fence | None:
    return next((fence for fence in _fences.get() if fence.covers(path)), None)


def confirm_fence(path: Path) -> None:
    """Raise if `path` is in a folder whose lease this thread has lost."""
    if fence := _fence_of(path):
        fence.confirm()


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Turn a failure to write `path` into an error that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space, then run the same command again"
        else:
            cause = f"cannot be written ({error.strerror}). Choose another out="
        raise SimrealError(f"{path}: {cause}.") from None


def partial_path(path: Path) -> Path:
    """Return the hidden name that a file has while it is being written."""
    return path.with_name(f".{path.name}.partial")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, so that a crash or a power cut leaves the old content or the new."""
    replace_file(path, lambda draft: draft.write_bytes(data))


def replace_file(path: Any, fill: Callable[[Any], object]) -> None:
    """Replace a file or an object by what `fill` writes to the place that it is given."""
    fence = _fence_of(path)
    if not isinstance(path, Path):  # An object appears whole by itself.
        fence.write(path, fill) if fence else fill(path)
        return

    def fill_and_sync(draft: Path) -> None:
        fill(draft)
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())

    if fence:
        fence.write(path, fill_and_sync)
        _sync_folder(path.parent)
        return
    try:
        fill_and_sync(partial_path(path))
        publish(path)
    finally:
        partial_path(path).unlink(missing_ok=True)


def publish(path: Path) -> None:
    """Rename a finished partial file to `path`, durably."""
    confirm_fence(path)
    os.replace(partial_path(path), path)
    _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError:
        pass  # Some network file systems cannot sync a folder; the rename stands.
    finally:
        os.close(folder)


def try_lock(descriptor: int) -> bool:
    """Lock a file until it is closed. Return False only if someone else holds the lock."""
    try:
        return lock_descriptor(descriptor, blocking=False)
    except OSError:
        return True  # A file system without locks.


def sha256_of(path: Any) -> str:
    """Return the SHA-256 of a file or an object, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
