"""Damage anywhere in a shard is an error, for every reader."""

import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

import simreal_gen
from simreal_gen.core.storage import locate
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.shards import checksums
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import ShardError, read_listed, read_samples
from tests.training.shapes import write_shapes

WITHOUT_CRCS = Path(__file__).parents[2] / "released" / "set-0.1.0"
SHARD = "shard-000000.tar"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(params=["with CRCs", "without"])
def data(request, tmp_path):
    if request.param == "without":
        return shutil.copytree(WITHOUT_CRCS, tmp_path / "set")
    return write_shapes(tmp_path / "set", n=3, shard_size=3, size=(48, 32), parts=1)


def damage(shard, member):
    """Another digit in a JSON member, or a flipped bit in an image. Both mostly still decode."""
    with tarfile.open(shard) as archive:
        info = next(one for one in archive if member in one.name)
    content = bytearray(shard.read_bytes())
    places = range(info.offset_data + info.size - 20, info.offset_data, -1)
    content[next(i for i in places if "json" not in member or content[i] in b"2345")] ^= 1
    shard.write_bytes(content)


def load(data):
    return list(simreal_gen.ShardLoader(data, split="all", masks="amodal", depth=True))


@pytest.mark.parametrize("member", [".rgb.", "depth.png", "camera.json", "gt_info.json"])
def test_the_loader_raises_on_a_damaged_member(data, member):
    assert load(data)
    damage(data / SHARD, member)
    with pytest.raises(ShardError, match=r"CRC is wrong|SHA-256"):
        load(data)


def test_the_loader_raises_in_a_store(data, s3, prefix):
    damage(data / SHARD, ".rgb.")
    with pytest.raises(ShardError, match=r"CRC is wrong|SHA-256"):
        load(s3.upload(data, prefix))


def test_the_gallery_and_a_set_to_score_raise(data):
    damage(data / SHARD, "gt_info.json")
    with pytest.raises(ShardError):
        simreal_gen.preview(data=data)
    with pytest.raises(ShardError):
        open_image_set(data, labels=True)


def test_a_block_of_zeros_anywhere_is_an_error(data):
    def members():
        samples = read_listed(locate(data), read_manifest(data).shards[0])
        return [{name: sample.read(name) for name in sample.spans} for sample in samples]

    whole, expected = (data / SHARD).read_bytes(), members()
    with tarfile.open(data / SHARD) as archive:
        starts = [start for one in archive for start in (one.offset, one.offset_data)]
    for start in starts:
        (data / SHARD).write_bytes(whole[:start] + bytes(1024) + whole[start + 1024 :])
        with pytest.raises(ShardError):
            assert members() == expected


def test_a_shard_of_another_set_is_an_error(tmp_path):
    ours, other = (write_shapes(tmp_path / str(n), n=2, shard_size=2, parts=n) for n in (1, 5))
    shutil.copy(other / SHARD, ours / SHARD)
    with pytest.raises(ShardError, match="bytes, not"):
        load(ours)


def test_a_shard_is_hashed_only_if_it_has_no_crcs_and_then_once(data, request, monkeypatch):
    hashed, sha256_of = [], checksums.sha256_of
    monkeypatch.setattr(checksums, "sha256_of", lambda p: hashed.append(p.name) or sha256_of(p))
    for _ in range(2):
        checksums.matches_manifest.cache_clear()  # as in another process
        load(data)
    assert hashed.count(SHARD) == ("without" in request.node.name)


def test_tar_takes_the_headers_with_crcs(tmp_path):
    data = write_shapes(tmp_path / "set", n=1)
    done = subprocess.run(["tar", "-xf", SHARD], cwd=data, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    [sample] = read_samples(data)
    assert all((data / f"{sample.key}.{n}").read_bytes() == sample.read(n) for n in sample.spans)
