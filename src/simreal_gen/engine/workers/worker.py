"""The worker process, which makes samples and writes shards, and the memory that it needs."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2

from simreal_gen.assets.library import AssetIndex
from simreal_gen.augment.capture import warm_up
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import keep_freed_memory
from simreal_gen.core.storage.files import partial_path, writing
from simreal_gen.datasets.shards.class_counts import count_shard
from simreal_gen.datasets.shards.manifest import ShardEntry
from simreal_gen.datasets.shards.reader import ShardError, read_shard
from simreal_gen.datasets.shards.writer import seal_shard, write_records
from simreal_gen.engine.cameras import camera_hashes, depth_camera_hashes, depth_cameras
from simreal_gen.engine.config import RunConfig
from simreal_gen.engine.output.staging import TempShard, Upload
from simreal_gen.engine.samples import JobReport, SampleMaker
from simreal_gen.engine.workers.warm_up import prepare_node
from simreal_gen.generators.registry import chosen_backend
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer

# A worker peaks at 0.9 GB at 640 x 480 once its caches are full, and at 3.7 GB at 4000 x 3000.
WORKER_BYTES, PIXEL_BYTES = 10**9, 250
# For the driver and for Ray's own processes.
RESERVED_BYTES = 1.5e9


class Worker:
    """A Ray actor that uses one core. Any of its jobs can be repeated on another worker."""

    def __init__(self) -> None:
        cv2.setNumThreads(0)
        keep_freed_memory()

    def pid(self) -> int:
        return os.getpid()

    def start(
        self, config: RunConfig, assets: AssetIndex, staging: Path | None, run_token: str = ""
    ) -> None:
        """Load the assets and the kernels. On a cluster, with `run_token`, fill the cache first."""
        if run_token:
            prepare_node(config, assets, run_token)
        self.staging = staging
        self.maker, self._config, self._hashes = SampleMaker(config, assets), config, assets.hashes
        self._require_unchanged(camera_hashes(config))
        warm_up(self.maker.device)

    def make(
        self, scene: int, views: Sequence[int], changes: Mapping[str, Any] | None = None
    ) -> tuple[JobReport, bytes]:
        self.maker.vary(changes or {})
        made = self.maker.make(scene, views)
        self._require_unchanged(depth_camera_hashes(self._config))  # Each view reads those files.
        return made

    def _require_unchanged(self, hashes: Mapping[str, str]) -> None:
        if changed := [key for key, digest in hashes.items() if self._hashes[key] != digest]:
            raise SimrealError(
                f"The file of {changed[0]} has changed since the run began. Restore it and run "
                "the same command again, or choose another out=."
            )

    def write(
        self, temp: TempShard, offset: int, count: int, upload: Upload | None, *records: bytes
    ) -> ShardEntry | None:
        """Append records to a temporary shard. A nonzero `count` finishes the shard."""
        assert self.staging is not None
        path = temp.path(self.staging)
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


def image_pixels(config: RunConfig) -> int:
    """Return the pixels of the largest image, by the keys or a calibration file."""
    lenses = [IntrinsicsDrawer(camera).nominal for camera in config.rig.values()]
    lenses += [lens for _, _, lens in depth_cameras(config)]
    return max(lens.width * lens.height for lens in lenses)


def worker_memory_bytes(config: RunConfig) -> int:
    factor = chosen_backend(config).plugin.memory_factor
    return factor * (WORKER_BYTES + PIXEL_BYTES * image_pixels(config))


def default_workers(config: RunConfig, cores: int, memory_bytes: int) -> int:
    """Return one worker per core, or fewer if memory is short."""
    return max(1, min(cores, int((memory_bytes - RESERVED_BYTES) / worker_memory_bytes(config))))
