"""Samples from shards, in order or by offset. A shard that is cut short is an error."""

import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import AnyPath, Location, StorePath, locate, read_range
from simreal_gen.datasets import read_ahead
from simreal_gen.datasets.format import parse_key
from simreal_gen.datasets.images import decode_depth, decode_rgb
from simreal_gen.datasets.manifest import read_manifest
from simreal_gen.datasets.rle import decode_rle
from simreal_gen.datasets.shard_table import read_table


class ShardError(SimrealError):
    """A shard is missing or damaged."""

    def __init__(self, path: Location | str, cause: str = "") -> None:
        # Loader processes rebuild an exception from its message alone.
        fix = "Run the command that made the set again, which rebuilds it."
        super().__init__(f"{path}: {cause}. {fix}" if cause else path)
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Sample:
    """Where a sample lies in its shard. Small and picklable; members are read on demand."""

    shard: Location
    key: str
    spans: dict[str, tuple[int, int]]  # offset and size by member name, such as "rgb.jpg"

    @property
    def scene_id(self) -> int:
        return parse_key(self.key)[0]

    @property
    def view(self) -> int:
        return parse_key(self.key)[1]

    def read(self, member: str) -> bytes:
        if member not in self.spans:
            raise ShardError(self.shard, f"sample {self.key} has no {member}")
        try:
            if isinstance(self.shard, StorePath):
                return self._fetch(self.shard, member)
            return read_range(self.shard, *self.spans[member])
        except OSError as error:
            raise ShardError(self.shard, f"cannot be read ({error.strerror})") from None

    def _fetch(self, shard: StorePath, member: str) -> bytes:
        """With its tar header, which shows whether the stored table fits the shard."""
        header, (offset, size) = tarfile.BLOCKSIZE, self.spans[member]
        start, stop = min(self.spans.values())[0] - header, sum(max(self.spans.values()))
        data = read_ahead.read_part(shard, start, stop, (offset - header, offset + size))
        if len(data) != header + size or not data.startswith(f"{self.key}.{member}\0".encode()):
            cause = f"{self.key}.{member} is not where index/ says (that folder may be removed)"
            raise ShardError(shard, cause)
        return data[header:]

    def json(self, name: str) -> Any:
        """A JSON member, named without its extension: `camera`, `gt`, `gt_info`, ..."""
        return self._decoded(f"{name}.json", orjson.loads)

    def rgb(self) -> Array:
        """uint8 (H, W, 3)."""
        return self._decoded("rgb.png" if "rgb.png" in self.spans else "rgb.jpg", decode_rgb)

    def depth(self) -> Array | None:
        """uint16 (H, W), which times `depth_scale` is mm. None if the set has no depth."""
        return self._decoded("depth.png", decode_depth) if "depth.png" in self.spans else None

    def masks(self, name: str = "mask_visib") -> list[Array] | None:
        """bool (H, W) per instance: visible, or amodal for "mask". None if the set has none."""
        if f"{name}.json" not in self.spans:
            return None
        return self._decoded(
            f"{name}.json", lambda data: [decode_rle(rle) for rle in orjson.loads(data).values()]
        )

    def _decoded(self, member: str, decode: Callable[[bytes], Any]) -> Any:
        try:
            return decode(self.read(member))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ShardError(self.shard, f"{self.key}.{member} is damaged ({error})") from None


def read_shard(path: AnyPath, count: int | None = None) -> list[Sample]:
    """Index a shard, in a folder or a store. `count` is what the manifest promises."""
    path = locate(path)
    read_ahead.forget()
    try:
        spans = read_table(path)
    except FileNotFoundError:
        raise ShardError(path, "missing") from None
    except OSError as error:
        raise ShardError(path, f"cannot be read ({error.strerror})") from None
    except (tarfile.TarError, ValueError) as error:
        raise ShardError(path, f"truncated or damaged ({error})") from None
    if count is not None and len(spans) != count:
        raise ShardError(path, f"holds {len(spans)} samples, not {count}")
    return [Sample(path, key, members) for key, members in spans.items()]


def read_samples(folder: AnyPath) -> Iterator[Sample]:
    """Every sample of the shards that the manifest lists, in order."""
    for entry in read_manifest(folder).shards:
        yield from read_shard(locate(folder) / entry.name, entry.count)
