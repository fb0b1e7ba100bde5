"""Scenes in YAML, and the belt and the shelf."""

from itertools import combinations

import cv2
import numpy as np
import pytest
import trimesh

from simreal_gen.core.config.distributions import Uniform
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from tests.plugins.samples import config_of, maker_of, sample_of


def test_a_scene_file_lies_between_its_preset_and_the_other_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cell").mkdir()
    (tmp_path / "cell/lens.yaml").touch()
    (tmp_path / "cell/post.stl").touch()
    (tmp_path / "cell/My.YAML").write_text(
        "scene: shelf\nviews: 2\nseed: 2\nn: 2\nshelf: {levels: 2}\ncamera.calibration: lens.yaml"
        "\nfixtures: [{file: post.stl}]"
    )
    (tmp_path / "over.yaml").write_text("seed: 3\nn: 3")
    config = load_run_config({"scene": "cell/My.YAML", "config": "over.yaml", "n": 4})
    assert (config.layout.count, config.views, config.seed, config.n) == (Uniform(10, 36), 2, 3, 4)
    assert deciding_keys(config)["shelf.levels"] == 2
    assert config.camera.calibration == str(tmp_path / "cell/lens.yaml")
    assert config.fixtures[0].file == str(tmp_path / "cell/post.stl")
    assert str(config.folder) == "out/My"


@pytest.mark.parametrize("text", ["layout.kind: table", "scene: conveyor\nbelt.enabled: false", ""])
def test_the_stored_config_needs_the_scene_file_no_more(tmp_path, text):
    (tmp_path / "my.yaml").write_text(text)
    config = load_run_config({"scene": tmp_path / "my.yaml", "n": 1, "out": tmp_path / "set"})
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    (tmp_path / "my.yaml").unlink()
    assert load_run_config({"config": tmp_path / "config.yaml"}) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such file"),
        ("scene: my.yaml", "must name a preset"),
        ("camera: {widht: 3}", "Did you mean camera.width"),
        ("scene: conveyor\nbelt: {speed_m_s: fast}", "belt.speed_m_s=fast"),
    ],
)
def test_a_mistake_in_a_scene_file_names_the_file(tmp_path, text, message):
    if text:
        (tmp_path / "my.yaml").write_text(text)
    with pytest.raises(SimrealError, match=rf"my\.yaml.*{message}"):
        load_run_config({"scene": tmp_path / "my.yaml", "n": 1})


def test_a_folder_named_like_a_preset_or_a_back_end_changes_nothing(tmp_path, monkeypatch):
    expected = config_of({})
    monkeypatch.chdir(tmp_path)
    for name in ("tabletop", "trace"):
        (tmp_path / name).mkdir()
    assert config_of({}) == expected and deciding_keys(expected)["backend"] == "trace"


def test_the_example_scene_is_what_it_says(pytestconfig):
    keys = {"scene": pytestconfig.rootpath / "examples/cell.yaml", "layout.count": 12}
    sample = sample_of(keys)
    assert sample["gt"] and sample["params"]["layout"]["bin_size_m"][:2] == [0.346, 0.265]
    assert sample["camera"]["cam_t_w2c"] == pytest.approx([0, 0, 700], abs=50)


def bounds(instance):
    points = instance.mesh.vertices @ instance.world_from_mesh[:3, :3].T
    return np.array([points.min(axis=0), points.max(axis=0)]) + instance.world_from_model[:3, 3]


def scenes(name, **keys):
    maker = maker_of(load_run_config({"scene": name, "n": 1, "views": 4, **keys}))
    for index in range(4):
        scene, streams, _ = maker.draw(index)
        parts = [instance for instance in scene.instances if instance.obj_id]
        assert len(parts) == streams.params(0)["layout"]["count"]
        for a, b in combinations(map(bounds, parts), 2):
            assert (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).min() < 1e-6
        yield scene, parts, streams.params(0)


def test_parts_lie_on_the_belt_and_move_with_it():
    for scene, parts, params in scenes("conveyor"):
        belt = next(i for i in scene.instances if any(i.velocity_m_s))
        assert bounds(belt)[1, 2] == 0 and not any(scene.instances[0].velocity_m_s)
        for part in parts:
            low, high = bounds(part)
            assert low[2] == pytest.approx(0, abs=1e-6)
            assert (np.abs([low, high]) <= bounds(belt)[1] + 1e-6)[:, :2].all()
            assert part.velocity_m_s == belt.velocity_m_s == (params["belt"]["speed_m_s"], 0, 0)
        assert scene.cameras[0].shutter.readout_s == params["camera"]["readout_ms"] / 1000


@pytest.mark.parametrize("name", ["conveyor", "shelf"])
def test_no_part_reaches_into_a_fixture_and_those_left_out_are_counted(name):
    wall = {"box_m": [0.05, 2, 2], "position_m": [0, 0, 1]}
    maker = maker_of(config_of({"scene": name, "layout.count": 20, "fixtures": [wall]}))
    parts = [bounds(i) for i in maker.draw(0)[0].instances if i.obj_id]
    assert all(low[0] > 0.0249 or high[0] < -0.0249 for low, high in parts)
    assert 0 < maker.make(0, [0])[0].parts.left_out == 20 - len(parts) < 15


def test_parts_stand_between_the_boards_and_are_seen_and_lit_from_the_front():
    for scene, parts, params in scenes("shelf"):
        tops_m, rack = np.array(params["shelf"]["tops_m"]), bounds(scene.instances[1])
        for low, high in map(bounds, parts):
            level = np.abs(tops_m - low[2]).argmin()
            assert low[2] == pytest.approx(tops_m[level], abs=1e-6) and high[2] < tops_m[level + 1]
            assert (low >= rack[0] - 1e-6).all() and (high <= rack[1] + 1e-6).all()
        assert all(camera.world_from_camera[1, 3] < rack[0, 1] for camera in scene.cameras)
        assert all(lamp.world_from_light[1, 3] <= 0 for lamp in scene.lamps)


def test_a_rack_has_real_sizes_and_its_stock_touches_nothing():
    for scene, parts, params in scenes("shelf"):
        floor, rack, _, *things = map(bounds, scene.instances)
        width_m, depth_m, height_m = params["shelf"]["bay_m"]
        assert width_m >= 0.75 and depth_m > 0.299 and 1.4 < height_m < 2.5
        assert floor[1, 2] == pytest.approx(rack[0, 2])
        low, high = np.transpose([each for each in things if np.ptp(each[:, 1]) > 1e-6], (1, 0, 2))
        shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).min(axis=2)
        assert len(low) > len(parts) + 10 and np.triu(shared, 1).max() < 1e-6
        assert np.abs(low[:, 2:] - params["shelf"]["tops_m"]).min(axis=1).max() < 1e-6
    bare, parts, _ = next(scenes("shelf", **{"clutter.enabled": False}))
    assert len(bare.instances) == len(parts) + 3  # floor, rack and wall


@pytest.mark.parametrize(
    "keys",
    [
        {"scene": "conveyor"},
        {"scene": "shelf"},
        {"scene": "bin_pick"},
        {"scene": "bin_pick", "layout.packing": "layers", "layout.separators": True},
        {"scene": "tabletop", "layout.pose": "dropped"},
        {"scene": "tabletop", "clutter.enabled": True, "clutter.sheets": 6},
    ],
)
def test_nothing_shows_through_a_floor_without_thickness(keys, tmp_path):
    box = trimesh.creation.box((80, 50, 8))
    box.submesh([box.face_normals[:, 2] < 0.5], append=True).export(tmp_path / "tray.stl")
    keys = keys | {"objects": str(tmp_path), "unit": "mm", "layout.count": 1}
    maker, checked = maker_of(config_of(keys)), 0
    for index in range(6):
        instances = maker.draw(index)[0].instances
        for low, high in (bounds(each) for each in instances if each.obj_id):
            for other in (each for each in instances if not each.obj_id):
                if np.prod(bounds(other) - (low + high) / 2, axis=0)[:2].max() > 0:
                    continue  # It is not under the part's middle.
                z_m = (other.mesh.vertices @ other.world_from_mesh[2, :3])[other.mesh.faces]
                z_m = z_m[np.ptp(z_m, axis=1) < 1e-7, 0] + other.world_from_model[2, 3]
                assert not ((z_m > low[2] - 1e-5) & (z_m < low[2] + 2e-4)).any()
            checked += 1
    assert checked > 3


@pytest.mark.parametrize("name", ["conveyor", "shelf"])
def test_a_scene_may_be_empty_but_not_piled(name):
    assert sample_of({"scene": name, "layout.count": 0})["gt"] == []
    with pytest.raises(SimrealError, match=r"(belt|shelf) stand by themselves"):
        sample_of({"scene": name, "layout.pose": "piled"})


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"scene": "tabletop", "belt.speed_m_s": 1}, "belt"),
        ({"scene": "tabletop", "shelf.enabled": "true"}, "shelf"),
        ({"scene": "bin_pick", "layout.kind": "belt"}, "belt"),
        ({"scene": "bin_pick", "layout.kind": "table", "shelf.levels": 2}, "shelf"),
        ({"scene": "bin_pick", "belt.enabled": False}, "bin"),
        ({"scene": "conveyor", "belt.enabled": "false", "belt.speed_m_s": 1}, "table"),
        ({"scene": "conveyor", "belt.enabled": False, "shelf.enabled": True}, "shelf"),
    ],
)
def test_the_keys_of_belt_and_shelf_choose_the_kind_of_layout(tmp_path, keys, kind):
    config = load_run_config(keys | {"n": 1})
    assert config.layout.kind == kind
    (file := tmp_path / "config.yaml").write_text(config_yaml(config))
    assert deciding_keys(load_run_config({"config": file})) == deciding_keys(config)
    assert load_run_config({"config": file, "layout.kind": "table"}).layout.kind == "table"


@pytest.mark.parametrize("scene", ["bin_pick", "shelf"])
def test_a_key_of_the_belt_needs_a_belt_or_a_table(scene):
    with pytest.raises(SimrealError, match=r"belt\.gap does not apply.*layout\.kind=belt"):
        load_run_config({"scene": scene, "n": 1, "belt.gap": 1})


def test_stored_pose_velocity_and_readout_give_the_stored_mask():
    """By the formula in the docs, on the outline of each whole part."""
    keys = {"scene": "conveyor", "belt.speed_m_s": 3, "camera.readout_ms": 30, "camera.width": 160}
    sample, scene = sample_of(keys), maker_of(config_of(keys)).draw(0)[0]
    camera, meshes = sample["camera"], {i.obj_id: i.mesh for i in scene.instances}
    matrix, height, errors = np.reshape(camera["cam_K"], (3, 3)), camera["height"], []
    for index, (gt, info) in enumerate(zip(sample["gt"], sample["gt_info"], strict=True)):
        mask = decode_rle(sample["mask"][str(index)])
        if mask.sum() < info["px_count_all"]:
            continue
        points = 1000 * meshes[gt["obj_id"]].vertices @ np.reshape(gt["cam_R_m2c"], (3, 3)).T
        time_s, rounds = np.zeros((len(points), 1)), []
        for _ in range(20):
            seen = (points + gt["cam_t_m2c"] + time_s * gt["cam_v_m2c"]) @ matrix.T
            pixels = seen[:, :2] / seen[:, 2:]
            time_s = (pixels[:, 1:] - (height - 1) / 2) * camera["readout_s"] / height
            x, y, across, down = cv2.boundingRect(mask.astype(np.uint8))
            ends = np.array([x - 0.5, y - 0.5, x + across - 0.5, y + down - 0.5])
            rounds.append(np.abs([*pixels.min(axis=0), *pixels.max(axis=0)] - ends).max())
        errors.append((rounds[0], rounds[-1]))
    unskewed, skewed = np.max(errors, axis=0)
    assert skewed < 1.5 < 3 < unskewed
