"""Checks `render.device=cuda` against the CPU, then times generation and training on the GPU.

    SIMREAL_DATA=DIR python benchmarks/gpu.py [--steps STEP,STEP] [--json FILE] [key=value ...]

The workload is `run`'s defaults on bins of 20 to 30 T-LESS parts. Further keys go to `run`.

- doctor: the conformance suite.
- agreement: ids and finished images against the CPU's, and whether the GPU repeats its bytes.
- profile: one worker's time on the host by stage, and on the GPU by kernel.
- rates: real runs from physics to tar, on the host's cores alone and with the GPU.
- training: crops a second, from shards to the optimizer's step.
- sharing: runs with other numbers of workers.
- mps: a run under a private Multi-Process Service, where that is installed.
- registers: the slowest kernels with other limits on a thread's registers.

Each step has a process of its own, so a fault in one leaves the others. The exit status is 1 if a
step fails or a target is missed. `--device cpu` puts the CPU in the GPU's place, to try the script.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np
import psutil
from common import machine, real_data, table, write_results

import simreal_gen
from simreal_gen import SimrealError
from simreal_gen.assets.library import AssetLibrary, prepare_assets
from simreal_gen.augment.sensor.isp import develop
from simreal_gen.cli.main import parse_keys
from simreal_gen.core.machine import SINGLE_THREADED, keep_freed_memory, usable_cores
from simreal_gen.datasets.shards.reader import unpack_samples
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.engine.workers.warm_up import compile_kernels
from simreal_gen.generators import backend
from simreal_gen.generators.frames import FrameMaker
from simreal_gen.generators.registry import chosen_backend
from simreal_gen.randomizers.compose import SceneDrawer

MPS = "nvidia-cuda-mps-control"
REGISTER_LIMITS = (64, 128, 255)
SAME_DB = 99  # stands for identical images
WARM_UP_STEPS = 40  # a loader starts with batches that it has made in advance


class Figure(NamedTuple):
    """A measurement with a target, which it must reach or, as a `limit`, stay under."""

    name: str
    value: float
    target: float
    limit: bool = False

    @property
    def met(self):
        return bool(self.value < self.target if self.limit else self.value >= self.target)

    @property
    def row(self):
        target = f"{'under' if self.limit else 'at least'} {self.target:g}"
        return self.name, f"{self.value:.4g}", target, "met" if self.met else "MISSED"


def workload_keys(given):
    keys = {"scene": "bin_pick", "n": 1, "layout.count": "uniform(20, 30)", "unit": "mm"}
    return keys | {"objects": given.get("objects") or str(real_data("tless"))} | given


def config_on(device, options, **keys):
    return load_run_config(options.keys | {"render.device": device} | keys)


def prepare(options, what):
    """Fill the caches with the assets, or with the kernels of a device."""
    if what == "assets":
        config = config_on("cpu", options)
        SceneDrawer(config, AssetLibrary(prepare_assets(config))).prepare()
    else:
        compile_kernels(config_on(what, options))


def doctor(options):
    result = simreal_gen.doctor(render={"device": options.device})
    print(result)
    return [
        Figure("Checks of doctor that fail", sum(not o.passed for o in result.outcomes), 1, True)
    ], {}


def psnr_db(first, second):
    return min(cv2.PSNR(first, second), SAME_DB)


def agreement(options):
    configs = [config_on(name, options, image_format="png") for name in ("cpu", options.device)]
    makers = [SampleMaker(config, prepare_assets(config)) for config in configs]
    renderers = [FrameMaker(chosen_backend(config)) for config in configs]
    views, rows, changed = range(configs[0].views), [], 0
    for index in range(options.scenes):
        scene = makers[0].draw(index)[0]
        frames = zip(*(each.frames(scene, views) for each in renderers), strict=True)
        samples = [unpack_samples(maker.make(index, views)[1]) for maker in makers]
        for (cpu, gpu), stored, ours in zip(frames, *samples, strict=True):
            depths = [sample.depth().astype(np.float64) for sample in (stored, ours)]
            rows.append(
                (
                    100 * np.mean(cpu.labels.ids != gpu.labels.ids),
                    psnr_db(stored.rgb(), ours.rgb()),
                    psnr_db(develop(cpu.radiance), develop(gpu.radiance)),
                    100 * np.mean(np.abs(depths[0] - depths[1]) > 0.01 * depths[0]),
                )
            )
        # One view alone, so that it also follows other work than it did.
        changed += unpack_samples(makers[1].make(index, views[-1:])[1])[0].members != ours.members
    names = "Ids that differ, %", "Image, dB", "Before the sensor, dB", "Depth off by 1 %, %"
    columns = dict(zip(names, np.array(rows).T, strict=True))
    spans = [(k, *(f"{x:.4g}" for x in np.quantile(v, (0, 0.5, 1)))) for k, v in columns.items()]
    print(table((f"{len(rows)} views", "Least", "Median", "Most"), spans))
    return [
        Figure("Ids that differ in the worst view, %", columns[names[0]].max(), 0.05, True),
        Figure("PSNR of the worst image, dB", columns[names[1]].min(), 40),
        Figure("Samples with other bytes when made again", changed, 1, True),
    ], {name: column.tolist() for name, column in columns.items()}


def profile(options):
    """Time one worker that has the GPU to itself, on scenes whose assets it has loaded."""
    cv2.setNumThreads(0)
    keep_freed_memory()
    config = config_on(options.device, options)
    maker = SampleMaker(config, prepare_assets(config))
    device, images = maker.device, options.scenes * config.views

    def counters():
        counts = (device.launches, device.waits) if device.is_gpu else (0, 0)
        return np.array([1000 * time.process_time(), 1000 * time.perf_counter(), *counts])

    make_scenes(maker, options, config.views)
    maker.stopwatch.seconds.clear()
    before = counters()
    make_scenes(maker, options, config.views)
    host_ms, wall_ms, launches, waits = (counters() - before) / images
    stages = {name: 1000 * s / images for name, s in maker.stopwatch.seconds.items()}
    stages["other"] = host_ms - sum(stages.values())
    print(shares("Host, by stage", stages))
    print(
        f"{usable_cores()} cores could feed {usable_cores() * 1000 / host_ms:.0f} images a second."
    )
    found = {"host_ms": stages, "wall_ms": wall_ms, "launches": launches, "waits": waits}
    if device.is_gpu:
        found["gpu_ms"] = kernels = kernel_ms(maker, options, config.views)
        found["gpu_bytes"] = device.bytes_held
        print(shares("GPU, by kernel", kernels))
        print(
            f"With no two kernels at once, it could do {1000 / sum(kernels.values()):.0f} images a "
            f"second.\nAn image takes {wall_ms:.1f} ms on the clock, {launches:.1f} launches and "
            f"{waits:.2f} waits. The worker holds {device.bytes_held / 2**30:.2f} GB of the GPU."
        )
    return [], found


def registers(options):
    """Time the kernels with other limits on a thread's registers than `open_gpu`'s."""
    if options.device != "cuda":
        print("Only a GPU has such a limit.")
        return [], {}
    config, found = config_on("cuda", options), {}
    for limit in REGISTER_LIMITS:
        backend._gpu.cache_clear()
        with mock.patch.object(backend, "open_gpu", partial(backend.open_gpu, max_registers=limit)):
            maker = SampleMaker(config, prepare_assets(config))
        make_scenes(maker, options, config.views)
        found[limit] = kernel_ms(maker, options, config.views)
    first = found[REGISTER_LIMITS[0]]
    slowest = sorted(first, key=first.get, reverse=True)[:8]
    rows = [(name, *(f"{each[name]:.3f}" for each in found.values())) for name in slowest]
    rows.append(("all", *(f"{sum(each.values()):.3f}" for each in found.values())))
    print(table(("ms an image, by registers", *found), rows))
    return [], found


def make_scenes(maker, options, views):
    for scene in range(options.scenes):
        maker.make(scene, range(views))


def kernel_ms(maker, options, views):
    """Return the GPU's milliseconds an image, by kernel. A short one's is mostly its launch."""
    with maker.device.profile() as seconds:
        make_scenes(maker, options, views)
    return {name: 1000 * s / (options.scenes * views) for name, s in seconds.items()}


def shares(title, times_ms):
    total = sum(times_ms.values())
    ranked = [*sorted(times_ms.items(), key=lambda item: -item[1]), ("all", total)]
    rows = [(name, f"{ms:.3f}", f"{ms / total:.0%}") for name, ms in ranked]
    return table((title, "ms an image", "Share"), rows)


def steady_run(options, name, device, environment=None, **keys):
    """Run the real command, and time it from its first shard to the last within `--seconds`."""
    out = options.folder / name
    keys = options.keys | {"render.device": device, "n": 10**7, "out": out} | keys
    command = [sys.executable, "-m", "simreal_gen", "run", *(f"{k}={v}" for k, v in keys.items())]
    started_at, times, loads = time.time(), [], []
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            while len(times) < 3 or times[-1] - times[0] < options.seconds:
                if process.poll() is not None or time.time() > started_at + options.patience:
                    log.seek(0)
                    raise SimrealError(f"{name} made {len(times)} shards:\n{log.read()[-2000:]}")
                load = psutil.cpu_percent(0.5), gpu_load() if device == "cuda" else 0
                loads += [load] if times else []
                times = sorted(shard.stat().st_mtime for shard in out.glob("shard-*.tar"))
        finally:
            process.terminate()
    rate = (len(times) - 1) * load_run_config(keys).shard_size / (times[-1] - times[0])
    cores, gpu = np.mean(loads or [load], axis=0)
    print(
        f"{name}: {rate:.1f} images a second, with the cores {cores:.0f} % and the GPU {gpu:.0f} % "
        f"busy. The first shard took {times[0] - started_at:.0f} s."
    )
    return rate


def gpu_load():
    """Return the percentage of time in which a kernel ran, as the mean over the GPUs."""
    if not shutil.which("nvidia-smi"):
        return np.nan
    query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    words = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return np.mean([int(word) for word in words if word.isdigit()] or np.nan)


def rates(options):
    cores = steady_run(options, "cores alone", "cpu")
    device = steady_run(options, "with the device", options.device)
    return [
        Figure("Images a second", device, 400),
        Figure("Times the cores alone", device / cores, 4),
    ], {"cores": cores, "device": device}


def sharing(options):
    found = {}
    for per_core in (1, 2):
        name, workers = f"{per_core} to a core", per_core * usable_cores()
        found[name] = steady_run(options, name, options.device, workers=workers)
        shutil.rmtree(options.folder / name)
    return [], found


def mps(options):
    if options.device != "cuda" or not shutil.which(MPS):
        print(f"Not measured: it needs a GPU and {MPS}.")
        return [], {}
    with private_mps(options.folder / "mps") as environment:
        rate = steady_run(options, "under MPS", "cuda", environment)
        servers = tell_mps("get_server_list", environment).split()
    if not any(map(str.isdigit, servers)):
        raise SimrealError("no MPS server has started, so that run took turns as usual.")
    return [], {"device": rate}


@contextmanager
def private_mps(folder):
    """Start an MPS daemon that only processes with the yielded environment find."""
    folder.mkdir()
    names = "CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY"
    environment = os.environ | dict.fromkeys(names, str(folder))
    subprocess.run([MPS, "-d"], env=environment, check=True, timeout=30)
    try:
        # The daemon has renumbered the GPUs that it was given.
        yield {k: v for k, v in environment.items() if k != "CUDA_VISIBLE_DEVICES"}
    finally:
        tell_mps("quit -t 10", environment)


def tell_mps(command, environment):
    options = {"env": environment, "capture_output": True, "text": True, "timeout": 30}
    return subprocess.run([MPS], input=f"{command}\n", **options).stdout


def training(options):
    """Time the real `train` with its defaults. Weights start random, so that none are fetched."""
    import timm
    import torch

    from simreal_gen.training import fit

    data, create_model, times = options.folder / "cores alone", timm.create_model, []
    if not data.exists():
        steady_run(options, data.name, "cpu")

    class Timed(fit.TrainingProgress):
        def record(self, step, losses):
            super().record(step, losses)
            is_over = len(times) > 1 and time.perf_counter() > times[0] + options.seconds
            if options.device == "cuda" and (step == WARM_UP_STEPS or is_over):
                torch.cuda.synchronize()
            if step >= WARM_UP_STEPS:
                times.append(time.perf_counter())
            if is_over:
                raise Finished(self._crops * (len(times) - 1) / (times[-1] - times[0]))

    def untrained(*arguments, **keys):
        return create_model(*arguments, **keys | {"pretrained": False})

    keys = {"data": data, "out": options.folder / "model", "device": options.device}
    with (
        mock.patch.object(fit, "TrainingProgress", Timed),
        mock.patch("timm.create_model", untrained),
    ):
        try:
            simreal_gen.train(**keys | options.train)
        except Finished as finished:
            return [Figure("Training crops a second", finished.args[0], 1500)], {}
    raise SimrealError("training ended before it was timed. Raise train.steps.")


class Finished(Exception):
    """Ends a training, with its crops a second."""


STEPS = {
    f.__name__: f for f in (doctor, agreement, profile, rates, training, sharing, mps, registers)
}


def in_new_processes(function, *calls, environment=SINGLE_THREADED):
    """Call a function once for each tuple of arguments, all at once. Returns their results."""
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(len(calls), context) as pool:
        return [call.result() for call in [pool.submit(function, *each) for each in calls]]


def failure(name, error):
    """Print why a step has failed, and return its row."""
    print(error if isinstance(error, SimrealError) else traceback.format_exc())
    return name, "", "", "FAILED"


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--device", choices=("cuda", "cpu"), default="cuda")
    add("--steps", type=lambda text: text.split(","), default=list(STEPS), help="default: all")
    add("--scenes", type=int, default=3, help="to compare, and to profile")
    add("--seconds", type=float, default=12, help="of each timed run, and of training")
    add("--patience", type=float, default=150, help="seconds after which a run has failed")
    add("--json", type=Path, help="also write the results here, after each step")
    add("keys", nargs="*", metavar="key=value", help="of run, or of train after `train.`")
    options = parser.parse_intermixed_args()
    if unknown := set(options.steps) - STEPS.keys():
        parser.error(f"--steps takes {','.join(STEPS)}, not {','.join(unknown)}")
    if options.scenes < 1:
        parser.error("--scenes needs to be 1 or more")
    given = parse_keys(options.keys)
    of_train = [key for key in given if key.startswith("train.")]
    options.train = {key.removeprefix("train."): given.pop(key) for key in of_train}
    options.keys = workload_keys(given)
    return options


def main():
    options = parse_options()
    os.environ["PYTHONUNBUFFERED"] = "1"
    sys.stdout.reconfigure(line_buffering=True)
    gpus = [gpu._asdict() for gpu in backend.find_gpus()] if options.device == "cuda" else []
    results = {"machine": machine() | {"gpus": gpus}, "keys": options.keys}
    print(json.dumps(results))
    started, figures, failed = time.monotonic(), [], []
    try:
        caches = dict.fromkeys(["assets", "cpu", options.device])
        in_new_processes(prepare, *((options, what) for what in caches))
    except Exception as error:
        failed.append(failure("preparing", error))
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        for name in options.steps:
            print(f"\n## {name}, after {time.monotonic() - started:.0f} s\n")
            threads = {} if name == "training" else SINGLE_THREADED
            try:
                [(found, details)] = in_new_processes(STEPS[name], (options,), environment=threads)
                figures += found
                results[name] = details
            except Exception as error:
                failed.append(failure(name, error))
            rows = [figure.row for figure in figures] + failed
            if options.json:
                write_results(options.json, results | {"figures": rows})
    where = gpus[0]["name"] if gpus else "the CPU in the GPU's place"
    print(f"\n{table((f'On {where}', 'Measured', 'Target', ''), rows)}")
    return bool(failed) or not all(figure.met for figure in figures)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SimrealError as error:
        sys.exit(f"gpu.py: {error}")
