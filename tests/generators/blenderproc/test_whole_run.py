"""`run backend=blenderproc` on Ray, with a hang and a kill on the way."""

import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
import trimesh

import simreal_gen
from tests.generators.external.support import is_running, needs_blenderproc, wait_for

pytestmark = [needs_blenderproc, pytest.mark.slow]


def members(folder):
    found = []
    for path in sorted(folder.glob("shard-*.tar")):
        with tarfile.open(path) as shard:
            found += [(item.name, shard.extractfile(item).read()) for item in shard]
    return found


def test_a_run_outlives_a_hang_and_resumes_after_a_kill(tmp_path):
    trimesh.creation.box((40, 30, 20)).export(tmp_path / "block.stl")
    out = tmp_path / "set"
    keys = {
        "scene": "bin_pick",
        "objects": tmp_path / "block.stl",
        "unit": "mm",
        "layout.count": 3,
        "clutter.enabled": False,
        "camera.width": 64,
        "camera.height": 48,
        "views": 2,
        "shard_size": 2,
        "workers": 1,
        "render.samples": 2,
        "render.timeout_s": 10,
    }
    command = [sys.executable, "-m", "simreal_gen", "run", "backend=blenderproc", f"out={out}"]
    command += [f"{key}={value}" for key, value in keys.items()]

    def shards():
        return len(list(out.glob("shard-*.tar")))

    def blender():
        family = psutil.Process(driver.pid).children(recursive=True)
        return next(p for p in family if is_running(p) and "start_wheel.py" in str(p.cmdline()))

    with subprocess.Popen([*command, "n=1000"]) as driver:
        try:
            assert wait_for(lambda: shards() or driver.poll() is not None, 600) and shards()
            hung = blender()
            hung.suspend()
            assert wait_for(lambda: not is_running(hung), 120)
            before = shards()
            assert wait_for(lambda: shards() > before, 300)
            replacement = blender()
            folder = Path(replacement.cwd())
        finally:
            driver.kill()
    assert wait_for(lambda: not is_running(replacement) and not folder.exists(), 10)

    count = 2 * shards() + 2
    subprocess.run([*command, f"n={count}"], check=True, timeout=600)
    made = members(out)
    expected = [f"{index // 2:06d}_{index % 2:06d}.gt.json" for index in range(count)]
    assert [name for name, _ in made if name.endswith(".gt.json")] == expected

    simreal_gen.run(**keys, n=count, out=tmp_path / "traced")
    traced, labels = dict(members(tmp_path / "traced")), ("gt.json", "mask.json", "mask_visib.json")
    assert all(data == traced[name] for name, data in made if name.endswith(labels))
    assert all(data != traced[name] for name, data in made if name.endswith("rgb.jpg"))
