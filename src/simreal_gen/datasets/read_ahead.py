"""Members of a shard in a store: one request a sample, and fewer when samples are read in order."""

import threading
from typing import NamedTuple

from simreal_gen.core.storage import StorePath

_LARGEST_BLOCK_BYTES = 32 * 2**20
_PADDING_BYTES = 512


class _Block(NamedTuple):
    shard: StorePath
    start: int
    data: bytes


_latest = threading.local()


def read_part(shard: StorePath, start: int, stop: int, part: tuple[int, int]) -> bytes:
    """The bytes from `part[0]` to `part[1]`, of a sample that lies from `start` to `stop`."""
    block: _Block | None = getattr(_latest, "block", None)
    end = block.start + len(block.data) if block else 0
    if block is None or block.shard != shard or not block.start <= start <= end + _PADDING_BYTES:
        block = _Block(shard, start, shard.read_range(start, stop - start))
    elif stop > end:
        size = max(stop - start, min(4 * len(block.data), _LARGEST_BLOCK_BYTES))
        block = _Block(shard, start, shard.read_range(start, size))
    _latest.block = block
    return block.data[part[0] - block.start : part[1] - block.start]


def forget() -> None:
    """When a shard is opened, as it may have been replaced since."""
    _latest.block = None
