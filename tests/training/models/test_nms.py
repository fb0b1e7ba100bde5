import numpy as np
import pytest
import torch

from simreal_gen.training.models.detector import Found
from simreal_gen.training.models.nms import fuse_passes


def one_pass(*rows):
    """Each row is a box, a score and a class. Its mask is filled with its score."""
    rows = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
    return Found(rows[:, :4], rows[:, 4], rows[:, 5].long(), rows[:, 4, None, None].repeat(1, 2, 2))


def test_boxes_are_weighted_by_squared_scores_and_scores_are_averaged():
    found = fuse_passes([one_pass([5, 0, 105, 50, 0.4, 0]), one_pass([0, 0, 100, 50, 0.8, 0])])
    assert found.boxes.tolist() == [pytest.approx([1, 0, 101, 50])]
    assert found.scores.tolist() == pytest.approx([0.6])
    assert found.masks.flatten().tolist() == pytest.approx([0.8] * 4)


def test_what_one_look_alone_sees_falls_behind_what_all_see():
    part, phantom = [0, 0, 40, 40, 0.5, 0], [60, 60, 90, 90, 0.9, 0]
    found = fuse_passes([one_pass(phantom, part), one_pass(part), one_pass(part)])
    assert found.scores.tolist() == pytest.approx([0.5, 0.3])
    assert found.boxes.tolist() == [pytest.approx(part[:4]), pytest.approx(phantom[:4])]
    assert found.masks[:, 0, 0].tolist() == pytest.approx([0.5, 0.9])


def test_another_class_has_no_vote():
    found = fuse_passes([one_pass([0, 0, 40, 40, 0.8, 0]), one_pass([2, 0, 42, 40, 0.6, 1])])
    assert found.labels.tolist() == [0, 1]
    assert found.scores.tolist() == pytest.approx([0.4, 0.3])
    assert found.boxes[:, 0].tolist() == pytest.approx([0, 2])


def test_a_neighbour_in_a_heap_does_not_pull_a_box():
    both = one_pass([28, 0, 128, 50, 0.8, 0], [0, 0, 100, 50, 0.7, 0])
    found = fuse_passes([one_pass([6, 0, 106, 50, 0.9, 0]), both])
    assert found.boxes[0, 0].item() == pytest.approx(6 * 0.81 / (0.81 + 0.49))
    assert found.scores[0].item() == pytest.approx(0.8)


def test_a_box_between_two_parts_does_not_remove_one_of_them():
    both = one_pass([22, 0, 122, 50, 0.8, 0], [-8, 0, 92, 50, 0.7, 0])
    found = fuse_passes([one_pass([6, 0, 106, 50, 0.9, 0]), both, both])
    assert found.scores.tolist() == pytest.approx([(0.9 + 2 * 0.7) / 3, 2 * 0.8 / 3])
    assert found.boxes[1].tolist() == pytest.approx([22, 0, 122, 50])


@pytest.mark.parametrize("seed", range(5))
def test_every_detection_votes_exactly_once(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 30, (3, 20, 2))
    scores, labels = rng.uniform(0.1, 1, (3, 20, 1)), rng.integers(2, size=(3, 20, 1))
    rows = np.concatenate([corners, corners + 50, scores, labels], axis=2)
    found = fuse_passes([one_pass(*own.tolist()) for own in rows])
    assert 20 <= len(found.scores) < 40
    for label in (0, 1):
        total = found.scores[found.labels == label].sum().item()
        assert total == pytest.approx(scores[labels == label].sum() / 3, rel=1e-5)


def test_looks_may_be_empty():
    assert len(fuse_passes([one_pass(), one_pass()]).scores) == 0
    assert fuse_passes([one_pass(), one_pass([0, 0, 9, 9, 0.5, 0])]).scores.tolist() == [0.25]


@pytest.mark.parametrize("score", [1e-25, 0.0])
def test_a_score_too_small_to_square_keeps_its_box(score):
    found = fuse_passes([one_pass([5, 5, 15, 15, score, 0]), one_pass([50, 50, 70, 70, 0.9, 0])])
    torch.testing.assert_close(found.boxes, torch.tensor([[50.0, 50, 70, 70], [5, 5, 15, 15]]))
