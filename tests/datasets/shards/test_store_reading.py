"""Whatever reads a set reads it from a store too."""

import json

import pytest
import torch

import simreal_gen
from benchmarks.s3_server import BUCKET
from simreal_gen import SimrealError
from simreal_gen.assets.parts.class_ids import assign_ids
from simreal_gen.core.config.aliases import alias_of
from simreal_gen.core.storage import locate
from simreal_gen.datasets.shards.reader import read_samples, read_shard
from simreal_gen.datasets.shards.writer import write_shard
from tests.datasets.stored import upload_shard
from tests.training.shapes import write_backbone, write_shapes

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("local") / "set", n=24, shard_size=16)


@pytest.fixture
def url(s3, local, prefix, monkeypatch, tmp_path):
    """A set that was copied to the store, so it has no index/."""
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / "cache"))
    return s3.upload(local, prefix)


def members(samples):
    return {sample.key: {name: sample.read(name) for name in sample.spans} for sample in samples}


def downloads(s3, since):
    return sum(method == "GET" and path.endswith(".tar") for method, path in s3.requests[since:])


def test_a_copied_shard_is_scanned_once_and_read_ahead(s3, url, local):
    start = len(s3.requests)
    samples = read_shard(f"{url}/shard-000000.tar", 16)
    read_shard(f"{url}/shard-000000.tar")
    assert downloads(s3, start) == 1
    assert members(samples) == members(read_shard(local / "shard-000000.tar"))
    assert downloads(s3, start) <= 1 + 4


def test_a_written_shard_needs_no_scan_and_one_request_a_sample(s3, prefix, local, tmp_path):
    path, expected = (
        locate(f"s3://{BUCKET}/{prefix}/shard-000000.tar"),
        members(read_samples(local)),
    )
    other = tmp_path / path.name
    write_shard(other, expected)
    upload_shard(other, path)
    start = len(s3.requests)
    assert members(read_shard(path)[::-1]) == expected
    assert downloads(s3, start) == len(expected)
    # As many bytes, in another order, under the old index.
    write_shard(other, dict(reversed(expected.items())))
    path.write_bytes(other.read_bytes())
    with pytest.raises(SimrealError, match="is not where index/ says"):
        members(read_shard(path))
    path.write_bytes(other.read_bytes()[:20_000])
    with pytest.raises(SimrealError, match=r"shard-000000\.tar: truncated"):
        read_shard(path)


def test_forked_loader_workers_give_the_batches_of_a_local_set(url, local):
    keys = {"split": "all", "batch_size": 6, "depth": True, "masks": "visible"}
    ours, theirs = (
        simreal_gen.ShardLoader(url, workers=2, **keys),
        simreal_gen.ShardLoader(local, **keys),
    )
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)
    assert len(list(read_samples(url))) == 24  # The parent's connection has survived.


def test_preview_writes_into_the_store_but_over_no_page_of_the_users(s3, url, prefix):
    for _ in range(2):
        assert str(simreal_gen.preview(data=url, n=2).out) == f"{url}/preview.html"
    assert s3.objects(prefix)["preview.html"].count(b"data:image/jpeg") >= 2
    with pytest.raises(SimrealError, match="did not write it"):
        simreal_gen.preview(data=url, out=f"{url}/manifest.json", n=1)


def test_class_ids_come_from_a_set_in_a_store(url):
    for place in (url, f"{url}/manifest.json"):
        assert assign_ids(["plate", "ring"], place) == {"plate": 5, "ring": 6}


def test_eval_scores_on_a_set_in_a_store(url, local, tmp_path):
    found = [
        {"scene_id": s.scene_id, "image_id": s.view, "category_id": pose["obj_id"], "score": 1}
        | {"bbox": info["bbox_obj"]}
        for s in read_samples(local)
        for pose, info in zip(s.json("gt"), s.json("gt_info"), strict=True)
    ]
    (tmp_path / "found.json").write_text(json.dumps(found[::2]))
    ours, theirs = (
        simreal_gen.eval(
            detections=tmp_path / "found.json", real=data, classes=data, out=tmp_path / name
        )
        for name, data in (("ours", url), ("theirs", local))
    )
    assert 0 < ours.ap == theirs.ap < 1


@pytest.mark.slow
def test_train_and_gap_take_a_url(url, local, tmp_path):
    keys = {"steps": 2, "batch_size": 2, "crop_size": 96, "device": "cpu", "workers": 0}
    keys["backbone"] = write_backbone(tmp_path)
    ours = simreal_gen.train(data=url, out=tmp_path / "ours", **keys)
    theirs = simreal_gen.train(data=local, out=tmp_path / "theirs", **keys)
    assert ours.info["data"]["path"] == alias_of(url)
    assert len({(one.out / "model.safetensors").read_bytes() for one in (ours, theirs)}) == 1
    few = {"real_images": 4, "feature_images": 4, "features": None, "device": "cpu"}
    gap = simreal_gen.gap(data=url, real=local, model=ours.out, out=tmp_path / "gap", **few)
    assert gap.report["performance"]["synthetic"]
    with pytest.raises(SimrealError, match="Name a local folder"):
        simreal_gen.train(data=url, out=f"{url}/model", **keys)
