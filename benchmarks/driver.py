"""The driver at true scale, with stand-ins for the workers: its memory, CPU time and resuming.

    python benchmarks/driver.py [--images 1e6 1e7] [--image-s 0.171]

For each size, two processes call the real `run` on one folder:

1. `fill` makes all but the last 2 % with 1,000 stand-ins that answer at once, without Ray. The
   scheduler, the folder and the manifest are the real ones. Shards are sparse files of true size.
2. `resume` goes on with real Ray and two stand-in actors, which shows how soon work flows again
   and what Ray costs the driver for each job. Each actor takes 8 calls at once, so that a poll
   finds about as many results as it would among 1,000 workers.

Not measured: the memory of Ray's connections to 1,000 real processes.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from common import machine, table, write_results

from simreal_gen.core.machine import peak_memory_bytes
from simreal_gen.core.storage.files import partial_path
from simreal_gen.datasets.shards.class_counts import CountedShard
from simreal_gen.datasets.shards.manifest import ClassCounts
from simreal_gen.engine.output.folder import MANIFEST_TIME_SHARE
from simreal_gen.engine.samples import JobReport
from simreal_gen.engine.workers.progress import Progress
from simreal_gen.engine.workers.schedule import Call, Outcome
from simreal_gen.pipelines import run as run_module

CORES, CORES_A_NODE, VIEWS = 1000, 20, 8
MOST_MB, MOST_RESUME_S = 500, 10
IMAGE_BYTES = 400_000
# Above 100 kB a result stays in the object store, as real ones do.
PAYLOAD = bytes(120_000)
WARM_UP_JOBS, TIMED_JOBS, CALLS_AN_ACTOR = 100, 1500, 8


class StandIn:
    """A worker that renders nothing, and writes holes."""

    def pid(self) -> int:
        return os.getpid()

    def start(self, _config: Any, _assets: Any, staging: Path) -> None:
        self.staging = staging

    def make(self, _scene: int, views: range) -> tuple[JobReport, bytes]:
        return JobReport(len(views), len(views) * IMAGE_BYTES, 1.0), PAYLOAD

    def write(self, temp: Any, _offset: int, count: int, *_: Any) -> CountedShard | None:
        if not count:
            return None
        path, size_bytes = temp.path(self.staging), count * IMAGE_BYTES
        path.parent.mkdir(exist_ok=True)
        with open(partial_path(path), "wb") as file:
            file.truncate(size_bytes)
        sha256 = f"{temp.shard:064x}"
        each = dict.fromkeys(range(1, 31), count)
        counts = ClassCounts(shards=((temp.shard, temp.shard + 1),), instances=each, visible=each)
        return CountedShard(
            name=path.name, count=count, size_bytes=size_bytes, sha256=sha256, counts=counts
        )

    def close(self) -> None:
        pass


class StandInPool:
    """Each poll ends the oldest tenth of the calls, so most workers are always busy."""

    size = CORES

    def __init__(self, staging: Path) -> None:
        self._worker = StandIn()
        self._worker.start(None, None, staging)
        self._free = {str(node): CORES_A_NODE for node in range(CORES // CORES_A_NODE)}
        self._calls: deque[tuple[Call, str]] = deque()
        self.idle = CORES

    def is_idle_on(self, node: str) -> bool:
        return node in self._free

    def submit(self, call: Call) -> None:
        node = call.node or next(iter(self._free))
        if left := self._free.pop(node) - 1:
            self._free[node] = left
        self._calls.append((call, node))
        self.idle -= 1

    def poll(self, _timeout_s: float) -> list[Outcome]:
        outcomes = []
        for _ in range(min(len(self._calls), CORES // 10)):
            call, node = self._calls.popleft()
            value = getattr(self._worker, call.method)(*call.arguments)
            outcomes.append(Outcome(call, *(value if call.has_payload else [value]), node=node))
            self._free[node] = self._free.get(node, 0) + 1
        self.idle += len(outcomes)
        if not outcomes:
            time.sleep(0.001)
        return outcomes

    def take_lost_nodes(self) -> list[str]:
        return []

    def remote(self, _node: str) -> None:
        return None


def timed_run(images: int, out: str, marks: list[int], at_end: Any) -> list[dict[str, float]]:
    """Reads the clocks when the jobs reach each mark, and sends itself SIGTERM at the last."""
    readings, jobs, made = [], 0, Progress.made

    def count(*arguments: Any) -> None:
        nonlocal jobs
        made(*arguments)
        if (jobs := jobs + 1) in marks:
            clocks = {"at": time.time(), "cpu_s": time.process_time(), "own_s": time.thread_time()}
            readings.append({"jobs": jobs, **clocks})
        if jobs == marks[-1]:
            at_end()
            signal.raise_signal(signal.SIGTERM)

    # Holes make no gallery.
    with patch.object(Progress, "made", count), patch.object(run_module, "_write_gallery"):
        try:
            run_module.run(scene="bin_pick", n=images, views=VIEWS, out=out, workers=2)
        except KeyboardInterrupt:
            return readings
    sys.exit("The run ended before it was stopped. Ask for more images.")


def per_job(first: dict[str, float], last: dict[str, float], clock: str) -> float:
    return (last[clock] - first[clock]) / (last["jobs"] - first["jobs"])


def fill(images: int, out: str) -> dict[str, float]:
    @contextmanager
    def stand_ins(_config: Any, _assets: Any, _drawer: Any, _images: int, staging: Any, *_: Any):
        yield StandInPool(staging.folder)

    jobs = min(int(0.98 * images / VIEWS), images // VIEWS - 2 * TIMED_JOBS)
    with patch.object(run_module, "started_workers", stand_ins):
        first, last = timed_run(images, out, [1, jobs], lambda: None)
    return {
        "cpu_s": time.process_time(),
        "cpu_s_a_job": per_job(first, last, "cpu_s"),
        "wall_s_a_job": per_job(first, last, "at"),
    }


def resume(images: int, out: str) -> dict[str, float]:
    import ray

    from simreal_gen.engine.workers import pool as ray_pool
    from simreal_gen.engine.workers import worker as run_worker

    figures, start_pool = {}, ray_pool.RayPool.start
    pause_s = CORES * ray_pool._PAUSE_PER_CALL_S

    def start_with_more_slots(pool: Any, *arguments: Any) -> None:
        for slots in pool._slots.values():
            for slot in list(slots) * (CALLS_AN_ACTOR - 1):
                slots.add(twin := ray_pool.Slot(slot.actor, slot.node))
                pool._send(twin, pool._place)
                pool._count += 1
        ray_pool._PAUSE_PER_CALL_S = pause_s / pool.size
        start_pool(pool, *arguments)

    def time_a_poll() -> None:
        """Asking about a call on each core, as often as the pool would."""
        stuck = ray.remote(num_cpus=0)(lambda: time.sleep(3600)).remote()
        waits = ray.remote(lambda _: None)
        calls = [waits.remote(stuck) for _ in range(CORES)]
        start = time.process_time()
        for _ in range(50):
            ray.wait(calls, num_returns=CORES, timeout=0)
        figures["polling_share"] = 2 * (time.process_time() - start) / 50 / pause_s

    with (
        patch.object(run_worker, "Worker", StandIn),
        patch.object(ray_pool.RayPool, "start", start_with_more_slots),
    ):
        marks = [1, WARM_UP_JOBS, WARM_UP_JOBS + TIMED_JOBS]
        first, warm, last = timed_run(images, out, marks, time_a_poll)
    figures |= {"first_job_at": first["at"], "first_job_cpu_s": first["cpu_s"]}
    return figures | {f"{clock}_a_job": per_job(warm, last, clock) for clock in ("cpu_s", "own_s")}


def in_new_process(stage: str, images: int, out: Path) -> dict[str, float]:
    started_at = time.time()
    command = [sys.executable, __file__, "--stage", stage, str(out), "--images", str(images)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) | {"started_at": started_at}


def measure(images: int, image_s: float) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "set")
        filled = in_new_process("fill", images, out)
        manifest_mb = (out / "manifest.json").stat().st_size / 1e6
        resumed = in_new_process("resume", images, out)
    # Both stages pay for the scheduler, so the sum errs on the high side. The first also waits for
    # the disk.
    own_s = max(filled["cpu_s_a_job"], filled["wall_s_a_job"]) + resumed["own_s_a_job"]
    rays_threads_s = resumed["cpu_s_a_job"] - resumed["own_s_a_job"]
    spare = 1 - resumed["polling_share"] - MANIFEST_TIME_SHARE
    return {
        "images": images,
        "manifest_mb": manifest_mb,
        "fill_cpu_s": filled["cpu_s"],
        "fill_cpu_ms_a_job": 1000 * filled["cpu_s_a_job"],
        "fill_wall_ms_a_job": 1000 * filled["wall_s_a_job"],
        "ray_cpu_ms_a_job": 1000 * resumed["cpu_s_a_job"],
        "polling_share": resumed["polling_share"],
        "peak_mb": max(filled["peak_mb"], resumed["peak_mb"]),
        "resume_s": resumed["first_job_at"] - resumed["started_at"],
        "resume_cpu_s": resumed["first_job_cpu_s"],
        "cores_fed_by_one": spare / (own_s + rays_threads_s) * VIEWS * image_s,
        # A second core runs Ray's own threads alongside the scheduler's.
        "cores_fed_by_two": spare / max(own_s, rays_threads_s) * VIEWS * image_s,
    }


def summary(results: list[dict[str, float]], image_s: float) -> str:
    def row(title: str, name: str, form: str, most: float = 0, least: float = 0) -> list[str]:
        values = [result[name] for result in results]
        met = max(values) <= most if most else min(values) >= least
        verdict = f"{most or least:,}: {'met' if met else 'MISSED'}" if most or least else ""
        return [title, *(format(value, form) for value in values), verdict]

    rows = [
        row("Manifest, MB", "manifest_mb", ".1f"),
        row("CPU time of `fill`, s", "fill_cpu_s", ".1f"),
        row("A job without Ray, CPU ms", "fill_cpu_ms_a_job", ".3f"),
        row("A job without Ray, wall ms", "fill_wall_ms_a_job", ".3f"),
        row("A job with Ray, CPU ms", "ray_cpu_ms_a_job", ".3f"),
        row(f"Polling {CORES:,} calls, share of a core", "polling_share", ".0%"),
        row("Peak memory, MB", "peak_mb", ".0f", most=MOST_MB),
        row("From the command to its first job's end, s", "resume_s", ".1f", most=MOST_RESUME_S),
        row("The driver's CPU time until then, s", "resume_cpu_s", ".1f"),
        row(f"Cores fed by one core, at {image_s} s an image", "cores_fed_by_one", ",.0f"),
        row("Cores fed by two", "cores_fed_by_two", ",.0f", least=CORES),
    ]
    return table(("Images", *(f"{result['images']:,}" for result in results), "Target"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=float, nargs="+", default=[1e6, 1e7], help="1e5 or more")
    parser.add_argument("--image-s", type=float, default=0.171, help="core-seconds of a real image")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--stage", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if min(arguments.images) < 1e5:
        parser.error("--images needs to be 1e5 or more")
    if arguments.stage:
        stage, out = arguments.stage
        figures = {"fill": fill, "resume": resume}[stage](int(arguments.images[0]), out)
        print(json.dumps(figures | {"peak_mb": peak_memory_bytes() / 1e6}))
        return
    hardware = machine()
    results = [measure(int(images), arguments.image_s) for images in arguments.images]
    print(f"{json.dumps(hardware)}\n\n{summary(results, arguments.image_s)}")
    if arguments.json:
        content = {"machine": hardware, "image_s": arguments.image_s, "sizes": results}
        write_results(arguments.json, content)


if __name__ == "__main__":
    main()
