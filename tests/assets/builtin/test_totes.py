import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simreal_gen.assets.builtin.totes import KINDS, make_tote


def distance_to_mesh(mesh, origin, direction):
    a, b, c = np.moveaxis(mesh.vertices[mesh.faces].astype(float), 1, 0)
    systems = np.stack([b - a, c - a, np.broadcast_to(-direction, a.shape)], axis=2)
    solvable = np.abs(np.linalg.det(systems)) > 1e-18
    u, v, t = np.linalg.solve(systems[solvable], (origin - a)[solvable, :, None])[..., 0].T
    return t[(u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0)].min()


def distance_to_boxes(boxes, origin, direction):
    hits = []
    for pose, half in boxes:
        start, step = (origin - pose[:3, 3]) @ pose[:3, :3], direction @ pose[:3, :3]
        near, far = np.sort([(-half - start) / step, (half - start) / step], axis=0)
        if 0 < near.max() <= far.min():
            hits.append(near.max())
    return min(hits)


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 10**6))
def test_the_boxes_are_the_inner_surface_at_any_size(kind, seed):
    rng = np.random.default_rng(seed)
    size = rng.uniform([1, 0.3, 0.05], [1, 1, 1]) * 10 ** rng.uniform(-1.5, 0.5)
    tote = make_tote(size, rng, kind)
    assert tote.mesh.bounds[0, 2] == 0
    origin = np.array([0, 0, tote.floor_z_m + 0.9 * size[2]])
    for x, y, z in rng.uniform([-1, -1, -0.9], [1, 1, 0], (12, 3)) * size:
        ray = np.array([x, y, z]) / np.linalg.norm([x, y, z])
        expected = distance_to_boxes(tote.boxes, origin, ray)
        assert distance_to_mesh(tote.mesh, origin, ray) == pytest.approx(expected, rel=1e-4)
    low = np.array([0, 1e-3 * size[1], tote.floor_z_m + 1e-3 * size[2]])
    assert distance_to_mesh(tote.mesh, low, np.eye(3)[0]) == pytest.approx(size[0] / 2, rel=1e-3)


def test_totes_vary_with_the_stream_and_with_nothing_else():
    def draw():
        return [make_tote((0.3, 0.2, 0.1), np.random.default_rng(seed)) for seed in range(30)]

    assert {tote.kind for tote in draw()} == set(KINDS)
    assert len({tote.mesh.key for tote in draw() + draw()}) == 30
