import numpy as np
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import make_labels
from simreal_gen.evaluation.classes import infer_match, match_classes
from simreal_gen.evaluation.detections import Detections

NAMED = {1: "hex_nut", 2: "Écrou", 5: "M2.5"}
NUMBERED = {1: "obj_000001", 5: "obj_000005"}


@pytest.mark.parametrize(
    ("own", "real", "from_zero", "ids", "is_guess"),
    [
        (NAMED, {7: "Hex Nut.STL", 1: "e\u0301crou", 5: "M25"}, False, {1: 7, 2: 1}, False),
        (NAMED, {0: "hex_nut", 1: "hex_nut"}, False, {1: 1}, False),
        (NAMED, NUMBERED, False, {1: 1, 5: 5}, False),
        (NUMBERED, {1: "ape", 5: "can"}, False, {1: 1, 5: 5}, True),
        (NUMBERED, {1: "5", 2: "1"}, False, {1: 2, 5: 1}, False),
        (NUMBERED, {0: "obj_5", 1: "obj_1"}, True, {1: 1, 5: 0}, False),
        (NUMBERED, {0: "0", 1: "1"}, True, {1: 0, 5: 1}, True),
        (NUMBERED, {0: "ape", 1: "can"}, True, {1: 0, 5: 1}, True),
        (NUMBERED, {0: "ape", 1: "can", 2: "cat"}, True, {}, False),
        (NAMED, {1: "Mutter", 9: "Bolzen"}, False, {1: 1}, True),
    ],
)
def test_classes_match_by_name_then_number_then_id(own, real, from_zero, ids, is_guess):
    match = match_classes(own, real, from_zero)
    assert (match.ids, match.is_guess) == (ids, is_guess)


def test_only_the_pairs_that_ids_decided_are_pointed_out():
    real = {1: "ape", 5: "can"}
    assert match_classes(NUMBERED, real, given={"1": "ape"}).guess_notes() == [
        "Not all class names agree, so ids decided: obj_000005 = can."
    ]
    assert not match_classes(NUMBERED, real, given={"1": "ape", "5": "can"}).guess_notes()


def test_given_pairs_come_first_and_may_merge_classes():
    match = match_classes(NAMED, {3: "nut", 4: "M2.5"}, given={"hex nut": "nut", "2": "3"})
    assert match.ids == {1: 3, 2: 3, 5: 4}
    with pytest.raises(SimrealError, match=r"'screw' is not one of the classes 1 \(hex_nut\)"):
        match_classes(NAMED, NAMED, given={"screw": "1"})


@pytest.mark.parametrize(
    ("called", "expected"),
    [
        ([1, 2, 3], None),
        ([1, 1, 1], None),  # a poor detector that calls everything one thing
        ([1, 3, 3], None),  # two parts that look alike
        ([2, 1, 3], {1: 2, 2: 1, 3: 3, 4: 4}),
        ([2, 3, 4], {2: 1, 3: 2, 4: 3}),
    ],
)
def test_only_a_steady_one_to_one_confusion_counts_as_shifted_ids(called, expected):
    labels = make_labels([[30 * k, 0, 20, 20] for k in range(3)], [1, 2, 3])
    found = Detections(labels.boxes, np.ones(3), np.array(called))
    names = dict(enumerate("abcd", 1))
    inferred = infer_match(match_classes(names, names), [labels] * 6, [found] * 6)
    assert (inferred and inferred.ids) == expected
