"""Checks that a member is intact without reading the rest of its shard.

Each tar header ends in 12 bytes that ustar leaves unused. They hold the member's CRC-32. Shards of
version 0.1.0 have none, so such a shard is hashed whole, once on each machine.
"""

import hashlib
import os
import tarfile
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import deflate

from simreal_gen.core.storage import Location
from simreal_gen.core.storage.cache import cache_lock, cache_root
from simreal_gen.core.storage.files import sha256_of

_SIZE, _HEADER_SUM, _CRC = slice(124, 135), slice(148, 156), slice(500, 512)


class ManifestHash(NamedTuple):
    """The hash that the manifest gives for a shard, and the version of its file when opened."""

    sha256: str
    file_version: str


def member_header(name: str, data: bytes) -> bytes:
    """Return a ustar header with the data's CRC, and with time and owner zero."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    header = bytearray(info.tobuf(tarfile.USTAR_FORMAT))
    header[_CRC], header[_HEADER_SUM] = _crc(data), b" " * 8
    header[_HEADER_SUM] = b"%06o\0 " % sum(header)
    return bytes(header)


def is_header_of(header: bytes, name: str, size_bytes: int) -> bool:
    return header.startswith(f"{name}\0".encode()) and header[_SIZE] == b"%011o" % size_bytes


def has_crc(header: bytes) -> bool:
    return any(header[_CRC])


def matches_crc(header: bytes, data: bytes) -> bool:
    return header[_CRC] == _crc(data)


def _crc(data: bytes) -> bytes:
    return b"crc %08x" % deflate.crc32(data)


@lru_cache(maxsize=4096)
def matches_manifest(shard: Location, expected: ManifestHash) -> bool:
    """Return whether the shard has the manifest's hash. The cache remembers a match."""
    stamp = (
        cache_root()
        / "whole-shards"
        / hashlib.sha256(repr(tuple(expected)).encode()).hexdigest()[:32]
    )
    # All loader processes want the same shard at the same time.
    with cache_lock(stamp.with_suffix(".lock")):
        if os.path.exists(stamp):
            return True
        if sha256_of(shard) != expected.sha256:
            return False
        with suppress(OSError):
            stamp.touch()
    return True
