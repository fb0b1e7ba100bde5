"""Raises a part with thin walls a little, so that what it lies on does not show through them."""

import numpy as np
from cachetools import LRUCache, cached

from simreal_gen.scene.mesh import Mesh

_THIN_M = 3e-4  # a little over the thickest stack of paper on a table
_SINKING, _MOST = 0.0012, 0.02  # in diameters: how far soft contacts yield, and the highest lift
_OPEN_SHARE = 0.02  # of the area: a closed surface's normals cancel


@cached(LRUCache(4096), lambda mesh: mesh.key)
def hover_m(mesh: Mesh) -> float:
    """Return how far a part is drawn above its place. It is 0 unless it is thin or open."""
    a, b, c = (mesh.vertices - mesh.bounds.mean(axis=0))[mesh.faces.T].astype(np.float64)
    crosses = np.cross(b - a, c - a)
    area = np.linalg.norm(crosses, axis=1).sum()
    wall_m = abs(np.vdot(a, crosses)) / area / 1.5  # twice the volume over the area
    if wall_m > _THIN_M and np.linalg.norm(crosses.sum(axis=0)) < _OPEN_SHARE * area:
        return 0.0
    size_m = float(np.linalg.norm(np.ptp(mesh.bounds, axis=0)))
    return min(max(_THIN_M, _SINKING * size_m), _MOST * size_m)
