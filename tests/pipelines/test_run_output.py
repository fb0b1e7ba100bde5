"""What a real run wrote, read by stock webdataset, pycocotools, Pillow and trimesh."""

import hashlib
import io
import json
import os
import tarfile

import numpy as np
import pytest
import trimesh
import webdataset
from PIL import Image
from pycocotools import mask as coco

from simreal_gen.assets.library import prepare_assets
from simreal_gen.core.errors import SceneError, SimrealError
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.randomizers.compose import SceneDrawer
from tests.pipelines import runs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:__array__ implementation")]
MEMBERS = {"rgb.jpg", "depth.png", "mask.json", "mask_visib.json"}
MEMBERS |= {"camera.json", "gt.json", "gt_info.json", "params.json"}


def decoded(name, data):
    if name.startswith("mask"):
        rles = json.loads(data).values()
        return [coco.decode(coco.frPyObjects(rle, *rle["size"])).astype(bool) for rle in rles]
    return json.loads(data) if name.endswith(".json") else np.array(Image.open(io.BytesIO(data)))


@pytest.fixture(scope="module")
def samples(reference):
    shards = sorted(map(str, reference.glob("shard-*.tar")))
    return [
        {"key": raw["__key__"]} | {k: decoded(k, v) for k, v in raw.items() if k[0] != "_"}
        for raw in webdataset.WebDataset(shards, shardshuffle=False)
    ]


def made_here(keys, scene=0, views=(0, 1)):
    """Decoded members by name, from every stage in this process."""
    config = load_run_config(keys)
    report, records = SampleMaker(config, prepare_assets(config)).make(scene, views)
    with tarfile.open(fileobj=io.BytesIO(records)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    return report, {name: decoded(name.partition(".")[2], data) for name, data in files.items()}


def rasterise(triangles_mm, matrix):
    """The nearest z at each pixel's centre, by edge functions; infinite where there is none."""
    v, u = np.mgrid[: runs.HEIGHT, : runs.WIDTH]
    rays = np.stack([u, v, np.ones_like(u)], axis=-1) @ np.linalg.inv(matrix).T
    depth = np.full(u.shape, np.inf)
    for corners in triangles_mm:
        weights = rays @ np.linalg.inv(corners)
        inside = (weights >= 0).all(axis=-1)
        depth[inside] = np.minimum(depth[inside], 1 / weights[inside].sum(axis=-1))
    return depth


def test_the_folder_holds_the_set_and_nothing_else(reference):
    shards = [f"shard-{index:06d}.tar" for index in range(4)]
    others = ["README.md", "config.yaml", "manifest.json", "models", "preview.html", "run.log"]
    assert sorted(os.listdir(reference)) == others + shards
    manifest = json.loads((reference / "manifest.json").read_bytes())
    assert manifest["classes"] == [{"id": 1, "name": "cône <b>"}, {"id": 2, "name": "m6.v2"}]
    assert "objects/m6.v2" in manifest["assets"]
    assert [shard["count"] for shard in manifest["shards"]] == [6, 6, 6, 4]
    hashes = [hashlib.sha256(data).hexdigest() for data in runs.shard_bytes(reference).values()]
    assert [shard["sha256"] for shard in manifest["shards"]] == hashes
    assert "Expect about" in (reference / "run.log").read_text()


def test_keys_are_unique_and_every_member_arrives(samples):
    assert [s["key"] for s in samples] == [f"{i // 4:06d}_{i % 4:06d}" for i in range(runs.N)]
    assert all(sample.keys() == MEMBERS | {"key"} for sample in samples)


def test_the_camera_is_the_images_in_opencv_form(samples):
    for sample in samples:
        camera = sample["camera.json"]
        assert sample["rgb.jpg"].shape == (camera["height"], camera["width"], 3)
        assert (camera["width"], camera["height"]) == (runs.WIDTH, runs.HEIGHT)
        fx, skew, cx, _, fy, cy, *last_row = camera["cam_K"]
        assert min(fx, fy) > runs.WIDTH / 2 and skew == 0 and last_row == [0, 0, 1]
        assert (cx, cy) == pytest.approx((runs.WIDTH / 2, runs.HEIGHT / 2), abs=4)
        assert not any(camera["cam_dist"])
        rotation = np.reshape(camera["cam_R_w2c"], (3, 3))
        assert np.linalg.det(rotation) == pytest.approx(1)
        assert rotation[2, 2] < 0 < (-rotation.T @ camera["cam_t_w2c"])[2]  # above, looking down


def test_exported_models_project_onto_masks_and_depth(reference, samples):
    models = {i: trimesh.load(reference / f"models/obj_{i:06d}.ply") for i in (1, 2)}
    assert models[2].extents == pytest.approx((64, 32, 16), abs=1e-3)
    errors = []
    for sample in samples:
        camera = sample["camera.json"]
        stored_mm = sample["depth.png"] * camera["depth_scale"]
        assert sample["depth.png"].dtype == np.uint16
        masks = zip(sample["gt.json"], sample["mask.json"], sample["mask_visib.json"], strict=True)
        for pose, full, visible in masks:
            rotation = np.reshape(pose["cam_R_m2c"], (3, 3))
            triangles = models[pose["obj_id"]].triangles @ rotation.T + pose["cam_t_m2c"]
            depth_mm = rasterise(triangles, np.reshape(camera["cam_K"], (3, 3)))
            drawn = np.isfinite(depth_mm)
            assert (drawn & full).sum() >= 0.98 * (drawn | full).sum()
            errors += list((stored_mm / depth_mm - 1)[visible & drawn & (stored_mm > 0)])
    assert len(errors) > 10_000
    assert abs(np.median(errors)) < 0.003


def test_masks_boxes_and_counts_agree(samples):
    assert any(info["visib_fract"] < 0.8 for s in samples for info in s["gt_info.json"])
    for sample in samples:
        assert np.sum(sample["mask_visib.json"], axis=0).max() <= 1
        lists = (sample[f"{name}.json"] for name in ("gt", "gt_info", "mask", "mask_visib"))
        for _, info, full, visible in zip(*lists, strict=True):
            assert not (visible & ~full).any()
            assert info["px_count_visib"] == visible.sum()
            assert info["px_count_valid"] == (full & (sample["depth.png"] > 0)).sum()
            assert info["visib_fract"] == pytest.approx(visible.sum() / info["px_count_all"])
            box = coco.toBbox(coco.encode(np.asfortranarray(visible, np.uint8))).tolist()
            assert info["bbox_visib"] == (box if visible.any() else [-1] * 4)


def test_params_hold_each_factors_draws(samples):
    factors = {"layout", "physics", "materials", "lighting", "camera", "sensor", "augment"}
    first, second = (sample["params.json"] for sample in samples[:2])
    assert factors <= first.keys()
    assert first["lighting"] == second["lighting"] and first["camera"] != second["camera"]


def test_a_sample_is_made_again_from_its_key_alone(reference, samples):
    _, alone = made_here({"config": reference / "config.yaml"}, scene=3, views=[2])
    for name in ("rgb.jpg", "depth.png"):
        assert np.array_equal(alone[f"000003_000002.{name}"], samples[14][name])
    _, other = made_here({"config": reference / "config.yaml", "seed": 1}, scene=3, views=[2])
    assert other["000003_000002.gt.json"] != samples[14]["gt.json"]


def test_labels_are_the_same_without_sensor_noise(reference, samples):
    keys = {"config": reference / "config.yaml", "sensor.enabled": False, "augment.enabled": False}
    _, clean = made_here(keys)
    for sample in samples[:2]:
        assert not np.array_equal(clean[f"{sample['key']}.depth.png"], sample["depth.png"])
        for name in ("mask.json", "mask_visib.json"):
            assert np.array_equal(clean[f"{sample['key']}.{name}"], sample[name])


def test_parts_in_metres_give_the_same_masks_and_poses(tmp_path, samples):
    _, metres = made_here(runs.small_keys(runs.write_parts(tmp_path / "m", 0.001)) | {"unit": "m"})
    for sample in samples[:2]:
        assert np.array_equal(metres[f"{sample['key']}.mask.json"], sample["mask.json"])
        for ours, theirs in zip(metres[f"{sample['key']}.gt.json"], sample["gt.json"], strict=True):
            assert ours["cam_t_m2c"] == pytest.approx(theirs["cam_t_m2c"], abs=0.1)


def test_outputs_and_image_format_choose_the_members(reference):
    keys = {"config": reference / "config.yaml", "outputs": "[rgb]", "image_format": "png"}
    names = {name.partition(".")[2] for name in made_here(keys)[1]}
    assert names == {"rgb.png", "camera.json", "gt.json", "gt_info.json", "params.json"}


def test_a_scene_that_cannot_be_built_is_drawn_again(reference, samples, monkeypatch):
    real, failures = SceneDrawer.draw, []

    def draw(*arguments):
        if failures:
            raise SceneError(failures.pop())
        return real(*arguments)

    monkeypatch.setattr(SceneDrawer, "draw", draw)
    failures += ["it toppled"] * 2
    report, made = made_here({"config": reference / "config.yaml"})
    assert report.failed_draws == ("it toppled", "it toppled")
    assert made["000000_000000.params.json"]["attempt"] == 2
    assert made["000000_000000.gt.json"] != samples[0]["gt.json"]
    failures += ["it toppled"] * 99
    with pytest.raises(SimrealError, match=r"scene 0 could not be built.*it toppled"):
        made_here({"config": reference / "config.yaml"})
