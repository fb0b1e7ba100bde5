"""The short version of benchmarks/faults.py."""

import importlib
import json
import sys

import pytest

from benchmarks import s3_server
from tests.pipelines import runs


def test_the_comparison_sees_each_kind_of_difference(pytestconfig, monkeypatch):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    faults = importlib.import_module("faults")

    def made(shards, **changes):
        names = [f"shard-{index}" for index in range(shards)]
        manifest = {"n": shards * faults.SHARD_SIZE, "shards": [{"name": n} for n in names]}
        manifest["class_counts"] = [shards]
        files = {name: name.encode() for name in (*names, "models/a.ply")}
        return files | {"manifest.json": json.dumps(manifest | changes).encode()}

    assert faults.differences(made(2), made(3)) == []
    for name in ("shard-1", "shard-2", "models/a.ply", ".drafts/left"):
        assert faults.differences(made(2) | {name: b"other"}, made(3)) == [name]
    assert faults.differences(made(2, views=1), made(3)) == ["manifest.json"]


@pytest.mark.slow
def test_each_kind_of_fault_ends_in_the_bytes_of_an_undisturbed_run(pytestconfig, tmp_path):
    pytest.importorskip("s3fs", reason="needs the `s3` extra")
    if not s3_server.has_server():
        pytest.skip(s3_server.NO_SERVER)
    runs.in_namespace("--net", "ip link add switch type bridge")
    script, out = pytestconfig.rootpath / "benchmarks/faults.py", tmp_path / "faults.json"
    runs.finish([sys.executable, script, "short=true", f"out={out}"])
    trials = json.loads(out.read_text())["trials"].values()
    met = {fault["fault"] for trial in trials for fault in trial["faults"]}
    assert met == {"worker kill", "driver kill", "node kill", "full disk", "S3 outage"}
    assert all(trial["images"] and not trial["differences"] for trial in trials)
