"""Finds where each member lies in a shard, from the tar headers or from a stored table."""

import hashlib
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import orjson

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, StorePath, write_file
from simreal_gen.core.storage.cache import cache_lock, cache_root
from simreal_gen.datasets.shards.format import parse_key

END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
_LONGEST_END_BYTES = len(END_OF_ARCHIVE) + tarfile.RECORDSIZE  # as `tar` pads it
TABLE_FORMAT_VERSION = 1

Table = dict[str, dict[str, tuple[int, int]]]  # offset and size, by key and member


class ShardState(NamedTuple):
    size_bytes: int
    file_version: str  # changes when the file does


def shard_state(shard: Location) -> ShardState:
    if isinstance(shard, Path):
        stat = shard.stat()
        return ShardState(stat.st_size, f"{stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}")
    info = shard.info()
    return ShardState(info["size"], f"{shard} {info.get('ETag') or sorted(info.items())}")


def scan_headers(file: IO[bytes]) -> Table:
    """Read the offset and size of every member from a shard's tar headers.

    Raises `tarfile.TarError` or `ValueError` if the shard is cut short or damaged.
    """
    table: Table = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            key, _, name = member.name.partition(".")
            parse_key(key)
            table.setdefault(key, {})[name] = (member.offset_data, member.size)
        # tarfile takes a missing or damaged header for the end.
        file.seek(archive.offset)
        rest = file.read(_LONGEST_END_BYTES + 1)
        if not len(END_OF_ARCHIVE) <= len(rest) <= _LONGEST_END_BYTES or rest.strip(b"\0"):
            raise tarfile.ReadError("it has no end mark")
    return table


def table_path(shard: StorePath) -> StorePath:
    return shard.parent / "index" / f"{shard.name.removesuffix('.tar')}.json"


def write_table(path: Location, table: Table, size_bytes: int) -> None:
    content = {"format_version": TABLE_FORMAT_VERSION, "size_bytes": size_bytes, "samples": table}
    write_file(path, orjson.dumps(content))


def read_table(shard: Location, state: ShardState) -> Table:
    """Return a shard's table of members.

    In a store, each header would cost a request, so `run` puts the table beside the shard. A shard
    that was copied there has none: it is read through once, and its table is cached.
    """
    if isinstance(shard, Path):
        return _scan(shard)
    if table := _load_table(table_path(shard), state.size_bytes):
        return table
    name = hashlib.sha256(state.file_version.encode()).hexdigest()[:32]
    cached = cache_root() / "tables" / f"{name}.json"
    # All loader processes want the same shard at the same time.
    with cache_lock(cached.with_suffix(".lock")):
        if not (table := _load_table(cached, state.size_bytes)):
            table = _scan(shard)
            with suppress(SimrealError):
                write_table(cached, table, state.size_bytes)
    return table


def _scan(shard: Location) -> Table:
    with shard.open("rb") as file:
        return scan_headers(file)


def _load_table(path: Location, size_bytes: int) -> Table | None:
    """Load a stored table. Return None if it is missing, damaged or outdated."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = orjson.loads(path.read_bytes())
        if (content["format_version"], content["size_bytes"]) == (TABLE_FORMAT_VERSION, size_bytes):
            return {
                key: {name: (int(offset), int(size)) for name, (offset, size) in members.items()}
                for key, members in content["samples"].items()
            }
    return None
