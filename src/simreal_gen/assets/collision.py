"""The convex shapes that stand in for meshes when they are placed and simulated."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import numpy as np

from simreal_gen.assets import convex
from simreal_gen.assets.decompose import LEAST_THICKNESS, convex_pieces
from simreal_gen.assets.part import Part
from simreal_gen.assets.store import cached_arrays
from simreal_gen.core.arrays import Array
from simreal_gen.core.machine import usable_cores

log = logging.getLogger(__name__)

_FORMAT = 2
_MOST_PIECE_VERTICES = 64
_MOST_HULL_VERTICES = 1000


def contact_tolerance_m(diameter_m: float) -> float:
    """How far an object at rest may hover or sink."""
    return min(0.001, 0.02 * diameter_m)


@dataclass(frozen=True, eq=False)
class Solid:
    """A mesh as convex pieces, in metres. Its axes are the model's, its origin the centre."""

    centre_m: Array  # (3,): the centre of mass in the model's frame
    diameter_m: float
    hull: Array  # (N, 3): the corners of the whole mesh's hull
    points: Array  # (V, 3): the corners of all pieces
    point_starts: Array  # (pieces + 1,): where each piece begins in `points`
    planes: Array  # (P, 4): n . x + d <= 0 inside; around the mesh itself, piece by piece
    plane_starts: Array
    volume_m3: float
    inertia_m2: Array  # (3, 3), per unit mass
    shadow_m2: float  # the hull's projected area, averaged over all directions
    downs: Array  # (K, 3): where down points when the hull rests, each as likely as the next

    @property
    def pieces(self) -> list[Array]:
        return np.split(self.points, self.point_starts[1:-1])

    def scaled(self, factor: float) -> "Solid":
        return replace(
            self,
            centre_m=self.centre_m * factor,
            diameter_m=self.diameter_m * factor,
            hull=self.hull * factor,
            points=self.points * factor,
            planes=self.planes * (1, 1, 1, factor),
            volume_m3=self.volume_m3 * factor**3,
            inertia_m2=self.inertia_m2 * factor**2,
            shadow_m2=self.shadow_m2 * factor**2,
        )

    def stretched(self, scale: Array) -> "Solid":
        """Scaled along each of the model's axes. Diameter and shadow become estimates."""
        spread = np.trace(self.inertia_m2) / 2 * np.eye(3) - self.inertia_m2
        spread = spread * scale * scale[:, None]
        planes = self.planes / (*scale, 1)
        downs = self.downs / scale
        before, after = np.ptp(self.hull, axis=0), np.ptp(self.hull, axis=0) * scale
        sides_ratio = after @ after[[1, 2, 0]] / (before @ before[[1, 2, 0]])
        return replace(
            self,
            centre_m=self.centre_m * scale,
            diameter_m=self.diameter_m * float(np.linalg.norm(after) / np.linalg.norm(before)),
            hull=self.hull * scale,
            points=self.points * scale,
            planes=planes / np.linalg.norm(planes[:, :3], axis=1, keepdims=True),
            volume_m3=self.volume_m3 * float(scale.prod()),
            inertia_m2=np.trace(spread) * np.eye(3) - spread,
            shadow_m2=self.shadow_m2 * float(sides_ratio),
            downs=downs / np.linalg.norm(downs, axis=1, keepdims=True),
        )

    def world_from_model(self, rotation: Array, position_m: Array) -> Array:
        """The model's (4, 4) pose when the centre of mass is at a position."""
        pose = np.eye(4)
        pose[:3, :3] = rotation
        pose[:3, 3] = position_m - rotation @ self.centre_m
        return pose


def load_solid(part: Part, concave: bool) -> Solid:
    """A part's solid, from the cache if it is there: its hull, or with `concave` a few pieces."""
    kind = "pieces" if concave else "hull"
    key = f"{_FORMAT}-{kind}-{part.mesh.key}"
    arrays = cached_arrays("collision", key, lambda: _make_solid(part, concave))
    fields: dict = {name: a if a.ndim else float(a) for name, a in arrays.items()}
    return Solid(**fields)


def prepare_solids(parts: Sequence[Part], concave: bool) -> None:
    """Fill the cache, on all cores. It reports only when there is slow work to do."""
    reading = threading.Lock()  # `parts` may load and drop its meshes as it is read

    def prepare(index: int) -> None:
        with reading:
            part = parts[index]
        load_solid(part, concave)

    pool = ThreadPoolExecutor(usable_cores() if concave else 1)
    try:
        jobs, patience_s = [pool.submit(prepare, index) for index in range(len(parts))], 2.0
        while waiting := wait(jobs, patience_s, FIRST_EXCEPTION).not_done:
            if any(job.done() and job.exception() for job in jobs):
                break
            log.info(f"Making collision shapes, once only: {len(waiting)} of {len(parts)} to go")
            patience_s = 10.0
        for job in jobs:
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _make_solid(part: Part, concave: bool) -> dict[str, Array]:
    # At diameter 1 and near the origin, whatever the part's size and its file's origin.
    size_m, middle_m = part.diameter_m, part.mesh.bounds.mean(axis=0)
    vertices = (part.mesh.vertices - middle_m) / size_m
    hull = convex.hull_points(vertices, min(LEAST_THICKNESS, 0.0002 / size_m))
    exact = convex_pieces(vertices, part.mesh.faces, part.name) if concave else [hull]
    error = min(0.6 * contact_tolerance_m(size_m) / size_m, 0.008) if size_m < 1 else 0.004
    coarse = [convex.simplify(piece, error, _MOST_PIECE_VERTICES) for piece in exact]
    volume, centre, inertia = convex.mass_properties(exact)
    exact, coarse = ([piece - centre for piece in pieces] for pieces in (exact, coarse))
    hull = convex.simplify(hull, error / 20, _MOST_HULL_VERTICES) - centre
    planes = [convex.enclosing_planes(*pair) for pair in zip(coarse, exact, strict=True)]
    solid = Solid(
        centre_m=centre + middle_m / size_m,
        diameter_m=1.0,
        hull=hull,
        points=np.vstack(coarse),
        point_starts=np.cumsum([0, *map(len, coarse)]),
        planes=np.vstack(planes),
        plane_starts=np.cumsum([0, *map(len, planes)]),
        volume_m3=volume,
        inertia_m2=inertia,
        shadow_m2=convex.convex_hull(hull).area / 4,
        downs=convex.resting_directions(hull),
    )
    return {name: np.asarray(value) for name, value in vars(solid.scaled(size_m)).items()}
