from dataclasses import replace

import numpy as np
import pytest

from simreal_gen.core.config.section import walk_keys
from simreal_gen.datasets.real.image_set import make_labels, open_image_set
from simreal_gen.evaluation.detections import Detections
from simreal_gen.evaluation.gap.checks.boxes import check_extent, infer_extent
from simreal_gen.evaluation.gap.checks.camera import check_image_size, check_intrinsics
from simreal_gen.evaluation.gap.checks.projection import check_projection, load_model_points
from simreal_gen.evaluation.gap.findings import KEYS
from simreal_gen.evaluation.gap.performance import judge
from simreal_gen.pipelines.commands import command_config
from tests.evaluation import plates


@pytest.mark.parametrize("topic", KEYS)
def test_advice_names_only_keys_that_exist(topic):
    command, *keys = KEYS[topic]
    assert keys and set(keys) <= {key for key, _ in walk_keys(command_config(command))}


@pytest.mark.parametrize(
    ("real", "synthetic", "interval", "verdict"),
    [
        (0.05, 0.06, [0.0, 0.02], "poor_on_both"),
        (0.1, 0.8, [0.6, 0.8], "poor_on_real"),
        (0.4, 0.42, [0.0, 0.04], "modest_on_both"),
        (0.5, 0.75, [0.2, 0.3], "large_gap"),
        (0.7, 0.73, [0.0, 0.06], "small_gap"),
        (0.7, 0.73, [-0.2, 0.26], "uncertain"),
        (0.7, 0.73, None, "uncertain"),
    ],
)
def test_only_a_good_real_score_makes_a_gap_small(real, synthetic, interval, verdict):
    assert judge(real, synthetic, interval) == verdict


@pytest.mark.parametrize("learnt", ["amodal", "visible"])
@pytest.mark.parametrize("drawn", ["amodal", "visible"])
def test_labels_around_visible_pixels_are_told_from_amodal_ones(learnt, drawn):
    rng = np.random.default_rng(0)
    amodal = np.array([[100.0 * k, 0, 50, 50] for k in range(120)])
    boxes = {"amodal": amodal, "visible": amodal.copy()}
    boxes["visible"][::3, 2] *= rng.uniform(0.3, 0.9, 40)
    found = Detections(boxes[learnt] + rng.normal(0, 1.5, (120, 4)), rng.random(120), np.ones(120))
    verdict = infer_extent([make_labels(boxes[drawn], [1] * 120)], [found], learnt, "detections")
    assert verdict[0] == drawn
    assert check_extent(learnt, *verdict).status == ("ok" if learnt == drawn else "warning")
    loose = replace(found, boxes=found.boxes * (1, 1, 0.8, 0.8))
    assert infer_extent([make_labels(boxes[drawn], [1] * 120)], [loose], learnt, "boxes") is None


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"fx": 260}, "fx is 260"),
        ({"cy": 90}, "cy over"),
        ({"distortion": (-0.4, 0, 0, 0, 0)}, "distortion"),
    ],
)
def test_another_camera_is_named(tmp_path, change, named):
    ours = open_image_set(plates.write_bop(tmp_path, plates.shoot(1, 0)), labels=True)
    item = replace(ours[0], width=100, intrinsics=replace(ours[0].intrinsics, **change))
    theirs = replace(ours, items=[item])
    assert named in check_intrinsics(theirs, ours).finding
    assert "100 x 128" in check_image_size(theirs, ours).advice.text


def test_real_models_fit_their_real_photos_only_at_their_size_and_origin(real_data):
    photos = open_image_set(real_data / "lmo", labels=True)
    shapes = {i: load_model_points(photos.models / f"obj_{i:06d}.ply") for i in (1, 8)}
    assert check_projection(photos, shapes, "mm").status == "ok"
    inches = shapes | {8: replace(shapes[8], corners=shapes[8].corners * 25.4)}
    check = check_projection(photos, inches, "in")
    assert "obj_000008, the models are 25.4 times too large" in check.finding
    assert "unit=mm" in check.advice.text
    moved = shapes | {1: replace(shapes[1], corners=shapes[1].corners + 60)}
    assert "another origin" in check_projection(photos, moved, "mm").finding
