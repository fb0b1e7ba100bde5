from itertools import combinations

import numpy as np
import pytest
import trimesh

from simreal_gen.assets.parts.entries import FixtureEntry
from simreal_gen.assets.parts.load import Problems
from simreal_gen.assets.parts.objects_file import open_fixtures
from simreal_gen.assets.parts.part import Part, Traits
from simreal_gen.core.errors import SceneError
from simreal_gen.randomizers.camera.views import Obstacles
from simreal_gen.randomizers.layout.config import Layout
from simreal_gen.randomizers.physics import Simulation
from tests.randomizers.arranging import (
    arrange,
    arranger,
    as_part,
    box,
    floor_z,
    overlap,
    some_parts,
    vertices,
    with_role,
)

BIN = {"bin_size_m": (0.3, 0.2, 0.12)}


def fixtures(*entries):
    listed = [FixtureEntry(**entry) for entry in entries]
    return [each.load() for each in open_fixtures(listed, None, "m", Problems())]


def with_traits(part, **traits):
    return Part(part.name, part.obj_id, part.mesh, part.diameter_m, traits=Traits(**traits))


def deepest(arrangement, roles):
    things = [p for p in arrangement.objects if p.role in roles and p.name != "sheet"]
    pairs = [(a, b) for a in things for b in with_role(arrangement, "fixture")]
    return max(overlap(vertices(a), vertices(b)) for a, b in pairs)


def test_a_fixture_stands_at_its_pose_and_has_no_label():
    entry = {"box_m": (0.1, 0.02, 0.04), "position_m": (0.5, 0, 1), "rotation_deg": (90, 0, 90)}
    scene, _ = arrange(arranger(some_parts(), fixtures=fixtures(entry), kind="table", count=2))
    (placed,) = with_role(scene, "fixture")
    # About x its height goes to y, and about z its length goes to y and its height to x.
    assert vertices(placed).min(axis=0) == pytest.approx((0.48, -0.05, 0.99))
    assert vertices(placed).max(axis=0) == pytest.approx((0.52, 0.05, 1.01))
    assert placed.obj_id == 0


@pytest.mark.parametrize("scene", range(3))
def test_parts_in_a_bin_collide_with_a_divider_and_stay_under_a_beam(scene):
    divider = {"box_m": (0.01, 0.2, 0.1), "position_m": (0, 0, 0.05)}
    beam = {"box_m": (0.5, 0.3, 0.02), "position_m": (0, 0, 0.16)}
    maker = arranger(some_parts(), fixtures=fixtures(divider, beam), count=16, **BIN)
    found, _ = arrange(maker, scene)
    parts = with_role(found, "part")
    assert len(parts) >= 12
    assert deepest(found, ["part"]) < 0.001
    assert max(vertices(part)[:, 2].max() for part in parts) < 0.151


@pytest.mark.parametrize("pose", ["stable", "dropped"])
def test_parts_on_a_table_lie_on_a_plate_and_nothing_enters_a_post(pose):
    plate = {"box_m": (0.6, 0.6, 0.1), "position_m": (0, 0, 0.05)}
    post = {"box_m": (0.03, 0.05, 0.4), "position_m": (0, 0, 0.3), "rotation_deg": (0, 0, 30)}
    keys = {"kind": "table", "count": 6, "pose": pose, "coverage": 0.3}
    clutter = {"count": 15, "background": 8}
    found, _ = arrange(arranger(some_parts(), clutter, fixtures=fixtures(plate, post), **keys))
    lowest = [vertices(part)[:, 2].min() for part in with_role(found, "part")]
    assert min(lowest) == pytest.approx(0.1, abs=0.001)
    assert pose == "dropped" or max(lowest) == pytest.approx(0.1, abs=1e-4)
    assert any(thing.name != "sheet" for thing in with_role(found, "clutter"))
    assert deepest(found, ["part", "clutter"]) < 0.001


def test_fixtures_that_leave_no_room_end_the_search():
    ramp = {"box_m": (5, 5, 2), "rotation_deg": (20, 0, 0)}
    with pytest.raises(SceneError, match="no level place"):
        arrange(arranger(some_parts(), fixtures=fixtures(ramp), kind="table", count=1))


def test_a_gantry_of_one_file_has_room_for_parts_and_a_camera_between_its_beams(tmp_path):
    spans = [((-0.42, -0.1, 0), (-0.4, 0.1, 1)), ((0.4, -0.1, 0), (0.42, 0.1, 1))]
    spans += [((-0.5, -0.15, 1), (0.5, 0.15, 1.05))]
    far = np.array([9000.0, 0, 0])  # as in a plant's coordinates
    beams = [trimesh.creation.box(bounds=np.array(span) + far) for span in spans]
    trimesh.util.concatenate(beams).export(tmp_path / "gantry.obj")
    gantry = fixtures({"file": str(tmp_path / "gantry.obj"), "position_m": -far})
    found, _ = arrange(arranger(some_parts(), fixtures=gantry, kind="table", count=3))
    low = vertices(with_role(found, "fixture")[0]).min(axis=0)
    assert low == pytest.approx((-0.5, -0.15, 0), abs=1e-6)
    assert all(vertices(part)[:, 2].max() < 0.1 for part in with_role(found, "part"))
    assert Obstacles(found).clearance_m(np.array([0, 0, 0.8])) == pytest.approx(0.2, abs=1e-3)


def test_classes_appear_as_often_as_their_weights_say():
    parts = [with_traits(p, weight=w) for p, w in zip(some_parts(), (3, 1, 0), strict=True)]
    maker = arranger(parts, count=40, packing="layers", mix="mixed")
    ids = np.concatenate([arrange(maker, scene)[1]["layout"]["obj_ids"] for scene in range(20)])
    assert np.mean(ids == 1) == pytest.approx(0.75, abs=0.05)
    assert 3 not in ids


def test_a_stated_mass_reaches_the_simulation(monkeypatch):

    masses, tumble = [], Simulation.tumble
    monkeypatch.setattr(
        Simulation, "tumble", lambda s: (masses.append(s._model.body_mass), tumble(s))
    )
    light = with_traits(box(0.04, 0.04, 0.04, obj_id=1), mass_kg=0.1)
    heavy = with_traits(box(0.04, 0.04, 0.04, obj_id=2), mass_kg=0.9)
    arrange(arranger([light, heavy], count=2, mix="mixed", **BIN), strength=0)
    # Masses are drawn together by a square root.
    assert masses[0][1:].max() / masses[0][1:].min() == pytest.approx(3)


@pytest.mark.parametrize("keys", [{"kind": "table", "pose": "upright"}, {"packing": "layers"}])
def test_the_up_axis_points_up(keys):
    part = with_traits(box(0.06, 0.04, 0.03), up=(0.0, -1.0, 0.0))
    found, _ = arrange(arranger([part], count=4, tilt_deg=0, **keys))
    ups = [placed.world_from_model[:3, :3] @ (0, -1, 0) for placed in with_role(found, "part")]
    assert np.allclose(ups, [(0, 0, 1)] * 4)


def test_layers_fill_a_set_bin_from_the_floor_with_a_sheet_between():
    turned = trimesh.creation.box((0.06, 0.04, 0.03))
    turned.apply_transform(trimesh.transformations.rotation_matrix(0.7, (1, 2, 3)))

    keys = {"packing": "layers", "gap": 0.1, **BIN}
    found, record = arrange(arranger([as_part(turned)], count=50, **keys))
    # Cells are 64 x 44 mm, so 6 x 3 lie across the bin; three layers of 31.2 mm are under the rim.
    assert [record["layout"][key] for key in ("cells", "layers", "left_out")] == [18, 3, 0]
    parts = [vertices(part) for part in with_role(found, "part")]
    bottoms = np.array([part[:, 2].min() for part in parts]) - floor_z(found.objects[1])
    assert bottoms == pytest.approx(np.repeat([0, 0.0312, 0.0624], [18, 18, 14]), abs=1e-5)
    assert [p.name for p in with_role(found, "fixture")] == ["separator"] * 2
    assert (np.abs(np.vstack(parts)[:, :2]) < (0.15, 0.1)).all()
    assert max(overlap(*pair) for pair in combinations(parts[:18], 2)) < 0
    assert arrange(arranger([as_part(turned)], count=60, **keys))[1]["layout"]["left_out"] == 6


@pytest.mark.parametrize("scene", range(6))
def test_a_bin_made_to_fit_takes_all_packed_parts(scene):
    found, record = arrange(arranger(some_parts(), packing="layers", count=7 * scene), scene)
    corners = [vertices(part) for part in with_role(found, "part")]
    assert len(corners) == 7 * scene
    inner = np.array(record["layout"]["bin_size_m"])
    assert all((np.abs(part[:, :2]) < inner[:2] / 2).all() for part in corners)
    assert all(part[:, 2].max() < floor_z(found.objects[1]) + inner[2] for part in corners)


def test_layers_without_sheets_rest_on_each_other_and_keep_off_fixtures():
    divider = fixtures({"box_m": (0.01, 0.2, 0.1), "position_m": (0.02, 0, 0.05)})
    keys = {"packing": "layers", "separators": False, "gap": 0.1, "count": 20, **BIN}
    found, record = arrange(arranger([box(0.06, 0.04, 0.03)], fixtures=divider, **keys))
    bottoms = [vertices(part)[:, 2].min() for part in with_role(found, "part")]
    cells = record["layout"]["cells"]
    expected = floor_z(found.objects[1]) + 0.03 * (np.arange(20) // cells)
    assert cells < 18 and bottoms == pytest.approx(expected, abs=0.001)
    assert deepest(found, ["part"]) < 0


@pytest.mark.parametrize("keys", [{"kind": "table", "packing": "layers"}, {"layers": 2}])
def test_layer_keys_that_would_do_nothing_are_refused(keys):
    with pytest.raises(ValueError, match="layers"):
        Layout(**keys)
