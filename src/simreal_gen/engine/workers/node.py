"""What a run does on a cluster's node besides working. One small process there does it."""

import hashlib
import os
import platform
import secrets
import signal
from contextlib import ExitStack, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import usable_cores, usable_memory_bytes
from simreal_gen.core.storage.cache import cache_root
from simreal_gen.core.storage.files import partial_path, sha256_of
from simreal_gen.engine.output.drafts import Draft, scratch_folder

SHIPPED_NAME = "shipped-v1"
# Another release of any of these may change a sample's last bits.
_LIBRARIES = ["albumentations", "deflate", "embreex", "llvmlite", "mujoco", "numba", "numpy"]
_LIBRARIES += ["opencv-python-headless", "pillow", "scipy"]


class Parcel(NamedTuple):
    """A file for a node's cache."""

    name: str  # its path there
    size_bytes: int
    sha256: str


class Piece(NamedTuple):
    parcel: Parcel
    offset: int
    data: bytes
    is_last: bool


class NodeFacts(NamedTuple):
    cache: Path
    scratch: Path
    cores: int
    memory_bytes: int
    makeup: dict[str, str]


def cpu_model() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("model name", "CPU part")):
                return line.partition(":")[2].strip()
    return platform.machine()


def makeup() -> dict[str, str]:
    """What two machines must have in common to make the same bytes."""
    package, code = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        code.update(path.read_bytes())
    found = {"CPU": cpu_model(), "source of simreal-gen": code.hexdigest()[:12]}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


class Node:
    """Its methods are called from several threads, and never two at once for one file."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._scratch = self._stack.enter_context(scratch_folder())
        self._token = secrets.token_hex(8)

    def facts(self) -> NodeFacts:
        cache = cache_root().absolute()
        return NodeFacts(cache, self._scratch, usable_cores(), usable_memory_bytes(), makeup())

    def mark(self, folder: Path) -> str | None:
        """Leave a new file in a folder. The driver shares that folder if it then finds the file."""
        try:
            (folder / self._token).write_text(self._token)
        except OSError:
            return None
        return self._token

    def lacks(self, parcels: list[Parcel]) -> list[str]:
        return [parcel.name for parcel in parcels if not _has(parcel)]

    def store(self, pieces: list[Piece]) -> None:
        """Files appear whole and checked. Several nodes may share one cache."""
        for parcel, offset, data, is_last in pieces:
            path = cache_root() / parcel.name
            partial = partial_path(path.with_name(self._token))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(partial, "ab" if offset else "wb") as file:
                    file.write(data)
                    if is_last and parcel.name.startswith(SHIPPED_NAME):  # never hashed again
                        file.flush()
                        os.fsync(file.fileno())
                if is_last and sha256_of(partial) != parcel.sha256:
                    partial.unlink()
                    raise SimrealError(f"{path.name} has changed since the run began.")
                if is_last:
                    os.replace(partial, path)
            except OSError as error:
                with suppress(OSError):
                    partial.unlink()
                raise SimrealError(
                    f"its cache in {cache_root()} cannot be written ({error.strerror}). "
                    "Free some space, or set SIMREAL_CACHE before starting Ray there."
                ) from None

    def read(self, draft: Draft, offset: int, size: int) -> bytes:
        with open(partial_path(draft.path(self._scratch)), "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def discard(self, draft: Draft) -> None:
        partial_path(draft.path(self._scratch)).unlink(missing_ok=True)

    def end_process(self, pid: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def ping(self) -> None:
        pass

    def close(self) -> None:
        self._stack.close()


def _has(parcel: Parcel) -> bool:
    path = cache_root() / parcel.name
    try:
        if path.stat().st_size != parcel.size_bytes:
            return False
        # A copy's folder is named after the content. What a node prepared itself may differ.
        return parcel.name.startswith(SHIPPED_NAME) or sha256_of(path) == parcel.sha256
    except OSError:
        return False
