import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull

from simreal_gen.assets.builtin.totes import KINDS, make_tote
from simreal_gen.assets.collision.bins import load_bin
from simreal_gen.assets.collision.convex import outside
from simreal_gen.core.errors import SimrealError
from tests.randomizers.arranging import arrange, arranger, box, some_parts, vertices, with_role


def saved(shape, folder):
    """In millimetres, far from the origin."""
    path = folder / "my bin é.STL"
    shape.copy().apply_scale(1000).apply_translation((700, -300, 50)).export(path, "stl")
    return str(path)


def bucket():
    profile = [(0, 0), (0.103, 0), (0.133, 0.1), (0.13, 0.1), (0.1, 0.004), (0, 0.004)]
    return trimesh.creation.revolve(profile, sections=64)


def divided_box():
    """Walls of no thickness."""
    shell = trimesh.creation.box(bounds=[(-0.15, -0.1, 0), (0.15, 0.1, 0.1)])
    shell.update_faces(shell.face_normals[:, 2] < 0.5)
    return shell + trimesh.creation.box(bounds=[(-0.002, -0.1, 0), (0.002, 0.1, 0.06)])


def beyond_walls(container, points):
    return np.min([outside(ConvexHull(w).equations, points) for w in container.walls], axis=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_totes_floor_and_walls_are_found_within_a_millimetre(kind, tmp_path):
    tote = make_tote((0.3, 0.2, 0.1), np.random.default_rng(1), kind)
    found = load_bin(saved(trimesh.Trimesh(tote.mesh.vertices, tote.mesh.faces), tmp_path), "mm")
    assert found.floor_z_m == pytest.approx(tote.floor_z_m, abs=1e-5)
    assert found.inner_size_m[:2] == pytest.approx((0.3, 0.2), abs=0.002)
    shift = np.append(tote.mesh.bounds.mean(axis=0)[:2], 0)
    for pose, half in tote.boxes[1:]:
        face = np.array([[-1, y, z] for y in (-0.6, 0, 0.6) for z in (-0.8, 0, 0.8)]) * half
        points = face @ pose[:3, :3].T + pose[:3, 3] - shift
        assert np.abs(beyond_walls(found, points)).max() < 0.001


def test_a_divider_is_a_wall_between_two_floors(tmp_path):
    found = load_bin(saved(divided_box(), tmp_path), "mm")
    places = np.array([[-0.07, 0], [0, 0], [0.07, 0], [0.2, 0]])
    assert found.is_floor(places, 0.001).tolist() == [True, False, True, False]
    gaps = beyond_walls(found, np.array([[0, 0, 0.03], [0, 0, 0.08], [0.07, 0, 0.03]]))
    assert gaps[0] < 0 and gaps[1:].min() > 0.015


def test_parts_lie_on_the_floor_of_a_round_bin_and_within_its_wall(tmp_path):
    maker = arranger(some_parts(), count=10, bin=saved(bucket(), tmp_path), bin_unit="mm")
    arrangement, _ = arrange(maker)
    parts = with_role(arrangement, "part")
    points = np.vstack([vertices(part) for part in parts])
    assert len(parts) == 10 and list(maker.hashes) == ["layout.bin"]
    assert vertices(with_role(arrangement, "bin")[0])[:, 2].min() == pytest.approx(0, abs=1e-6)
    assert points[:, 2].min() == pytest.approx(0.004, abs=0.001)
    wall_radii = 0.1 + 0.03 * (points[:, 2] - 0.004) / 0.096
    assert (np.linalg.norm(points[:, :2], axis=1) - wall_radii).max() < 0.001


def test_a_bin_that_is_upside_down_or_too_small_is_refused(tmp_path):
    with pytest.raises(SimrealError, match="opening up"):
        load_bin(saved(bucket().apply_scale((1, -1, -1)), tmp_path), "mm")
    with pytest.raises(SimrealError, match=r"400 x 30 x 30 mm.*layout\.bin="):
        arranger([box(0.4, 0.03, 0.03)], bin=saved(bucket(), tmp_path), bin_unit="mm")
