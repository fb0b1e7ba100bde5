"""Estimate a worker's memory, and how many workers fit on a machine."""

from simreal_gen.engine.config import RunConfig
from simreal_gen.generators.registry import chosen_backend
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer

# A worker peaks at 0.9 GB at 640 x 480 once its caches are full, and at 3.7 GB at 4000 x 3000.
WORKER_BYTES, PIXEL_BYTES = 10**9, 250
# For the driver and for Ray's own processes.
RESERVED_BYTES = 1.5e9


def image_pixels(config: RunConfig) -> int:
    """Return the pixels of an image, whose size may come from the keys or a calibration file."""
    lens = IntrinsicsDrawer(config.camera).nominal
    return lens.width * lens.height


def worker_memory_bytes(config: RunConfig) -> int:
    factor = chosen_backend(config).plugin.memory_factor
    return factor * (WORKER_BYTES + PIXEL_BYTES * image_pixels(config))


def default_workers(config: RunConfig, cores: int, memory_bytes: int) -> int:
    """Return one worker per core, or fewer if memory is short."""
    return max(1, min(cores, int((memory_bytes - RESERVED_BYTES) / worker_memory_bytes(config))))
