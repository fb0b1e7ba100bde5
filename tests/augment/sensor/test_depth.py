import numpy as np
import pytest
from scipy import ndimage

from simreal_gen.augment.sensor.model import SensorConfig
from simreal_gen.scene.material import Material
from tests.augment.frames import MATT, flat, make_frame, shoot

SHAPE = 240, 320
EXACT = dict.fromkeys(["noise_px", "step_px", "edge_holes", "shiny_holes", "dark_holes"], 0)


def measure(frame, **keys):
    keys = EXACT | {"baseline_m": 0.05, "projector_side": "right"} | keys
    return shoot(frame, SensorConfig(depth=keys))[0].depth_m


def wall(depth_m=0.5, **keys):
    return make_frame(flat(1, *SHAPE), depth_m, **keys)


def post():
    depth_m = np.full(SHAPE, 0.6)
    depth_m[:, 100:200] = 0.4
    return wall(depth_m)


@pytest.mark.parametrize("depth_m", [0.1, 1.0, 5.0])
def test_noise_grows_with_the_square_of_the_range(depth_m):
    measured = measure(wall(depth_m), noise_px=0.1).astype(np.float64)
    assert measured.std() == pytest.approx(0.1 * depth_m**2 / (600 * 0.05), rel=0.04)
    assert measured.mean() == pytest.approx(depth_m, rel=1e-3)


def test_disparity_is_rounded_to_its_step():
    slope = np.linspace(1, 1.2, SHAPE[1]) * np.ones(SHAPE)
    steps = 30 / measure(wall(slope), step_px=0.125) * 8
    assert steps == pytest.approx(steps.round(), abs=1e-3)
    assert np.abs(steps - 30 / slope * 8).max() < 0.501


@pytest.mark.parametrize(("side", "first"), [("right", 76), ("left", 200)])
def test_the_shadow_is_as_wide_as_the_jump_in_disparity(side, first):
    holes = measure(post(), projector_side=side, baseline_m=0.049) == 0
    # 600 x 0.049 x (1 / 0.4 - 1 / 0.6) = 24.5
    assert (holes == holes[0]).all()
    assert np.flatnonzero(holes[0]).tolist() == list(range(first, first + 24))


def test_edge_holes_line_jumps_but_not_slopes():
    holes = measure(post(), edge_holes=1, baseline_m=0.001) == 0
    assert np.flatnonzero(holes.any(axis=0)).tolist() == [99, 100, 199, 200]
    plane = 1 / np.linspace(0.5, 3, SHAPE[1]) * np.ones(SHAPE)
    assert measure(wall(plane), edge_holes=1)[:, 1:-1].all()
    assert not measure(wall(normal=(1, 0, 0)), edge_holes=1)[:, 100:220].any()


def test_shiny_surfaces_lose_their_share_in_patches():
    ids = np.where(np.arange(SHAPE[1]) < 240, 2, 1)
    mirror = Material(metallic=1, roughness=0)
    frame = wall(ids=ids, materials=(MATT, mirror), normal=(0, 0.8, -0.6))
    holes = measure(frame, shiny_holes=0.3) == 0
    assert holes[:, :240].mean() == pytest.approx(0.3, abs=0.04)
    assert not holes[:, 240:].any()
    assert holes.sum() / ndimage.label(holes)[1] > 20


def test_dark_surfaces_lose_their_share():
    light = flat(50, *SHAPE)
    light[..., :200] = 0
    holes = measure(make_frame(light), dark_holes=0.6) == 0
    assert holes[:, :200].mean() == pytest.approx(0.6, abs=0.05)
    assert not holes[:, 200:].any()


def test_no_hit_gives_no_reading():
    assert not measure(wall(0.0, ids=0), noise_px=5).any()


@pytest.mark.parametrize("depth_m", [0.1, 0.7, 5.0])
def test_defaults_are_sensible_near_and_far(depth_m):
    for seed in range(8):
        measured = shoot(wall(depth_m), SensorConfig(), seed=seed)[0].depth_m
        assert measured.all()
        assert 1e-4 < np.sqrt(np.mean((measured / depth_m - 1) ** 2)) < 0.01


@pytest.mark.parametrize("keys", [{"enabled": False}, {"depth": {"enabled": False}}])
def test_depth_is_exact_when_its_sensor_is_off(keys):
    frame = post()
    assert (shoot(frame, SensorConfig(blur_px=3, **keys))[0].depth_m == frame.labels.depth_m).all()
