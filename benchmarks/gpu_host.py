"""What an image costs the host's cores with `render.device=cuda`. It needs no GPU.

    SIMREAL_DATA=DIR python benchmarks/gpu_host.py [--scenes 12] [key=value ...]

The workload is `gpu.py`'s. The scenes are made twice over a stand-in for the driver: first with the
CPU running the kernels, while all that is copied back is recorded, and then with kernels that do
nothing and those recordings. The second pass is timed, and must give the same bytes. That leaves
out the time inside a real driver, and the writing of shards.
"""

import os

from simreal_gen.core.machine import SINGLE_THREADED, keep_freed_memory

# As on a worker. Libraries read these when they load.
os.environ.update(SINGLE_THREADED)

import argparse
import ctypes
import multiprocessing
import sys
import time
from collections import deque
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from gpu import shares, workload_keys

from simreal_gen.assets.library import prepare_assets
from simreal_gen.cli.main import parse_keys
from simreal_gen.core.kernels.cuda import driver, launch
from simreal_gen.core.kernels.cuda.gpu import Gpu
from simreal_gen.core.kernels.cuda.memory import GpuArray
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.samples import SampleMaker

sys.path.append(str(Path(__file__).parents[1]))
from tests.core.kernels.emulator.fake_driver import FakeDriver, Status


class RecordingDriver(FakeDriver):
    """Copies at once and launches nothing. When it replays, only copies to the host are made."""

    def __init__(self):
        super().__init__()
        self.replays, self.tape = False, deque()

    def _enqueue(self, work):
        if not self.replays:
            work()
        return (Status.CUDA_SUCCESS,)

    def _skip(self, *_):
        return Status.CUDA_SUCCESS, None

    cuEventRecord = cuModuleLoadData = cuLaunchKernel = _skip

    def cuMemcpyDtoHAsync(self, out, source, size, stream):
        if self.replays:
            recorded = self.tape.popleft()
            assert len(recorded) == size
        else:
            self.tape.append(recorded := ctypes.string_at(source, size))
        ctypes.memmove(out, recorded, size)
        return self._skip()


def on_host(value):
    """Return a kernel's argument with NumPy's views of the stand-in's arrays."""
    if isinstance(value, GpuArray):
        memory = (ctypes.c_char * value.nbytes).from_address(value.address)
        return np.frombuffer(memory, value.dtype).reshape(value.shape)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(on_host, value))
    return value


def launch_on_cpu_too(gpu, kernel, *arguments, launch=Gpu.launch):
    launch(gpu, kernel, *arguments)
    kernel(*on_host(arguments))


def measure(config, scenes, stand_in):
    maker, images = SampleMaker(config, prepare_assets(config)), scenes * config.views

    def make(indices):
        return [maker.make(index, range(config.views))[1] for index in indices]

    with mock.patch.object(Gpu, "launch", launch_on_cpu_too):
        make(range(scenes, 2 * scenes))  # loads the assets and the kernels
        stand_in.tape.clear()
        # A forked process records, so that the scenes are still new to this one's caches.
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        context.Process(target=lambda: theirs.send((make(range(scenes)), stand_in.tape))).start()
        theirs.close()
        recorded, stand_in.tape = ours.recv()
    stand_in.replays, copied = True, sum(map(len, stand_in.tape))
    maker.stopwatch.seconds.clear()
    start, launches = time.process_time(), maker.device.launches
    replayed = make(range(scenes))
    total_s = time.process_time() - start
    assert replayed == recorded
    seconds = maker.stopwatch.seconds | {"other": total_s - sum(maker.stopwatch.seconds.values())}
    print(shares("Host, by stage", {name: 1000 * s / images for name, s in seconds.items()}))
    print(
        f"An image takes {(maker.device.launches - launches) / images:.0f} launches, and "
        f"{copied / images / 1e6:.1f} MB come back. The worker holds "
        f"{maker.device.bytes_held / 2**30:.2f} GB of the GPU. A core could feed "
        f"{images / total_s:.0f} images a second."
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scenes", type=int, default=12)
    parser.add_argument("keys", nargs="*", metavar="key=value", help="of run")
    options, stand_in = parser.parse_intermixed_args(), RecordingDriver()
    config = load_run_config(workload_keys(parse_keys(options.keys)) | {"render.device": "cuda"})
    cv2.setNumThreads(0)
    keep_freed_memory()
    with (
        mock.patch.object(driver, "api", lambda: stand_in),
        mock.patch.object(launch, "cached_ptx", lambda *_: b""),
    ):
        measure(config, options.scenes, stand_in)


if __name__ == "__main__":
    main()
