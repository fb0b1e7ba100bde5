"""`ShardLoader`, which gives a generated set as batches to users' own training code."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import Field

from simreal_gen.augment.stage import import_albumentations
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.load import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import AnyPath, locate
from simreal_gen.datasets.loading.index import Following, Split, open_index
from simreal_gen.datasets.loading.targets import TargetKeys, read_item
from simreal_gen.datasets.loading.workers import map_in_workers, to_tensors
from simreal_gen.datasets.shards.format import HOLDOUT_EVERY

Target = dict[str, torch.Tensor]


class LoaderConfig(Following, TargetKeys):
    split: Split = Field("train", description="Which scenes to read.")
    holdout_every: int = Field(
        HOLDOUT_EVERY, ge=0, description="One scene in this many is held out."
    )
    batch_size: int = Field(8, ge=1, description="Images in a batch, on each rank.")
    shuffle: bool | None = Field(None, description="By default, all but `validation` is shuffled.")
    seed: int = Field(0, ge=0, description="Decides order, crops and transforms.")
    workers: int = Field(0, ge=0, description="Processes that decode, besides this one.")
    rank: int | None = Field(None, ge=0, description="By default, from torch.distributed.")
    world_size: int | None = Field(None, ge=1, description="By default, from torch.distributed.")


class ShardLoader:
    """Yields `(images, targets)` as torchvision's detectors take them.

    Each pass is the next epoch. `transform` is an albumentations transform that leaves pixels
    in place. `docs/loader.md` lists the other keys and the targets.
    """

    def __init__(self, data: AnyPath, transform: Any = None, **keys: Any) -> None:
        self._config = config = load_config(LoaderConfig, keys)
        self._transform = None if transform is None else _checked_transform(transform)
        self._rank, self._ranks = _rank_and_world_size(config)
        folder = locate(data).expanduser()
        self._index = open_index(folder, config.split, config.holdout_every, config.wait_s)
        self._epoch = 0
        self.classes = self._index.manifest.class_names
        for output in ("masks", "depth"):
            if getattr(config, output) and output not in self._index.manifest.outputs:
                raise SimrealError(
                    f"{data} has no {output}. Generate it with outputs=[rgb,depth,masks]."
                )
        if len(self._index) < self._ranks:
            raise SimrealError(
                f"{data} has {len(self._index)} images in split={config.split}, too few for "
                f"{self._ranks} rank(s). Generate more, or use split=all."
            )

    def __len__(self) -> int:
        """Return the batches in an epoch. All ranks have as many, or one would hang."""
        return -(-(len(self._index) // self._ranks) // self._config.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch, as when resuming."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[tuple[list[torch.Tensor], list[Target]]]:
        config, epoch = self._config, self._epoch
        self._epoch += 1
        shuffle = config.split != "validation" if config.shuffle is None else config.shuffle
        numbers = self._index.epoch(
            config.seed if shuffle else None, epoch, self._rank, self._ranks
        )
        make = partial(self._batch, numbers, epoch)
        return map(as_torch, map_in_workers(make, range(len(self)), config.workers))

    def _batch(self, numbers: Array, epoch: int, step: int) -> list[tuple[Array, dict[str, Any]]]:
        size = self._config.batch_size
        # A rank with one sample more than the others puts it into its last batch.
        stop = None if step == len(self) - 1 else (step + 1) * size
        return [self._item(int(number), epoch) for number in numbers[step * size : stop]]

    def _item(self, number: int, epoch: int) -> tuple[Array, dict[str, Any]]:
        rng = np.random.default_rng([self._config.seed, epoch, number])
        rgb, target = read_item(self._index.sample(number), self._config, rng)
        if self._transform is not None:
            self._transform.set_random_seed(int(rng.integers(2**32)))
            rgb = self._transform(image=rgb)["image"]
        return rgb, target | {"image_id": np.int64(number)}


def _rank_and_world_size(config: LoaderConfig) -> tuple[int, int]:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    if config.world_size is not None:
        rank, ranks = rank if config.world_size > 1 else 0, config.world_size
    rank = rank if config.rank is None else config.rank
    if rank >= ranks:
        raise SimrealError(f"rank={rank} needs a world_size above it, not {ranks}.")
    return rank, ranks


def _checked_transform(transform: Any) -> Any:
    """Wrap a transform in a Compose. Refuse one that moves pixels away from K and the poses."""
    library = import_albumentations()
    steps = list(transform) if isinstance(transform, list | tuple) else [transform]
    pending = list(steps)
    while pending:
        step = pending.pop()
        if isinstance(step, library.BaseCompose):
            pending += step.transforms
        elif isinstance(step, library.MotionBlur) and step.allow_shifted:
            raise SimrealError("transform: MotionBlur shifts images. Give it allow_shifted=False.")
        elif not isinstance(step, library.ImageOnlyTransform | library.NoOp):
            raise SimrealError(
                f"transform: {type(step).__name__} is not an image-only transform of "
                "albumentations, so labels, K and poses might no longer fit. Leave it out; "
                "crop=(width, height) crops with all of them."
            )
    return transform if isinstance(transform, library.Compose) else library.Compose(steps)


def as_torch(items: list[tuple[Array, dict[str, Any]]]) -> tuple[list[torch.Tensor], list[Target]]:
    """Convert images and their targets to a batch of tensors."""
    images = [torch.from_numpy(np.ascontiguousarray(rgb)).permute(2, 0, 1) for rgb, _ in items]
    # A transform such as Normalize has already chosen its own range.
    images = [image / 255 if image.dtype == torch.uint8 else image for image in images]
    return images, [to_tensors(target) for _, target in items]
