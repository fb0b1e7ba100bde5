"""From the turns that an objects file declares to BOP's symmetries."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from simreal_gen.assets.decompose import sample_surface
from simreal_gen.assets.entries import MAX_TURNS
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.mesh import Mesh

log = logging.getLogger(__name__)

Turn = tuple[Array, int | None]  # a unit axis, and how many times a full turn; None is any angle

_TRIED_ANGLE_RAD = 1.0  # for a turn of any angle: it is no whole share of a full turn
# A turn is doubted if this share of the surface lands further from it than this many diameters.
_ASTRAY_SHARE, _ASTRAY_DISTANCE = 0.05, 0.03


def declared_symmetries(
    mesh: Mesh, turns: Sequence[Turn], point_mm: Array | None, where: str
) -> dict[str, Any]:
    """The entries of models_info.json. All axes pass through one point of the model."""
    triangles_mm = mesh.vertices[mesh.faces].astype(np.float64) * 1000
    if point_mm is None:
        # Every true symmetry leaves the centre of the surface where it is.
        sides = triangles_mm[:, 1:] - triangles_mm[:, :1]
        areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
        point_mm = np.average(triangles_mm.mean(axis=1), axis=0, weights=areas).round(3) + 0.0
    matrices = []
    for rotation in _all_products([(a, count) for a, count in turns if count], where)[1:]:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotation, point_mm - rotation @ point_mm
        matrices.append((matrix.round(9) + 0.0).ravel().tolist())
    axes = [{"axis": a.tolist(), "offset": point_mm.tolist()} for a, count in turns if not count]
    surface = sample_surface(triangles_mm) - point_mm
    for number in _doubtful(surface, turns):
        log.warning(
            f"{where}: symmetry {number} does not map the mesh onto itself. Check its "
            "axis and turns, and symmetry_point_mm."
        )
    found = {"symmetries_discrete": matrices, "symmetries_continuous": axes}
    return {kind: listed for kind, listed in found.items() if listed}


def _rotation(axis: Array, count: int | None) -> Array:
    angle_rad = 2 * math.pi / count if count else _TRIED_ANGLE_RAD
    return Rotation.from_rotvec(axis * angle_rad).as_matrix()


def _all_products(turns: Sequence[Turn], where: str) -> list[Array]:
    """Every rotation that the turns give together, as BOP lists them. The identity is first."""
    steps, found = [_rotation(*turn) for turn in turns], [np.eye(3)]
    for rotation in found:
        for step in steps:
            product = step @ rotation
            # Two of the finest turns differ by 0.017, and a typed direction may be 0.001 off.
            if np.abs(np.array(found) - product).max(axis=(1, 2)).min() > 0.005:
                found.append(product)
        if len(found) > 2 * MAX_TURNS:
            raise SimrealError(
                f"{where}: no shape but a ball has these symmetries together. Check their axes."
            )
    return found


def _doubtful(surface: Array, turns: Sequence[Turn]) -> list[int]:
    """The turns, counted from 1, that move too much of a surface around the origin off itself."""
    tree, allowed = KDTree(surface), _ASTRAY_DISTANCE * np.linalg.norm(np.ptp(surface, axis=0))
    gaps = (tree.query(surface[:2000] @ _rotation(*turn).T)[0] for turn in turns)
    return [n for n, gap in enumerate(gaps, 1) if np.mean(gap > allowed) > _ASTRAY_SHARE]
