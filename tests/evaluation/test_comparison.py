"""Intervals over seeds and images, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from simreal_gen.datasets.real.items import ImageItem, ImageSet, make_labels
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.evaluation.comparison import Comparison, Measure
from simreal_gen.evaluation.detections import Detections
from simreal_gen.evaluation.protocol import ProtocolConfig, evaluate

NO_NOISE = np.zeros(4)


def compared(noise=NO_NOISE, groups=30, **aps):
    """`noise` is what redrawing the images adds to the first setting's AP."""
    return Comparison(
        {
            name: [Measure(ap, ap, ap + noise * (place == 0), groups) for ap in row]
            for place, (name, row) in enumerate(aps.items())
        }
    )


def measured(found, layout="coco", views=1):
    """One part in each image, which is found exactly or not at all."""
    box, names = np.array([[4.0, 4, 20, 20]]), {1: "part"}
    items = [
        ImageItem(i // views, i, str(i), 32, 32, None, make_labels(box, [1]))
        for i in range(len(found))
    ]
    hit = Detections(box, np.ones(1), np.ones(1, int))
    detections = [hit if one else Detections.empty() for one in found]
    images = ImageSet(None, layout, items, names)
    return Measure.of(
        evaluate(images, detections, match_classes(names, names), ProtocolConfig()), [0]
    )


def test_without_image_noise_it_is_the_paired_t_test():
    a, b = [0.42, 0.50, 0.47, 0.55], [0.40, 0.47, 0.46, 0.51]
    difference = compared(a=a, b=b).difference("a", "b")
    assert difference.interval == pytest.approx(stats.ttest_rel(a, b).confidence_interval())
    assert difference.verdict == "better"
    assert stats.ttest_ind(a, b).pvalue > 0.4  # Only the pairing shows it.
    assert compared(a=a, b=b).difference("b", "a").verdict == "worse"
    alone = compared(a=a).level("a").interval
    assert alone == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())


def test_the_two_margins_add_in_quadrature():
    noise = np.array([-0.01, 0, 0.01])
    difference = compared(noise, 11, a=[0.5, 0.54], b=[0.4, 0.42]).difference("a", "b")
    margin = np.hypot(12.7062 * 0.01, 2.2281 * 0.01)  # from a table of t with 1 and 10 degrees
    assert difference.interval == pytest.approx((0.11 - margin, 0.11 + margin), abs=1e-5)
    assert difference.verdict == "within_noise"


def test_the_seeds_spread_is_pooled_but_never_below_a_settings_own():
    comparison = compared(a=[0.5, 0.5], b=[0.4, 0.4], c=[0.33, 0.27])
    # The residuals are +-(0.01, 0.01, 0.02), so the mean square is 0.0006 with 2 degrees.
    steady, noisy = comparison.difference("b", "a"), comparison.difference("c", "a")
    assert steady.interval[1] - steady.mean == pytest.approx(4.30265 * 0.0006**0.5, abs=1e-5)
    assert noisy.interval[1] - noisy.mean == pytest.approx(4.30265 * 0.03, abs=1e-5)


def test_one_seed_never_shows_that_a_setting_is_better():
    comparison = compared(np.array([-0.01, 0, 0.01]), a=[0.9], b=[0.1], c=[0.89])
    assert comparison.difference("a", "b").verdict == "unconfirmed"
    assert comparison.difference("a", "c").verdict == "within_noise"
    assert comparison.best_supported("b") == "b"


def test_the_best_of_many_must_lead_by_more_than_one_alone():
    noise = np.array([-0.01, 0, 0.01])
    even = {name: [0.5, 0.5] for name in "cdef"}
    assert compared(noise, a=[0.523] * 2, b=[0.5] * 2).best_supported("b") == "a"
    many = compared(noise, a=[0.523] * 2, b=[0.5] * 2, **even)
    assert (many.difference("a", "b").verdict, many.best_supported("b")) == ("better", "b")
    assert compared(noise, a=[0.53] * 2, b=[0.5] * 2, **even).best_supported("b") == "a"


@pytest.mark.parametrize("seeds", [2, 3])
def test_equal_settings_are_told_apart_in_at_most_one_study_in_twenty(seeds):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(600):
        table = 0.5 + rng.normal(0, 0.02, (4, seeds)) + rng.normal(0, 0.05, seeds)
        table[0] += rng.normal(0, 0.01)  # the luck of this setting with these images
        comparison = compared(np.array([-0.01, 0, 0.01]), **dict(zip("abcd", table, strict=True)))
        verdicts.append(comparison.difference("a", "b").verdict)
    assert 0 < 1 - verdicts.count("within_noise") / len(verdicts) <= 0.05


def test_images_are_redrawn_alike_for_all_models():
    """AP is the share that is found, so its standard error is the binomial one."""
    half = np.arange(100) % 2 == 0
    more = half | (np.arange(100) < 20)
    a, b = measured(half), measured(more)
    assert a.resampled.std() == pytest.approx((0.5 * 0.5 / 100) ** 0.5, rel=0.12)
    assert (b - a).resampled.std() == pytest.approx((0.1 * 0.9 / 100) ** 0.5, rel=0.12)
    assert not (a - measured(half)).resampled.any()


def test_views_of_a_scene_count_once_and_two_scenes_give_no_interval():
    by_scene = np.arange(100) // 4 % 2 == 0
    assert measured(by_scene, "shards", 4).resampled.std() == pytest.approx(0.1, rel=0.12)
    few = Comparison({name: [measured([True] * 8, "shards", 4)] * 2 for name in "ab"})
    assert few.level("a").interval is None
    assert few.difference("a", "b").verdict == "unknown"
