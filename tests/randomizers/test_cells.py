"""Cells that users model with fixtures, in rendered images."""

import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.rays.geometry import Geometry
from simreal_gen.generators.rays.hits import cast_view
from tests.plugins.samples import config_of, maker_of, sample_of

MOUNT = {"camera.mount.position_m": [0, 0, 0.8], "camera.fov_deg": 45}


def booth(x, y, z):
    return [
        {"box_m": [2 * x, 2 * y, 0.02], "position_m": [0, 0, z]},
        *({"box_m": [0.02, 2 * y, z], "position_m": [side, 0, z / 2]} for side in (-x, x)),
        *({"box_m": [2 * x, 0.02, z], "position_m": [0, side, z / 2]} for side in (-y, y)),
    ]


BOOTH = booth(0.75, 0.75, 1)


@pytest.mark.parametrize(
    ("keys", "size_m", "rim_m"),
    [
        (MOUNT | {"scene": "bin_pick", "layout.klt": 6429}, (0.36, 0.26, 1.2), 0.28),
        (MOUNT | {"scene": "shelf", "camera.mount.position_m": [0, -0.8, 0.4]}, (4, 0.9, 2.6), 0),
    ],
)
def test_lamps_hang_inside_a_narrow_cell_and_over_the_bin(keys, size_m, rim_m):
    maker = maker_of(config_of(keys | {"fixtures": booth(*size_m)}))
    lamps = [lamp for scene in range(12) for lamp in maker.draw(scene)[0].lamps]
    centres = np.array([lamp.world_from_light[:3, 3] for lamp in lamps])
    assert (np.abs(centres) < size_m).all() and centres[:, 2].min() > rim_m


@pytest.mark.parametrize("scene", range(4))
def test_a_closed_cell_is_lit_from_inside(scene):
    keys = MOUNT | {"scene": "bin_pick", "layout.klt": 4147, "lighting.lamp_count": scene % 3}
    params = sample_of(keys | {"fixtures": BOOTH}, scene)["params"]
    assert 0.05 < params["sensor"]["exposure"] < 50 and params["lighting"]["lamp_share"] == 1


def test_a_divider_a_roof_or_glass_leaves_the_light_as_it_was():
    divider = {"box_m": [0.01, 0.5, 0.5], "position_m": [0, 0, 0.25]}
    for fixtures in ([divider], BOOTH[:1], [wall | {"material": "glass"} for wall in BOOTH]):
        lighting = sample_of(MOUNT | {"fixtures": fixtures, "lighting.lamp_count": 0})["params"]
        assert lighting["lighting"]["lamp_count"] == 0


def test_a_table_top_at_the_height_of_the_ground_hides_it():
    table = {"box_m": [2, 2, 0.03], "position_m": [0, 0, -0.015]}
    keys = {"camera.mount.position_m": [0.2, 0.1, 0.6], "camera.fov_deg": 45, "fixtures": [table]}
    scene = maker_of(config_of(keys)).draw(0)[0]
    ids = cast_view(Geometry(scene), scene.cameras[0]).ids
    assert np.mean(ids == len(scene.instances)) > 0.5 and not (ids == 1).any()


def test_a_camera_may_hang_from_a_bracket_but_not_in_one():
    bracket = {"box_m": [0.04, 1, 0.04], "position_m": [0, 0, 0.83]}
    assert sample_of(MOUNT | {"fixtures": [bracket]})["gt"]
    with pytest.raises(SimrealError, match="inside a fixture"):
        sample_of(MOUNT | {"fixtures": [bracket | {"position_m": [0, 0, 0.8]}]})
