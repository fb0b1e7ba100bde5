import numpy as np
import pytest

from simreal_gen.datasets.real.image_set import make_labels
from simreal_gen.evaluation.ap import box_ap, match
from simreal_gen.evaluation.detections import Detections
from simreal_gen.evaluation.gap.failures import TYPES, Failures
from tests.evaluation.test_ap import random_case

BOXES = [[0, 0, 20, 20], [100, 0, 50, 50], [200, 0, 50, 50], [300, 0, 100, 100]]
LABELS = make_labels(BOXES, [1, 1, 2, 2], visib_fract=[0.3, 1, 1, 1])
OTHERS = [(box, 0.5, obj_id) for box, obj_id in zip(BOXES[1:], [1, 2, 2], strict=True)]
# Each mistake concerns the small, occluded first part.
MISTAKES = {
    "missed": [],
    "wrong_class": [(BOXES[0], 0.9, 2)],
    "loose_box": [([10, 0, 20, 20], 0.9, 1)],
    "duplicate": [(BOXES[0], 0.9, 1), (BOXES[0], 0.8, 1)],
    "background": [(BOXES[0], 0.5, 1), ([0, 200, 20, 20], 0.9, 1)],
}


def analyse(rows, labels=LABELS):
    found = Detections(*(np.array(column) for column in zip(*rows, strict=True)))
    return Failures(match([labels], [found]), [labels]), box_ap([labels], [found])


@pytest.mark.parametrize("kind", TYPES)
def test_a_single_mistake_is_named_and_costs_all_the_lost_ap(kind):
    failures, scores = analyse(MISTAKES[kind] + OTHERS)
    summary = failures.summary()
    assert scores.ap < 0.95
    for name, one in summary["types"].items():
        assert one["ap_cost"] == pytest.approx((1 - scores.ap) * (name == kind))
        assert one["count"] == len(failures.worst(5)[name]) == (name == kind)
    by_size = {row["name"]: row["ap_cost"][kind] for row in summary["by_size"]}
    assert by_size == pytest.approx({"small": 1 - scores.ap, "medium": 0, "large": 0})
    for row in summary["by_class"]:
        assert row["ap_cost"][kind] == pytest.approx(1 - scores.per_class[row["id"]].ap)
    occluded = summary["by_occlusion"][0]
    assert occluded["ap_cost"][kind] == pytest.approx((1 - scores.ap) * (kind != "background"))
    assert occluded["recall"] == (kind in ("duplicate", "background"))


def test_a_box_that_passes_at_iou_50_still_costs_ap_as_loose():
    types = analyse([([0, 0, 20, 12.5], 0.9, 1), *OTHERS])[0].summary()["types"]
    assert types["loose_box"]["ap50_cost"] == 0 and types["loose_box"]["ap_cost"] > 0.2


def test_fixing_a_wrong_class_gains_what_relabelling_the_detection_gains():
    failures, before = analyse([([0, 0, 20, 12.5], 0.4, 2), *OTHERS])
    _, after = analyse([([0, 0, 20, 12.5], 0.4, 1), *OTHERS])
    cost = failures.summary()["types"]["wrong_class"]["ap_cost"]
    assert cost == pytest.approx(after.ap - before.ap) and cost > 0


def test_without_visibility_overlap_of_boxes_stands_in():
    labels = make_labels([[0, 0, 20, 20], [5, 0, 20, 20], BOXES[1]], [1, 1, 1])
    rows = analyse(OTHERS[:1], labels)[0].summary()["by_occlusion"]
    assert [(row["instances"], row["recall"]) for row in rows] == [(2, 0), (1, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_costs_are_gains_within_the_ap_that_is_lost(seed):
    labels, detections = random_case(seed)
    lost = 1 - box_ap(labels, detections).ap
    for one in Failures(match(labels, detections), labels).summary()["types"].values():
        assert -1e-12 <= one["ap_cost"] <= lost + 1e-12
