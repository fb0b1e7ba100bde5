import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from simreal_gen.assets.symmetries.transforms import symmetry_transforms
from simreal_gen.evaluation.poses.errors import add, add_s, mspd, mssd, transformed, vsd
from simreal_gen.evaluation.poses.recall import _match

NONE = symmetry_transforms({})
ANGLES = np.linspace(0, 2 * np.pi, 3600, endpoint=False)
RING = np.column_stack([30 * np.cos(ANGLES), 30 * np.sin(ANGLES), 0 * ANGLES])


def pose(turn=(0, 0, 0), shift=(0, 0, 500)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), shift
    return matrix


def project(points):
    return 600 * points[..., :2] / points[..., 2:]


def test_a_shift_is_its_own_error():
    moved = pose(shift=(3, 4, 500))
    assert mssd(moved, pose(), RING, NONE) == pytest.approx(5)
    assert add(moved, pose(), RING) == pytest.approx(5)
    assert mspd(moved, pose(), RING, NONE, project) == pytest.approx(5 * 600 / 500)
    assert add_s(pose(shift=(0, 0, 507)), pose(), RING) == pytest.approx(7)
    assert mssd(moved, pose(), RING, NONE, limit=4.9) == np.inf


def test_a_turn_moves_a_ring_by_its_chord_unless_it_is_a_symmetry():
    turned, chord = pose((0, 0, 1)), 60 * np.sin(0.5)
    assert mssd(turned, pose(), RING, NONE) == pytest.approx(chord)
    assert add(turned, pose(), RING) == pytest.approx(chord)
    assert add_s(turned, pose(), RING) < 0.03
    any_turn = symmetry_transforms(
        {"symmetries_continuous": [{"axis": [0, 0, 2], "offset": [0, 0, 0]}]}
    )
    left_over = 1 - 50 * 2 * np.pi / 315
    assert mssd(turned, pose(), RING, any_turn) == pytest.approx(60 * np.sin(left_over / 2))


def test_the_search_over_symmetries_equals_trying_all():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 3)) * (30, 10, 20)
    flip = pose((np.pi, 0, 0), (0, 4, 2)).ravel()
    line = {"axis": [0, 0, 1], "offset": [1, 2, 3]}
    symmetries = symmetry_transforms(
        {"symmetries_discrete": [flip], "symmetries_continuous": [line]}
    )
    assert len(symmetries) == 630 and np.allclose(symmetries[:315] @ (1, 2, 9, 1), (1, 2, 9, 1))
    poses = [pose(rng.normal(size=3), rng.normal((0, 0, 500), 9)) for _ in range(4)]
    for (a, b), view in itertools.product(itertools.permutations(poses, 2), (project, np.array)):
        gaps = view(transformed(points, b @ symmetries)) - view(transformed(points, a))
        expected = np.linalg.norm(gaps, axis=2).max(axis=1).min()
        assert mspd(a, b, points, symmetries, view) == pytest.approx(expected)


def test_vsd_counts_visible_pixels_that_disagree():
    # Agreeing, 12 mm off, missed, extra, hidden in both, behind the scene but seen in the truth,
    # and extra where nothing was measured.
    estimate = np.array([500, 512, 0, 500, 500, 532, 500])
    truth = np.array([500, 500, 500, 0, 500, 500, 0])
    measured = np.array([500, 500, 500, 600, 400, 500, 0])
    wrong = [5, 5, 4, 4, 4, 4, 3, 3, 3, 3]
    assert vsd(estimate, truth, measured, 15, 100) == pytest.approx(np.divide(wrong, 6))
    assert (vsd(0 * truth, 0 * truth, measured, 15, 100) == 1).all()


@pytest.mark.parametrize("seed", range(20))
def test_matching_from_lower_bounds_finds_what_the_errors_do(seed):
    rng, thresholds, asked = np.random.default_rng(seed), np.linspace(0.05, 0.5, 10), []
    table = rng.random((12, 9))

    def error(row, column):
        asked.append((row, column))
        return table[row, column]

    bounds = table * rng.uniform(0.3, 1, table.shape)
    assert _match(bounds, thresholds, error) == _match(table, thresholds)
    assert len(set(asked)) == len(asked) < (bounds < 0.5).sum()
