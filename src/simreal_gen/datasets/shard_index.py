"""One split of a generated set, in an order that mixes shards and scenes."""

import hashlib
from typing import Literal

import numpy as np
from cachetools import LRUCache

from simreal_gen.core.arrays import Array
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.core.storage import AnyPath, locate
from simreal_gen.datasets.manifest import Manifest, ShardEntry, read_manifest
from simreal_gen.datasets.reader import Sample, ShardError, read_listed
from simreal_gen.datasets.split import HOLDOUT_EVERY, is_validation

Split = Literal["train", "validation", "all"]

# Samples are shuffled among this many shards at a time, so few tar indexes are held in memory.
_WINDOW_SHARDS = 16


class ShardIndex:
    """Samples are known by their number in the run. Making an index reads the manifest only."""

    followed: str | None = None  # for a set that is still growing, a hash of its recipe

    def __init__(self, folder: AnyPath, split: Split, holdout_every: int = HOLDOUT_EVERY) -> None:
        self.folder = locate(folder)
        self._load(read_manifest(folder), split, holdout_every)

    def _load(self, manifest: Manifest, split: Split, holdout_every: int) -> None:
        self.manifest = manifest
        self._entries = {entry.index: entry for entry in manifest.shards}
        self._opened: LRUCache[int, list[Sample]] = LRUCache(2 * _WINDOW_SHARDS)
        numbers = [np.zeros(0, np.int64)]
        for index, count in sorted(self._counts().items()):
            own = index * self.manifest.shard_size + np.arange(count)
            held_out = is_validation(own // self.manifest.views, holdout_every)
            numbers.append(own if split == "all" else own[held_out == (split == "validation")])
        self.numbers: Array = np.concatenate(numbers)

    def _counts(self) -> dict[int, int]:
        return {index: entry.count for index, entry in self._entries.items()}

    def _entry(self, index: int) -> ShardEntry:
        return self._entries[index]

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def identity(self) -> str:
        """A hash of the whole set's content."""
        hashes = (entry.sha256 for _, entry in sorted(self._entries.items()))
        return hashlib.sha256("".join(hashes).encode()).hexdigest()

    def sample(self, number: int) -> Sample:
        index, place = divmod(int(number), self.manifest.shard_size)
        if index not in self._opened:
            entry = self._entry(index)
            self._opened[index] = read_listed(self.folder, entry, self.manifest.shard_size)
        sample = self._opened[index][place]
        if sample.scene_id != number // self.manifest.views:
            raise ShardError(sample.shard, f"sample {sample.key} is not where the manifest says")
        return sample

    def head(self, count: int) -> Array:
        """The numbers of at most `count` first samples."""
        return self.numbers[:count]

    def finished(self) -> "ShardIndex":
        """The samples that can be read without waiting."""
        return self

    def spread(self, count: int) -> Array:
        """The numbers of at most `count` samples, evenly spaced."""
        return self.numbers[evenly_spaced(len(self), count)]

    def epoch(self, seed: int | None, epoch: int, rank: int = 0, ranks: int = 1) -> Array:
        """A rank's sample numbers for one epoch; in stored order if `seed` is None.

        Ranks share out samples, not shards, so their counts differ by one at most, however few
        shards there are.
        """
        if seed is None:
            return np.array_split(self.numbers, ranks)[rank]
        rng = np.random.default_rng([seed, epoch])
        shards = [rng.permutation(numbers) for numbers in self._by_shard(self.numbers)]
        mixed = np.concatenate([shards[index] for index in rng.permutation(len(shards))])
        own = np.array_split(mixed, ranks)[rank]
        windows = 1 + len(own) // (_WINDOW_SHARDS * self.manifest.shard_size)
        return np.concatenate([rng.permutation(part) for part in np.array_split(own, windows)])

    def _by_shard(self, numbers: Array) -> list[Array]:
        return np.split(numbers, 1 + np.flatnonzero(np.diff(numbers // self.manifest.shard_size)))
