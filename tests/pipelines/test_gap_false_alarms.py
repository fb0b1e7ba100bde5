"""Photos that are images of the set itself get no advice, and photos that differ still do."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from simreal_gen.evaluation.gap.statistics import SampleSizes, significant_tails
from simreal_gen.pipelines.gap import GapConfig, GapStudy
from tests.evaluation import plates

VIEWS, SCENES = 4, 30
# These ask for a larger sample, and claim no difference.
MORE_DATA = ("Label more photos", "Generate more images")


def scene(number):
    """Its views share a distance, a light, a lens, and at times a mono camera or other colours."""
    rng = np.random.default_rng(number)
    distance_mm = 190 * rng.choice([1, 1.2, 1.4, 2.6], p=[0.4, 0.3, 0.2, 0.1])
    gains = np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.04, 3))
    blur_px, noise = 0.3 + rng.exponential(0.3), rng.uniform(0.5, 4)
    channels = {7: [1, 1, 1], 11: [2, 1, 0]}.get(number, [0, 1, 2])
    shots = plates.shoot(VIEWS, number, (distance_mm, 1.05 * distance_mm), noise)
    for shot in shots:
        rgb = cv2.GaussianBlur(shot.rgb * gains, (0, 0), blur_px)[..., channels]
        shot.rgb = np.ascontiguousarray(rgb.clip(0, 255), np.uint8)
    return shots


@pytest.fixture(scope="module")
def shots():
    return [shot for number in range(SCENES) for shot in scene(number)]


@pytest.fixture(scope="module")
def data(tmp_path_factory, shots):
    return plates.write_shards(tmp_path_factory.mktemp("data"), shots, views=VIEWS)


def measure(data, folder, shots, detector):
    config = GapConfig(data=str(data), real=str(plates.write_coco(folder, shots)))
    return GapStudy(config).measure(detector, plates.thumbnails)[0]


@pytest.mark.slow
@pytest.mark.parametrize("detector", [plates.ColorDetector(), None])
def test_images_of_the_set_itself_get_no_advice(data, shots, tmp_path, detector):
    rng = np.random.default_rng(0)
    odd_scenes = [shots[VIEWS * number : VIEWS * (number + 1)] for number in (7, 11)]
    runs = [shots[rng.integers(len(shots) - n) :][:n] for n in (1, 2, 4, 4, 4, 4, 8, 16, 60)]
    picks = [[shots[i] for i in rng.permutation(len(shots))[:n]] for n in (4, 4, 12)]
    for trial, photos in enumerate([*odd_scenes, *runs, *picks]):
        report = measure(data, tmp_path / str(trial), photos, detector)
        assert [one for one in report["advice"] if not one["change"].startswith(MORE_DATA)] == [], (
            trial
        )
        assert {c["status"] for c in report["interface"].values()} <= {"ok", "unchecked"}, trial
        if detector:
            assert report["performance"]["verdict"] not in ("large_gap", "poor_on_real"), trial


@pytest.mark.parametrize(
    ("change", "count", "advised"),
    [
        (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 3), 4, "Allow more blur"),
        (lambda rgb: rgb // 4, 4, "Extend the exposure downwards"),
        (lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 1.8), 24, "Allow more blur"),
    ],
)
def test_a_true_difference_is_found(data, shots, tmp_path, change, count, advised):
    photos = [replace(shot, rgb=change(shot.rgb)) for shot in shots[:count]]
    advice = measure(data, tmp_path, photos, None)["advice"]
    assert any(one["change"].startswith(advised) for one in advice)


def test_a_detector_that_fails_only_on_the_photos_shows_a_gap(data, shots, tmp_path):
    photos = [replace(shot, rgb=shot.rgb // 2) for shot in shots[:24]]
    report = measure(data, tmp_path, photos, plates.ColorDetector())
    assert report["performance"]["verdict"] == "poor_on_real"
    assert any(one["measured"].startswith("Missed parts") for one in report["advice"])


@pytest.mark.parametrize("photos", [4, 16, 200])
@pytest.mark.parametrize("scenes", [8, 60])
def test_a_range_is_rarely_faulted_even_if_all_views_of_a_scene_are_alike(photos, scenes):
    rng, draws = np.random.default_rng(0), -(-photos // 8)
    sizes = SampleSizes(photos, 8, draws, scenes)
    alarms = [
        significant_tails(rng.normal(size=draws).repeat(8), rng.normal(size=scenes), 0.1, sizes)
        for _ in range(400)
    ]
    assert np.mean(alarms) < 0.01
