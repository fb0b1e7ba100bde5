"""Finds whether the user's fixtures shut the room's light out, and moves lamps inside them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from simreal_gen.assets.meshes.casting import RayCaster
from simreal_gen.assets.parts.fixtures import Fixture
from simreal_gen.core.arrays import Array
from simreal_gen.randomizers.lamps import as_rgb, form_factor
from simreal_gen.randomizers.materials.finishes import FINISHES, material_of
from simreal_gen.scene.light import AreaLight

_DIRECTIONS = Rotation.create_group("I").apply([(0.16, 0.32, 0.93)])
_SKY = _DIRECTIONS[_DIRECTIONS[:, 2] > 0.1]
# On top of the workspace. There are several, as a divider or a gripper may cover one.
_SPOTS = np.array([(0.5, 0.5, 1), (0.3, 0.2, 1), (0.7, 0.8, 1), (0.2, 0.7, 1), (0.8, 0.3, 1)])
_LEAST_SKY = 0.05
_WAY_TO_WALL = 0.8


class Enclosure:
    """The opaque fixtures, as walls around a workspace of (2, 3) bounds."""

    def __init__(self, fixtures: Sequence[Fixture]) -> None:
        self._walls = [fixture for fixture in fixtures if not _is_clear(fixture)]

    def is_closed(self, workspace: Array) -> bool:
        if not self._walls:
            return False
        return bool(np.isinf(self._distances_m(workspace, _SKY)).mean(axis=1).max() < _LEAST_SKY)

    def moved_inside(self, lamp: AreaLight, workspace: Array) -> AreaLight:
        """Hang a lamp between the workspace's top and the walls. It lights the ground as before."""
        pose = lamp.world_from_light.copy()
        distance_m = float(np.linalg.norm(pose[:3, 3]))
        reach_m = np.median(self._distances_m(workspace, pose[None, :3, 3] / distance_m))
        scale = min(_WAY_TO_WALL * float(reach_m) / distance_m, 1)
        pose[:3, 3] = (*workspace.mean(axis=0)[:2], workspace[1, 2]) + scale * pose[:3, 3]
        size_m = scale * lamp.size_m[0], scale * lamp.size_m[1]
        gain = form_factor(lamp.world_from_light, lamp.size_m) / form_factor(pose, size_m)
        radiance = as_rgb(gain * np.array(lamp.radiance))
        return replace(lamp, world_from_light=pose, size_m=size_m, radiance=radiance)

    @cached_property
    def _cast(self) -> RayCaster:
        corners = np.vstack(
            [
                each.mesh.vertices[each.mesh.faces.ravel()] @ each.world_from_model[:3, :3].T
                + each.world_from_model[:3, 3]
                for each in self._walls
            ]
        )
        return RayCaster(corners, np.arange(len(corners)).reshape(-1, 3))

    def _distances_m(self, workspace: Array, directions: Array) -> Array:
        """Return (spots, directions), with infinity where nothing is in the way."""
        spots = workspace[0] + _SPOTS * np.ptp(workspace, axis=0)
        hits = self._cast(spots.repeat(len(directions), 0), np.tile(directions, (len(spots), 1)))
        return np.where(hits["primID"] < 0, np.inf, hits["tfar"]).reshape(len(spots), -1)


def _is_clear(fixture: Fixture) -> bool:
    if fixture.paint is None:
        return bool(fixture.mesh.clear)
    return all(FINISHES[str(name)].ior for name in material_of(fixture.paint).stated())
