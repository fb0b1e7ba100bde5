"""What is done alike to a local file and to an object in a store."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from simreal_gen.core.files import replace_file, writing
from simreal_gen.core.storage.location import Location, StorePath


def write_file(path: Location, data: bytes) -> None:
    """Replace `path` whole or not at all. Locally its folder must exist."""
    with writing(path):
        replace_file(path, lambda draft: draft.write_bytes(data))


def copy_file(source: Path, path: Location) -> None:
    """As `write_file`, from a local file of any size."""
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
    """Sizes by name, with None for what is no file. Empty if the folder does not exist."""
    if isinstance(path, StorePath):
        return path.sizes()
    sizes: dict[str, int | None] = {}
    with suppress(FileNotFoundError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                sizes[entry.name] = entry.stat().st_size if entry.is_file() else None
    return sizes


def free_bytes(folder: Location) -> int | None:
    """None for a store, which states no limit."""
    return None if isinstance(folder, StorePath) else shutil.disk_usage(folder).free


@contextmanager
def local_copy(path: Location) -> Iterator[Path]:
    """The file itself, or a download of the same name that is removed afterwards."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="simreal-gen-") as folder:
        copy = Path(folder) / path.name
        with path.open() as source, writing(copy), open(copy, "wb") as file:
            shutil.copyfileobj(source, file)
        yield copy
