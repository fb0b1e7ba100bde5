import json
import pickle
import re
import shutil

import numpy as np
import pytest
import trimesh
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from simreal_gen.assets.library import AssetConfig, AssetLibrary, prepare_assets
from simreal_gen.assets.parts.bop_models import write_models
from simreal_gen.assets.parts.entries import FixtureEntry, ObjectEntry
from simreal_gen.assets.parts.objects_file import read_objects_file
from simreal_gen.core.color import linear_to_bytes, srgb_to_linear
from simreal_gen.core.config.draw import Streams
from simreal_gen.core.config.load import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from simreal_gen.engine.output.card import run_command
from simreal_gen.randomizers.compose import SceneDrawer
from simreal_gen.randomizers.scene_config import SceneConfig
from tests.assets.mesh_files import write_box
from tests.assets.step_files import step_box
from tests.messages import collected

SEEDED = settings(max_examples=80, derandomize=True, deadline=None, database=None)
BARE = {"layout.kind": "table", "layout.count": 4, "layout.mix": "mixed", "clutter.enabled": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    write_box(folder / "cad/Gehäuse 1.STL")
    write_box(folder / "cad/pin.ply", (1, 1, 2))
    write_box(folder / "cad/tall.glb", (0.02, 0.09, 0.03))
    prism = trimesh.creation.cylinder(10, 30, sections=6).apply_translation((100, -50, 20))
    prism.export(folder / "nut.stl")
    prism.apply_translation((7e6, 0, 0)).export(folder / "far.obj")
    return folder


def prepare(folder, text, notes=None, **keys):
    (folder / "parts.yaml").write_text(text, "utf-8")
    config = AssetConfig(objects=str(folder / "parts.yaml"), **keys)
    with collected(notes):
        return prepare_assets(config)


def draw(index, **keys):
    drawer = SceneDrawer(load_config(SceneConfig, BARE, keys), AssetLibrary(index))
    streams = Streams(0, 0, strength=0)
    return drawer.draw(streams, 1), streams.params(0)


def test_the_example_in_the_docs_loads(pytestconfig, tmp_path):
    page = (pytestconfig.rootpath / "docs/objects.md").read_text()
    for name in ("cad/cap.stl", "cad/clip.obj", "cad/cell.stl"):
        write_box(tmp_path / name)
    step_box((20, 20, 60)).write(tmp_path / "cad/SP-1041.step")
    index = prepare(tmp_path, re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1], notes := [])
    assert index.classes == {7: "spacer", 8: "blue cap", 9: "clip", 10: "red cap"}
    assert len(index.fixtures) == 2
    assert not [note for note in notes if "Warning" in note]


def test_names_ids_and_units_are_as_stated(folder):
    text = """
Unit: MM
objects:
  - {file: 'CAD\\gehäuse 1.stl', name: no, id: 007}
  - {file: cad, unit: Inches}
  - {file: nut.stl, scale: 2}
"""
    parts = AssetLibrary(prepare(folder, text)).parts
    assert [(p.obj_id, p.name) for p in parts] == [(7, "no"), (8, "nut"), (9, "pin"), (10, "tall")]
    heights_mm = [np.ptp(part.mesh.bounds[:, 2]) * 1000 for part in parts]
    assert heights_mm == pytest.approx([60, 60, 50.8, 90])


@pytest.mark.parametrize(
    "text",
    [
        "- nut.stl",
        "objects: nut.stl",
        "objects: {nut: nut.stl}",
        "objects:\n  nut: {path: ./nut.stl}\nfixtures:\nformat_version: 1",
    ],
)
def test_short_forms_give_the_same_samples_as_the_bare_file(folder, text):
    bare = prepare_assets(AssetConfig(objects=str(folder / "nut.stl"), unit="mm"))
    assert prepare(folder, text, unit="mm").hashes == bare.hashes


def test_every_key_that_changes_a_sample_changes_the_hashes(folder):
    keys = ["", "weight: 2", "mass_kg: 1", "up: x", "color: red", "material: zinc", "scale: 2"]
    keys += ["id: 2", "symmetries: {axis: z, turns: 2}"]
    texts = [f"objects: [{{file: nut.stl, {key}}}]" for key in keys]
    texts += [f"{texts[0]}\nfixtures: [{{box_m: [1, 1, {z}]}}]" for z in (1, 2)]
    assert len({str(prepare(folder, text, unit="mm").hashes) for text in texts}) == len(texts)


def test_bops_numbers_and_symmetries_survive_a_new_name(tmp_path):
    write_box(tmp_path / "obj_000005.ply")
    entry = {"diameter": 70, "symmetries_continuous": [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]}
    (tmp_path / "models_info.json").write_text(json.dumps({"5": entry}))
    (part,) = AssetLibrary(prepare(tmp_path, "objects: {can: obj_000005.ply}")).parts
    assert (part.obj_id, part.name, list(part.symmetries)) == (5, "can", ["symmetries_continuous"])


def test_material_and_colour_reach_the_scene_and_the_config_wins(folder):
    text = """
unit: mm
objects:
  - {file: nut.stl, name: a, colour: "#C03020"}
  - {file: nut.stl, name: b, material: [Aluminum, zinc], color: [0, 0.5, 1]}
fixtures: [{box_m: [1, 1, 1], position_m: [2, 0, 0], material: black plastic}]
"""
    index = prepare(folder, text, notes := [])
    assert not notes  # one shape in two colours is two classes
    scene, params = draw(index, materials={"parts": "brass"})
    looks = {each.obj_id: each.material for each in scene.instances}
    shown = looks[1].color * srgb_to_linear(looks[1].surface.color.pixels / 255).mean(axis=(0, 1))
    assert linear_to_bytes(shown).tolist() == pytest.approx([0xC0, 0x30, 0x20], abs=1)
    assert (looks[1].metallic, looks[2].metallic) == (0, 1)
    assert params["materials"]["fixtures"]["material"] == ["black_plastic"]
    scene, _ = draw(index, materials={"classes": {"a": "black_plastic"}})
    assert max(next(i.material.color for i in scene.instances if i.obj_id == 1)) < 0.05
    with pytest.raises(
        SimrealError, match=r"parts.yaml: objects, entry 1, material: 'stel' is not"
    ):
        draw(prepare(folder, "- {file: nut.stl, unit: mm, material: stel}"))


def test_axes_are_the_files_own_also_in_gltf(folder):
    text = "- {file: cad/tall.glb, up: y, symmetries: {axis: x, turns: 2}}"
    (part,) = AssetLibrary(prepare(folder, text)).parts
    assert part.traits.up == (0, 0, 1)
    assert np.ptp(part.mesh.vertices @ part.traits.up) == pytest.approx(0.09)


@pytest.mark.parametrize("file", ["nut.stl", "far.obj"])
def test_declared_turns_reach_models_info_with_all_their_products(folder, tmp_path, file):
    text = f"- {{file: {file}, symmetries: [{{axis: z, turns: 6}}, {{axis: x, turns: 2}}]}}"
    write_models(AssetLibrary(prepare(folder, text, notes := [], unit="mm")).parts, tmp_path)
    info = json.loads((tmp_path / "models_info.json").read_text())["1"]
    matrices = np.reshape(info["symmetries_discrete"], (-1, 4, 4))
    points = trimesh.load(tmp_path / "obj_000001.ply").vertices
    assert len(np.unique(matrices.round(3), axis=0)) == 11
    for matrix in matrices:
        assert KDTree(points).query(trimesh.transform_points(points, matrix))[0].max() < 0.01
    assert not any("symmetry" in note for note in notes)
    if file == "far.obj":
        assert info["origin_in_file"] == pytest.approx([7e6 + 100, -50, 20])
        assert (info["size_x"], info["min_z"]) == (20, -15)
        assert "7,000 m from its origin" in notes[0]


def test_a_turn_of_any_angle_is_continuous_and_a_false_one_gets_a_warning(folder):
    text = "- {file: nut.stl, unit: mm, symmetries: [{axis: z, turns: any}, {axis: y, turns: 4}]}"
    (part,) = AssetLibrary(prepare(folder, text, notes := [])).parts
    axis = {"axis": [0, 0, 1], "offset": [100, -50, 20]}
    assert part.symmetries["symmetries_continuous"] == [axis]
    assert ["symmetry 2 does not map" in note for note in notes] == [True]


def test_models_info_follows_a_far_origin(folder, tmp_path):
    shutil.copy(folder / "far.obj", tmp_path)
    half_turn = [-1, 0, 0, 14_000_200, 0, -1, 0, -100, 0, 0, 1, 0, 0, 0, 0, 1]
    (tmp_path / "models_info.json").write_text(
        json.dumps({"far": {"symmetries_discrete": [half_turn]}})
    )
    (part,) = AssetLibrary(prepare(tmp_path, "- far.obj", unit="mm")).parts
    assert np.allclose(part.symmetries["symmetries_discrete"][0], np.diag([-1, -1, 1, 1]).ravel())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no parts"),
        ("objects: []", "at least 1"),
        ("scene: bin_pick", "unknown key 'scene'"),
        ("objects:\n  file: nut.stl", "start each entry with a dash"),
        ("objects: [nut.stl]\nformat_version: 2", "Upgrade"),
        ("- {name: a}", "entry 1, file: it is missing"),
        ("- nut.stl\n- lost.stl", "entry 2: there is no file or folder lost.stl"),
        ("- {file: nut.stl, mass: 1}", "unknown key 'mass'.*mass_kg"),
        ("- {file: nut.stl, weight: 250 g}", "how often.*mass_kg"),
        ("- {file: nut.stl, weight: 0}", "every weight is 0"),
        ("- {file: nut.stl, mass_kg: .nan}", "mass_kg"),
        ("- {file: nut.stl, unit: ft}", "unit: 'ft'"),
        ("- {file: nut.stl, id: 0}", "id: '0'"),
        ("- {file: nut.stl, up: [0, 0, 0]}", "up: expected an axis"),
        ("- file: nut.stl\n  color: #ff0000", "starts a comment"),
        ("- {file: nut.stl, symmetries: [{axis: z, turns: 1}]}", "turns"),
        ("- {file: nut.stl, symmetries: [{axis: z, turns: 6}, {axis: x, turns: 5}]}", "a ball"),
        ("- {file: cad, name: a}", "is a folder"),
        ("- nut.stl\n- nut.stl", "both called nut"),
        ("objects: [nut.stl]\nfixtures: [{position_m: [0, 0, 0]}]", "either `file` or `box_m`"),
        (
            "a: &a [1, 1, 1]\n"
            + "".join(
                f"{b}: &{b} [*{a}, *{a}, *{a}, *{a}]\n"
                for a, b in zip("abcdefghijklmnop", "bcdefghijklmnopq", strict=True)
            ),
            "counting aliases",
        ),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(folder, text, cause):
    with pytest.raises(SimrealError, match=f"parts.yaml.*{cause}"):
        prepare(folder, text, unit="mm")


def test_stated_ids_may_not_clash(folder, tmp_path):
    with pytest.raises(SimrealError, match="would share id 3"):
        prepare(folder, "- {file: nut.stl, id: 3}\n- {file: cad/tall.glb, id: 3}", unit="mm")
    (tmp_path / "manifest.json").write_text('{"classes": [{"id": 3, "name": "gone"}]}')
    with pytest.raises(SimrealError, match="nut and gone would share id 3"):
        prepare(folder, "- {file: nut.stl, id: 3}", unit="mm", classes=str(tmp_path))


def test_a_worker_needs_none_of_the_users_files(tmp_path):
    write_box(tmp_path / "in/a.stl")
    write_box(tmp_path / "in/wall.stl", (10, 300, 200))
    text = "unit: mm\nobjects: [.]\nfixtures: [{file: wall.stl, position_m: [0.3, 0, 0.1]}]"
    sent = pickle.dumps(prepare(tmp_path / "in", text))
    shutil.rmtree(tmp_path / "in")
    scene, _ = draw(pickle.loads(sent))
    assert [each.obj_id for each in scene.instances] == [0, 1, 1, 1, 1, 0]


def test_fixtures_on_the_command_line_survive_the_stored_config(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    listed = "[{box_m: [0.1, 0.2, 0.3], color: navy}, {file: nut.stl, unit: cm}]"
    config = load_run_config({"scene": "tabletop", "n": 1, "fixtures": listed})
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    monkeypatch.chdir(tmp_path)
    assert load_run_config({"config": "config.yaml"}).fixtures == config.fixtures
    assert [each.name for each in prepare_assets(config).fixtures] == ["box", "nut"]


def test_a_fixtures_file_may_move_but_not_its_pose(folder, tmp_path):
    def recipe(file, x_m):
        fixtures = [{"file": str(file), "unit": "mm", "position_m": [x_m, 0, 0]}]
        config = load_run_config({"scene": "tabletop", "n": 1, "fixtures": fixtures})
        assert str(file) not in run_command(config, 1)
        return deciding_keys(config), prepare_assets(config).hashes

    moved = shutil.copy(folder / "nut.stl", tmp_path)
    assert recipe(folder / "nut.stl", 0) == recipe(moved, 0) != recipe(moved, 1)


def test_models_info_in_the_meshs_own_numbers_follows_its_scale(tmp_path):
    write_box(tmp_path / "a.stl")
    entry = {"diameter": 70, "symmetries_continuous": [{"axis": [0, 0, 1], "offset": [10, 0, 0]}]}
    (tmp_path / "models_info.json").write_text(json.dumps({"a": entry}))
    (part,) = AssetLibrary(prepare(tmp_path, "- {file: a.stl, unit: mm, scale: 3}")).parts
    assert part.symmetries["symmetries_continuous"][0]["offset"] == pytest.approx([30, 0, 0])


def test_an_entry_for_a_step_file_takes_its_mesh_out_of_the_folder(tmp_path):
    for name in ("lid", "pin"):
        write_box(tmp_path / f"cad/STL/{name}.stl")
    step_box().write(tmp_path / "cad/STEP/Lid.step")
    index = prepare(tmp_path, "- {file: cad/STEP/Lid.step, name: cover}\n- cad", unit="mm")
    assert index.classes == {1: "cover", 2: "pin"}


_NAMES = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=8)
_ENTRIES = st.fixed_dictionaries(
    {"file": _NAMES},
    optional={
        "id": st.integers(1, 999_999),
        "unit": st.sampled_from(["mm", "cm", "m", "in"]),
        "weight": st.floats(0, 1e6),
        "mass_kg": st.floats(1e-6, 1e3),
        "color": st.integers(0, 2**24 - 1).map("#{:06x}".format),
    },
)


@SEEDED
@given(
    st.lists(_ENTRIES, min_size=1, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.booleans(),
)
def test_what_is_written_is_read_however_it_was_saved(folder, entries, encoding, end, shouts):
    typed = [{key.upper() if shouts else key: v for key, v in e.items()} for e in entries]
    text = yaml.safe_dump({"objects": typed}, allow_unicode=True).replace("\n", end)
    (folder / "any.yaml").write_bytes(text.encode(encoding))
    found = read_objects_file(folder / "any.yaml").objects
    assert [entry.model_dump(exclude_unset=True) for entry in found] == entries


_KEYS = st.sampled_from([*ObjectEntry.model_fields, *FixtureEntry.model_fields, "axis", "turns"])
_VALUES = st.recursive(
    st.none() | st.integers(-2, 9) | st.floats() | st.text(max_size=4) | st.sampled_from("xz."),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=5,
)


@SEEDED
@given(st.sampled_from(["objects", "fixtures"]), st.dictionaries(_KEYS, _VALUES, max_size=2))
def test_any_entry_loads_or_gets_a_message(folder, section, keys):
    content = {"unit": "mm", "objects": ["nut.stl"], section: [{"file": "nut.stl", **keys}]}
    try:
        library = AssetLibrary(prepare(folder, yaml.safe_dump(content)))
    except SimrealError as error:
        assert str(folder) in str(error)
    else:
        assert all(
            np.isfinite(each.mesh.vertices).all() for each in (*library.parts, *library.fixtures)
        )
