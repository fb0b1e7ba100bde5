"""Cells that users model with fixtures, in rendered images."""

import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.rays.geometry import Geometry
from simreal_gen.generators.rays.hits import cast_view
from tests.plugins.samples import config_of, maker_of, sample_of

MOUNT = {"camera.mount.position_m": [0, 0, 0.8], "camera.fov_deg": 45}
BOOTH = [
    {"box_m": [1.5, 1.5, 0.02], "position_m": [0, 0, 1]},
    *({"box_m": [0.02, 1.5, 1], "position_m": [x, 0, 0.5]} for x in (-0.75, 0.75)),
    *({"box_m": [1.5, 0.02, 1], "position_m": [0, y, 0.5]} for y in (-0.75, 0.75)),
]


@pytest.mark.parametrize("scene", range(4))
def test_a_closed_cell_is_lit_from_inside(scene):
    keys = MOUNT | {"scene": "bin_pick", "layout.klt": 4147, "lighting.lamp_count": scene % 3}
    params = sample_of(keys | {"fixtures": BOOTH}, scene)["params"]
    assert 0.05 < params["sensor"]["exposure"] < 50 and params["lighting"]["lamp_share"] == 1


def test_a_divider_or_a_roof_alone_leaves_the_light_as_it_was():
    divider = {"box_m": [0.01, 0.5, 0.5], "position_m": [0, 0, 0.25]}
    for fixtures in ([divider], BOOTH[:1]):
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
