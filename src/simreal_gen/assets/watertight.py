"""Whether a mesh is closed, and which way it faces. Neither matters to a run."""

import numpy as np

from simreal_gen.assets.normals import label_rows
from simreal_gen.scene.mesh import Mesh


def surface_state(mesh: Mesh) -> str:
    """`closed`, `inside out` or `open`."""
    points = label_rows(mesh.vertices)[1][mesh.faces]
    starts, ends = points.ravel(), np.roll(points, 1, axis=1).ravel()
    edges = np.minimum(starts, ends) * (points.max() + 1) + np.maximum(starts, ends)
    if (np.unique(edges[starts != ends], return_counts=True)[1] % 2).any():
        return "open"
    a, b, c = np.moveaxis((mesh.vertices - mesh.bounds.mean(axis=0))[mesh.faces], 1, 0)
    return "inside out" if (np.cross(a, b) * c).sum() < 0 else "closed"
