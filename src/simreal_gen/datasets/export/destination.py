"""Where an export goes: a new place, which does not look whole before it is."""

import ctypes
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import try_lock, writing
from simreal_gen.core.signals import Interrupted
from simreal_gen.core.storage import Location, StorePath, list_folder
from simreal_gen.core.walk import is_litter
from simreal_gen.datasets.format import UNFINISHED_EXPORT_NAME

_STAGE_NAME = ".export.partial"
_NOTICE = "This export is not finished. Run its command again.\nformat_version: 1\nrecipe: {}\n"


class Destination:
    """Any thread may write. `scratch` is a local folder for files that grow."""

    def __init__(self, root: Location, scratch: Path) -> None:
        self.root, self.scratch = root, scratch
        self._changed = threading.Condition()
        self._writers: set[int] = set()
        self._is_closed = False

    @contextmanager
    def _prepared(self, name: str) -> Iterator[Location]:
        with self._changed:
            if self._is_closed:
                raise Interrupted
            self._writers.add(threading.get_ident())
        try:
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path
        finally:
            with self._changed:
                self._writers.discard(threading.get_ident())
                self._changed.notify_all()

    def write(self, name: str, data: bytes) -> None:
        with self._prepared(name) as path:
            path.write_bytes(data)

    def adopt(self, name: str, file: Path) -> None:
        """Take over a file in `scratch`."""
        with self._prepared(name) as path:
            if isinstance(path, StorePath):
                path.upload(file)
            else:
                file.rename(path)

    def close(self) -> None:
        """Wait for other threads' writes, and refuse later ones.

        A pool that is interrupted while it starts a thread never waits for that thread, which
        would then make the folders again that a stopped export has just removed.
        """
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: self._writers <= {threading.get_ident()})


@contextmanager
def open_destination(out: Location, recipe: str) -> Iterator[Destination]:
    """`recipe` is a hash of all that decides the files."""
    notice = _NOTICE.format(recipe).encode()
    opened = _in_store(out, notice) if isinstance(out, StorePath) else _in_folder(out, notice)
    with opened as destination, closing(destination):
        yield destination


def _require_free(out: Location, allowed: set[str]) -> None:
    if names := sorted(n for n in list_folder(out) if n not in allowed and not is_litter(n)):
        raise SimrealError(
            f"out={out} holds files ({', '.join(names[:3])}), and export replaces none. Name a new "
            "or empty folder."
        )


@contextmanager
def _in_store(out: StorePath, notice: bytes) -> Iterator[Destination]:
    """Objects cannot be renamed. The marker says whose they are, and the index files come last."""
    marker = out / UNFINISHED_EXPORT_NAME
    if not (marker.is_file() and marker.read_bytes() == notice):
        _require_free(out, set())
    marker.write_bytes(notice)
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as scratch:
        yield Destination(out, Path(scratch))
    marker.unlink()


@contextmanager
def _in_folder(out: Path, notice: bytes) -> Iterator[Destination]:
    """All is written into a hidden folder inside `out`, which may be a mount point."""
    marker, stage = out / UNFINISHED_EXPORT_NAME, out / _STAGE_NAME
    with writing(out):
        if os.path.lexists(out) and not out.is_dir():
            raise SimrealError(f"out={out} is a file. Name a new or empty folder.")
        _require_free(out, {marker.name, stage.name})
        is_new = not out.exists()
        out.mkdir(parents=True, exist_ok=True)
        with open(marker, "ab", buffering=0) as lock:
            if not try_lock(lock.fileno()):
                raise SimrealError(f"{out} is in use by another export. Choose another out=.")
            try:
                lock.truncate(0)
                lock.write(notice)
                shutil.rmtree(stage, ignore_errors=True)
                (stage / "files").mkdir(parents=True)
                yield Destination(stage / "files", stage)
                _require_free(out, {marker.name, stage.name})
                # One call for a million files, so that a power cut cannot leave empty ones.
                getattr(ctypes.CDLL(None), "syncfs", lambda _: os.sync())(lock.fileno())
            except BaseException:
                _clear(marker, stage, is_new)
                raise
            for entry in sorted((stage / "files").iterdir(), key=Path.is_file):
                entry.rename(out / entry.name)
            _clear(marker, stage, False)


def _clear(marker: Path, stage: Path, with_folder: bool) -> None:
    shutil.rmtree(stage, ignore_errors=True)
    with suppress(OSError):
        marker.unlink()
        if with_folder:
            marker.parent.rmdir()
