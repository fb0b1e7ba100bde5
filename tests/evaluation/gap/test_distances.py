import itertools

import cv2
import numpy as np
import pytest

from simreal_gen.evaluation.gap.distribution import Features, kernel_distance, nearest
from simreal_gen.evaluation.gap.statistics import (
    SampleSizes,
    compare,
    edge_blur_px,
    measure_image,
    noise_level,
)

SIZES = SampleSizes(100, 1, 100, 100)


def cloud(rng, count, shift=0.0):
    return Features(rng.normal(shift, 1, (count, 16)), np.arange(count))


def test_kernel_distance_is_the_unbiased_mmd_of_the_cubic_kernel():
    rng = np.random.default_rng(0)
    real, synthetic = cloud(rng, 7), cloud(rng, 9, 0.5)

    def mean(pairs):
        return np.mean([(a @ b / 16 + 1) ** 3 for a, b in pairs])

    within = sum(mean(itertools.combinations(side.vectors, 2)) for side in (real, synthetic))
    expected = within - 2 * mean(itertools.product(real.vectors, synthetic.vectors))
    assert kernel_distance(real, synthetic, rng).distance == pytest.approx(expected)


def test_like_sets_stay_under_the_floor_and_unlike_ones_far_above():
    rng = np.random.default_rng(1)
    real = cloud(rng, 100)
    alike, unlike = (kernel_distance(real, cloud(rng, 100, s), rng) for s in (0, 0.6))
    assert abs(alike.distance) < alike.floor
    assert unlike.interval[1] > unlike.distance > unlike.interval[0] > 3 * unlike.floor


def test_repeated_views_of_a_scene_do_not_bias_the_distance():
    rng = np.random.default_rng(2)
    real, scenes = cloud(rng, 30), cloud(rng, 10)
    views = Features(np.repeat(scenes.vectors, 5, axis=0), np.repeat(scenes.groups, 5))
    distances = [kernel_distance(real, side, rng).distance for side in (scenes, views)]
    assert distances[0] == pytest.approx(distances[1])


def test_drift_within_the_real_set_raises_the_floor():
    rng = np.random.default_rng(3)
    drifting = Features(np.vstack([cloud(rng, 40, s).vectors for s in (0, 1)]), np.arange(80))
    steady, other = cloud(rng, 80), cloud(rng, 80)
    assert (
        kernel_distance(drifting, other, rng).floor > 10 * kernel_distance(steady, other, rng).floor
    )


def test_three_images_give_no_distance():
    rng = np.random.default_rng(0)
    assert kernel_distance(cloud(rng, 3), cloud(rng, 50), rng) is None


def test_nearest_goes_by_angle():
    indices, similarity = nearest(np.array([[1.0, 0]]), np.array([[1.0, 1], [9, 0], [0, 1]]), 2)
    assert indices.tolist() == [[1, 0]] and similarity[0] == pytest.approx([1, 0.5**0.5])


def tiles():
    return np.kron(np.indices((6, 6)).sum(axis=0) % 2 * 120 + 60, np.ones((50, 50))).astype(
        np.float32
    )


@pytest.mark.parametrize("sigma", [1, 4, 10])
def test_noise_is_measured_beside_edges(sigma):
    noise = np.random.default_rng(0).normal(0, sigma, (300, 300)).astype(np.float32)
    assert noise_level(tiles() + noise) == pytest.approx(sigma, rel=0.1)


@pytest.mark.parametrize("sigma", [0.8, 1.5, 3])
def test_edge_blur_follows_a_known_blur(sigma):
    blurred = cv2.GaussianBlur(tiles(), (0, 0), sigma)
    assert edge_blur_px(blurred) == pytest.approx(np.hypot(sigma, 0.65), rel=0.15)


@pytest.mark.parametrize("shape", [(1, 1, 3), (40, 40, 3)])
def test_blank_and_tiny_images_give_no_noise_or_blur_figure(shape):
    measures = {name: [value] for name, value in measure_image(np.zeros(shape, np.uint8)).items()}
    assert set(compare(measures, measures, SIZES)) == {
        "brightness",
        "contrast",
        "saturation",
        "warmth",
    }


def test_a_wider_synthetic_range_covers_the_real_one_but_not_the_reverse():
    narrow, wide = ({"brightness": np.linspace(*ends, 101)} for ends in ((100, 120), (20, 220)))
    covered, uncovered = (
        compare(*two, SIZES)["brightness"] for two in ((narrow, wide), (wide, narrow))
    )
    assert (covered.below, covered.above) == (0, 0)
    assert (uncovered.below, uncovered.above) == pytest.approx((0.38, 0.48), abs=0.01)
