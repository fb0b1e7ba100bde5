"""The boxes around a scene's objects, which a camera keeps away from."""

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.randomizers.arrangement import Arrangement


class Obstacles:
    """One box per object or fixture's piece, turned with it. A bin's box counts as solid."""

    def __init__(self, arrangement: Arrangement) -> None:
        boxes = [
            (placed, box)
            for placed in arrangement.objects
            if placed.role != "ground"
            for box in ([placed.mesh.bounds] if placed.boxes is None else placed.boxes)
        ]
        objects = [placed for placed, _ in boxes]
        poses = np.array([placed.world_from_model for placed in objects]).reshape(-1, 4, 4)
        bounds = np.array([box * placed.scale for placed, box in boxes])
        bounds = bounds.reshape(-1, 2, 3)
        self.roles = np.array([placed.role for placed in objects], str)
        self.axes = poses[:, :3, :3]  # (N, 3, 3), one axis per column
        self.centres = np.einsum("nij,nj->ni", self.axes, bounds.mean(axis=1)) + poses[:, :3, 3]
        self.half_sizes = np.abs(bounds[:, 1] - bounds[:, 0]) / 2

    def clearance_m(self, point: Array) -> float:
        """The distance to the nearest box: 0 inside one, or under the ground."""
        local = np.einsum("nij,ni->nj", self.axes, point - self.centres)
        outside = np.maximum(np.abs(local) - self.half_sizes, 0)
        nearest = np.sqrt((outside**2).sum(axis=1).min(initial=np.inf))
        return float(nearest) if point[2] > 0 else 0.0
