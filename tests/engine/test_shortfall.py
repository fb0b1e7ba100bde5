"""Parts that are missing from a scene, or too small in its images."""

import json
from collections import Counter

import numpy as np
import pytest
import trimesh

from simreal_gen.assets.library import prepare_assets
from simreal_gen.core.config.draw import Draw
from simreal_gen.datasets.shards.reader import unpack_samples
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.engine.shortfall import PartCounts, Shortfall
from simreal_gen.engine.workers.progress import Progress
from simreal_gen.randomizers.layout.config import Layout, draw_parts, with_defaults

DIAMETERS_M = np.array([0.005, 0.012, 0.05, 0.06, 0.3])


def maker(folder, sides_mm, **keys):
    for side in sides_mm:
        trimesh.creation.box([side] * 3).export(folder / f"cube{side}.stl")
    keys = {"scene": "bin_pick", "n": 1, "objects": folder, "unit": "mm", "outputs": "rgb"} | keys
    config = load_run_config(keys | {"clutter.enabled": False, "sensor.enabled": False})
    return SampleMaker(config, prepare_assets(config))


def warnings_of(report, capsys):
    progress = Progress()
    progress.count_parts(report)
    progress.close()
    return capsys.readouterr().err


@pytest.mark.parametrize("weights", [(), (1, 2, 3, 4, 10)])
def test_a_scene_keeps_to_a_ratio_of_sizes_and_the_set_to_the_classes_shares(weights):
    layout = with_defaults(Layout.model_validate({"count": 8}), len(DIAMETERS_M))
    scenes = [draw_parts(layout, DIAMETERS_M, Draw(str(i)), weights)[0] for i in range(4000)]
    assert max(DIAMETERS_M[s].max() / DIAMETERS_M[s].min() for s in scenes) <= 6
    assert all(any({a, a + 1} <= set(scene) for scene in scenes) for a in range(4))
    shares = np.bincount(np.concatenate(scenes)) / (8 * len(scenes))
    assert shares == pytest.approx(np.array(weights or (4,) * 5) / 20, abs=0.025)


def test_a_larger_ratio_lets_all_classes_meet():
    layout = with_defaults(Layout.model_validate({"count": 8, "size_ratio": 100}), 5)
    assert any(len(set(draw_parts(layout, DIAMETERS_M, Draw(str(i)))[0])) == 5 for i in range(50))


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["bin_pick", "tabletop"])
def test_a_small_class_beside_a_large_one_is_seen_at_a_size_to_learn(tmp_path, scene):
    made = maker(tmp_path, (3, 170), scene=scene, **{"layout.count": 6, "layout.mix": "mixed"})
    longest = {1: [], 2: []}
    for index in range(6):
        (sample,) = unpack_samples(made.make(index, [0])[1])
        labels = (json.loads(sample.members[name]) for name in ("gt.json", "gt_info.json"))
        for part, info in zip(*labels, strict=True):
            longest[part["obj_id"]].append(max(info["bbox_obj"][2:]))
    assert all(sides and min(sides) > 20 for sides in longest.values())


@pytest.mark.slow
def test_a_bin_that_runs_full_says_how_many_it_took_and_what_to_change(tmp_path, capsys):
    keys = {"layout.count": 30, "layout.bin_size_m": [0.1, 0.1, 0.05], "layout.packing": "layers"}
    report, _ = maker(tmp_path, [40], **keys, **{"layout.gap": 0.1}).make(0, [0])
    said = warnings_of(report, capsys)
    assert "only 4 of 30 parts were placed: 26 found no room" in said
    assert "layout.bin_size_m" in said and "pixels" not in said


@pytest.mark.slow
def test_parts_too_small_for_the_users_camera_are_named(tmp_path, capsys):
    keys = {"layout.count": 3, "camera.mount.position_m": [0, 0, 2], "camera.fov_deg": 60}
    said = warnings_of(maker(tmp_path, [10], **keys).make(0, [0])[0], capsys)
    assert "most parts of cube10 are under 12 pixels" in said and "placed" not in said


def test_each_warning_comes_once_and_a_rare_escape_gives_none():
    shortfall = Shortfall()
    assert not shortfall.add(PartCounts(300, 0, 3, Counter(nut=300), Counter(nut=100)))
    short = PartCounts(300, 0, 30, Counter(nut=300), Counter(nut=300))
    placed, tiny = shortfall.add(short)
    assert "567 of 600 parts were placed: 33 fell out" in placed and "of nut" in tiny
    assert not shortfall.add(short) and not shortfall.warnings()
