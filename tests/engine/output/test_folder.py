"""A run's folder, local and in a store, with made-up samples in place of workers."""

import contextvars
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simreal_gen
from benchmarks.s3_server import ACCESS_KEY, BUCKET, SECRET_KEY
from simreal_gen import SimrealError
from simreal_gen.core.log import captured
from simreal_gen.core.storage import StoreError, lease, locate, write_file
from simreal_gen.core.storage.files import partial_path
from simreal_gen.datasets.shards.card import write_card
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.datasets.shards.format import sample_key, shard_name
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest, read_manifest, write_manifest
from simreal_gen.datasets.shards.writer import pack_sample, seal_shard, write_records
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from simreal_gen.engine.output import folder as run_folder
from simreal_gen.engine.output.folder import open_folder, require_same_recipe
from simreal_gen.engine.output.log import RunLog
from simreal_gen.engine.output.staging import TempShard, open_staging
from simreal_gen.reports.preview import write_preview
from simreal_gen.scene.camera import Camera, Intrinsics


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def stored(s3, prefix):
    return locate(f"s3://{BUCKET}/{prefix}")


@pytest.fixture(params=["local", "store"])
def out(request, tmp_path):
    return tmp_path / "set" if request.param == "local" else request.getfixturevalue("stored")


def sample(number):
    camera = Camera(Intrinsics(16, 16, 16, 16, 7.5, 7.5), np.eye(4))
    rgb = np.full((16, 16, 3), number, np.uint8)
    return sample_key(number, 0), encode_sample(camera, [], rgb, None, {}, ["rgb"])


def deliver(staging, index, samples):
    """What a worker and the scheduler do with a shard."""
    temp = TempShard(index, 0)
    path = temp.path(staging.folder)
    path.parent.mkdir(exist_ok=True)
    end = write_records(path, 0, (pack_sample(*item) for item in samples.items()))
    entry = seal_shard(path, end, len(samples))
    if upload := staging.upload(temp):
        upload.send(partial_path(path))
    staging.deliver(temp, entry, None).result()
    return entry


def write_models(folder):
    folder.mkdir(exist_ok=True)
    for name in ("models_info.json", "obj_000007.ply"):
        (folder / name).write_text(json.dumps(name))


def describe(out, n=7, **keys):
    sizes = {"n": n, "views": 1, "shard_size": 3, "outputs": ("rgb",)}
    config = load_run_config({"scene": "bin_pick", "out": out, **sizes, **keys})
    made_by = {"generator_version": "1", "config": deciding_keys(config)}
    return config, Manifest(classes=(ClassEntry(id=7, name="lid"),), **made_by, **sizes)


def fill(out, n=7, most=99, **keys):
    """What `run` does with a folder. Returns the numbers of the shards that it made."""
    config, wanted = describe(out, n, **keys)
    with open_folder(config.folder, wanted) as folder:
        with captured(run_log := RunLog(), shown=False):
            run_log.write_to(folder.log)
            plan = folder.plan()
        folder.begin(config_yaml(config), write_models)
        made = sorted(set(range(plan.shard_count)) - plan.finished)[:most]
        with open_staging(folder.lease) as staging:
            for index in made:
                folder.commit(deliver(staging, index, dict(map(sample, plan.samples(index)))))
    return made


def flip(path):
    data = bytearray(path.read_bytes())
    data[600] ^= 1
    write_file(path, bytes(data))


def test_a_set_in_a_store_resumes_and_grows_to_the_bytes_of_a_local_one(
    s3, prefix, stored, tmp_path
):
    assert [fill(stored, most=1), fill(stored), fill(stored, 10)] == [[0], [1, 2], [2, 3]]
    fill(tmp_path, 10)
    objects = s3.objects(prefix)
    local = {str(p.relative_to(tmp_path)): p.read_bytes() for p in tmp_path.rglob("*.*")}
    assert objects.keys() - local.keys() == {f"index/shard-00000{i}.json" for i in range(4)}
    assert {name for name in local if objects[name] != local[name]} == {"config.yaml", "run.log"}
    assert objects["run.log"].count(b"Checking them") == 2
    assert not any(
        k.encode() in data for k in (ACCESS_KEY, SECRET_KEY) for data in objects.values()
    )
    assert load_run_config({"config": f"{stored}/config.yaml"}).folder == stored
    assert simreal_gen.verify(data=str(stored)).images == 10


def test_a_shard_cut_off_in_the_middle_has_no_name_and_is_made_again(tmp_path):
    fill(tmp_path, most=1)
    temp = tmp_path / ".drafts" / f"{'0' * 32}-shards" / shard_name(1)
    temp.parent.mkdir(parents=True)
    write_records(temp, 0, [pack_sample(*sample(3))[:700]])
    assert [path.name for path in tmp_path.glob("shard-*")] == [shard_name(0)]
    assert fill(tmp_path) == [1, 2] and not list(tmp_path.glob(".*"))
    assert simreal_gen.verify(data=tmp_path).images == 7


def test_a_run_rebuilds_what_verify_found_though_it_hashes_no_large_set(out, monkeypatch):
    monkeypatch.setattr(run_folder, "HASH_AT_START_BYTES", 0)
    monkeypatch.setattr(run_folder, "FETCH_AT_START_BYTES", 0)
    fill(out, 15, most=4)
    flip(out / shard_name(1))
    write_file(out / shard_name(3), (out / shard_name(3)).read_bytes()[:1024])
    (out / "models" / "obj_000007.ply").unlink()
    with pytest.raises(SimrealError, match=r"models/obj_000007\.ply") as caught:
        simreal_gen.verify(data=out)
    assert [i for i in range(5) if shard_name(i) in str(caught.value)] == [1, 3]
    assert fill(out, 15) == [1, 3, 4]
    assert simreal_gen.verify(data=out).images == 15
    flip(out / shard_name(2))
    assert fill(out, 15) == [2]


def test_damaged_models_are_found_and_made_again_but_edited_symmetries_stay(out):
    fill(out)
    mesh, info = out / "models" / "obj_000007.ply", out / "models" / "models_info.json"
    whole = mesh.read_bytes()
    write_file(mesh, whole[:-1])
    write_file(info, b'{"7": {"symmetries_discrete": []}}')
    with pytest.raises(
        SimrealError, match=r"incomplete:\n  models/obj_000007\.ply: its SHA-256.*\nTo"
    ):
        simreal_gen.verify(data=out)
    fill(out)
    assert mesh.read_bytes() == whole and b"symmetries" in info.read_bytes()
    write_file(info, b'{"7": {"sym')
    with pytest.raises(SimrealError, match=r"models_info\.json: it is not JSON"):
        simreal_gen.verify(data=out)
    fill(out)
    assert simreal_gen.verify(data=out).images == 7
    assert (out / "models_info.edited-1.json").read_bytes() == b'{"7": {"sym'


def test_a_shard_that_a_killed_run_had_not_listed_is_kept_by_a_smaller_n(out):
    fill(out, 8, most=1)
    manifest = read_manifest(out)
    fill(out, 8)
    write_manifest(out, manifest)
    assert fill(out, 3) == [1, 2]
    assert simreal_gen.verify(data=out).images == 8


@pytest.mark.parametrize("name", ["shard-000009.tar", "shard-000001 (copy).tar"])
def test_a_shard_that_other_readers_would_add_to_the_set_is_refused(tmp_path, name):
    fill(tmp_path)
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(SimrealError, match="is no shard of this set"):
        fill(tmp_path)


def test_a_shard_that_vanishes_during_the_run_is_planned_again(tmp_path):
    fill(tmp_path)
    with open_folder(tmp_path, describe(tmp_path)[1]) as folder:
        assert folder.plan().missing == 0 and not folder.unverified_shards()
        (tmp_path / shard_name(1)).unlink()
        assert folder.plan_repairs(folder.unverified_shards()).finished == {0, 2}


def test_another_config_is_refused_and_changes_nothing(out):
    fill(out)
    before = {path: path.read_bytes() for path in out.glob("?*.*")}
    with pytest.raises(SimrealError, match="seed: 0 there, 1 now"):
        fill(out, 9, seed=1)
    assert {path: path.read_bytes() for path in out.glob("?*.*")} == before


@pytest.mark.parametrize(("old", "new"), [("seed: 0", "seed: 5"), ("n: 7", "n: 7  # for Monday")])
def test_a_config_that_the_user_edited_is_kept(tmp_path, old, new):
    fill(tmp_path, 4)
    fill(tmp_path)
    edited = (tmp_path / "config.yaml").read_text().replace(f"\n{old}\n", f"\n{new}\n")
    (tmp_path / "config.yaml").write_text(edited)
    fill(tmp_path, 9)
    assert [path.read_text() for path in tmp_path.glob("config.edited*")] == [edited]


def test_an_edited_config_is_also_kept_before_the_first_shard(tmp_path):
    fill(tmp_path, most=0)
    fill(tmp_path, most=0, seed=1)
    edited = (tmp_path / "config.yaml").read_text().replace("\nseed: 1\n", "\nseed: 5\n")
    (tmp_path / "config.yaml").write_text(edited)
    fill(tmp_path, seed=1)
    assert [path.read_text() for path in tmp_path.glob("config.edited*")] == [edited]


def test_a_prefix_of_the_users_is_left_alone(s3, prefix, stored):
    (stored / "notes.txt").write_bytes(b"mine")
    for out in (stored, stored / "notes.txt"):
        with pytest.raises(SimrealError, match="Name a new or empty folder"):
            fill(out)
    assert s3.objects(prefix) == {"notes.txt": b"mine"}


def test_sample_names_the_config_that_a_set_lacks(out):
    fill(out)
    (out / "config.yaml").unlink()
    with pytest.raises(SimrealError, match=r"config\.yaml: no such file"):
        simreal_gen.sample(data=out, key="0_0")


def test_a_second_run_is_refused(out):
    with open_folder(out, describe(out)[1]), pytest.raises(SimrealError, match="in use by another"):
        fill(out)
    assert fill(out) == [0, 1, 2]


@pytest.mark.parametrize("same_machine", [False, True])
def test_the_lease_of_a_killed_run_is_taken_over(stored, monkeypatch, same_machine):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    holder = {"owner": "x", "pid": ended.pid, "machine": lease._machine() if same_machine else "y"}
    (stored / ".run.lock").write_bytes(json.dumps(holder).encode())
    # A process of this machine is known to have ended, without any wait.
    monkeypatch.setattr(lease, "BEAT_S", 1e5 if same_machine else 0.1)
    assert fill(stored) == [0, 1, 2]
    assert not (stored / ".run.lock").exists()


def test_a_run_that_lost_its_lease_changes_nothing(out, no_locks, monkeypatch, request, prefix):
    def files():
        if isinstance(out, Path):
            return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
        return request.getfixturevalue("s3").objects(prefix)

    monkeypatch.setattr(lease, "BEAT_S", 1e5)
    config, wanted = describe(out, 2)
    with pytest.raises(SimrealError, match="taken over"), open_folder(out, wanted) as old:
        old.plan()
        old.begin(config_yaml(config), write_models)
        with open_staging(old.lease) as staging:
            entry = deliver(staging, 0, dict(map(sample, range(2))))
            with monkeypatch.context() as patch:
                patch.setattr(lease, "STALE_BEATS", 0)
                contextvars.Context().run(fill, out)
            finished = files()
            old.log.write(b"I am back")
            for write in (
                lambda: old.commit(entry),
                lambda: old.begin("", write_models),
                lambda: deliver(staging, 1, dict(map(sample, [3]))),
                lambda: write_card(out, "mine"),
                lambda: write_preview(out, out / "preview.html"),
            ):
                with pytest.raises((SimrealError, FileNotFoundError)):
                    write()
    assert files() == finished
    assert simreal_gen.verify(data=out).images == 7


def test_an_outage_is_not_taken_for_damage(s3, stored, monkeypatch):
    fill(stored)
    monkeypatch.setenv("SIMREAL_STORE_PATIENCE_S", "0")
    with open_folder(stored, describe(stored)[1]) as folder, s3.outage(), pytest.raises(StoreError):
        folder.plan()
    assert fill(stored) == []


@pytest.mark.parametrize("key", ["out", "classes", "config"])
def test_credentials_in_a_key_are_not_repeated(key):
    with pytest.raises(SimrealError, match="credentials") as caught:
        load_run_config({"scene": "bin_pick", "n": 1, key: "s3://me:hush@sets/a"})
    assert "hush" not in str(caught.value)


def test_a_key_that_a_preset_has_gained_since_is_a_difference(tmp_path):
    config, wanted = describe(tmp_path, scene="tabletop")
    plain = deciding_keys(load_run_config({"scene": "custom", "n": 1}))
    key = next(key for key in plain if "." in key and plain[key] != deciding_keys(config)[key])
    older = wanted.model_copy(
        update={"config": {k: v for k, v in wanted.config.items() if k != key}}
    )
    with pytest.raises(SimrealError, match=key):
        require_same_recipe(tmp_path, older, wanted)
