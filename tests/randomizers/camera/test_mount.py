"""A calibrated pose, from the config to the scene's camera."""

import cv2
import numpy as np
import pytest

from simreal_gen.core.config.draw import Streams
from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.config import config_yaml, load_run_config
from simreal_gen.engine.workers.shipping import Shipment
from simreal_gen.engine.workers.worker import Worker
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer
from simreal_gen.randomizers.camera.mount import check_pose, mount_pose
from simreal_gen.randomizers.camera.views import CameraDrawer
from tests.messages import collected
from tests.randomizers.heaps import heap


def rigid(rvec, translation):
    return np.vstack([np.c_[cv2.Rodrigues(np.float64(rvec))[0], translation], [0, 0, 0, 1]])


BIN_FROM_CAMERA = rigid([np.pi + 0.6, 0, 0], [0.02, -0.6, 0.9])
BASE_FROM_BIN = rigid([0, 0, np.pi / 2], [0.9, 0.2, -0.1])
ROS_AXES = np.eye(4)[:, [2, 0, 1, 3]] * [1, -1, -1, 1]  # x forward, y left, z up


def config_of(**mount):
    return load_run_config({"scene": "bin_pick", "n": 1, "camera": {"mount": mount}})


def check(**mount):
    camera = config_of(**mount).camera
    with collected() as warnings:
        check_pose(camera.mount, IntrinsicsDrawer(camera).nominal)
    return warnings


@pytest.mark.parametrize(
    "mount",
    [
        {"world_from_camera": str(BIN_FROM_CAMERA.tolist())},
        {"camera_from_world": np.linalg.inv(BIN_FROM_CAMERA)},
        {"world_from_camera": BIN_FROM_CAMERA @ ROS_AXES, "axes": "ros"},
        {"world_from_camera": BIN_FROM_CAMERA * [1, -1, -1, 1], "axes": "opengl"},
        {
            "world_from_camera": (BASE_FROM_BIN @ BIN_FROM_CAMERA)[:3] * [1, 1, 1, 1000],
            "pose_unit": "mm",
            "bin_position_m": [0.9, 0.2, -0.1],
            "bin_rotation_deg": [0, 0, 90],
        },
    ],
)
def test_each_way_to_state_a_pose_gives_the_same_camera(mount, tmp_path):
    config = config_of(**mount)
    draw = Streams(0, 0, strength=0).draw("camera", config.camera, 0)
    (camera,) = CameraDrawer(config.camera).draw(heap("bin"), [draw])
    assert camera.world_from_camera == pytest.approx(BIN_FROM_CAMERA)
    assert not check(**mount)
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    assert load_run_config({"config": tmp_path / "config.yaml"}).camera == config.camera


@pytest.mark.parametrize(
    ("pose", "fix"),
    [
        (np.linalg.inv(BIN_FROM_CAMERA), r"give it as camera\.mount\.camera_from_world"),
        (BIN_FROM_CAMERA @ ROS_AXES, r"camera\.mount\.axes=ros"),
        (BIN_FROM_CAMERA * [1, -1, -1, 1], r"camera\.mount\.axes=opengl"),
        (rigid([np.pi, 0, 0], [0.7, 0.1, 0.9]), r"bin_position_m .* looks at \[0.7,0.1,0\]"),
        (np.eye(4), "within 1 cm"),
    ],
)
def test_a_camera_that_misses_the_bin_is_refused_with_the_fix(pose, fix):
    with pytest.raises(SimrealError, match=fix):
        prepare_run_assets(config_of(world_from_camera=pose))


def test_a_doubtful_pose_gets_a_warning():
    overhead = rigid([np.pi + 0.15, 0, 0], [0, -0.14, 0.9])
    assert not check(world_from_camera=overhead)
    assert "camera_from_world" in check(world_from_camera=np.linalg.inv(overhead))[0]
    assert "bin_position_m" in check(world_from_camera=rigid([np.pi, 0, 0], [0.4, 0, 0.9]))[0]


@pytest.mark.parametrize(
    ("mount", "message"),
    [
        ({"world_from_camera": BIN_FROM_CAMERA, "position_m": [0, 0, 1]}, "keep one"),
        ({"world_from_camera": BIN_FROM_CAMERA, "roll_deg": 3}, "drop roll_deg"),
        ({"position_m": [0, 0, 1], "bin_position_m": [1, 0, 0]}, "needs a pose"),
        ({"world_from_camera": BIN_FROM_CAMERA, "bin_position_m": [600, 100, 0]}, "in metres"),
    ],
)
def test_no_key_of_a_mount_is_ignored(mount, message):
    with pytest.raises(SimrealError, match=message):
        config_of(**mount)


def test_a_worker_refuses_a_pose_that_was_edited_after_the_run_began(tmp_path):
    np.savetxt(path := tmp_path / "pose.txt", BIN_FROM_CAMERA)
    config = config_of(world_from_camera=str(path))
    assets = prepare_run_assets(config)
    np.savetxt(path, rigid([np.pi, 0, 0], [0, 0, 0.7]))
    with pytest.raises(SimrealError, match=r"camera\.mount\.world_from_camera has changed"):
        Worker().start(config, assets, None)


def test_a_scene_files_pose_is_found_beside_it_and_sent_to_other_nodes(tmp_path):
    np.savetxt(tmp_path / "hand eye.txt", BIN_FROM_CAMERA)
    (tmp_path / "cell.yaml").write_text(
        "scene: tabletop\nn: 1\ncamera.mount.world_from_camera: hand eye.txt"
    )
    config = load_run_config({"scene": tmp_path / "cell.yaml"})
    mount = config.camera.mount
    assert mount.files == {"world_from_camera": str(tmp_path / "hand eye.txt")}
    assert mount_pose(mount) == pytest.approx(BIN_FROM_CAMERA)
    shipment = Shipment(config, prepare_run_assets(config))
    there = shipment.on_node(tmp_path / "node")[0].camera.mount.world_from_camera
    assert there in [str(tmp_path / "node" / file.name) for file in shipment.files]
