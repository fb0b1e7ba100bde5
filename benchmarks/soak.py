"""A long real run, to see that neither memory nor time grows; and two workers against one.

    python benchmarks/soak.py [soak] [scaling] [--images 20000] [key=value ...]

`soak` makes default images in one `run`, and compares its last tenth with its second. `scaling`
makes the same images with one worker and with two, and times them after the first shard. Both end
with projections for a million images. Further keys go to `run`. Nothing else should be running.

A shared machine's speed drifts. So the soak also times a yardstick, a fixed piece of work in this
process, all along. If an image's time rises with the yardstick's, the machine has slowed down; if
it rises in yardsticks, the run has.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from common import machine, table, write_results

from simreal_gen.core.phrases import format_duration, format_size
from simreal_gen.datasets.shards.manifest import read_manifest

MOST_GROWTH, LEAST_SPEED_UP = 0.10, 1.8
LOOK_EVERY_S = 0.05
SCALING_SHARD_SIZE = 32
YARDSTICK_SHARE = 0.01  # of a core
# The soak's figures: each one's title, scale and digits in the table.
COLUMNS = {
    "wall_s_an_image": ("Wall ms", 1000, 1),
    "cpu_s_an_image": ("CPU ms", 1000, 1),
    "worker_mb": ("Worker MB", 1, 1),
    "driver_mb": ("Driver MB", 1, 1),
    "yardstick_s": ("Yardstick ms", 1000, 2),
    "wall_yardsticks_an_image": ("Wall / yardstick", 1, 2),
    "cpu_yardsticks_an_image": ("CPU / yardstick", 1, 2),
}


class Yardstick:
    """The same work each round, of a renderer's kinds: scattered reads, arithmetic, image passes.

    It uses none of the product's code, allocates nothing, and is timed by its thread's CPU time.
    """

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self._table = rng.random(2**24, np.float32)  # 64 MB: textures and trees outgrow caches too
        self._places = rng.integers(len(self._table), size=(480, 640))
        self._planes = np.ones((6, 480, 640), np.float32)
        self._cores = sorted(os.sched_getaffinity(0))
        self._due_s = 0.0
        self.rounds, self.cpu_s = 0, 0.0

    def run_if_due(self) -> None:
        if time.monotonic() < self._due_s:
            return
        # The cores take turns, since each may drift on its own.
        os.sched_setaffinity(0, [self._cores[self.rounds % len(self._cores)]])
        start = time.thread_time()
        self._work()
        round_s = time.thread_time() - start
        os.sched_setaffinity(0, self._cores)
        self.rounds, self.cpu_s = self.rounds + 1, self.cpu_s + round_s
        self._due_s = time.monotonic() + round_s / YARDSTICK_SHARE

    def _work(self) -> None:
        texels, *planes = self._planes
        np.take(self._table, self._places, out=texels, mode="clip")
        for plane in planes:
            np.sqrt(texels, out=plane)
            for band in np.split(plane, 8):  # stays in a core's own cache
                np.sin(band, out=band)
                np.exp(band, out=band)
                np.log(band, out=band)
            np.multiply(texels, plane, out=plane)


class Reading(NamedTuple):
    """The run's processes when its manifest had just grown."""

    images: int
    wall_s: float
    cpu_s: float  # of the driver, the workers and Ray
    worker_bytes: float  # resident, without the object store; the mean of the workers
    driver_bytes: int
    yardstick_rounds: int = 0
    yardstick_cpu_s: float = 0.0  # of all those rounds


def read_processes(
    driver: psutil.Process, images: int, cpu_s: dict[int, float], yardstick: Yardstick | None
) -> Reading:
    """`cpu_s` remembers each process's time, so that one that has ended still counts."""
    workers, own_bytes = [], {}
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.Error):
            cpu_s[process.pid] = sum(process.cpu_times()[:2])
            status = Path(f"/proc/{process.pid}/status").read_text()
            store_kb = int(status.partition("RssShmem:")[2].split()[0])
            own_bytes[process.pid] = process.memory_info().rss - 1024 * store_kb
            if " ".join(process.cmdline()).startswith("ray::Worker"):
                workers.append(own_bytes[process.pid])
    worker_bytes = float(np.mean(workers)) if workers else np.nan
    now, timed = time.monotonic(), (yardstick.rounds, yardstick.cpu_s) if yardstick else (0, 0.0)
    return Reading(images, now, sum(cpu_s.values()), worker_bytes, own_bytes[driver.pid], *timed)


def watch_run(words: list[str], out: Path, yardstick: Yardstick | None = None) -> list[Reading]:
    """One reading each time that shards are listed, but for the last, when workers run dry."""
    readings, cpu_s, seen = list[Reading](), dict[int, float](), None
    command = [sys.executable, "-m", "simreal_gen", "run", "scene=bin_pick", *words, f"out={out}"]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            time.sleep(LOOK_EVERY_S)
            if yardstick:
                yardstick.run_if_due()
            with suppress(FileNotFoundError):
                if seen != (seen := (out / "manifest.json").stat().st_mtime_ns):
                    manifest = read_manifest(out)
                    if manifest.count and not manifest.complete:
                        readings.append(read_processes(driver, manifest.count, cpu_s, yardstick))
    if driver.returncode:
        sys.exit("The run failed.")
    if len(readings) < 2:
        sys.exit("Too few shards to time. Ask for more images, or a smaller shard_size=.")
    return readings


def stretch(readings: list[Reading], first: float, last: float) -> dict[str, float]:
    """The figures between the readings that are nearest to two counts of images."""
    counts = np.array([reading.images for reading in readings])
    start, stop = (int(np.abs(counts - count).argmin()) for count in (first, last))
    start = min(start, len(readings) - 2)
    within = readings[start : max(stop, start + 1) + 1]
    images = within[-1].images - within[0].images
    figures = {
        "from_image": within[0].images,
        "to_image": within[-1].images,
        "wall_s_an_image": (within[-1].wall_s - within[0].wall_s) / images,
        "cpu_s_an_image": (within[-1].cpu_s - within[0].cpu_s) / images,
        "worker_mb": float(np.nanmean([reading.worker_bytes for reading in within])) / 1e6,
        "driver_mb": float(np.mean([reading.driver_bytes for reading in within])) / 1e6,
    }
    if within[-1].yardstick_rounds:
        rounds = within[-1].yardstick_rounds - within[0].yardstick_rounds
        round_s = (within[-1].yardstick_cpu_s - within[0].yardstick_cpu_s) / (rounds or np.nan)
        figures["yardstick_s"] = round_s
        figures["wall_yardsticks_an_image"] = figures["wall_s_an_image"] / round_s
        figures["cpu_yardsticks_an_image"] = figures["cpu_s_an_image"] / round_s
    return figures


def bytes_an_image(out: Path) -> float:
    manifest = read_manifest(out)
    return sum(shard.size_bytes for shard in manifest.shards) / manifest.count


def soak(images: int, keys: list[str], folder: Path) -> dict[str, Any]:
    readings = watch_run([f"n={images}", *keys], folder / "soak", Yardstick())
    tenths = [stretch(readings, images * i / 10, images * (i + 1) / 10) for i in range(10)]
    rows = [
        (
            number,
            f"{t['from_image']} to {t['to_image']}",
            *(f"{t[name] * scale:.{digits}f}" for name, (_, scale, digits) in COLUMNS.items()),
        )
        for number, t in enumerate(tenths, 1)
    ]
    growth = {name: tenths[9][name] / tenths[1][name] - 1 for name in COLUMNS}
    rows.append(("10 over 2", "", *(f"{change:+.1%}" for change in growth.values())))
    verdicts = {name: "met" if abs(growth[name]) <= MOST_GROWTH else "MISSED" for name in COLUMNS}
    verdicts["yardstick_s"] = ""  # the machine has no target
    rows.append((f"Within {MOST_GROWTH:.0%}", "", *verdicts.values()))
    header = ("Tenth", "Images", *(title for title, _, _ in COLUMNS.values()))
    print(table(header, rows), "\n", flush=True)
    return {
        "tenths": tenths,
        "growth": growth,
        "core_s_an_image": stretch(readings, images / 10, images)["cpu_s_an_image"],
        "bytes_an_image": bytes_an_image(folder / "soak"),
        "readings": [reading._asdict() for reading in readings],
    }


def scaling(images: int, keys: list[str], folder: Path) -> dict[str, Any]:
    arms = {}
    for workers in (1, 2):
        words = [f"n={images}", f"shard_size={SCALING_SHARD_SIZE}", *keys, f"workers={workers}"]
        readings = watch_run(words, folder / f"workers{workers}")
        arms[workers] = stretch(readings, 0, images)
    speed_up = arms[1]["wall_s_an_image"] / arms[2]["wall_s_an_image"]
    rows = [
        (workers, f"{1 / arm['wall_s_an_image']:.2f}", f"{1000 * arm['cpu_s_an_image']:.1f}")
        for workers, arm in arms.items()
    ]
    print(table(("Workers", "Images a second", "CPU ms an image"), rows))
    verdict = "met" if speed_up >= LEAST_SPEED_UP else "MISSED"
    print(f"Two give {speed_up:.2f} times one; at least {LEAST_SPEED_UP}: {verdict}.\n", flush=True)
    return {
        "arms": arms,
        "speed_up": speed_up,
        "core_s_an_image": 2 * arms[2]["wall_s_an_image"],
        "bytes_an_image": bytes_an_image(folder / "workers2"),
    }


def projections(core_s: float, size_bytes: float) -> str:
    rows = [
        (
            f"{cores:,}",
            format_duration(1e6 * core_s / cores),
            format_size(1e6 * size_bytes),
            f"{format_size(cores / core_s * size_bytes)}/s",
        )
        for cores in (16, 128, 1000)
    ]
    return (
        f"Projections for 1,000,000 images at {core_s:.3f} core-seconds each, without start-up:\n"
        + table(("Cores", "Time", "Disk", "Written"), rows)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=int, default=20_000, help="of the soak")
    parser.add_argument("--scaling-images", type=int, default=640, help="of each arm of scaling")
    parser.add_argument("--folder", type=Path, help="with room for the images, which are removed")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("words", nargs="*", metavar="stage or key=value")
    arguments = parser.parse_intermixed_args()
    stages = {"scaling": (scaling, arguments.scaling_images), "soak": (soak, arguments.images)}
    keys = [word for word in arguments.words if "=" in word]
    chosen = [word for word in arguments.words if word not in keys] or list(stages)
    if unknown := set(chosen) - set(stages):
        parser.error(f"no stage {unknown.pop()}: there are soak and scaling")

    results: dict[str, Any] = {"machine": machine(), "keys": keys}
    print(json.dumps(results["machine"]), "\n")
    for name in chosen:
        measure, images = stages[name]
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            results[name] = measure(images, keys, Path(folder))
        if arguments.json:
            write_results(arguments.json, results)
    basis = results.get("soak") or results["scaling"]
    print(projections(basis["core_s_an_image"], basis["bytes_an_image"]))


if __name__ == "__main__":
    main()
