"""Splits a concave mesh into a few convex pieces."""

import io
import math
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np

from simreal_gen.assets.convex import convex_hull, hull_points, outside, simplify
from simreal_gen.assets.programs import last_words, run_program
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError

MAX_PIECES = 6
# As shares of the hull's volume: a mesh this full is left whole, and so is a hollow this small.
_NEARLY_CONVEX, _NEARLY_CONVEX_FLAT = 0.8, 0.65
_SMALL_HOLLOW = 0.04
# The rest are shares of the diameter.
LEAST_THICKNESS = 0.004
_FLAT = 0.15
_OVERLAP = 0.01
_SURFACE_SAMPLES = 20_000


def convex_pieces(vertices: Array, faces: Array, name: str) -> list[Array]:
    """The corners of convex pieces that together hold a mesh of diameter 1 near the origin."""
    whole = hull_points(vertices, LEAST_THICKNESS)
    hull_volume = convex_hull(whole).volume
    if _is_nearly_convex(vertices[faces], whole, hull_volume):
        return [whole]
    surface = np.vstack([vertices, sample_surface(vertices[faces])])
    # CoACD measures hollows against a part's length, which would leave slender ones whole.
    threshold = float(np.clip(0.7 * math.sqrt(hull_volume) - 0.06, 0.06, 0.18))
    pieces = _merge(_fit(_run_coacd(vertices, faces, threshold, name), surface), hull_volume)
    if sum(convex_hull(piece).volume for piece in pieces) > (1 - 2 * _SMALL_HOLLOW) * hull_volume:
        return [whole]
    return pieces


def _is_nearly_convex(triangles: Array, whole: Array, hull_volume: float) -> bool:
    normals = convex_hull(simplify(whole, _OVERLAP, 48)).equations[:, :3]
    # The thin pieces of two washers slip into each other and jam, and their holes matter little.
    is_flat = np.ptp(whole @ normals.T, axis=0).min() < _FLAT
    least = _NEARLY_CONVEX_FLAT if is_flat else _NEARLY_CONVEX
    return least < _closed_volume(triangles) / hull_volume < 1.001


def _closed_volume(triangles: Array) -> float:
    """The enclosed volume, inside out or not; 0 for a mesh with wide openings."""
    areas = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    if np.linalg.norm(areas.sum(axis=0)) > 0.02 * np.linalg.norm(areas, axis=1).sum():
        return 0.0
    return float(abs((areas * triangles[:, 0]).sum()) / 6)


def sample_surface(triangles: Array) -> Array:
    """Points on the faces, as CAD's long triangles have no vertex where they are cut."""
    rng = np.random.default_rng(0)
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) + 1e-30
    picks = rng.choice(len(triangles), _SURFACE_SAMPLES, p=areas / areas.sum())
    return np.einsum("nk,nki->ni", rng.dirichlet((1, 1, 1), len(picks)), triangles[picks])


def _run_coacd(vertices: Array, faces: Array, threshold: float, name: str) -> list[Array]:
    mesh = io.BytesIO()
    np.savez(mesh, vertices=vertices, faces=faces, threshold=threshold)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "pieces.npz"
        script = Path(__file__).with_name("coacd_process.py")
        process = run_program(script, result, data=mesh.getvalue())
        if process.returncode:
            raise SimrealError(
                f"CoACD could not split {name} into convex pieces ({last_words(process)}). "
                "Repair the mesh, or set physics.concave=false to collide parts as their hulls."
            )
        with np.load(result) as pieces:
            return [pieces[key] for key in pieces.files]


def _fit(rough: list[Array], surface: Array) -> list[Array]:
    """Shrink pieces onto the surface, as CoACD's remeshing swells them."""
    if not rough:
        return [hull_points(surface, LEAST_THICKNESS)]
    coarse = [simplify(hull_points(piece, LEAST_THICKNESS), _OVERLAP / 2, 48) for piece in rough]
    beyond = np.array([outside(convex_hull(piece).equations, surface) for piece in coarse])
    members = beyond <= np.maximum(beyond.min(axis=0), _OVERLAP)
    return [hull_points(surface[member], LEAST_THICKNESS) for member in members if member.any()]


def _merge(pieces: list[Array], hull_volume: float) -> list[Array]:
    """Join the two pieces whose hull adds least volume, until few are left and each matters."""
    alive = dict(enumerate(pieces))
    coarse = {index: simplify(piece, _OVERLAP / 4, 48) for index, piece in alive.items()}
    volumes = {index: convex_hull(piece).volume for index, piece in coarse.items()}
    added: dict[tuple[int, int], float] = {}
    while len(alive) > 1:
        pairs = list(combinations(alive, 2))
        for first, second in pairs:
            if (first, second) not in added:
                joined = convex_hull(np.vstack([coarse[first], coarse[second]])).volume
                added[first, second] = joined - volumes[first] - volumes[second]
        first, second = min(pairs, key=added.__getitem__)
        if len(alive) <= MAX_PIECES and added[first, second] > _SMALL_HOLLOW * hull_volume:
            break
        index = max(alive) + 1
        alive[index] = hull_points(np.vstack([alive.pop(first), alive.pop(second)]), 0)
        coarse[index] = simplify(alive[index], _OVERLAP / 4, 48)
        volumes[index] = convex_hull(coarse[index]).volume
    return list(alive.values())
