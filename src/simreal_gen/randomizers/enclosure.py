"""Finds whether the user's fixtures shut the room's light out, and how far away they are."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from simreal_gen.assets.meshes.casting import RayCaster
from simreal_gen.assets.parts.fixtures import Fixture
from simreal_gen.core.arrays import Array

_DIRECTIONS = Rotation.create_group("I").apply([(0.16, 0.32, 0.93)])
_SKY = _DIRECTIONS[_DIRECTIONS[:, 2] > 0.1]
# Over the workspace. There are several, as a divider or a gripper may cover one.
_SPOTS = np.array([(0.5, 0.5), (0.3, 0.2), (0.7, 0.8), (0.2, 0.7), (0.8, 0.3)])
_LEAST_SKY = 0.05


class Enclosure:
    """The fixtures, as walls around a workspace of (2, 3) bounds."""

    def __init__(self, fixtures: Sequence[Fixture]) -> None:
        self._fixtures = fixtures

    @cached_property
    def _cast(self) -> RayCaster:
        corners = np.vstack(
            [
                each.mesh.vertices[each.mesh.faces.ravel()] @ each.world_from_model[:3, :3].T
                + each.world_from_model[:3, 3]
                for each in self._fixtures
            ]
        )
        return RayCaster(corners, np.arange(len(corners)).reshape(-1, 3))

    def is_closed(self, workspace: Array) -> bool:
        return bool(np.isinf(self._distances_m(workspace, _SKY)).mean(axis=1).max() < _LEAST_SKY)

    def reach_m(self, workspace: Array, direction: Array) -> float:
        """Return how far the walls are in a direction."""
        return float(np.median(self._distances_m(workspace, direction[None])))

    def _distances_m(self, workspace: Array, directions: Array) -> Array:
        """Return (spots, directions), with infinity where nothing is in the way."""
        low, high = workspace
        spots = low + np.column_stack([_SPOTS, np.ones(len(_SPOTS))]) * (high - low)
        hits = self._cast(spots.repeat(len(directions), 0), np.tile(directions, (len(spots), 1)))
        return np.where(hits["primID"] < 0, np.inf, hits["tfar"]).reshape(len(spots), -1)
