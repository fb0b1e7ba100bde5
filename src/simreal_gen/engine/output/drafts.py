"""Shards before they have their name, and their way from a worker's node to `out`.

Each attempt at a shard has a file of its own, which one process at a time writes. Only the driver
moves a file to its name, and only that of an attempt in which nothing failed. So a worker that was
given up for dead, and goes on, cannot damage a shard.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Protocol

from filelock import lock_descriptor

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, StorePath, file_size
from simreal_gen.core.storage.files import partial_path, try_lock, writing
from simreal_gen.core.storage.lease import Holder, Lease, LeaseLost
from simreal_gen.datasets.shards.format import shard_name
from simreal_gen.datasets.shards.manifest import ShardEntry
from simreal_gen.datasets.shards.table import scan_headers, table_path, write_table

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
    """Where a worker puts a finished draft in a store, and its table of members."""

    holder: Holder
    shard: StorePath
    table: StorePath

    def send(self, file: Path) -> None:
        """A worker that finds the lease lost afterwards takes both away again."""
        self.holder.confirm()
        try:
            with open(file, "rb") as opened:
                write_table(self.table, scan_headers(opened), file.stat().st_size)
            self.shard.upload(file)
        finally:
            try:
                self.holder.confirm()
            except LeaseLost:
                self.remove()
                raise

    def remove(self) -> None:
        self.shard.unlink()
        self.table.unlink()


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
            if lock_descriptor(file.fileno(), blocking=False):
                shutil.rmtree(lock.parent)
    with ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            held = stack.enter_context(open(folder / "new", "wb"))
            try_lock(held.fileno())
            (folder / "new").rename(folder / "lock")
        except OSError as error:
            raise SimrealError(
                f"{root} cannot be written ({error.strerror}). Set TMPDIR to a folder that can."
            ) from None
        yield folder


@contextmanager
def open_drafts(lease: Lease) -> Iterator["Drafts"]:
    """On leaving, no draft of a shard remains."""
    with ExitStack() as stack:
        stack.callback(lease.remove_drafts, "shard")
        if isinstance(lease.folder, Path):
            with writing(lease.folder):
                folder = Path(str(lease.draft("shards"))).absolute()
                folder.mkdir()
        else:
            folder = stack.enter_context(scratch_folder())
        drafts = Drafts(lease, folder)
        stack.callback(drafts.stop)
        yield drafts


class Drafts:
    """The driver's side. Workers on its own machine, and on any that sees `folder`, write there."""

    def __init__(self, lease: Lease, folder: Path) -> None:
        self.out: Location = lease.folder
        self.folder, self._lease = folder, lease
        threads = _FETCH_THREADS if isinstance(self.out, Path) else _STORE_THREADS
        self._threads, self._stopped = ThreadPoolExecutor(threads), False

    def stop(self) -> None:
        """Break off the deliveries, and wait until they have ended."""
        self._stopped = True
        self._threads.shutdown(cancel_futures=True)

    def upload(self, draft: Draft) -> Upload | None:
        """None unless `out` is in a store."""
        place = self._lease.holder.draft(f"shard-{draft.shard}-{draft.attempt}")
        if isinstance(place, Path):
            return None
        return Upload(self._lease.holder, place, place.with_name(f"{place.name}.json"))

    def deliver(self, draft: Draft, entry: ShardEntry, remote: Remote | None) -> Future[None]:
        """Bring a finished draft to where `RunFolder.commit` expects it."""
        if upload := self.upload(draft):
            return self._threads.submit(self._name_object, upload, entry)
        return self._threads.submit(self._name_file, draft, entry, remote)

    def discard(self, draft: Draft, remote: Remote | None) -> None:
        if remote:
            remote.discard(draft)
        with suppress(OSError):
            partial_path(draft.path(self.folder)).unlink()

    def _name_object(self, upload: Upload, entry: ShardEntry) -> None:
        """The store copies it, so no byte passes through the driver."""
        shard = self.out / entry.name
        assert isinstance(shard, StorePath)
        try:
            self._lease.publish(upload.table, table_path(shard))
            self._lease.publish(upload.shard, shard, entry.size_bytes)
            if (size_bytes := file_size(shard)) != entry.size_bytes:
                raise DeliveryFailure(
                    f"the store kept {size_bytes:,} of {entry.size_bytes:,} bytes"
                )
        except FileNotFoundError:
            self._lease.confirm()
            raise DeliveryFailure("its upload has vanished from the store") from None
        upload.remove()

    def _name_file(self, draft: Draft, entry: ShardEntry, remote: Remote | None) -> None:
        file = partial_path(draft.path(self.folder))
        with writing(self.out / entry.name):
            if remote:
                chunks = remote.read(draft, entry.size_bytes)
                _fetch(takewhile(lambda _: not self._stopped, chunks), file, entry)
                remote.discard(draft)
            try:
                os.replace(file, str(self._lease.holder.draft(entry.name)))
            except FileNotFoundError:
                self._lease.confirm()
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
