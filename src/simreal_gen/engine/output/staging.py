"""Temporary shard files, and their delivery from a worker's node to the output folder.

Each attempt at a shard has its own file, which one process at a time writes. Only the driver gives
a file its final name, and only if nothing failed in that attempt. So a worker that was presumed
dead, but keeps running, cannot damage a shard.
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


class TempShard(NamedTuple):
    """Identifies the temporary file of one attempt at a shard."""

    shard: int
    attempt: int

    def path(self, folder: Path) -> Path:
        """Return the shard's path in a staging folder. The bytes are in its `partial_path`."""
        return folder / str(self.attempt) / shard_name(self.shard)


class Upload(NamedTuple):
    """The temporary objects in a store to which a worker uploads a shard and its member table."""

    holder: Holder
    shard: StorePath
    table: StorePath

    def send(self, file: Path) -> None:
        """Upload a shard file and its table. Remove both if the lease was lost meanwhile."""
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
    """A temporary shard was lost or damaged on its way, and should be made again."""

    def __init__(self, cause: str, node_lost: bool = False) -> None:
        super().__init__(cause)
        self.node_lost = node_lost


class Remote(Protocol):
    """A node that keeps its temporary shards on its own disk."""

    def read(self, temp: TempShard, size_bytes: int) -> Iterator[bytes]: ...

    def discard(self, temp: TempShard) -> None: ...


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Create a locked temporary folder, after removing those that killed processes left."""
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
def open_staging(lease: Lease) -> Iterator["Staging"]:
    """Create the staging area of a run, and remove all its temporary shards on exit."""
    with ExitStack() as stack:
        stack.callback(lease.remove_drafts, "shard")
        if isinstance(lease.folder, Path):
            with writing(lease.folder):
                folder = Path(str(lease.draft("shards"))).absolute()
                folder.mkdir()
        else:
            folder = stack.enter_context(scratch_folder())
        staging = Staging(lease, folder)
        stack.callback(staging.stop)
        yield staging


class Staging:
    """The driver's staging area: it moves finished temporary shards to the output folder.

    Workers on the driver's machine, and on any node that shares `folder`, write into `folder`.
    """

    def __init__(self, lease: Lease, folder: Path) -> None:
        self.out: Location = lease.folder
        self.folder, self._lease = folder, lease
        threads = _FETCH_THREADS if isinstance(self.out, Path) else _STORE_THREADS
        self._threads, self._stopped = ThreadPoolExecutor(threads), False

    def stop(self) -> None:
        """Cancel the deliveries, and wait until their threads have ended."""
        self._stopped = True
        self._threads.shutdown(cancel_futures=True)

    def upload(self, temp: TempShard) -> Upload | None:
        """Return where a worker should upload a shard, or None unless `out` is in a store."""
        place = self._lease.holder.draft(f"shard-{temp.shard}-{temp.attempt}")
        if isinstance(place, Path):
            return None
        return Upload(self._lease.holder, place, place.with_name(f"{place.name}.json"))

    def deliver(self, temp: TempShard, entry: ShardEntry, remote: Remote | None) -> Future[None]:
        """Start moving a finished shard to where `RunFolder.commit` expects it."""
        if upload := self.upload(temp):
            return self._threads.submit(self._deliver_object, upload, entry)
        return self._threads.submit(self._deliver_file, temp, entry, remote)

    def discard(self, temp: TempShard, remote: Remote | None) -> None:
        if remote:
            remote.discard(temp)
        with suppress(OSError):
            partial_path(temp.path(self.folder)).unlink()

    def _deliver_object(self, upload: Upload, entry: ShardEntry) -> None:
        """Copy an upload to its final name inside the store, so no byte passes the driver."""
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

    def _deliver_file(self, temp: TempShard, entry: ShardEntry, remote: Remote | None) -> None:
        file = partial_path(temp.path(self.folder))
        with writing(self.out / entry.name):
            if remote:
                chunks = remote.read(temp, entry.size_bytes)
                _fetch(takewhile(lambda _: not self._stopped, chunks), file, entry)
                remote.discard(temp)
            try:
                os.replace(file, str(self._lease.holder.draft(entry.name)))
            except FileNotFoundError:
                self._lease.confirm()
                raise DeliveryFailure("its temporary file has vanished") from None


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
