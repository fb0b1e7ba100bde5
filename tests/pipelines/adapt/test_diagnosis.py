"""From errors on photos to changes of the ranges, on cases whose answer is known."""

import math
from pathlib import Path

import numpy as np
import pytest

from simreal_gen import SimrealError
from simreal_gen.assets.library import AssetLibrary, prepare_assets
from simreal_gen.core.config.draw import Streams
from simreal_gen.datasets.real.image_set import ImageItem, ImageSet, make_labels
from simreal_gen.engine.config import load_run_config
from simreal_gen.evaluation.detections import Detections
from simreal_gen.pipelines.adapt.config import AdaptConfig
from simreal_gen.pipelines.adapt.edges import part_quality, probe_crop
from simreal_gen.pipelines.adapt.failures import (
    TRAITS,
    FailureDriven,
    Summary,
    class_errors,
    class_weights,
    gap,
    measure_traits,
    shifted,
    split_photos,
    summarize,
)
from simreal_gen.pipelines.adapt.method import History
from simreal_gen.pipelines.adapt.ranges import Ranges
from simreal_gen.pipelines.studies.config import load_study_config
from simreal_gen.randomizers.compose import SceneDrawer
from simreal_gen.training.data.scales import Pyramid
from tests.pipelines import runs

CLASSES = {1: "nut", 2: "plate"}
# A small nut that is half hidden, and a large plate in plain view.
PARTS = make_labels([[4, 4, 10, 10], [20, 20, 40, 40]], [1, 2], visib_fract=[0.5, 1.0])


def found(boxes, ids, scores):
    return Detections(np.array(boxes, float).reshape(-1, 4), np.array(scores), np.array(ids, int))


def photos(count, scene_of=lambda _: 0):
    rgb = np.full((64, 64, 3), 100, np.uint8)
    items = [ImageItem(scene_of(n), n, str(n), 64, 64, lambda: rgb, PARTS) for n in range(count)]
    return ImageSet(Path("photos"), "coco", items, CLASSES)


def test_a_parts_quality_is_its_best_score_times_the_fit():
    boxes = [[4, 4, 10, 6], [4, 4, 10, 10], [20, 20, 40, 40], [20, 20, 40, 8]]
    quality = part_quality(PARTS, found(boxes, [1, 2, 2, 2], [0.8, 1.0, 0.7, 1.0]))
    assert quality == pytest.approx([0.8 * (0.6 - 0.3) / 0.6, 0.7])
    assert part_quality(PARTS, Detections.empty()).tolist() == [0, 0]


def test_a_window_keeps_the_parts_that_lie_in_it_where_they_show():
    rgb = np.zeros((480, 640, 3), np.uint8)
    rgb[400:440, 590:630] = 255
    boxes = [[590, 400, 40, 40], [364, 300, 40, 40], [10, 10, 40, 40], [500, 400, 12, 12]]
    labels, pyramid = make_labels(boxes, [1, 2, 3, 4]), Pyramid((2.0, 1.0), 1.0, 192)
    cut, inside, scale = probe_crop(rgb, labels, 0.9, pyramid, 256)
    assert cut.shape == (128, 128, 3) and inside.obj_ids.tolist() == [4] and scale == 2
    cut, inside, scale = probe_crop(rgb, labels, 0.0, pyramid, 256)
    x, y, width, height = inside.boxes[0].astype(int)
    assert cut.shape == (256, 256, 3) and inside.obj_ids.tolist() == [1]
    assert cut[y : y + height, x : x + width].sum() == rgb.sum()


def test_traits_are_in_the_units_of_the_keys_that_move_them():
    light = np.random.default_rng(0).uniform(0.1, 0.3, (64, 64, 1)) * np.ones(3)
    usual, darker, redder = (
        measure_traits(np.rint(255 * (light * gain) ** (1 / 2.2)).astype(np.uint8), PARTS)
        for gain in (1, 0.25, (2**0.25, 1, 2**-0.25))
    )
    assert darker["brightness"] - usual["brightness"] == pytest.approx(-2, abs=0.02)
    assert redder["warmth"] - usual["warmth"] == pytest.approx(0.5, abs=0.02)
    assert usual["size"] == pytest.approx(np.log([10, 40])) and "elevation" not in usual


def test_upright_poses_give_the_view():
    angle, poses = math.radians(30), np.tile(np.eye(4), (3, 1, 1))
    poses[:, :3, 2], poses[:, :3, 3] = (0, -math.cos(angle), -math.sin(angle)), (0, 0, 500)
    labels = make_labels([[4, 4, 10, 10]] * 3, [1] * 3, camera_from_model=poses)
    traits = measure_traits(np.zeros((64, 64, 3), np.uint8), labels)
    assert traits["elevation"] == pytest.approx(30) and traits["roll"] == pytest.approx(0)


def test_only_failures_count_and_only_a_clear_gap_moves_anything():
    images = [{"brightness": np.full(2, level)} for level in (-3.0, -3.0, 0.0, 0.0)]
    errors = [np.full(2, error) for error in (1.0, 1.0, 0.0, 0.0)]
    assert summarize(images)["brightness"] == pytest.approx((-1.5, 1.5, 1.5 / 3**0.5))
    assert summarize(images, errors)["brightness"] == (-3, 0, 0)
    assert summarize(images, [0 * error for error in errors]) == {}
    assert summarize(images, scenes=[7, 7, 8, 8])["brightness"].error == pytest.approx(1.5)
    generated = Summary(0, 0.8, 0)
    assert gap(TRAITS["noise"], Summary(-3, 0, 0), generated) == 0
    assert gap(TRAITS["brightness"], Summary(-3, 0, 0.3), generated) == pytest.approx(-2.5)
    assert gap(TRAITS["brightness"], Summary(-0.45, 0, 0.3), generated) == 0


def test_a_range_widens_as_it_moves_and_never_loses_its_nominal_value():
    keys = {"sensor.exposure_error_ev": "uniform(-1, 1)", "camera.distance_m": "uniform(0.5, 2)"}
    ranges = Ranges(load_run_config({"scene": "tabletop", "n": 1, **keys}), 2)
    exposure, distance = (ranges[key] for key in keys)
    assert shifted(exposure, (-1, 1), -1) == (-2.3, 0.3)
    assert shifted(exposure, (-3.5, 0.3), -9) == (-4, 0)
    assert shifted(exposure, (-1, 1), 0) == (-1, 1)
    further = shifted(distance, (0.5, 2), 0.5)
    assert further == pytest.approx((0.5 * math.exp(0.35), 2 * math.exp(0.65)), rel=1e-3)


def test_a_class_gets_more_only_if_enough_of_its_parts_fail():
    ids, errors = np.repeat([1, 2], 45), np.repeat([0.6, 0.2], 45)
    assert class_errors(ids, errors) == pytest.approx({1: 1.45, 2: 0.55})
    assert class_weights({"nut": 1.5, "plate": 0.5}, 1) == {"nut": 2.25, "plate": 0.5}
    assert class_weights(class_errors(np.array([1, 2]), np.array([0.5, 0.4])), 1) == {}


def test_neighbours_in_a_video_and_views_of_a_scene_stay_on_one_side():
    def halves(images):
        return [[item.image_id for item in half] for half in split_photos(images)]

    assert halves(photos(8)) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert halves(photos(8, lambda n: n % 4)) == [[0, 2, 4, 6], [1, 3, 5, 7]]
    assert halves(photos(2)) == [[0], [1]]


def test_missed_small_hidden_nuts_bring_more_of_them_and_a_worse_round_is_undone(monkeypatch):
    keys = {"scene": "bin_pick", "method": "failures", "real_train": "photos"}
    config = load_study_config(AdaptConfig, keys, "adapt")
    ranges = Ranges(config, 2)
    method, history = FailureDriven(config, ranges, photos(20), CLASSES, "amodal"), History()
    alike = summarize([measure_traits(item.load(), PARTS) for item in photos(4)])
    monkeypatch.setattr(method, "_generated", lambda _: {k: v._asdict() for k, v in alike.items()})

    def play(detections):
        history.rounds.append(one := method.plan(history))
        method.judge(history, lambda _: detections, [])
        return one

    first = play(found(PARTS.boxes[1], [2], [1.0]))
    second, third = play(Detections.empty()), play(found(PARTS.boxes, [1, 2], [1.0, 1.0]))
    assert [(one.kept, one.measured["held_out_ap"]) for one in history.rounds] == [
        (True, 0.5),
        (False, 0.0),
        (True, 1.0),
    ]
    assert first.changes == {} and second.moves == ["smaller parts", "more hidden", "more of nut"]
    start, bold, careful = (ranges.ends(one.changes) for one in history.rounds)
    assert bold["camera.bin_span"][0] < start["camera.bin_span"][0]
    assert bold["layout.coverage"][0] > careful["layout.coverage"][0] > start["layout.coverage"][0]
    assert second.changes["class_weights"]["nut"] > third.changes["class_weights"]["nut"] > 1
    assert method.plan(history).moves == []


def test_class_weights_set_the_shares_of_the_parts_in_scenes(tmp_path):
    keys = runs.small_keys(runs.write_parts(tmp_path / "parts"))
    keys |= {"scene": "tabletop", "layout.count": 20, "layout.mix": "mixed", "clutter.enabled": 0}
    library = AssetLibrary(prepare_assets(load_run_config(keys)))
    drawer = SceneDrawer(load_run_config(keys | {"class_weights": "{m6.v2: 2, 1: 0.5}"}), library)
    scenes = [drawer.draw(Streams(0, number), 1) for number in range(10)]
    counts = np.bincount([one.obj_id for scene in scenes for one in scene.instances])
    assert library.index.classes[2] == "m6.v2" and counts[2] / 200 == pytest.approx(0.8, abs=0.07)
    assert [part.traits.weight for part in library.parts] == [1, 1]
    with pytest.raises(SimrealError, match="class_weights: no class has the name or id 'm6'"):
        SceneDrawer(load_run_config(keys | {"class_weights.m6": 2}), library)
