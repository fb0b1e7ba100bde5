from itertools import pairwise

import cv2
import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.codecs import quantize_disparity, quantize_flow, restore_flow
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.samples import SampleMaker
from tests.engine import linked
from tests.engine.linked import CLEAN, STEREO, config_of, instance_map, made, world_poses

FLOW = CLEAN | {"frames": 2, "outputs": ["rgb", "masks", "nocs", "flow"], "camera.width": 192}
BELT = {"scene": "conveyor", "belt.speed_m_s": 0.3, "camera.exposure_ms": 0}
MOUNT = {"camera.mount.position_m": [0, 0, 0.5], "camera.fov_deg": 50}
BIN = {"scene": "bin_pick", "layout.count": 8, "physics.concave": False, "camera.width": 48}
MOTIONS = {
    "orbit": {"fps": 5, "camera.k1": -0.1},
    "belt": BELT | {"camera.readout_ms": 0, "fps": 20},
    "rolling": BELT
    | {"camera.readout_ms": 60, "camera.azimuth_deg": 0, "camera.path.velocity_m_s": [0, 0.1, 0]},
}


@pytest.mark.parametrize("motion", MOTIONS)
def test_flow_warps_the_next_frame_onto_this_one(motion):
    first, second = made(FLOW | MOTIONS[motion])
    steps, ids = first.map("flow"), instance_map(first)
    moves, flags = restore_flow(steps, first.json("camera")["flow_scale"]), steps[..., 2]
    moving = (flags == 2) & (np.linalg.norm(moves, axis=2) > 1)
    levels = [linked.level_error(first, second, each, moving) for each in (moves, 0 * moves)]
    error = linked.model_error(first, second, moves, moving)
    later = linked.warped(instance_map(second), moves, cv2.INTER_NEAREST)
    inside = linked.warped(np.ones(ids.shape), moves, cv2.INTER_NEAREST) > 0
    # A part may hide itself, and one unlabelled thing another, so not all hidden pixels change.
    changed = [(later != ids)[inside & (flags == flag)].mean() for flag in (2, 1)]
    print(f"{motion}: levels {levels}, {error:.5f} diagonals, other instance {changed}")
    assert levels[0] < levels[1] / 2.5 and error < 0.003
    assert changed[0] < 0.015 and changed[1] > 0.15 and (flags[~inside] < 2).mean() > 0.98
    assert not second.map("flow").any()


def test_a_sequence_keeps_its_light_exposure_and_lens_and_not_its_noise():
    samples = made({"frames": 3, "views": 2, "fps": 4, "camera.width": 64})
    cameras, params = ([sample.json(name) for sample in samples] for name in ("camera", "params"))
    assert [(c["sequence"], c["frame"], c["time_s"]) for c in cameras[2:5]] == [
        (0, 2, 0.5),
        (1, 0, 0),
        (1, 1, 0.25),
    ]
    assert params[0] == params[1] == params[2] and params[0]["sensor"] != params[3]["sensor"]
    assert cameras[0]["cam_K"] == cameras[2]["cam_K"] != cameras[3]["cam_K"]
    assert cameras[0]["cam_t_w2c"] != cameras[1]["cam_t_w2c"]
    first, second = made(MOUNT | {"frames": 2, "camera.width": 64, "sensor.shot_noise": 0.001})
    assert first.json("gt") == second.json("gt")
    assert 1 < np.abs(first.rgb().astype(int) - second.rgb()).mean() < 15


def test_parts_ride_the_belt_with_steady_ids_and_it_never_runs_empty():
    samples = made(BELT | MOUNT | {"frames": 12, "fps": 2, "camera.width": 48})
    starts = {}
    for sample in samples:
        assert sample.json("gt")
        for number, pose in world_poses(sample).items():
            pose[0, 3] -= 300 * sample.json("camera")["time_s"]
            assert starts.setdefault(number, pose) == pytest.approx(pose, abs=1e-6)
    assert len(starts) > 12
    assert len({sample.json("params")["sensor"]["exposure"] for sample in samples}) == 1


@pytest.mark.parametrize(
    "keys",
    [
        BELT | {"frames": 3, "cameras": STEREO, "outputs": "rgb,depth,flow,disparity"},
        BIN | MOUNT | {"views": 3, "frames": 2, "between_views.picked": 1},
    ],
)
def test_a_sample_is_the_same_however_jobs_are_split(keys):
    whole = made(keys | {"camera.width": 48})
    for views in ([5], [3, 4]):
        part = made(keys | {"camera.width": 48}, views)
        assert [sample.members for sample in part] == [whole[view].members for view in views]


def test_a_fixed_camera_gets_new_light_and_a_pile_that_is_picked_empty():
    samples = made(BIN | MOUNT | {"views": 5, "between_views.picked": 1})
    poses, params = [world_poses(s) for s in samples], [s.json("params") for s in samples]
    assert [len(each) for each in poses] == [8, 6, 4, 2, 0]
    for before, after in pairwise(poses):
        assert all(pose == pytest.approx(before[number]) for number, pose in after.items())
    for factor in ("lighting", "materials"):
        assert len({str(each[factor]) for each in params}) == 5
    assert params[2]["between_views"] == {"picked": 4}


def test_separators_go_with_the_layers_that_are_picked():
    keys = BIN | MOUNT | {"layout.packing": "layers", "layout.separators": True, "views": 2}
    keys |= {"layout.count": "null", "layout.layers": 2, "between_views.picked": 1}
    config = linked.load_run_config(linked.SMALL | keys)
    maker = SampleMaker(config, prepare_run_assets(config))
    scene, streams, _ = maker.draw(0)
    drawer = maker._drawer
    names = [placed.name for placed in drawer._drawn.arrangement.objects]
    first, last = (m.instance_ids for m, _ in drawer.moments(scene, streams, [0, 1]))
    assert "separator" in {names[i] for i in first} - {names[i] for i in last}


@pytest.mark.parametrize(
    ("keys", "relit"),
    [({}, False), (MOUNT | {"between_views.relight": False}, False), (MOUNT, True)],
)
def test_only_a_fixed_camera_is_relit_by_default(keys, relit):
    first, second = made(keys | {"views": 2, "camera.width": 32})
    assert (first.json("params")["lighting"] != second.json("params")["lighting"]) == relit


def test_frames_make_one_sequence_a_scene_unless_views_asks_for_more():
    keys = {key: value for key, value in linked.SMALL.items() if key != "views"}
    assert linked.load_run_config(keys | {"frames": 5}).images_per_scene == 5
    assert config_of({"frames": 5, "views": 3, "cameras": STEREO}).images_per_scene == 30


def test_a_camera_that_would_fly_into_the_ground_is_refused():
    with pytest.raises(SimrealError, match=r"camera.path.velocity_m_s takes the camera into"):
        made(MOUNT | {"frames": 3, "fps": 1, "camera.path.velocity_m_s": [0, 0, -1]})


def test_large_moves_get_larger_steps():
    flow = np.zeros((2, 2000, 3), np.float32)
    flow[0, :3] = [(-1500.3, 0.4, 2), (1e6, 0, 1), (0, 0, 2)]
    steps, step_px = quantize_flow(flow)
    assert step_px == 1 / 16 and steps[0, :4, 2].tolist() == [2, 0, 2, 0]
    assert restore_flow(steps, step_px)[0, :2].ravel() == pytest.approx(
        [-1500.3, 0.4, 0, 0], abs=0.04
    )
    steps, step_px = quantize_disparity(np.full((1, 640), 300.25, np.float32))
    assert steps[0, 0] * step_px == 300.25
