"""`run` into a real S3 server, with its one worker in this process. A second run has Ray."""

import importlib
import os
import signal
from contextlib import contextmanager, suppress

import pytest

import simreal_gen
from benchmarks.s3_server import ACCESS_KEY, BUCKET, SECRET_KEY
from simreal_gen.core.storage import lease
from simreal_gen.engine.output import folder as run_folder
from simreal_gen.engine.workers.schedule import Outcome
from simreal_gen.engine.workers.worker import Worker
from tests.pipelines import runs


class OwnProcess:
    size = 1

    def __init__(self, worker):
        self._worker, self._calls = worker, []

    @property
    def idle(self):
        return 1 - len(self._calls)

    def is_idle_on(self, node):
        return not self._calls

    def submit(self, call):
        self._calls.append(call)

    def poll(self, timeout_s):
        if not self._calls:
            return []
        call = self._calls.pop()
        result = getattr(self._worker, call.method)(*call.arguments)
        return [Outcome(call, *result) if call.has_payload else Outcome(call, result)]

    def take_lost_nodes(self):
        return []

    def remote(self, node):
        return None


@contextmanager
def started_here(config, assets, drawer, images, staging, *_):
    drawer.prepare()
    worker = Worker.__new__(Worker)  # without its settings for the whole process
    worker.start(config, assets, staging.folder)
    yield OwnProcess(worker)
    worker.close()


@pytest.fixture
def keys(tmp_path, monkeypatch):
    module = importlib.import_module("simreal_gen.pipelines.run")
    monkeypatch.setattr(module, "started_workers", started_here)
    keys = runs.small_keys(runs.write_parts(tmp_path / "parts"))
    return keys | {"n": 8, "camera.width": 64, "camera.height": 48, "layout.count": 3}


@contextmanager
def suspended(process):
    family = [process.pid, *runs.descendants(process)]

    def send(number):
        for pid in family:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment",
    [r"PUT .*/\.drafts/.*-shard-0-0$", r"PUT .*/shard-000000\.tar$"],
    ids=["a worker uploads", "the driver names a shard"],
)
def test_a_run_that_wakes_after_a_take_over_leaves_the_set_whole(
    s3, prefix, keys, monkeypatch, moment
):
    monkeypatch.setattr(lease, "BEAT_S", 0.3)
    keys |= {"out": f"s3://{BUCKET}/{prefix}", "shard_size": 16, "workers": 1}
    with runs.running([*runs.CLI, "run", *runs.words(keys)]) as first:
        with s3.delay(moment) as sent:
            runs.wait_for(sent.is_set, first)
            with suspended(first):
                assert simreal_gen.run(**keys | {"n": 16}).images == 16
                finished = s3.objects(prefix)
        said = first.communicate(timeout=runs.PATIENCE_S)[1]
    assert first.returncode == 1 and "taken over" in said and "Traceback" not in said, said
    assert s3.objects(prefix) == finished
    assert simreal_gen.verify(data=keys["out"]).images == 16


@pytest.mark.slow
def test_a_set_too_large_to_hash_at_the_start_is_whole_at_the_end(keys, tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "HASH_AT_START_BYTES", 0)
    out = simreal_gen.run(**keys | {"n": 6}, out=tmp_path / "set").out
    whole = (out / "shard-000000.tar").read_bytes()
    (out / "shard-000000.tar").write_bytes(whole[:600] + b"?" + whole[601:])
    assert simreal_gen.run(**keys, out=out).images == 8
    assert (out / "shard-000000.tar").read_bytes() == whole
    assert simreal_gen.verify(data=out).images == 8


@pytest.mark.slow
def test_a_run_into_a_store_grows_and_is_repaired(s3, prefix, tmp_path, keys):
    local, url = tmp_path / "set", f"s3://{BUCKET}/{prefix}"
    assert simreal_gen.run(**keys, out=local).out == local
    assert f"{url}/preview.html" in str(simreal_gen.run(**keys | {"n": 7}, out=url, classes=local))
    damaged = bytes(len(runs.shard_bytes(local)["shard-000000.tar"]))
    s3.client().put_object(Bucket=BUCKET, Key=f"{prefix}/shard-000000.tar", Body=damaged)
    simreal_gen.run(config=f"{url}/config.yaml", n=8, classes=url)

    objects = s3.objects(prefix)
    assert {k: v for k, v in objects.items() if k.startswith("shard")} == runs.shard_bytes(local)
    assert simreal_gen.verify(data=url).images == 8
    assert {"preview.html", "index/shard-000001.json"} <= objects.keys()
    assert not [name for name in objects if name.startswith((".", "config.edited"))]
    assert b"holds 7 images" in objects["run.log"] and b"holds 8 images" in objects["run.log"]
    assert not any(key.encode() in b"".join(objects.values()) for key in (ACCESS_KEY, SECRET_KEY))
