"""Shards before they have their name, and their way from a worker's node to `out`.

Each attempt at a shard has a file of its own, which one process at a time writes. Only the driver
moves a file to its name, and only that of an attempt in which nothing failed. So a worker that was
given up for dead, and goes on, cannot damage a shard.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Protocol

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import partial_path, writing
from simreal_gen.core.storage import Location, StorePath
from simreal_gen.core.storage.client import briefly, request
from simreal_gen.datasets.format import shard_name
from simreal_gen.datasets.manifest import ShardEntry

DRAFTS_NAME = ".drafts"
_SCRATCH_PREFIX = "simreal-drafts-"
# A copy inside a store takes seconds, and costs the driver nothing but a waiting thread.
_STORE_THREADS, _FETCH_THREADS = 64, 4


class Draft(NamedTuple):
    """One attempt at a shard."""

    shard: int
    attempt: int

    def path(self, folder: Path) -> Path:
        """The shard's name in a folder of drafts. The bytes are in its partial file."""
        return folder / str(self.attempt) / shard_name(self.shard)


class Upload(NamedTuple):
    """Where a finished draft goes in a store, and the name that it will get there."""

    draft: StorePath
    shard: StorePath


class DeliveryFailure(Exception):
    """The draft is lost or damaged. Another attempt may do better."""

    def __init__(self, cause: str, blameless: bool = False) -> None:
        super().__init__(cause)
        self.blameless = blameless


class Remote(Protocol):
    """A node that keeps its drafts on a disk of its own."""

    def read(self, draft: Draft, size_bytes: int) -> Iterator[bytes]: ...

    def discard(self, draft: Draft) -> None: ...


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for drafts. Those that killed processes have left are removed."""
    root = Path(tempfile.gettempdir())
    for lock in root.glob(f"{_SCRATCH_PREFIX}*/lock"):
        with suppress(OSError), open(lock, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
    with ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            held = stack.enter_context(open(folder / "new", "wb"))
            with suppress(OSError):  # A file system without locks.
                fcntl.flock(held, fcntl.LOCK_EX)
            (folder / "new").rename(folder / "lock")
        except OSError as error:
            raise SimrealError(
                f"{root} cannot be written ({error.strerror}). Set TMPDIR to a folder that can."
            ) from None
        yield folder


def remove_drafts(out: Location, token: str = "") -> None:
    """Of one run. Or of all, for a caller who holds the folder's lock."""
    if isinstance(out, Path):
        shutil.rmtree(out / DRAFTS_NAME / token, ignore_errors=True)
        with suppress(OSError):
            (out / DRAFTS_NAME).rmdir()
        return
    with suppress(SimrealError), briefly():
        for path in (out / DRAFTS_NAME).glob(f"{token}*"):
            path.unlink()


@contextmanager
def open_drafts(out: Location) -> Iterator["Drafts"]:
    """On leaving, no draft remains."""
    with ExitStack() as stack:
        token = secrets.token_hex(16)
        stack.callback(remove_drafts, out, token)
        if isinstance(out, Path):
            folder = out.absolute() / DRAFTS_NAME / token
            with writing(out):
                folder.mkdir(parents=True)
        else:
            folder = stack.enter_context(scratch_folder())
        drafts = Drafts(out, folder, token)
        stack.callback(drafts.stop)
        yield drafts


class Drafts:
    """The driver's side. Workers on its own machine, and on any that sees `folder`, write there."""

    def __init__(self, out: Location, folder: Path, token: str) -> None:
        self.out, self.folder, self._token = out, folder, token
        threads = _FETCH_THREADS if isinstance(out, Path) else _STORE_THREADS
        self._threads, self._stopped = ThreadPoolExecutor(threads), False

    def stop(self) -> None:
        """Break off the deliveries, and wait until they have ended."""
        self._stopped = True
        self._threads.shutdown(cancel_futures=True)

    def upload(self, draft: Draft) -> Upload | None:
        """None unless `out` is in a store."""
        if isinstance(self.out, Path):
            return None
        name = f"{self._token}-{draft.shard}-{draft.attempt}"
        return Upload(self.out / DRAFTS_NAME / name, self.out / shard_name(draft.shard))

    def deliver(self, draft: Draft, entry: ShardEntry, remote: Remote | None) -> Future[None]:
        """Bring a finished draft to where `RunFolder.commit` expects it."""
        if upload := self.upload(draft):
            return self._threads.submit(self._name_object, upload)
        return self._threads.submit(self._name_file, draft, entry, remote)

    def discard(self, draft: Draft, remote: Remote | None) -> None:
        if remote:
            remote.discard(draft)
        with suppress(OSError):
            partial_path(draft.path(self.folder)).unlink()

    def _name_object(self, upload: Upload) -> None:
        """The store copies it, so no byte passes through the driver."""
        url = upload.shard.url
        try:
            request(url, lambda store: store.cp_file(upload.draft.url, url), writes=True)
        except FileNotFoundError:
            raise DeliveryFailure("its upload has vanished from the store") from None
        upload.draft.unlink()

    def _name_file(self, draft: Draft, entry: ShardEntry, remote: Remote | None) -> None:
        assert isinstance(self.out, Path)
        file = partial_path(draft.path(self.folder))
        with writing(self.out / entry.name):
            if remote:
                chunks = remote.read(draft, entry.size_bytes)
                _fetch(takewhile(lambda _: not self._stopped, chunks), file, entry)
                remote.discard(draft)
            try:
                os.replace(file, partial_path(self.out / entry.name))
            except FileNotFoundError:
                raise DeliveryFailure("its draft has vanished") from None


def _fetch(chunks: Iterator[bytes], path: Path, entry: ShardEntry) -> None:
    digest = hashlib.sha256()
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    if digest.hexdigest() != entry.sha256:
        raise DeliveryFailure("it arrived with another SHA-256 than its worker found")
