"""Files that appear whole or not at all."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simreal_gen.core.errors import SimrealError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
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
    """The hidden name of a file while it is being written."""
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, so that a crash or a power cut leaves the old content or the new."""
    partial = partial_path(path)
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        publish(path)
    finally:
        partial.unlink(missing_ok=True)


def publish(path: Path) -> None:
    """Give a finished partial file its name, durably."""
    os.replace(partial_path(path), path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError:
        pass  # Some network file systems cannot sync a folder; the rename stands.
    finally:
        os.close(folder)


def try_lock(descriptor: int) -> bool:
    """Lock a file until it is closed. False if another has the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # A file system without locks.
    return True


def sha256_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
