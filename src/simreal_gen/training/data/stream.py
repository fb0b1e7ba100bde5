"""The endless stream of training batches. Batch i depends on the seed, the data and i alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.datasets.loading.targets import BoxKind, read_ids, read_instances
from simreal_gen.datasets.loading.workers import map_in_workers
from simreal_gen.training.data.crops import Crop, Cropper, Example
from simreal_gen.training.models.detector import Batch

_CROPS_PER_IMAGE = 4  # decoding an image costs more than cutting a crop from it
_GROUPS_MIXED = 8


class ShardExamples:
    """One rank's images, epoch after epoch, by their position in that endless sequence."""

    def __init__(
        self, index: ShardIndex, boxes: BoxKind, seed: int, rank: int = 0, ranks: int = 1
    ) -> None:
        self._index, self._boxes, self._seed, self._place = index, boxes, seed, (rank, ranks)
        self._obj_ids = sorted(index.manifest.class_names)
        self._epoch, self._order = 0, index.epoch(seed, 0, rank, ranks)

    def __call__(self, position: int) -> Example:
        epoch, place = divmod(position, len(self._order))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._index.epoch(self._seed, epoch, *self._place)
        sample = self._index.sample(self._order[place])
        rgb, instances = sample.rgb(), read_instances(sample, self._boxes)
        labels = np.searchsorted(self._obj_ids, instances.obj_ids)
        ids = read_ids(sample, *rgb.shape[:2])
        return Example(rgb, ids, instances.boxes, labels, instances.visib_fract)


@dataclass(frozen=True)
class BatchStream:
    """Makes batches of crops, cutting several batches from each group of decoded images.

    The batches of several groups are interleaved, so that a batch never holds two crops of one
    decoded image, and an image comes back only some steps later.
    """

    examples: Callable[[int], Example]
    cropper: Cropper
    collate: Callable[[Sequence[Crop]], Batch]
    batch_size: int
    seed: tuple[int, ...]

    def batches(self, start: int, stop: int, workers: int = 0) -> Iterator[Batch]:
        """Yield the batches of the steps in `range(start, stop)`."""
        block = _GROUPS_MIXED * _CROPS_PER_IMAGE
        first = start // block
        numbers = range(first * _GROUPS_MIXED, -(-stop // block) * _GROUPS_MIXED)
        groups = map_in_workers(self._group, numbers, workers, ahead=_GROUPS_MIXED)
        buffer: dict[int, list[Batch]] = {}
        for step in range(first * block, stop):
            turn, slot = divmod(step % block, _GROUPS_MIXED)
            if turn == 0:
                buffer[slot] = next(groups)
            if step >= start:
                yield buffer[slot][turn]

    def _group(self, number: int) -> list[Batch]:
        crops = []
        for position in range(number * self.batch_size, (number + 1) * self.batch_size):
            example, rng = self.examples(position), np.random.default_rng([*self.seed, position])
            crops.append([self.cropper(example, rng) for _ in range(_CROPS_PER_IMAGE)])
        return [self.collate(batch) for batch in zip(*crops, strict=True)]
