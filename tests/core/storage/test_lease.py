"""One writer at a time, in a folder without locks, and in stores with and without conditions."""

import contextvars
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks.s3_server import BUCKET
from simreal_gen.core.storage import client, lease, locate, write_file
from simreal_gen.core.storage import s3 as s3_requests
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.core.storage.lease import FolderInUse, Lease, LeaseLost, hold
from simreal_gen.datasets.export.destination import open_destination
from simreal_gen.pipelines.studies.folder import open_study_folder
from tests.pipelines.runs import wait_for

pytestmark = pytest.mark.usefixtures("no_locks")


@pytest.fixture(params=["folder", "conditional", "ignores conditions", "refuses conditions"])
def folder(request, tmp_path, prefix, monkeypatch):
    if request.param == "folder":
        return tmp_path
    request.getfixturevalue("s3")
    call = s3_requests._call

    def without_conditions(path, method, **arguments):
        plain = {name: value for name, value in arguments.items() if not name.startswith("If")}
        if plain != arguments and request.param == "refuses conditions":
            raise client.Refusal("501 Not Implemented")
        return call(path, method, **plain)

    if request.param != "conditional":
        monkeypatch.setattr(s3_requests, "_call", without_conditions)
    return locate(f"s3://{BUCKET}/{prefix}")


@pytest.fixture
def silent(monkeypatch):
    """No holder renews its lease, and none is waited for."""
    monkeypatch.setattr(lease, "BEAT_S", 1e5)
    monkeypatch.setattr(lease, "STALE_BEATS", 0)


def elsewhere(action):
    """As another process would, which knows nothing of this one's leases."""
    return contextvars.Context().run(action)


@pytest.mark.slow
def test_a_holder_suspended_before_any_step_of_a_write_changes_nothing(folder, silent, monkeypatch):
    """It replaces a file, makes one, and renews its lease. The successor writes nothing itself."""
    steps_left, before_step = [-1], []

    def counted(step):
        def call(*arguments, **keys):
            steps_left[0] -= 1
            if steps_left[0] == 0:
                elsewhere(before_step[-1])
            return step(*arguments, **keys)

        return call

    if isinstance(folder, Path):
        monkeypatch.setattr(os, "replace", counted(os.replace))
        monkeypatch.setattr(Path, "write_bytes", counted(Path.write_bytes))
    else:
        monkeypatch.setattr(client, "find_driver", counted(client.find_driver))  # once a request

    def contents(place):
        files = [*place.glob("*"), *(place / ".drafts").glob("*")]
        return {path.name: path.read_bytes() for path in files if path.is_file()}

    for moment in itertools.count(1):
        place, seen = folder / str(moment), []
        place.mkdir()
        write_file(place / "old", b"before")
        successor = Lease(place)
        before_step.append(
            lambda s=successor, seen=seen: seen.extend([s.acquire(), contents(s.folder)])
        )
        with suppress(LeaseLost), hold(place) as first:
            steps_left[0] = moment
            write_file(place / "old", b"first")
            write_file(place / "new", b"first")
            first.write(place / ".run.lock", lambda p, f=first: p.write_bytes(f._next_content()))
            steps_left[0] = -1
        if not seen:
            break
        assert seen == [True, contents(place)], moment
        successor.release()
    assert moment > 6 and contents(place) == {"old": b"first", "new": b"first"}


def test_a_living_holder_refuses_a_second(folder, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_S", 0.1)
    monkeypatch.setattr(lease, "STALE_BEATS", 10**4)
    with hold(folder, "lock"), pytest.raises(FolderInUse), hold(folder, "lock"):
        pass
    assert not (folder / ".run.lock").exists()


@pytest.mark.parametrize("moment", ["PUT", "DELETE"])
def test_a_late_request_for_the_lease_leaves_the_successors(s3, prefix, silent, moment):
    place = locate(f"s3://{BUCKET}/{prefix}")
    first, successor = Lease(place), Lease(place)
    with ThreadPoolExecutor() as threads, s3.delay(rf"{moment} .*/\.run\.lock$") as sent:
        threads.submit(lambda: first.acquire() and first.release())
        wait_for(sent.is_set)
        assert successor.acquire()
    successor.confirm()
    successor.release()
    assert s3.objects(prefix) == {}


def test_a_new_holder_removes_what_a_killed_one_left_and_nothing_else(s3, prefix):
    stock, place = s3.client(), locate(f"s3://{BUCKET}/{prefix}")
    for name in (f"{'0' * 32}-shard-0-0", "notes.txt"):
        stock.put_object(Bucket=BUCKET, Key=f"{prefix}/.drafts/{name}", Body=b"draft")
    for name in (f".drafts/{'0' * 32}-shard-1-0", "shard-000002.tar", "video.mp4"):
        stock.create_multipart_upload(Bucket=BUCKET, Key=f"{prefix}/{name}")
    with hold(place):
        pass
    uploads = stock.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix)["Uploads"]
    assert [upload["Key"] for upload in uploads] == [f"{prefix}/video.mp4"]
    assert s3.objects(prefix) == {".drafts/notes.txt": b"draft"}


def training(path):
    from simreal_gen.training.folder import claim

    return claim(path)


COMMANDS = {
    "train": training,
    "export": lambda path: open_destination(path, "recipe"),
    "ablate": lambda path: open_study_folder(path, "ablate", {}),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_keeps_a_second_out_of_its_folder(tmp_path, monkeypatch, command):
    monkeypatch.setattr(lease, "BEAT_S", 0.1)
    monkeypatch.setattr(lease, "STALE_BEATS", 10**4)
    opened = COMMANDS[command]
    with opened(tmp_path), pytest.raises(FolderInUse), opened(tmp_path):
        pass


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_stops_once_it_has_lost_its_folder(tmp_path, silent, command):
    def take_over():
        with COMMANDS[command](tmp_path):
            pass
        (tmp_path / "result").write_bytes(b"second")

    with pytest.raises(LeaseLost), COMMANDS[command](tmp_path):
        elsewhere(take_over)
        write_atomically(tmp_path / "result", b"first")
    assert (tmp_path / "result").read_bytes() == b"second"
    assert not (tmp_path / ".drafts").exists()


def test_locking_needs_no_fcntl_to_be_imported():
    modules = "simreal_gen.core.storage.lease, simreal_gen.engine.output.staging"
    code = f"import sys; sys.modules['fcntl'] = None; import {modules}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
