import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from simreal_gen.assets.builtin.solids import block, triangles
from simreal_gen.assets.meshes.prepare import diameter, shade


def degrees_between(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(axis=-1)))


def test_a_cylinder_is_round_on_its_side_and_flat_on_its_ends():
    mesh = trimesh.creation.cylinder(5, 20, sections=24)
    shaded = shade(mesh.vertices, mesh.faces)
    normals, points = shaded.normals[shaded.faces], mesh.vertices[shaded.source][shaded.faces]
    side = np.abs(mesh.face_normals[:, 2]) < 0.5
    assert degrees_between(normals[side], points[side] * [1, 1, 0]).max() < 0.01
    assert degrees_between(normals[~side], mesh.face_normals[~side, None]).max() < 0.01


def test_planes_stay_flat_beside_fillets_however_they_are_cut_up():
    vertices, faces = triangles(block((40, 30, 20), 3).refine(3))
    shaded = shade(vertices, faces)
    top = (vertices[faces][..., 2] > 10 - 1e-5).all(axis=1)
    assert degrees_between(shaded.normals[shaded.faces[top]], np.array([0, 0, 1])).max() < 0.2
    assert len(shaded.source) == len(vertices)  # and the fillets are smooth


def test_a_rough_scan_is_smooth_even_where_its_vertices_are_held_apart():
    sphere = trimesh.creation.icosphere(3)
    rough = sphere.vertices * np.random.default_rng(0).uniform(0.98, 1.02, (642, 1))
    assert np.degrees(trimesh.Trimesh(rough, sphere.faces).face_adjacency_angles.max()) > 30
    soup = rough[sphere.faces.ravel()]
    shaded = shade(soup, np.arange(len(soup)).reshape(-1, 3))
    assert len(np.unique(np.hstack([soup[shaded.source], shaded.normals]), axis=0)) == 642


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6))
def test_any_jumble_of_triangles_gets_unit_normals(seed):
    rng = np.random.default_rng(seed)
    shaded = shade(
        rng.integers(0, 3, (12, 3)) * 10.0 ** rng.integers(-4, 4), rng.integers(0, 12, (60, 3))
    )
    assert np.linalg.norm(shaded.normals, axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("scale", [(1, 1, 1), (1, 1, 0), (5, 1, 0.1), (1, 0, 0)])
def test_the_diameter_is_the_longest_distance(scale):
    points = np.random.default_rng(1).normal(size=(2500, 3)) * np.sign(scale)
    points = points / np.linalg.norm(points, axis=1, keepdims=True) * scale + 100
    assert diameter(points) == pytest.approx(pdist(points).max(), rel=1e-9)
