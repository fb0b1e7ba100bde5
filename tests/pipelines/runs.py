"""Small real runs, in processes of their own."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import trimesh

from simreal_gen.datasets.shards.manifest import read_manifest

CLI = [sys.executable, "-m", "simreal_gen"]
# Generous, as a cold cache has kernels to compile. No test passes by being quick.
PATIENCE_S = 900
# Scenes of 4 views straddle the shards of 6, and the last shard is short.
N, VIEWS, SHARD_SIZE, WIDTH, HEIGHT = 22, 4, 6, 160, 104


def write_parts(folder, units_per_mm=1.0):
    """Two convex parts. One has a dot in its name, and its origin far off its centre."""
    folder.mkdir(parents=True)
    block = trimesh.creation.box((64, 32, 16)).apply_translation((128, 0, 32))
    cone = trimesh.creation.cone(16, 48, sections=8)
    block.apply_scale(units_per_mm).export(folder / "m6.v2.stl")
    cone.apply_scale(units_per_mm).export(folder / "cône <b>.ply")
    return folder


def small_keys(objects):
    return {
        "scene": "bin_pick",
        "n": N,
        "seed": 0,
        "views": VIEWS,
        "shard_size": SHARD_SIZE,
        "objects": str(objects),
        "unit": "mm",
        "layout.count": 8,
        "physics.concave": False,
        "camera.width": WIDTH,
        "camera.height": HEIGHT,
    }


def words(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def again(reference, out, **keys):
    """The command that makes the reference set in another folder."""
    return [*CLI, "run", *words({"config": reference / "config.yaml", "out": out, **keys})]


def finish(command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def without_torch(folder):
    """An environment in which importing torch fails as if it were not installed."""
    (folder / "torch.py").write_text("raise ModuleNotFoundError('no torch', name='torch')")
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


@contextmanager
def running(command):
    """A process in its own group, as a shell would start it."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process=None):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def listed_shards(folder):
    return len(read_manifest(folder).shards) if (folder / "manifest.json").exists() else 0


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).glob("shard-*.tar"))}


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


def title(pid):
    return " ".join(psutil.Process(pid).cmdline()) if not is_gone(pid) else ""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def in_namespace(flag, setup):
    """A prefix that runs a command in a new namespace, after a line of shell."""
    prefix = ["unshare", "--map-root-user", flag, "sh", "-c", f'{setup} && exec "$@"', "sh"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs `unshare {flag}` and `{setup.split()[0]}`, which do not work here")
    return prefix


def read_only(folder):
    """A prefix under which a folder cannot be written, even by root."""
    return in_namespace("--mount", f"mount --bind -o ro {folder} {folder}")
