"""Shards, written in pieces under a hidden name and given their own when whole.

Each step can be repeated by another process, so a worker that dies in one loses nothing.
`write_records` adds a piece, `finish_shard` adds the last, and `publish_shard` names the shard.
In a store each piece is an object, which `finish_shard` fetches back: so the fewer pieces, the
less traffic, and least if `finish_shard` is given all records, at offset 0.
"""

import os
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import partial_path, publish, sha256_of, writing
from simreal_gen.core.storage import Location, StorePath, local_copy
from simreal_gen.core.storage.client import patiently
from simreal_gen.datasets.manifest import ShardEntry
from simreal_gen.datasets.shard_table import END_OF_ARCHIVE, scan_headers, table_path, write_table

PIECES_NAME = ".partial"


def pack_sample(key: str, members: Mapping[str, bytes]) -> bytes:
    """A sample's tar records: members sorted, times and owners zero."""
    blocks = []
    for name in sorted(members):
        header = tarfile.TarInfo(f"{key}.{name}")
        header.size = len(members[name])
        padding = bytes(-header.size % tarfile.BLOCKSIZE)
        blocks += [header.tobuf(tarfile.USTAR_FORMAT), members[name], padding]
    return b"".join(blocks)


def write_records(path: Location, offset: int, records: Iterable[bytes]) -> int:
    """Write packed samples into the unfinished shard `path`. Returns where they end."""
    if isinstance(path, StorePath):
        data = b"".join(records)
        (path.parent / PIECES_NAME / f"{path.name}.{offset}").write_bytes(data)
        return offset + len(data)
    with writing(path), open(partial_path(path), "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.writelines(records)
        return file.tell()


def seal_shard(path: Location, offset: int, count: int) -> ShardEntry:
    """End the shard at `offset`, durably."""
    if isinstance(path, StorePath):
        return finish_shard(path, offset, (), count)
    with writing(path), open(partial_path(path), "r+b") as file:
        file.seek(offset)
        file.write(END_OF_ARCHIVE)
        size_bytes = file.truncate()
        file.flush()
        os.fsync(file.fileno())
    sha256 = sha256_of(partial_path(path))
    return ShardEntry(name=path.name, count=count, size_bytes=size_bytes, sha256=sha256)


def finish_shard(path: Location, offset: int, records: Iterable[bytes], count: int) -> ShardEntry:
    """Write a shard's last records at `offset`, and end it. It then holds `count` samples."""
    if isinstance(path, Path):
        return seal_shard(path, write_records(path, offset, records), count)
    with patiently():
        return _upload(path, offset, records, count)


def _upload(path: StorePath, offset: int, records: Iterable[bytes], count: int) -> ShardEntry:
    pieces = _pieces(path) if offset else {}
    with writing(Path(tempfile.gettempdir())), tempfile.NamedTemporaryFile(suffix=".tar") as file:
        if not _join(pieces, offset, file):
            return _finished_before(path, count)
        file.writelines([*records, END_OF_ARCHIVE])
        size_bytes = file.tell()
        file.seek(0)
        write_table(table_path(path), scan_headers(file), size_bytes)
        path.upload(Path(file.name))
        sha256 = sha256_of(Path(file.name))
    for piece in pieces.values():
        piece.unlink()
    return ShardEntry(name=path.name, count=count, size_bytes=size_bytes, sha256=sha256)


def _pieces(path: StorePath) -> dict[int, StorePath]:
    found = (path.parent / PIECES_NAME).glob(f"{path.name}.*")
    return {int(piece.suffix[1:]): piece for piece in found}


def _join(pieces: Mapping[int, StorePath], end: int, file: IO[bytes]) -> bool:
    """Whether the pieces reach `end`. A killed run's may overlap ours, with the same bytes."""
    for start, piece in sorted(pieces.items()):
        if start <= file.tell() < end:
            with suppress(FileNotFoundError):
                file.write(piece.read_bytes()[file.tell() - start : end - start])
    return file.tell() == end


def _finished_before(path: StorePath, count: int) -> ShardEntry:
    """Pieces are removed only after the upload, so a worker got that far and then died."""
    with suppress(FileNotFoundError, tarfile.TarError, ValueError), local_copy(path) as copy:
        with open(copy, "rb") as file:
            whole = len(scan_headers(file)) == count
        if whole:
            size_bytes, sha256 = copy.stat().st_size, sha256_of(copy)
            return ShardEntry(name=path.name, count=count, size_bytes=size_bytes, sha256=sha256)
    raise SimrealError(f"{path}: its pieces were removed meanwhile. Run the same command again.")


def publish_shard(path: Location) -> None:
    """Give a finished shard its name. In a store it has it, as an upload is all or nothing."""
    if isinstance(path, Path):
        with writing(path):
            publish(path)


def remove_unfinished(folder: Location) -> None:
    """Remove what there is of shards that were not published."""
    if isinstance(folder, StorePath):
        pieces: Iterable[Location] = (folder / PIECES_NAME).glob("shard-*.tar.*")
    else:
        pieces = folder.glob(partial_path(Path("shard-*.tar")).name)
    for piece in pieces:
        with suppress(OSError):
            piece.unlink()


def write_shard(path: Location, samples: Mapping[str, Mapping[str, bytes]]) -> ShardEntry:
    """Write a whole shard from members by key, in one process."""
    records = (pack_sample(*sample) for sample in samples.items())
    entry = finish_shard(path, 0, records, len(samples))
    publish_shard(path)
    return entry
