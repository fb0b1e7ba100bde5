"""What a worker process does: make samples, and write them into shards."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2

from simreal_gen.assets.library import AssetIndex
from simreal_gen.augment.capture import warm_up
from simreal_gen.core.machine import keep_freed_memory
from simreal_gen.core.storage.files import partial_path, writing
from simreal_gen.datasets.shards.class_counts import count_shard
from simreal_gen.datasets.shards.manifest import ShardEntry
from simreal_gen.datasets.shards.reader import ShardError, read_shard
from simreal_gen.datasets.shards.writer import seal_shard, write_records
from simreal_gen.engine.config import RunConfig
from simreal_gen.engine.output.drafts import Draft, Upload
from simreal_gen.engine.samples import JobReport, SampleMaker
from simreal_gen.engine.workers.warm_up import prepare_node


class Worker:
    """One core's worth of work. Any job can be repeated on another worker."""

    def __init__(self) -> None:
        cv2.setNumThreads(0)
        keep_freed_memory()

    def pid(self) -> int:
        return os.getpid()

    def start(
        self, config: RunConfig, assets: AssetIndex, drafts: Path | None, run_token: str = ""
    ) -> None:
        """The driver has filled its machine's caches. On a cluster, a node's first worker does."""
        if run_token:
            prepare_node(config, assets, run_token)
        self.drafts = drafts
        self.maker = SampleMaker(config, assets)
        warm_up()

    def make(
        self, scene: int, views: Sequence[int], changes: Mapping[str, Any] | None = None
    ) -> tuple[JobReport, bytes]:
        self.maker.vary(changes or {})
        return self.maker.make(scene, views)

    def write(
        self, draft: Draft, offset: int, count: int, upload: Upload | None, *records: bytes
    ) -> ShardEntry | None:
        """Add records to a draft. A `count` other than 0 says that they are its last."""
        assert self.drafts is not None
        path = draft.path(self.drafts)
        with writing(path):
            # Not its parents, which are gone if the run has ended.
            path.parent.mkdir(exist_ok=True)
            end = write_records(path, offset, records)
            if not count:
                return None
            entry = seal_shard(path, end, count)
            with suppress(ShardError):  # Counts are only for the card, which reports the fault.
                entry = count_shard(entry, read_shard(partial_path(path)))
            if upload:
                upload.send(partial_path(path))
                partial_path(path).unlink()
            return entry

    def close(self) -> None:
        self.maker.close()
