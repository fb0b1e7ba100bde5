"""From frames and folders to poses, through the public API, with the network's output given."""

import json
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import simreal_gen
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.training.inference.prediction import Prediction
from tests.evaluation.plates import save_image, save_json
from tests.poses.heaps import CAMERA, LONGER_STEP, MESHES, STEP, heap, posed
from tests.training.shapes import write_backbone, write_shapes

pytestmark = pytest.mark.slow
LENS = replace(CAMERA, distortion=(-0.3, 0.1, 0, 0, 0))
CAMERA_FILE = {"fx": 400, "fy": 400, "cx": 160, "cy": 120, "width": 320, "height": 240}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cad_folder):
    root = tmp_path_factory.mktemp("robot")
    keys = {"steps": 1, "batch_size": 2, "crop_size": 96, "workers": 0, "holdout_every": 0}
    data, backbone = write_shapes(root / "set", n=4), write_backbone(root)
    out = simreal_gen.train(data=data, backbone=backbone, out=root / "m", device="cpu", **keys).out
    info = json.loads((out / "model.json").read_text())
    ids = list(MESHES)[: len(info["classes"])]
    info["classes"] = [{"id": i, "name": f"obj_{i:06d}"} for i in ids]
    save_json(out / "model.json", info)
    shutil.copytree(cad_folder / "models", out / "models", dirs_exist_ok=True)
    return out


def shown(monkeypatch, camera=CAMERA, rows=None):
    scene = heap(posed(STEP, (110, 70, 430), (200, 25, 40)), camera=camera)
    boxes, scores, class_ids, _ = scene.sightings(rows)
    x0, y0, x1, y1 = boxes[0].astype(int)
    grid = cv2.resize(scene.masks[0][y0:y1, x0:x1].astype(np.float32), (48, 48))

    def detect(detector, info, frame, min_score, limit, *_):
        kept = np.flatnonzero(scores >= min_score)[:limit]
        grids = np.repeat(grid[None], len(kept), axis=0)
        return Prediction(boxes[kept], scores[kept], class_ids[kept], (240, 320), grids)

    monkeypatch.setattr("simreal_gen.training.inference.model.predict_frame", detect)
    return scene


def write_photos(root, scene, photo="rgb/0007.png", depth="depth/0007.png", scale=1.0):
    save_image(root / photo, scene.frame.rgb)
    save_image(root / depth, np.rint(scene.frame.depth_mm / scale).astype(np.uint16))
    return root


def test_a_frame_gives_a_pose_and_a_pick(folder, cad, monkeypatch):
    scene, model = shown(monkeypatch, LENS), simreal_gen.load_model(folder)
    rgb, depth, K = scene.frame.rgb, scene.frame.depth_mm, LENS.matrix
    found = model(rgb, np.where(depth > 0, depth, np.nan), K, np.array([LENS.distortion]))
    assert scene.error(cad, 0, found.poses[0]) < 0.02 and found.pose_scores[0] > 0.7
    assert found.picks.rank[0] == 0 and found.picks["normal"].shape == (1, 3)
    blind = model(rgb)
    assert np.isnan(blind.poses).all() and blind.poses.shape == (1, 4, 4)
    assert np.isnan(blind.picks.point_mm).all()
    for wrong, message in (
        ({"depth_mm": depth / 1000}, "metres"),
        ({"depth_mm": depth[::2, ::2]}, "shape"),
        ({"distortion": [0.1] * 14}, "distortion: expected"),
        ({"lens_model": "wide"}, "lens_model"),
    ):
        with pytest.raises(simreal_gen.SimrealError, match=message):
            model(rgb, **{"depth_mm": depth, "K": K} | wrong)
    for key, value in ("cup_diameter_mm", 0), ("min_score", None), ("max_detections", 2.5):
        with pytest.raises(simreal_gen.SimrealError, match=key):
            simreal_gen.load_model(folder, **{key: value})


@pytest.mark.parametrize("limit", [{"min_score": np.float32(0.5)}, {"max_detections": np.int64(1)}])
def test_limits_do_not_hide_a_parts_other_classes_from_the_fit(limit, folder, monkeypatch):
    frame = shown(monkeypatch, rows=[(0, LONGER_STEP, 0.6), (0, STEP, 0.3)]).frame
    found = simreal_gen.load_model(folder, **limit)(frame.rgb, frame.depth_mm, CAMERA.matrix)
    assert found.class_ids[found.best] == STEP and found.pose_scores[found.best] > 0.7
    assert sorted(found.picks.rank) == list(range(limit.get("max_detections", 2)))


@pytest.mark.parametrize("score", [0.9, 0.3, 0.01])
@pytest.mark.parametrize("name", ["README.md", "docs/robot.md", "docs/tutorial.md"])
def test_the_manuals_example_picks_a_part_and_nothing_in_an_empty_bin(
    score, name, folder, monkeypatch, pytestconfig, tmp_path
):
    full = shown(monkeypatch, rows=[(0, STEP, score)])
    frame = (full if score > 0.5 else heap()).frame
    page = (pytestconfig.rootpath / name).read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("out/model", str(folder))
    monkeypatch.chdir(tmp_path)
    np.savez("frame.npz", rgb=frame.rgb, depth_mm=frame.depth_mm, K=CAMERA.matrix)
    exec(code, names := {})
    assert ("point_mm" in names) == ("camera_from_part" in names) == (score > 0.5)


def test_predict_writes_poses_and_picks_and_eval_scores_them(folder, cad, tmp_path, monkeypatch):
    scene = shown(monkeypatch)
    truth, place = scene.parts[0][1], tmp_path / "bop" / "test" / "000001"
    write_photos(place, scene, "rgb/000007.png", "depth/000007.png", scale=0.1)
    pose = {"cam_R_m2c": truth[:3, :3].ravel().tolist(), "cam_t_m2c": truth[:3, 3].tolist()}
    box = list(cv2.boundingRect(scene.masks[0].view(np.uint8)))
    camera = {"cam_K": CAMERA.matrix.ravel().tolist(), "depth_scale": 0.1}
    save_json(place / "scene_gt.json", {"7": [{"obj_id": STEP, **pose}]})
    save_json(place / "scene_gt_info.json", {"7": [{"bbox_obj": box, "bbox_visib": box}]})
    save_json(place / "scene_camera.json", {"7": camera})
    shutil.copytree(folder / "models", tmp_path / "bop" / "models")
    keys = {"model": folder, "images": tmp_path / "bop", "out": tmp_path / "found"}

    result = simreal_gen.predict(**keys)
    (pick,) = json.loads((result.out / "picks.json").read_text())
    assert result.poses == 1 and scene.error(cad, 0, np.array(pick["pose"])) < 0.02
    assert len(list(result.out.glob("overlays/*.poses.jpg"))) == 1
    for source in {"poses": result.out}, {"model": folder}:
        out = tmp_path / next(iter(source))
        assert simreal_gen.eval(real=tmp_path / "bop", out=out, **source).metrics["pose_ar"] > 0.9

    assert simreal_gen.predict(**keys, depth=False).poses is None
    assert not [*result.out.glob("p*"), *result.out.glob("overlays/*.poses.jpg")]
    (result.out / "poses.csv").write_text("mine")
    with pytest.raises(simreal_gen.SimrealError, match=r"poses\.csv exists"):
        simreal_gen.predict(**keys)


def test_plain_photos_need_a_camera_and_a_model_needs_its_cad(
    folder, tmp_path, monkeypatch, caplog
):
    scene = shown(monkeypatch)
    keys = {"images": write_photos(tmp_path / "a" / "b" / "shots", scene), "out": tmp_path / "o"}
    assert "need calibration=FILE" in str(simreal_gen.predict(model=folder, **keys))
    save_json(tmp_path / "lens.json", CAMERA_FILE)
    keys["calibration"] = tmp_path / "lens.json"
    assert simreal_gen.predict(model=folder, **keys).poses == 1

    save_json(keys["images"] / "camera.json", CAMERA_FILE | {"depth_scale": 0.1})
    assert simreal_gen.predict(model=folder, **keys).poses == 1  # The named file's scale holds.

    write_photos(keys["images"], scene, "0008.png", "0008_depth.png", scale=1000)  # in metres
    result = simreal_gen.predict(model=folder, **keys)
    assert (result.detections, result.poses) == (2, 1) and "0008.png gets no poses" in caplog.text
    for file in keys["images"].glob("0008*"):
        file.unlink()

    bare = shutil.copytree(folder, tmp_path / "bare", ignore=shutil.ignore_patterns("models"))
    result = simreal_gen.predict(model=bare, **keys)
    assert (result.detections, result.poses) == (1, None) and "Copy models/" in caplog.text
    with pytest.raises(simreal_gen.SimrealError, match="Copy models/"):
        simreal_gen.load_model(bare)(scene.frame.rgb, scene.frame.depth_mm, CAMERA.matrix)

    save_image(keys["images"] / "depth/0007.png", np.ones((120, 160), np.uint16))
    result = simreal_gen.predict(model=folder, **keys)
    assert (result.detections, result.poses) == (1, None) and "Register it" in caplog.text


@pytest.mark.parametrize(
    ("photo", "depth", "stated", "scale"),
    [
        ("images/a.jpg", "depth/a.png", None, 1),
        ("a.png", "depth/a.png", 0.1, 0.1),
        ("rgb_01.png", "depth_01.png", 0.001, 1),
        ("image_1_rgb.png", "image_1_depth.png", None, 1),
        ("a_Color.png", "a_Depth.png", None, 1),
    ],
)
def test_photos_are_paired_with_their_depth(photo, depth, stated, scale, tmp_path):
    scene = heap()
    write_photos(tmp_path, scene, photo, depth, scale)
    save_json(tmp_path / "camera.json", CAMERA_FILE | ({"depth_scale": stated} if stated else {}))
    (item,) = open_image_set(tmp_path, labels=False)
    depth_mm, K, *_ = item.depth_arguments()
    assert abs(depth_mm - scene.frame.depth_mm).max() < 0.51 * scale and (CAMERA.matrix == K).all()

    save_json(tmp_path / "camera.json", CAMERA_FILE | {"height": 320})
    images = open_image_set(tmp_path, labels=False)
    assert not images[0].depth_arguments() and "is for 320 x 320" in images.notes[-1]


def test_depth_that_matches_two_photos_goes_to_neither(tmp_path):
    for photo in ("left/1.png", "right/1.png", "left/2.png"):
        write_photos(tmp_path, heap(), photo, f"depth/{photo[-5:]}")
    save_json(tmp_path / "camera.json", CAMERA_FILE)
    images = open_image_set(tmp_path, labels=False)
    assert [item.name for item in images if item.load_depth] == ["left/2.png"]
    assert "may be that of" in images.notes[-2] and "1 of 3 photos" in images.notes[-1]
    assert all(item.load_depth for item in open_image_set(tmp_path / "left", labels=False))


def test_a_frame_far_from_the_trained_size_gets_one_warning(folder, caplog):
    model = simreal_gen.load_model(folder)
    size = np.array([model.info["camera"][side] for side in ("height", "width")])
    model(np.zeros(size, np.uint8))
    assert not caplog.text
    for _ in range(2):
        model(np.zeros(2 * size, np.uint8))
    assert caplog.text.count("but the model was trained on") == 1
