import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from simreal_gen.assets.builtin.catalog import builtin_parts, builtin_shapes
from simreal_gen.assets.builtin.parts import DESIGNS
from simreal_gen.assets.builtin.solids import thread
from tests.assets.mesh_files import as_trimesh

THREADED = {"hex_bolt", "socket_screw", "hex_nut"}


def test_parts_are_closed_solids_that_can_share_a_bin():
    parts = builtin_parts()
    assert [part.obj_id for part in parts] == list(range(1, 18))
    for part, design in zip(parts, DESIGNS, strict=True):
        solid = design.build()
        assert len(solid.decompose()) == 1, part.name
        assert as_trimesh(part.mesh).volume == pytest.approx(solid.volume(), rel=1e-3)
        assert 0.025 < part.diameter_m < 0.11
        assert len(part.mesh.faces) < 5000
        assert not part.mesh.has_color


def changed_share(solid, matrix):
    return (solid - solid.transform(np.ascontiguousarray(matrix[:3]))).volume() / solid.volume()


def turn(axis, degrees):
    matrix = np.eye(4)
    unit = np.divide(axis, np.linalg.norm(axis))
    matrix[:3, :3] = Rotation.from_rotvec(unit * degrees, degrees=True).as_matrix()
    return matrix


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: design.build.__name__)
def test_parts_declare_their_true_symmetries_and_no_others(design):
    solid, symmetries = design.build(), design.symmetries()
    declared = [np.reshape(m, (4, 4)) for m in symmetries.get("symmetries_discrete", [])]
    if "symmetries_continuous" in symmetries:
        declared += [turn((0, 0, 1), a) @ m for a in (37, 180) for m in [np.eye(4), *declared]]
    # A thread's crests move under a turn, and take a few percent of the volume with them.
    tolerance = 0.06 if design.build.__name__ in THREADED else 0.004
    assert all(changed_share(solid, matrix) < tolerance for matrix in declared)
    for axis in np.eye(3):
        if not any(np.allclose(turn(axis, 180), matrix) for matrix in declared):
            assert changed_share(solid, turn(axis, 180)) > 0.004


def test_a_thread_is_right_handed_with_its_pitch():
    screw = thread(10, 2, -10, 10)
    advanced = screw.rotate((0, 0, 90)).translate((0, 0, 0.5))
    assert (screw.slice(0.3) - advanced.slice(0.3)).area() < 1e-3
    assert (screw.slice(0.3) - screw.slice(1.3)).area() > 5


def test_shapes_are_many_distinct_and_of_unit_diameter():
    shapes = builtin_shapes()
    assert len({shape.mesh.key for shape in shapes}) == len(shapes) == 96
    assert 40 < sum(shape.mesh.has_color for shape in shapes) < 60
    for shape in shapes:
        assert pdist(shape.mesh.vertices).max() == pytest.approx(1, abs=1e-5), shape.name
        assert np.allclose(shape.mesh.bounds.sum(axis=0), 0, atol=1e-5)
        assert np.allclose(np.linalg.norm(shape.mesh.normals, axis=1), 1, atol=1e-5)
        assert as_trimesh(shape.mesh).volume > 0


@pytest.mark.slow
def test_an_empty_cache_gives_the_same_meshes_bit_for_bit(tmp_path, monkeypatch):
    keys = [part.mesh.key for part in builtin_parts() + builtin_shapes()]
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path))
    assert [part.mesh.key for part in builtin_parts() + builtin_shapes()] == keys
