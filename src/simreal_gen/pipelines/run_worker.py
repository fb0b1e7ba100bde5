"""What a worker process does: make samples, and write them into shards."""

import os
from collections.abc import Sequence
from pathlib import Path

import cv2

from simreal_gen.assets.library import AssetIndex
from simreal_gen.augment.capture import warm_up
from simreal_gen.core.files import writing
from simreal_gen.core.machine import keep_freed_memory
from simreal_gen.datasets.manifest import ShardEntry
from simreal_gen.datasets.writer import seal_shard, write_records
from simreal_gen.pipelines.run_config import RunConfig
from simreal_gen.pipelines.run_samples import JobReport, SampleMaker


class Worker:
    """One core's worth of work. Any call can be repeated on another worker."""

    def __init__(self) -> None:
        cv2.setNumThreads(0)
        keep_freed_memory()

    def pid(self) -> int:
        return os.getpid()

    def start(self, config: RunConfig, assets: AssetIndex) -> None:
        """Called once the driver has filled the caches, so that no two workers compile alike."""
        self.maker = SampleMaker(config, assets)
        warm_up()

    def make(self, scene: int, views: Sequence[int]) -> tuple[JobReport, bytes]:
        return self.maker.make(scene, views)

    def write(self, path: Path, offset: int, count: int, *records: bytes) -> ShardEntry | None:
        """Add records to a shard. A `count` other than 0 says that they are its last."""
        with writing(path):
            end = write_records(path, offset, records)
            return seal_shard(path, end, count) if count else None

    def close(self) -> None:
        self.maker.close()
