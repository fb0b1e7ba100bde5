"""Writes shards in chunks under a hidden name, and renames them when whole.

Each step can be repeated by another process, so a worker that dies in one loses nothing.
"""

import os
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from simreal_gen.core.storage.files import confirm_fence, partial_path, publish, sha256_of
from simreal_gen.datasets.shards.checksums import member_header
from simreal_gen.datasets.shards.manifest import ShardEntry
from simreal_gen.datasets.shards.table import END_OF_ARCHIVE


def pack_sample(key: str, members: Mapping[str, bytes]) -> bytes:
    """Return a sample's tar records, with members sorted and times and owners zero."""
    blocks = []
    for name in sorted(members):
        data = members[name]
        blocks += [
            member_header(f"{key}.{name}", data),
            data,
            bytes(-len(data) % tarfile.BLOCKSIZE),
        ]
    return b"".join(blocks)


def write_records(path: Path, offset: int, records: Iterable[bytes]) -> int:
    """Write packed samples into the partial file of shard `path`. Returns where they end."""
    confirm_fence(path)
    with open(partial_path(path), "r+b" if offset else "wb") as file:
        file.seek(offset)
        file.writelines(records)
        return file.tell()


def seal_shard(path: Path, offset: int, count: int) -> ShardEntry:
    """End the partial file at `offset` and sync it. `publish` then gives it its name."""
    with open(partial_path(path), "r+b") as file:
        file.seek(offset)
        file.write(END_OF_ARCHIVE)
        size_bytes = file.truncate()
        file.flush()
        os.fsync(file.fileno())
    sha256 = sha256_of(partial_path(path))
    return ShardEntry(name=path.name, count=count, size_bytes=size_bytes, sha256=sha256)


def write_shard(path: Path, samples: Mapping[str, Mapping[str, bytes]]) -> ShardEntry:
    """Write a whole shard from members by key, in one process."""
    end = write_records(path, 0, (pack_sample(*sample) for sample in samples.items()))
    entry = seal_shard(path, end, len(samples))
    publish(path)
    return entry
