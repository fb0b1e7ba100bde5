import os
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import trimesh

from simreal_gen.assets.builtin.totes import make_tote
from simreal_gen.assets.collision.bins import bin_from_tote
from simreal_gen.assets.collision.solids import load_solid
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.errors import SceneError
from simreal_gen.randomizers.layout import rotations
from simreal_gen.randomizers.layout.bin import Heap
from simreal_gen.randomizers.physics import Body, Simulation, settle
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


def tote(*size_m):
    return bin_from_tote(make_tote(size_m, np.random.default_rng(0), "tub"), np.array(size_m))


def heap_of(parts, container, seed):
    heap, rng = Heap(container, 0.07), np.random.default_rng(seed)
    return [heap.add(load_solid(part, False), rng) for part in parts]


@pytest.mark.parametrize("scene", range(6))
def test_one_part_ends_on_the_inner_floor(scene):
    arrangement, _ = arrange(arranger(some_parts(), count=1), scene)
    (container,), (part,) = with_role(arrangement, "bin"), with_role(arrangement, "part")
    assert vertices(part)[:, 2].min() == pytest.approx(floor_z(container), abs=0.001)


@pytest.mark.parametrize("scale", [0.15, 1, 5])
def test_settled_parts_neither_hover_nor_sink(scale):
    parts = some_parts(scale)
    maker = arranger(parts, count=12, coverage=1.5, mix="mixed", clutter=None)
    arrangement, record = arrange(maker)
    tolerance = min(0.001, 0.02 * min(part.diameter_m for part in parts))
    hulls = [vertices(part) for part in with_role(arrangement, "part")]
    floor = floor_z(with_role(arrangement, "bin")[0])
    assert len(hulls) + record["physics"]["escaped"] + record["layout"]["left_out"] == 12
    assert max(hull[:, 2].min() for hull in hulls) > floor + 5 * tolerance  # it is a heap
    for hull in hulls:
        others = [overlap(hull, other) for other in hulls if other is not hull]
        assert abs(max(floor - hull[:, 2].min(), *others)) <= tolerance


@pytest.mark.slow
def test_thin_parts_stay_in_the_bin():
    maker = arranger([box(0.06, 0.04, 0.002)], count=3, bin_size_m=(0.12, 0.1, 0.08))
    for scene in range(100):
        arrangement, record = arrange(maker, scene)
        parts, floor = with_role(arrangement, "part"), floor_z(with_role(arrangement, "bin")[0])
        assert (len(parts), record["physics"]["escaped"]) == (3, 0)
        for points in map(vertices, parts):
            assert points[:, 2].min() > floor - 0.001
            assert (np.abs(points.mean(axis=0)[:2]) < (0.06, 0.05)).all()


def test_an_escapee_is_removed_and_counted():
    solid, draw = load_solid(box(0.04, 0.03, 0.02), False), Draw("test")
    bodies = [Body(solid, np.eye(3), np.array([x, 0, 0.03])) for x in (0.3, 0.0)]
    assert list(settle(bodies, tote(0.2, 0.2, 0.1), draw)) == [1]
    assert draw.record["escaped"] == 1


@pytest.mark.parametrize("seed", range(2))
def test_start_poses_do_not_overlap(seed):
    container = tote(0.16, 0.12, 0.2)
    hulls = [body.corners() for body in heap_of(some_parts() * 4, container, seed)]
    assert min(hull[:, 2].min() for hull in hulls) == pytest.approx(container.floor_z_m, abs=1e-6)
    assert max(overlap(*pair) for pair in combinations(hulls, 2)) < 1e-6
    assert max(overlap(hull, wall) for hull in hulls for wall in container.walls) < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_half_a_second_more_moves_no_part(seed):
    container = tote(0.2, 0.15, 0.15)
    start = heap_of(some_parts() * 5, container, seed)
    draw = Draw("test")
    settled = list(settle(start, container, draw).values())

    def furthest_move(bodies):
        again = Simulation(bodies, container.floor_z_m, container.walls)
        while again.step_s > draw.record["step_s"]:  # soft contacts creep by the step's length
            again.stiffen()
        again.advance(int(0.5 / again.step_s) + 1)
        pairs = zip(bodies, again.bodies_at(again.state()), strict=True)
        return max(np.linalg.norm(a.corners() - b.corners(), axis=1).max() for a, b in pairs)

    assert furthest_move(settled) <= 0.001 < furthest_move(start)


def test_a_pile_that_never_rests_is_refused():
    falling = Body(load_solid(box(0.04, 0.03, 0.02), False), np.eye(3), np.array([0, 0, 1e4]))
    with pytest.raises(SceneError, match="still moving"):
        settle([falling], None, Draw("test"))


@pytest.mark.parametrize(("friction", "slides"), [(0.3, True), (0.6, False)])
def test_friction_holds_on_a_slope_as_coulomb_says(friction, slides):
    slope = rotations.about_y(np.arctan(0.45))
    ramp = trimesh.creation.box((2, 1, 0.1)).vertices @ slope.T
    solid = load_solid(box(0.06, 0.06, 0.02), False)
    simulation = Simulation([Body(solid, slope, slope @ (0, 0, 0.06), friction)], -1.0, [ramp])
    before = simulation.state()
    simulation.advance(int(0.5 / simulation.step_s))
    moved_m = simulation.moved_m(before, simulation.state())[0]
    assert moved_m > 0.02 if slides else moved_m < 0.001


def test_friction_and_mass_vary_by_part_and_are_nominal_at_strength_0():
    maker = arranger(some_parts(), count=8, coverage=0.3)
    drawn = arrange(maker)[1]["physics"]["bodies"]
    assert len({body["friction"] for body in drawn}) == 8
    assert all(abs(body["friction"] / 0.5 - 1) <= 0.3 for body in drawn)
    assert all(abs(body["mass_scale"] - 1) <= 0.2 for body in drawn)
    nominal = arrange(maker, strength=0)[1]["physics"]["bodies"]
    assert nominal == [{"friction": 0.5, "mass_scale": 1.0}] * 8


@pytest.mark.parametrize("pose", ["stable", "dropped"])
def test_open_inside_out_and_flat_meshes_come_to_rest(pose):
    cube = trimesh.creation.box((0.05, 0.04, 0.03))
    faces = [cube.faces[:7], cube.faces[:, ::-1], cube.faces[cube.face_normals[:, 2] > 0.5]]
    shapes = [trimesh.Trimesh(cube.vertices, each) for each in faces]
    for shape in shapes:
        shape.remove_unreferenced_vertices()
    parts = [as_part(shape, obj_id) for obj_id, shape in enumerate(shapes, 1)]
    maker = arranger(parts, kind="table", pose=pose, count=3, mix="mixed", coverage=0.02)
    lowest = [vertices(part)[:, 2].min() for part in with_role(arrange(maker)[0], "part")]
    assert lowest == pytest.approx([0, 0, 0], abs=0.001)


@pytest.mark.slow
def test_another_process_gets_the_same_bits_in_silence(tmp_path, pytestconfig):
    script = """
import sys, numpy as np
from simreal_gen.randomizers.physics import _mujoco
from tests.randomizers.arranging import *
scene = arrange(arranger(some_parts(), clutter={}, count=8), 3)[0]
np.save("poses.npy", [placed.world_from_model for placed in scene.objects])
model = _mujoco().MjModel.from_xml_string(
    '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>')
data = _mujoco().MjData(model)
data.qpos[0] = np.nan
_mujoco().mj_step(model, data)
assert data.warning.number.any() and not {"glfw", "OpenGL"} & set(sys.modules)
"""
    path = os.pathsep.join(map(str, (pytestconfig.rootpath, pytestconfig.rootpath / "src")))
    env = {**os.environ, "PYTHONPATH": path, "MUJOCO_GL": "egl"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert os.listdir(tmp_path) == ["poses.npy"]
    maker = arranger(some_parts(), clutter={}, count=8)
    arrange(maker, 1)
    poses = [placed.world_from_model for placed in arrange(maker, 3)[0].objects]
    assert np.array_equal(poses, np.load(tmp_path / "poses.npy"))
