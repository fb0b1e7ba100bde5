"""A bin as physics sees it: a level floor and convex walls."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from simreal_gen.assets.builtin.totes import Tote
from simreal_gen.assets.convex import convex_hull
from simreal_gen.core.arrays import Array
from simreal_gen.scene.mesh import Mesh

_CUBE = np.array(list(product((-1.0, 1.0), repeat=3)))


@dataclass(frozen=True, eq=False)
class Bin:
    """It stands on z = 0, centred on the z axis. All is in the world's frame and in metres."""

    name: str
    mesh: Mesh
    world_from_model: Array  # (4, 4), a translation
    floor_z_m: float
    floor_edges: Array  # (E, 2, 2): the outlines of the floor, where the walls begin
    walls: tuple[Array, ...]  # (N, 3) corners of each convex piece
    opening: Array  # (N, 2): points whose hull is the inner edge of the rim

    @property
    def bounds(self) -> Array:
        return self.mesh.bounds + self.world_from_model[:3, 3]

    @property
    def rim_z_m(self) -> float:
        return max(float(wall[:, 2].max()) for wall in self.walls)

    @property
    def inner_size_m(self) -> Array:
        """The floor's extent, and the depth."""
        return np.array([*np.ptp(self.floor_edges, axis=(0, 1)), self.rim_z_m - self.floor_z_m])

    def opening_lines(self) -> Array:
        """(L, 3): n . (x, y) + d <= 0 inside the opening."""
        return convex_hull(self.opening).equations

    def is_floor(self, points: Array, margin_m: float) -> Array:
        """Whether (..., 2) points lie over the floor, at least a margin from any wall."""
        x, y = points[..., 0], points[..., 1]
        inside, clear = np.zeros(x.shape, bool), np.ones(x.shape, bool)
        for (x0, y0), (x1, y1) in self.floor_edges:
            dx, dy, px, py = x1 - x0, y1 - y0, x - x0, y - y0
            inside ^= ((y0 > y) != (y1 > y)) & ((px * dy < py * dx) == (dy > 0))
            along = np.clip((px * dx + py * dy) / (dx * dx + dy * dy), 0, 1)
            clear &= (px - along * dx) ** 2 + (py - along * dy) ** 2 >= margin_m**2
        return inside & clear


def bin_from_tote(tote: Tote, inner_size_m: Array) -> Bin:
    walls = [(_CUBE * half) @ pose[:3, :3].T + pose[:3, 3] for pose, half in tote.boxes[1:]]
    corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    floor = corners * inner_size_m[:2] / 2
    top = walls[0][walls[0][:, 2].argsort()[-4:]]
    flare_m = np.abs(top[:, 0]).min() - inner_size_m[0] / 2
    edges = np.stack([floor, np.roll(floor, -1, axis=0)], axis=1)
    opening = floor + corners * flare_m
    return Bin(tote.kind, tote.mesh, np.eye(4), tote.floor_z_m, edges, tuple(walls), opening)
