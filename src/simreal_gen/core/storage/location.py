"""`StorePath`, a `Path` for object stores, and file operations that take either kind.

universal-pathlib's `UPath` does not serve here. It imports fsspec even for a local folder, accepts
and prints credentials in a URL, and calls the driver directly, so each method would need a wrapper
for the retries and errors of `client.request`.
"""

import fnmatch
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal, TypeAlias

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.client import Refusal, find_driver, no_bucket_message, request
from simreal_gen.core.storage.files import replace_file, writing

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+)://(.*)", re.DOTALL)
_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True, order=True)
class StorePath:
    """The URL of an object or a prefix, with the methods of `Path` that make sense for it.

    It holds no connection and no credentials, so it can be pickled, forked and printed. It is no
    `os.PathLike`: handing it to `open` fails, and does not make a folder named `s3:`.
    """

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str | PurePosixPath | Path) -> "StorePath":
        return StorePath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "StorePath":
        """The enclosing prefix. A bucket is its own parent."""
        return StorePath(self.url.rpartition("/")[0]) if self.url.count("/") > 2 else self

    def with_name(self, name: str) -> "StorePath":
        return self.parent / name

    def absolute(self) -> "StorePath":
        return self

    resolve = expanduser = absolute

    def info(self) -> dict[str, Any]:
        """Return fsspec's metadata: `type`, `size`, and more that depends on the store."""
        return request(self.url, lambda store: dict(store.info(self.url)))

    def _kind(self) -> str | None:
        try:
            return str(self.info()["type"])
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def sizes(self) -> dict[str, int | None]:
        """List the sizes of this prefix's entries by name, with None for a folder."""
        try:
            entries = request(self.url, lambda store: store.ls(self.url, detail=True))
        except FileNotFoundError:
            return {}
        # A console's "new folder" is an object with the name of the prefix itself.
        own = find_driver(self.url)[0]._strip_protocol(self.url).strip("/")
        return {
            path.rpartition("/")[2]: entry["size"] if entry["type"] == "file" else None
            for entry in entries
            if (path := entry["name"].strip("/")) != own
        }

    def iterdir(self) -> list["StorePath"]:
        return [self / name for name in sorted(self.sizes())]

    def glob(self, pattern: str) -> list["StorePath"]:
        """Return the entries directly below this prefix whose names match a pattern."""
        return [path for path in self.iterdir() if fnmatch.fnmatchcase(path.name, pattern)]

    def read_bytes(self) -> bytes:
        return request(self.url, lambda store: bytes(store.cat_file(self.url)))

    def read_range(self, offset: int, size: int) -> bytes:
        """Read a byte range in one request. It must start inside the object."""
        if size <= 0:
            return b""
        return request(self.url, lambda s: s.cat_file(self.url, start=offset, end=offset + size))

    def open(self, mode: Literal["rb"] = "rb") -> BinaryIO:
        """Open the object for buffered reading."""
        if mode != "rb":
            raise ValueError("an object is written whole, by write_bytes")
        return io.BufferedReader(_RangeReader(self), _BLOCK_BYTES)

    def write_bytes(self, data: bytes) -> None:
        """Replace the object. Readers see the old content or the new, never a part."""
        try:
            request(self.url, lambda store: store.pipe_file(self.url, data), writes=True)
        except FileNotFoundError:
            raise Refusal(no_bucket_message(self.url)) from None

    def upload(self, source: Path) -> None:
        """Replace the object with a local file, without holding that in memory."""
        request(self.url, lambda store: store.put_file(str(source), self.url), writes=True)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: a prefix exists once it has an object, and users create their buckets."""

    def unlink(self, missing_ok: bool = True) -> None:
        try:
            request(self.url, lambda store: store.rm_file(self.url), writes=True)
        except FileNotFoundError:
            if not missing_ok:
                raise


class _RangeReader(io.RawIOBase):
    """A seekable reader of an object, whose blocks are requested and retried one by one."""

    def __init__(self, path: StorePath) -> None:
        info = path.info()
        if info["type"] != "file":
            raise IsADirectoryError(21, "Is a directory", path.url)
        self._path, self._size, self._at = path, int(info["size"]), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, size: int) -> bytes:
        data = self._path.read_range(self._at, min(size, self._size - self._at))
        self._at += len(data)
        return data


Location: TypeAlias = Path | StorePath
AnyPath: TypeAlias = str | os.PathLike[str] | StorePath


def is_url(place: object) -> bool:
    return isinstance(place, StorePath) or (isinstance(place, str) and bool(_URL.match(place)))


def refuse_ray_working_dir(out: object) -> None:
    """Raise if `out` lies in a Ray job's copy of its `working_dir`, which Ray deletes."""
    if isinstance(out, Path) and "working_dir_files" in Path(os.path.realpath(out)).parts:
        raise SimrealError(
            f"out={out} lies in Ray's copy of the job's working folder, which Ray deletes. "
            "Give out= as a whole path outside it, such as out=/data/results."
        )


def local_folder(key: str, text: str) -> Path:
    """Return the path of an output folder that must be local, and refuse a URL."""
    if isinstance(place := locate(text), StorePath):
        raise SimrealError(f"{key}={place}: this cannot be in a store. Name a local folder.")
    refuse_ray_working_dir(place)
    return place


def locate(place: AnyPath) -> Location:
    """Return a `StorePath` for a URL, else a `Path`. Makes no request."""
    if isinstance(place, StorePath):
        return place
    text = os.fspath(place)
    if not (match := _URL.match(text)):
        if re.match(r"(s3a?|gc?s|az|abfss?):/", text) and not os.path.exists(text):
            raise SimrealError("A URL needs two slashes, as in s3://bucket. Path() drops one.")
        return Path(text)
    protocol, rest = match[1].lower(), match[2]
    if protocol == "file":
        return Path(re.sub("^localhost/", "/", rest))
    # The text is not repeated, as it would then stand in logs.
    if re.match(r"[^/]*:.*@", rest) or "?" in rest:
        raise SimrealError(
            f"The {protocol}:// URL holds credentials or a query, which would be stored with the "
            "set. Name only bucket and prefix, and give credentials in the environment."
        )
    parts = [part for part in rest.split("/") if part]
    if ":" in protocol or not parts or {".", ".."} & set(parts):
        raise SimrealError(f"{text}: expected a plain URL, such as s3://bucket/prefix.")
    return StorePath(f"{protocol}://{'/'.join(parts)}")


def write_file(path: Location, data: bytes) -> None:
    """Replace a file or an object atomically. A local file's folder must exist."""
    with writing(path):
        replace_file(path, lambda draft: draft.write_bytes(data))


def copy_file(source: Path, path: Location) -> None:
    """Replace a file or an object atomically with a copy of a local file."""
    with writing(path):
        if isinstance(path, StorePath):
            replace_file(path, lambda draft: draft.upload(source))
        else:
            replace_file(path, lambda draft: shutil.copyfile(source, draft))


def read_range(path: Location, offset: int, size: int) -> bytes:
    if isinstance(path, StorePath):
        return path.read_range(offset, size)
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


def file_size(path: Location) -> int:
    return int(path.info()["size"]) if isinstance(path, StorePath) else path.stat().st_size


def list_folder(path: Location) -> dict[str, int | None]:
    """List a folder's file sizes by name, with None for other entries. Empty if it is missing."""
    if isinstance(path, StorePath):
        return path.sizes()
    sizes: dict[str, int | None] = {}
    with suppress(FileNotFoundError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                sizes[entry.name] = entry.stat().st_size if entry.is_file() else None
    return sizes


def free_bytes(folder: Location) -> int | None:
    """Return the free space of a folder's disk, or None for a store."""
    return None if isinstance(folder, StorePath) else shutil.disk_usage(folder).free


@contextmanager
def local_copy(path: Location) -> Iterator[Path]:
    """Yield a local file as it is, or a temporary download of an object under the same name."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="simreal-gen-") as folder:
        copy = Path(folder) / path.name
        with path.open() as source, writing(copy), open(copy, "wb") as file:
            shutil.copyfileobj(source, file)
        yield copy
