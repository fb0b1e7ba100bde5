"""The user's own lamps, against sums over their faces."""

import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from simreal_gen.scene.light import MAX_LAMPS
from tests.plugins.samples import config_of, maker_of
from tests.randomizers.test_lighting import LUMINANCE, lamp_on_ground, lights, points_on

RING = {"kind": "ring", "on_camera": True}
BAR = {"kind": "bar", "position_m": [0, 0.4, 0.3]}


def lit_by(*lamps, **keys):
    return lights(count=1, lamps=lamps, environment="even", **keys)[0]


@pytest.mark.parametrize(
    ("lamp", "cosine"),
    [
        (RING, 1),
        ({"kind": "ring", "position_m": [0, 0, 0.08], "size_m": [0.5, 0.02]}, 1),
        ({"kind": "panel", "position_m": [0, 0, 0.2], "size_m": [1, 1], "color": "red"}, 1),
        (BAR, 0.6),
        ({"kind": "bar", "on_camera": True, "position_m": [0.6, 0, 0]}, 0.8),
    ],
)
def test_a_lamp_gives_its_lux_and_the_room_its_share(lamp, cosine):
    environment, lamps, _ = lit_by(lamp | {"lux": 1500}, ambient_share=0.25)
    assert sum(map(lamp_on_ground, lamps)) == pytest.approx(1.5 * cosine, rel=0.01)
    assert LUMINANCE @ environment.gain == pytest.approx(0.5)
    assert all(np.linalg.det(each.world_from_light) == pytest.approx(1) for each in lamps)


@pytest.mark.parametrize(("bars", "sides"), [(0, 6), (4, 6), (MAX_LAMPS - 4, 4)])
def test_a_ring_is_a_band_round_the_lens_of_the_rectangles_that_are_left(bars, sides):
    _, lamps, _ = lit_by(RING | {"size_m": [0.2, 0.02]}, *[BAR] * bars)
    assert len(lamps) == sides + bars
    x, y, z = np.vstack([points_on(lamp) for lamp in lamps[:sides]]).T
    assert z == pytest.approx(0.8, abs=0.002)
    assert np.hypot(x, y).min() == pytest.approx(0.08, abs=0.001)
    assert np.histogram(np.arctan2(y, x), 72)[0].min() > 0


def test_a_bar_lies_level_or_along_its_direction():
    for along, expected in (None, (1, 0, 0)), ([0, 1, 0], (0, 0.6, 0.8)):
        _, (lamp,), _ = lit_by(BAR | {"along": along})
        assert np.abs(lamp.world_from_light[:3, 0]) == pytest.approx(expected)


def test_a_dome_is_even_but_for_its_hole():
    environment, lamps, _ = lit_by({"kind": "dome", "lux": 500})
    rows = environment.panorama.radiance.mean(axis=1) * environment.gain @ LUMINANCE
    assert not lamps and rows[0] < 0.02 and rows[-1] < 0.02
    # The hole hides sin^2 of its 8 degrees.
    assert rows[8:64] == pytest.approx(0.5 / (1 - np.sin(np.radians(8)) ** 2), rel=0.005)


def test_lamps_follow_a_moving_camera_and_others_stay_even_behind_a_shelf():
    maker = maker_of(config_of({"scene": "shelf", "views": 3, "lighting.lamps": [BAR, RING]}))
    scene, streams, _ = maker.draw(0)
    moments = [moment.scene for moment, _ in maker._drawer.moments(scene, streams, range(3))]
    assert len(moments) == 3
    for moment, camera in zip(moments, scene.cameras, strict=True):
        bar, *ring = (lamp.world_from_light[:3, 3] for lamp in moment.lamps)
        assert bar == pytest.approx(BAR["position_m"])
        assert np.mean(ring, axis=0) == pytest.approx(camera.world_from_camera[:3, 3])


def test_lamps_typed_as_text_are_stored_with_the_set(tmp_path):
    text = '[{kind: ring, on_camera: true, color: red, lux: "uniform(100, 200)"}, {kind: dome}]'
    config = load_run_config({"scene": "bin_pick", "n": 1, "lighting.lamps": text})
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    assert deciding_keys(load_run_config({"config": tmp_path / "config.yaml"})) == deciding_keys(
        config
    )
    assert config.lighting.lamps[0].lux.stated()[:2] == (100, 200)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lamps": [{"kind": "bar"}]}, "needs on_camera"),
        ({"lamps": [BAR | {"position_m": [0, 400, 300]}]}, "in metres"),
        ({"lamps": [BAR | {"target_m": BAR["position_m"]}]}, "same point"),
        ({"lamps": [BAR | {"along": BAR["position_m"]}]}, "across its beam"),
        ({"lamps": [BAR | {"colour": "red"}]}, "colour.*kind, on_camera"),
        ({"lamps": [BAR, RING | {"size_m": [150, 30]}]}, "size_m of entry 2: .*20, in metres"),
        ({"lamps": [RING | {"size_m": 0.15}]}, "size_m of entry 1: expected a list"),
        ({"lamps": [{"on_camera": True}]}, "needs a kind"),
        ({"lamps": [RING | {"color": "pink"}]}, "white, red"),
        ({"lamps": [RING | {"size_m": [0.1, 0.08]}]}, "outer diameter"),
        ({"lamps": [{"kind": "dome", "on_camera": True}]}, "whole scene"),
        ({"lamps": [*[RING] * 4, BAR]}, "17 of 16 rectangles"),
        ({"lamps": [RING], "lux": 500}, "its own lux"),
        ({"ambient_share": 0.5}, r"needs lighting\.lamps"),
    ],
)
def test_lamps_that_cannot_be_are_refused(keys, message):
    with pytest.raises(SimrealError, match=message):
        load_run_config({"scene": "bin_pick", "n": 1, "lighting": keys})
