import json
import shlex

import cv2
import numpy as np
import pytest

from simreal_gen.core.config.distributions import Constant
from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config, with_changes
from simreal_gen.engine.output.card import run_command
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.generators.conformance import props
from simreal_gen.randomizers.camera.mount import mount_pose
from simreal_gen.randomizers.camera.rig import RigDrawer
from simreal_gen.scene.scene import Instance, Scene
from tests.engine import linked
from tests.engine.linked import CLEAN, STEREO, config_of, made, pose_of, world_poses
from tests.generators.external.support import needs_blenderproc

BLENDERPROC = pytest.param("blenderproc", marks=[needs_blenderproc, pytest.mark.slow])
TOP = np.array([[1, 0, 0, 0.01], [0, -1, 0, 0.02], [0, 0, -1, 0.6], [0, 0, 0, 1]])
RVEC, TVEC = np.array([0.05, 0.3, 0.4]), np.array([-0.18, -0.02, 0.03])
POINTS = np.array([[0.07, 0.06, 0.03], [-0.07, 0.04, 0.0], [0.01, -0.06, 0.06]])
LENS = {"width": 96, "height": 80, "fx": 170.0, "fy": 166.0, "cx": 44.2, "cy": 42.7}


class MarkerMaker(SampleMaker):
    """Shows black balls on white to the cameras that were drawn."""

    def draw(self, scene_index):
        scene, *rest = super().draw(scene_index)
        black = props.matte((0, 0, 0))
        balls = (Instance(props.ball(), props.moved(*p), black, scale=(0.02,) * 3) for p in POINTS)
        return Scene(tuple(balls), scene.cameras), *rest


@pytest.mark.parametrize("backend", ["trace", BLENDERPROC])
def test_a_point_projects_within_a_quarter_pixel_in_every_camera(backend, tmp_path):
    (tmp_path / "lens.json").write_text(json.dumps(LENS | {"cam_dist": [-0.2, 0.05, 0.002, 0, 0]}))
    still = {"jitter_m": 0, "jitter_deg": 0}
    cameras = {
        "top": {"width": 112, "mount": {"world_from_camera": TOP.tolist(), **still}},
        "twin": {"relative_to": "top", "baseline_m": 0.05},
        "angled": {
            "calibration": tmp_path / "lens.json",
            "width": 96,
            "relative_to": "top",
            "camera_from_reference": {"rvec": RVEC.tolist(), "tvec": TVEC.tolist()},
        },
        "side": {"width": 72, "height": 96, "k1": 0.1, "mount": {"position_m": [0.3, -0.3, 0.5]}},
    }
    keys = CLEAN | {"cameras": cameras, "camera.fov_deg": 35, "backend": backend}
    samples = made(keys | {"render.samples": 32 if backend != "trace" else None}, kind=MarkerMaker)
    stored = [sample.json("camera") for sample in samples]
    assert [camera["camera"] for camera in stored] == list(cameras)
    assert [s.rgb().shape[:2] for s in samples] == [(84, 112), (84, 112), (80, 96), (96, 72)]
    offset = props.moved(*TVEC)
    offset[:3, :3] = cv2.Rodrigues(RVEC)[0]
    offsets = np.eye(4), props.moved(-0.05, 0, 0), offset
    for camera, each in zip(stored, offsets, strict=False):
        expected = (each @ np.linalg.inv(TOP))[:3] * (1, 1, 1, 1000)
        assert pose_of(camera, "w2c")[:3] == pytest.approx(expected, abs=1e-6)
    for sample, camera in zip(samples, stored, strict=True):
        pose, matrix = pose_of(camera, "w2c"), np.reshape(camera["cam_K"], (3, 3))
        lens = matrix, np.array(camera["cam_dist"])
        pixels = cv2.projectPoints(1000 * POINTS, pose[:3, :3], pose[:3, 3], *lens)[0][:, 0]
        light = (sample.rgb().mean(axis=2) / 255) ** 2.2
        darkness, (rows, columns) = 1 - light / np.median(light), np.indices(light.shape)
        for x, y in pixels:
            weights = darkness * (np.hypot(columns - x, rows - y) < 7)
            error_px = np.hypot(*(np.average(d, weights=weights) for d in (columns - x, rows - y)))
            print(f"{backend} {camera['camera']}: {error_px:.3f} px")
            assert weights.sum() > 10 and error_px < 0.25


def test_disparity_warps_each_image_of_a_pair_onto_the_other():
    outputs = ["rgb", "masks", "nocs", "disparity"]
    cameras = STEREO | {"other": {"width": 32}}
    *pair, other = made(CLEAN | {"cameras": cameras, "outputs": outputs, "camera.width": 192})
    assert not other.map("disparity").any() and "stereo" not in other.json("camera")
    assert pair[0].json("camera")["stereo"] == {"camera": "right", "baseline": pytest.approx(30)}
    maps = [s.map("disparity") * s.json("camera")["disparity_scale"] for s in pair]
    for ours, theirs, way in ((0, 1, -1), (1, 0, 1)):
        moves = np.dstack([way * maps[ours], 0 * maps[ours]])
        matched = (np.abs(linked.warped(maps[theirs], moves) - maps[ours]) < 0.2) & (maps[ours] > 0)
        levels = [
            linked.level_error(pair[ours], pair[theirs], m, matched) for m in (moves, 0 * moves)
        ]
        error = linked.model_error(pair[ours], pair[theirs], moves, matched)
        print(f"disparity: {matched.mean():.2f} matched, levels {levels}, {error:.5f} diagonals")
        assert matched.mean() > 0.6 and levels[0] < levels[1] / 3 and error < 0.002


def test_cameras_see_one_pile_and_keep_their_settings_through_the_scene():
    cameras = STEREO | {"wrist": {"width": 48, "sensor": {"color": "mono", "gamma": 1}}}
    samples = made({"cameras": cameras, "views": 3, "camera.width": 64})
    poses, params = {}, [sample.json("params") for sample in samples]
    for sample in samples:
        for number, pose in world_poses(sample).items():
            assert poses.setdefault(number, pose) == pytest.approx(pose, abs=1e-6)
    assert [s.json("camera")["instant"] for s in samples] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    for key in ("gamma", "vignetting", "shot_noise"):
        values = [each["sensor"][key] for each in params]
        assert values == values[:3] * 3 and len(set(values)) == 3
    assert [each["sensor"]["color"] for each in params[:3]] == ["bayer", "bayer", "mono"]
    lenses = [sample.json("camera")["cam_K"] for sample in samples]
    assert lenses == lenses[:3] * 3 and lenses[0] == lenses[1] != lenses[2]
    views = [pose_of(sample.json("camera"), "w2c") for sample in samples]
    assert not np.allclose(views[0], views[3], atol=1)
    assert (views[4] @ np.linalg.inv(views[3])) == pytest.approx(props.moved(-30, 0, 0), abs=1e-6)


@pytest.mark.parametrize("source", ["shot_noise", "pixel_gain_noise"])
def test_the_noise_of_two_cameras_is_uncorrelated(source):
    """The two stand in one place, so that all but their noise is the same."""
    quiet = {f"sensor.{k}_noise": 0 for k in ("shot", "read", "pixel_gain", "column")}
    keys = quiet | {"sensor.strength": 0, "sensor.color": "mono", "sensor.sharpening": 0}
    keys["cameras"] = {"a": {}, "b": {"relative_to": "a", "baseline_m": 0}}
    loud = {f"sensor.{source}": 0.003 if source == "shot_noise" else 0.1}
    pairs = zip(made(keys | loud), made(keys), strict=True)
    a, b = (noisy.rgb()[..., 0].astype(float) - clean.rgb()[..., 0] for noisy, clean in pairs)
    correlation = np.corrcoef(a.ravel(), b.ravel())[0, 1]
    print(f"{source}: correlation {correlation:.4f} over {a.size} pixels")
    assert min(a.std(), b.std()) > 2 and abs(correlation) < 0.05


def test_a_camera_takes_the_shared_keys_that_its_own_do_not_replace():
    keys = {"camera.fov_deg": 40, "sensor.gamma": 2, "sensor.depth.enabled": False}
    keys |= {"cameras.a.mount.position_m": "[0,0,1]", "cameras.a.width": "64"}
    keys |= {"cameras.a.sensor.contrast": 0, "camera.mount.jitter_m": 0, "cameras.c": "{}"}
    config = config_of(keys | {"cameras.b": "{relative_to: a, baseline_m: 0.1, sensor.gamma: 3}"})
    a, c, b = config.rig.values()
    assert (a.width, b.width, c.width) == (64, 64, 128) and a.fov_deg == c.fov_deg == Constant(40)
    assert a.elevation_deg is None and c.elevation_deg and a.mount.jitter_m == Constant(0)
    sensors = config.sensors
    assert [each.gamma for each in sensors.values()] == [Constant(2), Constant(2), Constant(3)]
    assert sensors["b"].contrast == Constant(0) != sensors["c"].contrast
    assert with_changes(config, {"camera.k1": Constant(1)}).rig["b"].k1 == Constant(1)


@pytest.mark.parametrize("shares_a_file", [False, True])
def test_hand_eye_poses_share_the_bins_place(tmp_path, shares_a_file):
    poses = {x: [[1, 0, 0, 600 + x], [0, -1, 0, 100], [0, 0, -1, 700]] for x in (-50, 80)}
    (file := tmp_path / "poses.json").write_text(json.dumps({"a": poses[-50], "b": poses[80]}))
    shared = {"bin_position_m": [0.6, 0.1, 0], "pose_unit": "mm"}
    a = {"pose_name": "a"} | ({} if shares_a_file else {"world_from_camera": file})
    shared |= {"world_from_camera": file} if shares_a_file else {}
    cameras = {"a": {"mount": a}, "b": {"mount.world_from_camera": poses[80]}}
    rig = config_of({"camera.mount": shared, "cameras": cameras}).rig
    places = [mount_pose(each.mount)[:3, 3] for each in rig.values()]
    assert np.array(places) == pytest.approx(np.array([[-0.05, 0, 0.7], [0.08, 0, 0.7]]))


def test_a_rig_comes_back_from_its_stored_config_and_its_card(tmp_path):
    (tmp_path / "lens.json").write_text(json.dumps(LENS))
    (tmp_path / "rig.yaml").write_text(
        "scene: tabletop\ncameras:\n  z:\n  b:\n    calibration: lens.json\n"
        "    sensor: {gamma: 'uniform(2, 3)'}\n  a: {relative_to: b, baseline_m: 0.1}\n"
    )
    config = load_run_config({"scene": tmp_path / "rig.yaml", "n": 1, "out": tmp_path / "set"})
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    words = dict(word.split("=", 1) for word in shlex.split(run_command(config, 1))[2:])
    for keys in ({"config": tmp_path / "config.yaml"}, words):
        again = load_run_config(keys)
        assert list(again.rig.items()) == list(config.rig.items())
        assert again.sensors == config.sensors and deciding_keys(again) == deciding_keys(config)
    assert str(tmp_path) not in config_yaml(config) + str(words) + str(deciding_keys(config))
    assert RigDrawer(config).hashes.keys() == {"cameras.a.calibration", "cameras.b.calibration"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cameras.a.widht": 3}, "Did you mean cameras.a.width"),
        ({"cameras.a.width": 3}, "cameras.a.width=3"),
        ({"cameras.a": "wide"}, "cameras.a is a section"),
        ({"cameras": "[a, b]"}, "cameras"),
        ({"cameras": {"a/b": {}}}, "no name for a camera"),
        ({"cameras": {"a": {}, "A": {}}}, "differ only in case"),
        ({"cameras.a.baseline_m": 1}, "needs relative_to"),
        ({"cameras": STEREO, "cameras.right.distance_m": 1}, "drop distance_m"),
        ({"cameras": {"a": {"relative_to": "a", "baseline_m": 1}}}, "a pose of its own"),
        ({"cameras": {"a": {"relative_to": "b", "baseline_m": 1}}}, "The cameras are a"),
        ({"cameras.a.calibration_name": "x"}, "cameras.a, .*need a calibration"),
        ({"outputs": "rgb,disparity"}, "needs a rectified pair"),
        ({"outputs": "rgb,disparity", "cameras": STEREO, "camera.k1": 0.1}, "rectified"),
        ({"outputs": "rgb,disparity", "cameras": STEREO, "cameras.right.width": 64}, "rectified"),
        ({"cameras.a.mount.axes": "ros"}, "cameras.a.mount.axes needs a pose"),
        (
            {"camera.mount.world_from_camera": "a.txt", "cameras.a.mount.position_m": [0, 0, 1]},
            "main: {}",
        ),
        ({"outputs": "rgb,flow"}, "flow needs a sequence"),
        ({"camera.path.sway": 0.1}, "path needs a sequence"),
        ({"frames": 1000, "views": 11}, "may have 10,000 images"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(SimrealError, match=message):
        prepare_run_assets(config_of(keys))


@pytest.mark.parametrize(("name", "images"), [("stereo_rig", 24), ("belt_video", 30)])
def test_the_examples_load(pytestconfig, name, images):
    config = load_run_config({"config": pytestconfig.rootpath / f"examples/{name}.yaml", "n": 1})
    prepare_run_assets(config)
    assert config.images_per_scene == images
