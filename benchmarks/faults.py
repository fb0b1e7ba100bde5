"""Kills, a full disk and an S3 outage: each set must end with the bytes of an undisturbed run.

    python benchmarks/faults.py [seed=0] [short=true] [only=[local,nodes,disk,store]] [out=FILE]

Each trial starts a run of a million tiny images, so that no machine is fast enough to finish it,
and does its harm at random moments. The set is then finished with an `n` a little beyond what it
has. Exits with 1 if a byte differs, or if a fault missed a live run or went unnoticed by it.
It takes Linux namespaces, iproute2, and SeaweedFS's `weed`.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psutil
import s3_server
import trimesh
from common import machine, table, write_results
from hosts import Host, Hosts, NoNamespaces
from pydantic import Field

from simreal_gen.cli.main import parse_keys
from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Section
from simreal_gen.core.errors import SimrealError

RUN = [sys.executable, "-m", "simreal_gen", "run"]
SHARD_SIZE = 26  # Scenes straddle shards, and a shard takes more than one write.
KEYS = [f"shard_size={SHARD_SIZE}", "scene=bin_pick", "views=3", "unit=mm", "layout.count=3"]
KEYS += ["camera.width=64", "camera.height=48", "physics.concave=false"]
ENDLESS = 10**6
LATEST_S = 1.0  # A fault comes at most this long after what it waited for.
PATIENCE_S = 900
BUSY_MACHINE = {"RAY_raylet_start_wait_time_s": "120", "RAY_worker_niceness": "0"}

Name = Literal["local", "nodes", "disk", "store"]


class Keys(Section):
    seed: int = Field(0, description="Decides the moments, the victims and the disk's size.")
    short: bool = Field(False, description="One fault of each kind, as in CI.")
    only: tuple[Name, ...] | None = Field(None, description="The trials to run.")
    out: str | None = Field(None, description="A JSON file for the results.")


class Failure(Exception):
    pass


def require(condition: object, failure: str) -> None:
    if not condition:
        raise Failure(failure)


class Trial:
    """One set, the run that is writing it, and the faults that it has met."""

    def __init__(self, name: str, scratch: Path, seed: int) -> None:
        self.name, self.scratch, self.rng = name, scratch, random.Random(f"{seed} {name}")
        self.out: Path | str = scratch / name
        self.faults: list[dict[str, Any]] = []
        self.environment = os.environ | BUSY_MACHINE | {"TMPDIR": str(scratch)}
        self.driver: subprocess.Popen[bytes] | None = None
        self._said = scratch / f"{name}.txt"

    def read(self, name: str) -> bytes:
        path = Path(self.out, name)
        return path.read_bytes() if path.exists() else b""

    def files(self) -> dict[str, bytes]:
        paths = filter(Path.is_file, Path(self.out).rglob("*"))
        return {str(path.relative_to(self.out)): path.read_bytes() for path in paths}

    def images(self) -> int:
        """In the shards that the manifest lists."""
        manifest = json.loads(self.read("manifest.json") or '{"shards": []}')
        return sum(shard["count"] for shard in manifest["shards"])

    def said(self) -> str:
        return self._said.read_text(errors="replace") if self._said.exists() else ""

    def command(self, n: int, *keys: str) -> list[str]:
        return [
            *RUN,
            *KEYS,
            f"objects={self.scratch / 'parts'}",
            f"out={self.out}",
            f"n={n}",
            *keys,
        ]

    def start(self, words: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        with open(self._said, "ab") as said:
            self.driver = subprocess.Popen(
                words,
                env=environment or self.environment,
                stdout=said,
                stderr=said,
                process_group=0,
            )

    def ends(self, status: int) -> None:
        found = self.driver.wait(PATIENCE_S)
        require(found == status, f"the run ended with status {found}, not {status}")

    def wait_for(self, what: str, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            require(self.driver.poll() is None, f"the run ended before {what}")
            require(time.monotonic() < deadline, f"{what} did not come")
            time.sleep(0.1)
        return value

    def wait_for_shards(self, count: int = 1) -> None:
        enough = self.images() + count * SHARD_SIZE
        self.wait_for("more shards", lambda: self.images() >= enough)

    @contextmanager
    def noticed(self, *words: str) -> Iterator[None]:
        """The run must then say one of these once more."""
        before = sum(map(self.said().count, words))
        yield
        self.wait_for(repr(words[0]), lambda: sum(map(self.said().count, words)) > before)

    def moment(self, fault: str) -> None:
        """Wait for a random time, and record a fault that is about to hit an unfinished run."""
        delay_s = self.rng.uniform(0, LATEST_S)
        time.sleep(delay_s)
        require(self.driver.poll() is None, f"the run had ended before a {fault}")
        self.record(fault, delay_s=round(delay_s, 3))

    def record(self, fault: str, **details: Any) -> None:
        images = self.images()
        require(images < ENDLESS, f"the set was finished before a {fault}")
        self.faults.append({"fault": fault, "images": images, **details})
        print(f"{self.name}: {fault} at {images} images", file=sys.stderr)

    def busy_workers(self) -> list[psutil.Process]:
        found = []
        for process in psutil.Process(self.driver.pid).children(recursive=True):
            with suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(
                    ("ray::Worker.make", "ray::Worker.write")
                ):
                    found.append(process)
        return found

    def kill_worker(self) -> None:
        self.wait_for_shards(2)
        self.moment("worker kill")
        place = self.rng.random()
        with self.noticed("A new worker takes over"):
            workers = self.wait_for("a busy worker", self.busy_workers)
            workers[int(place * len(workers))].kill()

    def kill_driver(self) -> None:
        self.moment("driver kill")
        started = psutil.Process(self.driver.pid)
        # On a host of the cluster, the driver is the child of what was started here.
        next(filter(is_driver, [started, *started.children()])).kill()
        self.ends(-9)

    def stop(self) -> None:
        if self.driver and self.driver.poll() is None:
            self.driver.kill()
            self.driver.wait()

    def finish(self, n: int | None = None) -> dict[str, bytes]:
        """Run undisturbed to the end, by default of the shard after the last that is there."""
        numbers = [int(name[6:-4]) for name in self.files() if name.startswith("shard-")]
        self.start(self.command(n or (max(numbers, default=0) + 2) * SHARD_SIZE, "workers=1"))
        self.ends(0)
        require("Traceback" not in self.said(), "a run showed a traceback")
        require("will be made again" not in self.said(), "a fault damaged a finished shard")
        return self.files()


class StoreTrial(Trial):
    def __init__(self, scratch: Path, seed: int, server: s3_server.S3Server) -> None:
        super().__init__("store", scratch, seed)
        self.server, self._client = server, server.client()
        self.out = f"s3://{s3_server.BUCKET}/set"
        self.environment = s3_server.without_aws_settings(self.environment) | server.environment

    def read(self, name: str) -> bytes:
        try:
            found = self._client.get_object(Bucket=s3_server.BUCKET, Key=f"set/{name}")
        except self._client.exceptions.NoSuchKey:
            return b""
        return found["Body"].read()

    def files(self) -> dict[str, bytes]:
        return self.server.objects("set")


def is_driver(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.cmdline()[: len(RUN)] == RUN
    return False


def kill_processes(trial: Trial, workers: int, drivers: int) -> None:
    """The workers' deaths are spread over the lives of the drivers."""
    lives = Counter(trial.rng.randrange(drivers) for _ in range(workers))
    for life in range(drivers):
        with trial.noticed("Checking them", "Making "):
            trial.start(trial.command(ENDLESS, "workers=2"))
        for _ in range(lives[life]):
            trial.kill_worker()
        trial.wait_for_shards()
        trial.kill_driver()


def local_trial(trial: Trial, short: bool) -> None:
    kill_processes(trial, *((1, 1) if short else (14, 4)))
    for _ in range(0 if short else 2):  # while it checks the set, and starts Ray
        with trial.noticed("Checking them"):
            trial.start(trial.command(ENDLESS, "workers=2"))
        trial.kill_driver()


def nodes_trial(trial: Trial, short: bool) -> None:
    """Hosts come in pairs and share no folder with the driver. The last one outlives it."""
    Path(trial.out).mkdir()
    private = [Path(trial.out), trial.scratch / "parts"]
    with Hosts(trial.scratch / "hosts", private) as hosts:
        words = trial.command(ENDLESS, f"ray.address={hosts.address}")
        trial.start(hosts.head.command(words), hosts.head.environment)
        living: list[Host] = []
        for number in range(1 if short else 7):
            living = living or [hosts.add(f"node{number + extra}") for extra in range(2)]
            victim = living.pop(trial.rng.randrange(len(living)))
            trial.wait_for("work on a node", lambda host=victim: host.pids("ray::Worker.make"))
            trial.wait_for_shards()
            trial.moment("node kill")
            with trial.noticed(f"Warning: node {victim.name} "):
                victim.kill()
        trial.wait_for_shards(2)
        trial.kill_driver()


def disk_trial(trial: Trial, short: bool) -> None:
    """The disk is a small tmpfs that only the run sees. What it holds is moved to a larger one."""
    out, moved = Path(trial.out), trial.scratch / "moved"
    out.mkdir()
    size_bytes = trial.rng.randrange(1_500_000, 3_000_000)
    script = (
        'mount -t tmpfs -o size="$1" none "$2" || exit 99; disk=$2 moved=$3; shift 3; '
        '"$@"; status=$?; cp -a "$disk" "$moved"; exit $status'
    )
    inside = ["sh", "-c", script, "sh", str(size_bytes), str(out), str(moved)]
    trial.start(["unshare", "-rm", *inside, *trial.command(ENDLESS, "workers=1")])
    trial.ends(1)
    require("the disk is full" in trial.said(), "the run did not stop for the full disk")
    moved.replace(out)
    require(trial.images(), "the run kept no shard")
    trial.record("full disk", size_bytes=size_bytes)


def store_trial(trial: StoreTrial, short: bool) -> None:
    """The run sits out one outage. In the full version another lasts until a run gives up."""
    trial.start(trial.command(ENDLESS, "workers=2"))
    for _ in range(1 if short else 3):
        trial.kill_worker()
    trial.wait_for_shards()
    trial.moment("S3 outage")
    with trial.server.outage():
        time.sleep(trial.rng.uniform(15, 20))
    require(trial.server.refused, "no request met the outage")
    trial.wait_for_shards(2)
    trial.kill_driver()
    if not short:
        impatient = trial.environment | {"SIMREAL_STORE_PATIENCE_S": "2"}
        trial.start(trial.command(ENDLESS, "workers=1"), impatient)
        trial.wait_for_shards()
        trial.moment("S3 outage")
        with trial.server.outage():
            trial.ends(1)
        require("the store did not answer" in trial.said(), "the run did not blame the store")


# The nodes come last, as they copy the kernels that the others have compiled.
TRIALS = {"local": local_trial, "store": store_trial, "disk": disk_trial, "nodes": nodes_trial}


def differences(files: Mapping[str, bytes], undisturbed: Mapping[str, bytes]) -> list[str]:
    """The names that are not as in the first `n` images of the undisturbed set."""
    manifest, whole = (json.loads(one["manifest.json"]) for one in (files, undisturbed))
    shards = whole["shards"][: manifest["n"] // SHARD_SIZE]
    names = [shard["name"] for shard in shards]
    names += [name for name in undisturbed if name.startswith("models/")]
    found = [name for name in names if files.get(name) != undisturbed[name]]
    if manifest["n"] != whole["n"]:
        whole["class_counts"] = manifest["class_counts"]  # which are sums over all shards
    if manifest != whole | {"n": manifest["n"], "shards": shards}:
        found.append("manifest.json")
    return found + [name for name in files if name not in names and name.startswith((".", "shard"))]


def write_parts(folder: Path) -> None:
    folder.mkdir()
    trimesh.creation.box((64, 32, 16)).export(folder / "block.stl")
    trimesh.creation.cone(16, 48, sections=8).export(folder / "cone.stl")


@contextmanager
def watched(trial: Trial) -> Iterator[None]:
    try:
        yield
    except (Failure, NoNamespaces, subprocess.TimeoutExpired) as error:
        sys.exit(f"{trial.said()[-4000:]}\n{trial.name}: {error}")
    finally:
        trial.stop()


def measure(keys: Keys, scratch: Path) -> dict[str, dict[str, Any]]:
    write_parts(scratch / "parts")
    sets, results = {}, {}
    # In the short version the store's trial has the kills of the local one.
    for name in keys.only or list(TRIALS)[keys.short :]:
        with ExitStack() as stack:
            trial = Trial(name, scratch, keys.seed)
            if name == "store":
                trial = StoreTrial(scratch, keys.seed, stack.enter_context(s3_server.s3_server()))
            stack.enter_context(watched(trial))
            TRIALS[name](trial, keys.short)
            sets[name] = trial.finish()
            results[name] = {"faults": trial.faults, "images": trial.images()}
    reference = Trial("undisturbed", scratch, keys.seed)
    with watched(reference):
        undisturbed = reference.finish(max(result["images"] for result in results.values()))
    for name, files in sets.items():
        results[name]["differences"] = differences(files, undisturbed)
    return results


def main() -> None:
    try:
        keys = load_config(Keys, parse_keys(sys.argv[1:]))
    except SimrealError as error:
        sys.exit(str(error))
    if "store" in (keys.only or TRIALS) and not s3_server.has_server():
        sys.exit(f"The store's trial {s3_server.NO_SERVER}")
    # Short, as Ray puts its sockets far below it.
    with tempfile.TemporaryDirectory(prefix="f", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        results = measure(keys, Path(scratch))
    kinds = ["worker kill", "driver kill", "node kill", "full disk", "S3 outage"]
    rows = []
    for name, result in results.items():
        counts = Counter(fault["fault"] for fault in result["faults"])
        verdict = ", ".join(result["differences"][:5]) or "none"
        rows.append([name, *(counts[kind] for kind in kinds), result["images"], verdict])
    print(table(["trial", *(f"{kind}s" for kind in kinds), "images", "differences"], rows))
    if keys.out:
        write_results(Path(keys.out), {"machine": machine(), "seed": keys.seed, "trials": results})
    sys.exit(any(result["differences"] for result in results.values()))


if __name__ == "__main__":
    main()
