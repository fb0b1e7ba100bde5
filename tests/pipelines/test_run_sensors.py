"""A set from a 12-bit mono camera with a stereo depth camera beside it, through every reader."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import simreal_gen
from simreal_gen.datasets.real.photos import Photo
from simreal_gen.datasets.shards.manifest import read_manifest
from simreal_gen.datasets.shards.reader import read_samples
from simreal_gen.engine.cameras import check_cameras
from simreal_gen.engine.config import load_run_config
from tests.pipelines import runs


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sensors")
    runs.write_parts(folder / "parts")
    (folder / "depth.yaml").write_text("rvec: [0, 0.02, 0]\ntvec: [-8, 5, 0]\nunit: mm\n")
    keys = runs.small_keys("parts") | {"n": 2, "views": 2, "workers": 1, "out": "set"}
    keys |= {"camera.k1": -0.1, "sensor.bit_depth": 12, "sensor.color": "mono"}
    keys |= {"outputs": "rgb,masks,depth,clean_depth,raw_depth,infrared", "sensor.exposure": 0.8}
    depth = {"kind": "active_stereo", "width": 320, "height": 200, "fov_deg": 85}
    depth["color_from_depth"] = "depth.yaml"
    keys |= {f"sensor.depth.{key}": value for key, value in depth.items()}
    runs.finish([*runs.CLI, "run", *runs.words(keys)], cwd=folder)
    return folder / "set"


def stored(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


@pytest.mark.slow
def test_the_set_is_sound_and_the_loader_keeps_its_bits_and_its_depth_camera(data):
    simreal_gen.verify(data=data)
    assert "sensor.depth.color_from_depth" in read_manifest(data).assets
    assert "rgb.png" in (data / "README.md").read_text() and (data / "preview.html").exists()
    sample = next(read_samples(data))
    levels = sample.levels()
    assert len(np.unique(levels)) > 300 and (sample.rgb() == levels >> 8).all()
    keys = dict.fromkeys(("depth", "clean_depth", "raw_depth", "infrared"), True)
    image, target = simreal_gen.ShardDataset(data, split="all", **keys)[0]
    assert image.dtype == np.float32 and (np.rint(image * 4095) == levels >> 4).all()
    assert target["infrared"].shape == (2, 200, 320)
    assert target["camera_from_depth"][:3, 3] == pytest.approx([-8, 5, 0])

    rows, columns = np.nonzero(target["raw_depth"])
    z_mm = target["raw_depth"][rows, columns] * target["depth_scale"]
    points = np.linalg.solve(target["depth_cam_K"], [columns, rows, np.ones(len(rows))]) * z_mm
    points = points.T @ target["camera_from_depth"][:3, :3].T + target["camera_from_depth"][:3, 3]
    points = points[(np.abs(points[:, :2] / points[:, 2:]) < 0.2).all(axis=1)]
    lens = np.zeros(3), np.zeros(3), target["cam_K"], target["cam_dist"]
    x, y = np.rint(cv2.projectPoints(points, *lens)[0][:, 0]).astype(int).T
    for name in ("depth", "clean_depth"):
        errors = target[name][y, x] * target["depth_scale"] / points[:, 2] - 1
        assert len(errors) > 1000 and np.median(np.abs(errors)) < 0.02


@pytest.mark.slow
def test_bop_keeps_all_bits_and_coco_can_be_read_by_pillow(data, tmp_path):
    sample = next(read_samples(data))
    scene = simreal_gen.export(data=data, format="bop", out=tmp_path / "bop").out
    scene /= "train_pbr/000000"
    image = stored(scene / "rgb/000000.png")
    assert image.dtype == np.uint16 and image.ndim == 2 and len(np.unique(image)) > 300
    assert np.abs(Photo(scene / "rgb/000000.png")()[..., 0] - image / 257).max() <= 1
    assert (stored(scene / "raw_depth/000000.png") == sample.map("raw_depth")).all()
    camera = json.loads((scene / "scene_camera.json").read_text())["0"]
    assert camera["depth_camera"] == sample.json("camera")["depth_camera"]
    coco = simreal_gen.export(data=data, format="coco", out=tmp_path / "coco").out
    with Image.open(next(coco.rglob(f"{sample.key}.png"))) as file:
        assert (np.array(file.convert("RGB")) == sample.rgb()).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": "rgb,infrared"}, "kind=active_stereo"),
        ({"sensor.depth.color_from_depth": "[1,0,0,15, 0,1,0,0, 0,0,1,0]"}, "depth.pose_unit=mm"),
        ({"sensor.depth.calibration": "nowhere.json"}, "nowhere.json"),
        ({"sensor.depth.window_px": 4}, "window_px"),
        ({"sensor.bit_depth": 9}, "bit_depth"),
    ],
)
def test_bad_keys_are_refused_before_a_run(keys, message):
    with pytest.raises(simreal_gen.SimrealError, match=message):
        check_cameras(load_run_config({"scene": "bin_pick", "n": 1} | keys))
