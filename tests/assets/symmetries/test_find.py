import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from manifold3d import Manifold
from scipy.spatial.transform import Rotation

from benchmarks.symmetries import agree, compare
from simreal_gen.assets.builtin.solids import triangles
from simreal_gen.assets.library import AssetConfig, AssetLibrary, prepare_assets
from simreal_gen.assets.meshes.load import load_mesh
from simreal_gen.assets.meshes.prepare import diameter, prepare, to_mesh
from simreal_gen.assets.parts.bop_models import write_models
from simreal_gen.assets.parts.part import Paint, Part, Traits
from simreal_gen.assets.store import content_key
from simreal_gen.assets.symmetries import find
from simreal_gen.assets.symmetries.describe import describe, symmetry_axes
from simreal_gen.assets.symmetries.sizes import size_families
from simreal_gen.assets.symmetries.transforms import symmetry_transforms
from simreal_gen.evaluation.poses.models import load_models
from simreal_gen.scene.mesh import Texture

cube, cylinder = Manifold.cube, Manifold.cylinder
MUG = cylinder(80, 40, 40, 48) + cube((35, 8, 8)).translate((38, 3, 50)).rotate((9, 0, 0))
TEETH = [cube((5, 3, 8)).translate((19, -1.5, 0)).rotate((0, 0, 360 * k / 17)) for k in range(17)]
CROSS_HOLE = cylinder(30, 1.5, 1.5, 16).rotate((90, 0, 0)).translate((0, 15, 8))
# The solid, how many axes have any turn, and how many discrete poses look alike.
SHAPES = {
    "cube": (cube((30, 30, 30)), 0, 24),
    "tetrahedron": (Manifold.tetrahedron().scale((9, 9, 9)), 0, 12),
    "nearly square bar": (cube((30, 31, 50)), 0, 4),
    "five-sided pyramid": (cylinder(30, 20, 0, 5), 0, 5),
    "gear": (sum(TEETH, cylinder(8, 20, 20, 96)), 0, 34),
    "nut with a coarse bore": (cylinder(8, 10, 10, 6) - cylinder(8, 5, 5, 17), 0, 12),
    "coarse cylinder": (cylinder(35, 20, 20, 13), 1, 2),
    "cone": (cylinder(30, 10, 0, 40), 1, 1),
    "hidden void": (cylinder(30, 15, 15, 64) - cube((8, 8, 8)).translate((0, 0, 11)), 1, 2),
    "ball": (Manifold.sphere(20, 48), 3, 1),
    "plate with a hole": (cube((80, 50, 4)) - cylinder(4, 4, 4, 20).translate((10, 12, 0)), 0, 1),
    "plate with a pin hole": (
        cube((100, 60, 3)) - cylinder(3, 2, 2, 24).translate((12, 9, 0)),
        0,
        1,
    ),
    "thin plate": (cube((300, 200, 1)), 0, 4),
    "shim": (cylinder(0.1, 30, 30, 64) - cylinder(0.1, 20, 20, 48), 1, 2),
    "shaft with a cross hole": (cylinder(100, 8, 8, 48) - CROSS_HOLE, 0, 2),
    "mug": (MUG, 0, 1),
}


def part_of(vertices, faces, **more):
    arrays = prepare(np.array(vertices), np.array(faces), **more)
    mesh = to_mesh(arrays, content_key(*arrays.values()), 1e-3)
    return Part("part", 1, mesh, diameter(mesh.vertices))


def found(part):
    return find.find_symmetries(find.as_painted(part), part.diameter_m).fields


def counts(fields):
    spins, turns = (len(fields.get(f"symmetries_{k}", ())) for k in ("continuous", "discrete"))
    return spins, turns + 1


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_has_its_group_in_any_frame(name):
    solid, spins, turns = SHAPES[name]
    vertices, faces = triangles(solid)
    vertices = Rotation.random(random_state=3).apply(np.array(vertices)) + np.array([100, -40, 70])
    fields = found(part_of(vertices, faces))
    assert counts(fields) == (spins, turns)
    hull = trimesh.convex.convex_hull(vertices)
    offsets = np.einsum("ij,ij->i", hull.face_normals, hull.triangles[:, 0])
    for turn in symmetry_transforms(fields, steps=5):
        moved = trimesh.transform_points(hull.vertices, turn)
        assert (moved @ hull.face_normals.T - offsets).max() < (0.7 if spins else 0.1)


def test_a_pocket_in_a_thin_plate_leaves_no_exact_symmetry():
    part = part_of(*triangles(cube((300, 200, 3)) - cube((90, 60, 1)).translate((9, 9, 2))))
    assert find.find_symmetries(part.mesh, part.diameter_m).is_approximate


def test_colour_and_texture_break_a_symmetry_unless_they_are_painted_over():
    box = trimesh.creation.box((30, 40, 50)).subdivide().subdivide()
    on_top = np.where(box.vertices[:, 2:] > 20, (0.8, 0.1, 0.1), 0.5)
    colored = part_of(box.vertices, box.faces, colors=on_top)
    assert describe(symmetry_axes(found(colored))) == "half turn about z"
    painted = replace(colored, traits=Traits(paint=Paint(color=(0.1, 0.1, 0.1))))
    assert describe(symmetry_axes(found(painted))).endswith("and a flip")
    plain = part_of(box.vertices, box.faces, uv=box.vertices[:, ::2] / 60 + 0.5)
    pixels = np.full((16, 16, 3), 200, np.uint8)
    pixels[3:7, 9:11] = 0
    labelled = replace(plain, mesh=replace(plain.mesh, texture=Texture("label", pixels)))
    assert (counts(found(plain)), found(labelled)) == ((0, 4), {})


def test_the_built_in_parts_are_found_as_they_are_declared():
    assert compare(None) == []


def test_hard_parts(real_data):
    assets = prepare_assets(AssetConfig(objects=str(real_data / "hard_parts"), unit="mm"))
    assert {part.name: counts(found(part)) for part in AssetLibrary(assets).parts} == {
        **dict.fromkeys(("oring", "rivet5"), (1, 2)),
        **dict.fromkeys(("s_hook", "spring"), (0, 2)),
        **dict.fromkeys(("housing300", "sheet_0p5mm"), (0, 4)),
        "cup": (1, 1),
    }


@pytest.mark.slow
def test_most_of_tless_is_found_as_bop_states_it(real_data):
    assert len(compare(str(real_data / "tless"))) <= 3


def test_a_watering_cans_spout_is_no_detail(real_data):
    mesh = load_mesh(real_data / "lmo/models/obj_000005.ply", "mm")
    assert find.find_symmetries(mesh, diameter(mesh.vertices)).fields == {}


def exported(folder, objects):
    parts = AssetLibrary(prepare_assets(AssetConfig(objects=str(objects), unit="mm"))).parts
    write_models(parts, folder / "out")
    infos = json.loads((folder / "out" / "models_info.json").read_text())
    return [len(info.get("symmetries_discrete", ())) for info in infos.values()]


def test_stated_symmetries_win_and_found_ones_are_searched_once(tmp_path, monkeypatch):
    (cad := tmp_path / "cad").mkdir()
    for name in "abc":
        trimesh.creation.box((30, 40, ord(name))).export(cad / f"{name}.stl")
    assert exported(tmp_path, cad) == [3, 3, 3]
    monkeypatch.setattr(find, "find_symmetries", None)
    entries = "- {file: cad/a.stl, symmetries: none}\n- {file: cad/b.stl, symmetries: "
    (tmp_path / "o.yaml").write_text(entries + "{axis: z, turns: 2}}\n- {file: cad/c.stl}")
    assert exported(tmp_path, tmp_path / "o.yaml") == [0, 1, 3]
    (cad / "models_info.json").write_text(json.dumps({"a": {}, "b": {}}))
    assert exported(tmp_path, cad) == [3, 3, 3]
    (cad / "models_info.json").write_text(json.dumps({"a": {}, "b": {"symmetries_discrete": []}}))
    assert exported(tmp_path, cad) == [0, 0, 3]


def test_a_block_with_a_blind_hole_has_one_right_pose_until_its_turns_are_stated(tmp_path):
    block = cube((60, 40, 20)) - cylinder(10, 4, 4, 24).translate((12, 10, 10))
    trimesh.Trimesh(*triangles(block)).export(tmp_path / "block.stl")

    def right_poses(folder, objects):
        exported(folder, objects)
        return len(load_models(folder / "out", {1: 1})[1].symmetries)

    assert exported(tmp_path, tmp_path / "block.stl") == [3]
    assert right_poses(tmp_path, tmp_path / "block.stl") == 1
    assert right_poses(tmp_path / "again", tmp_path / "out") == 1
    (tmp_path / "o.yaml").write_text("- {file: block.stl, symmetries: {axis: z, turns: 2}}")
    assert right_poses(tmp_path, tmp_path / "o.yaml") == 2


def test_stating_no_symmetries_changes_what_a_run_compares(tmp_path):
    trimesh.creation.box((30, 40, 50)).export(tmp_path / "a.stl")
    hashes = []
    for more in ("", ", symmetries: none", ", symmetries: false"):
        (tmp_path / "o.yaml").write_text(f"- {{file: a.stl, unit: mm{more}}}")
        hashes.append(prepare_assets(AssetConfig(objects=str(tmp_path / "o.yaml"))).hashes)
    assert hashes[0] != hashes[1] == hashes[2]


def test_the_comparison_notices_a_missing_flip():
    part = part_of(*triangles(cylinder(30, 10, 10, 40)))
    fields = found(part)
    spin_only = {"symmetries_continuous": fields["symmetries_continuous"]}
    assert agree(replace(part, symmetries=fields), fields)
    assert not agree(replace(part, symmetries=spin_only), fields)


def test_one_shape_in_two_sizes_is_a_family_in_any_frame(tmp_path):
    nut = cylinder(8, 10, 10, 6) - cylinder(8, 5, 5, 32)
    crank = cube((50, 8, 8)) + cube((8, 30, 8)) + cube((8, 8, 20)).translate((42, 0, 0))
    solids = {
        "nut": nut,
        "large_nut": nut.scale((1.25,) * 3).rotate((20, 50, 17)).translate((9, 9, 9)),
        "ring": cylinder(12, 13.6, 13.6, 48) - cylinder(12, 7.5, 7.5, 32),
        "crank": crank,
        "rod": cylinder(300, 3, 3, 24),
        "bar": cube((6, 4, 400)),
        "small_crank": crank.scale((0.5,) * 3).rotate((170, 0, 80)),
        "left_crank": crank.mirror((1, 0, 0)).scale((2,) * 3),
    }
    for name, solid in solids.items():
        trimesh.Trimesh(*triangles(solid)).export(tmp_path / f"{name}.stl")
    parts = prepare_assets(AssetConfig(objects=str(tmp_path), unit="mm")).objects.values()
    families = [[part.name for part in family] for family in size_families(parts)]
    assert families == [["nut", "large_nut"], ["small_crank", "crank"]]
