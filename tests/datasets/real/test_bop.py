"""BOP's folders, in the forms that its format and its toolkit allow."""

import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import simreal_gen
from simreal_gen import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.datasets.real.masks import to_pixels
from tests.datasets import bars
from tests.datasets.bars import AMODAL, CAMERA, SHOWN, VISIBLE, box, write_scene
from tests.evaluation.plates import edit_json, save_image, save_json


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "val/000001")


def remove(scene, *names):
    for path in (scene / name for name in names):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def assert_has_the_boxes_that_bop_scores(item):
    assert item.labels.boxes.tolist() == [box(AMODAL[k]) for k in SHOWN]
    assert item.labels.visible_boxes.tolist() == [box(VISIBLE[k]) for k in SHOWN]
    assert item.labels.areas.tolist() == [VISIBLE[k].sum() for k in SHOWN]
    assert np.array_equal(list(map(to_pixels, item.load_masks())), [VISIBLE[k] for k in SHOWN])


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("absent", [(), ("mask", "mask_visib"), ("scene_gt_coco.json",)])
def test_boxes_are_those_of_the_amodal_masks_in_the_image(tmp_path, ours, absent):
    remove(write_scene(tmp_path, ours=ours), *absent)
    [item] = images = open_image_set(tmp_path, labels=True)
    assert_has_the_boxes_that_bop_scores(item)
    assert item.labels.ignore.tolist() == [False, False, True, False] and not images.notes
    assert item.labels.camera_from_model[:, 0, 3].tolist() == SHOWN


@pytest.mark.parametrize("absent", [("mask", "mask_visib"), ("scene_gt_coco.json",)])
def test_scene_gt_info_is_not_needed(scene, absent):
    remove(scene, "scene_gt_info.json", *absent)
    assert_has_the_boxes_that_bop_scores(open_image_set(scene, labels=True)[0])


def test_poses_alone_are_refused_with_the_way_to_boxes(scene):
    remove(scene, "scene_gt_info.json", "scene_gt_coco.json", "mask")
    with pytest.raises(SimrealError, match=r"scene_gt_info\.json is missing.*calc_gt_info"):
        open_image_set(scene, labels=True)


@pytest.mark.parametrize("ours", [False, True])
def test_stored_boxes_get_their_last_pixel_unless_they_are_ours(tmp_path, ours):
    remove(write_scene(tmp_path, ours=ours), "scene_gt_coco.json", "mask", "mask_visib")
    images = open_image_set(tmp_path, labels=True)
    assert images[0].labels.boxes[1].tolist() == box(AMODAL[2])
    assert images[0].labels.visible_boxes.tolist() == [box(VISIBLE[k]) for k in SHOWN]
    assert "only clipped" in images.notes[0]


def test_visible_masks_show_that_another_writer_left_no_pixel_out(scene):
    remove(scene, "scene_gt_coco.json", "mask")
    whole = [{k: v for k, v in info.items() if k != "occluded_by"} for info in bars.infos(True)]
    save_json(scene / "scene_gt_info.json", {0: whole})
    assert open_image_set(scene, labels=True)[0].labels.boxes[1].tolist() == box(AMODAL[2])


def test_annotations_in_another_order_keep_their_poses(scene):
    edit_json(scene / "scene_gt_coco.json", lambda coco: coco["annotations"].reverse())
    labels = open_image_set(scene, labels=True)[0].labels
    assert labels.camera_from_model[:, 0, 3].tolist() == SHOWN[::-1]
    assert labels.boxes.tolist() == [box(AMODAL[k]) for k in SHOWN[::-1]]


def test_an_image_that_the_coco_file_omits_takes_its_masks(scene):
    save_json(scene / "scene_gt_coco.json", {"images": [], "annotations": []})
    assert_has_the_boxes_that_bop_scores(open_image_set(scene, labels=True)[0])


@pytest.mark.parametrize("layout", ["bop", "shards"])
def test_the_score_is_cocos_on_bops_annotations(tmp_path, layout):
    """The first detection is of the wholly hidden part, and so is false."""
    real = tmp_path / "real"
    bars.write_set(real) if layout == "shards" else remove(write_scene(real), "scene_gt_coco.json")
    noise = np.random.default_rng(0).uniform(0, 2, (4, 4))
    found = [
        {"image_id": 0, "category_id": bars.POSES[k]["obj_id"], "score": 1 - place / 10}
        | {"bbox": (box(AMODAL[k]) + noise[place]).tolist()}
        for place, k in enumerate([1, *bars.COUNTED])
    ]
    scenes = range(1 + (layout == "shards"))
    file = save_json(tmp_path / "found.json", [e | {"scene_id": s} for s in scenes for e in found])
    coco = COCO()
    counted = [entry for entry in bars.coco_annotations() if not entry["ignore"]]
    coco.dataset = {"images": [{"id": 0}], "categories": [{"id": 1}, {"id": 2}], "info": {}}
    coco.dataset["annotations"] = counted
    coco.createIndex()
    scoring = COCOeval(coco, coco.loadRes(found), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    result = simreal_gen.eval(detections=file, real=real, out=tmp_path / "eval")
    assert 0.3 < result.ap == pytest.approx(scoring.stats[0])


@pytest.mark.parametrize(
    ("folders", "taken"),
    [
        ({"cam1": "rgb_cam1"}, "rgb_cam1"),
        ({"cam2": "rgb_cam2", "cam10": "rgb_cam10"}, "rgb_cam2"),
        ({"cam1": "rgb_cam1", "photoneo": "rgb_photoneo"}, "rgb_photoneo"),
        ({"photoneo": "gray_photoneo", "xyz": "gray_xyz"}, "gray_xyz"),
        ({"gray1": "gray1", "rgb": "rgb"}, "rgb"),
    ],
)
def test_of_several_sensors_the_one_that_bop_scores_is_taken(tmp_path, folders, taken):
    for sensor, images in folders.items():
        write_scene(tmp_path / "val/000001", f"_{sensor}", images=images)
    [item] = images = open_image_set(tmp_path, labels=True)
    assert item.name == f"000001/{taken}/000000.png" and len(images.notes) == len(folders) - 1
    assert_has_the_boxes_that_bop_scores(item)


def test_a_sensors_file_chooses_it_in_the_whole_split(tmp_path):
    for scene, sensor in [(1, "_cam1"), (1, "_cam2"), (2, "_cam1"), (2, "_cam2"), (3, "_cam1")]:
        write_scene(tmp_path / f"val/{scene:06d}", sensor)
    images = open_image_set(tmp_path / "val/000002/scene_camera_cam2.json", labels=True)
    assert [item.name for item in images] == [f"00000{i}/rgb_cam2/000000.png" for i in (1, 2)]
    assert "000003" in images.notes[0]


def cam_model(name, *terms):
    size = {"image_width": bars.WIDTH, "image_height": bars.HEIGHT}
    params = {"projection_model_type": name, "projection_params": [90, 91, 48, 32, *terms]}
    return {"cam_model": size | params}


@pytest.mark.parametrize(
    ("camera", "distortion"),
    [
        (cam_model("PinholePlane"), (0,) * 5),
        (cam_model("OpenCV", 0.1, 0.2, 0.3, 0.01, 0.02), (0.1, 0.2, 0.01, 0.02, 0.3)),
        ({"cam_K": [[90, 0, 48], [0, 91, 32], [0, 0, 1]], "dist_coeffs": [0] * 5}, (0,) * 5),
    ],
)
def test_each_form_of_camera_gives_its_lens(tmp_path, camera, distortion):
    lens = open_image_set(write_scene(tmp_path, camera=camera), labels=False)[0].intrinsics
    assert (lens.fx, lens.fy, lens.cx, lens.cy, lens.distortion) == (90, 91, 48, 32, distortion)


@pytest.mark.parametrize(
    ("camera", "named"),
    [
        (cam_model("CameraModelType.FISHEYE624", *[0.1] * 12), "FISHEYE624"),
        (CAMERA | {"dist_coeffs": [0.1, 0, 0, 0, 0]}, "dist_coeffs"),
        (CAMERA | {"cam_dist": [0.1] * 12}, "12 terms"),
        (CAMERA | {"width": 640, "height": 480}, "640 x 480"),
        ({"cam_K": [90, 5, 48, 0, 90, 32, 0, 0, 1]}, "skew"),
        ({"cam_K": [90, 0, 0, 0, 90, 0, 48, 32, 1]}, "row by row"),
    ],
)
def test_a_lens_that_cannot_be_followed_is_named_and_is_no_pinhole(tmp_path, camera, named):
    images = open_image_set(write_scene(tmp_path, camera=camera), labels=True)
    assert images[0].intrinsics is None and named in images.notes[0]


@pytest.mark.parametrize(("name", "kind"), [("0.png", np.uint16), ("000000.tif", np.float32)])
def test_depth_takes_the_images_scale_or_else_the_sets(tmp_path, name, kind):
    scene = write_scene(tmp_path / "val/000001", "_xyz", camera=CAMERA | {"depth_scale": 0.1})
    save_image(scene / "depth_xyz" / name, np.full(bars.RGB.shape[:2], 6000, kind))
    save_json(tmp_path / "camera_xyz.json", {"depth_scale": 0.5})
    assert open_image_set(tmp_path, labels=False)[0].load_depth() == pytest.approx(0.6)
    edit_json(scene / "scene_camera_xyz.json", lambda table: table["0"].pop("depth_scale"))
    assert open_image_set(tmp_path, labels=False)[0].load_depth() == pytest.approx(3)


def test_classes_come_from_any_folder_of_models_and_may_begin_at_zero(scene, tmp_path):
    (tmp_path / "models_eval").mkdir()
    (tmp_path / "models_eval/obj_000000.ply").touch()
    assert list(open_image_set(tmp_path, labels=True).classes) == [0, 1, 2]


def test_a_split_takes_its_own_target_list_and_names_absent_scenes(scene, tmp_path):
    write_scene(tmp_path / "val/000002")
    save_json(tmp_path / "test_targets_bop19.json", [{"scene_id": 1, "im_id": 0}])
    assert len(open_image_set(tmp_path, labels=True)) == 2
    save_json(tmp_path / "val_targets_bop24.json", [{"scene_id": s, "im_id": 0} for s in (2, 7)])
    images = open_image_set(tmp_path, labels=True)
    assert [item.key for item in images] == [(2, 0)] and "more scenes: 7" in images.notes[0]
