"""The base class of randomizer plugins, and checks of what they return."""

from typing import get_args

import numpy as np
from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.plugins import Loaded, Plugin
from simreal_gen.randomizers.arrangement import Arrangement, Placed, Role
from simreal_gen.randomizers.scene_config import SceneConfig
from simreal_gen.scene.light import MAX_LAMPS
from simreal_gen.scene.scene import Instance, Scene


class Randomizer(Plugin):
    """Changes each scene. Raise `SceneError` to have the scene drawn again."""

    enabled: bool = Field(True, description="False leaves this randomizer out.")

    def check(self, config: SceneConfig) -> None:
        """Raise `SimrealError` if it cannot work with the other keys. Called before any scene."""

    def change_arrangement(self, arrangement: Arrangement, draw: Draw) -> Arrangement:
        """Add, drop or move objects, before materials, light and cameras are drawn for them."""
        return arrangement

    def change_scene(self, scene: Scene, draw: Draw) -> Scene:
        """Change anything in the finished scene but the number of its cameras."""
        return scene


def changed_arrangement(
    randomizer: Loaded[Randomizer], arrangement: Arrangement, draw: Draw
) -> Arrangement:
    changed = randomizer.call("change_arrangement", arrangement, draw)
    if not isinstance(changed, Arrangement):
        raise randomizer.fault("change_arrangement", "must return an Arrangement")
    for placed in changed.objects:
        problem = _find_defect(placed) if isinstance(placed, Placed) else "what is not a Placed"
        if problem:
            raise randomizer.fault("change_arrangement", f"returned {problem}")
    return changed


def changed_scene(randomizer: Loaded[Randomizer], scene: Scene, draw: Draw) -> Scene:
    changed = randomizer.call("change_scene", scene, draw)
    if not isinstance(changed, Scene) or len(changed.cameras) != len(scene.cameras):
        raise randomizer.fault("change_scene", "must return a Scene with as many cameras")
    if not all(_is_rigid(camera.world_from_camera) for camera in changed.cameras):
        raise randomizer.fault("change_scene", "returned a camera whose pose is not rigid")
    if len(changed.lamps) > MAX_LAMPS:
        raise randomizer.fault("change_scene", f"returned more than {MAX_LAMPS} lamps")
    for each in changed.instances:
        problem = _find_defect(each) if isinstance(each, Instance) else "what is not an Instance"
        if problem:
            raise randomizer.fault("change_scene", f"returned {problem}")
    return changed


def _is_rigid(matrix: Array) -> bool:
    pose = np.asarray(matrix)
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        return False
    turn = pose[:3, :3]
    return bool(np.abs(turn.T @ turn - np.eye(3)).max() <= 1e-4 and np.linalg.det(turn) > 0)


def _find_defect(placed: Placed | Instance) -> str | None:
    """Describe a defect that would make the labels wrong or crash the ray tracer, if any."""
    mesh = placed.mesh
    if not _is_rigid(placed.world_from_model):
        return "a pose that is not a rigid 4 x 4 matrix"
    if isinstance(placed, Placed) and placed.role not in get_args(Role):
        return f"the role {placed.role!r}, which is none of {', '.join(get_args(Role))}"
    if not np.isfinite([*placed.scale, *placed.velocity_m_s]).all() or not all(placed.scale):
        return "a scale of 0, or a scale or velocity that is not finite"
    if placed.obj_id and tuple(placed.scale) != (1, 1, 1):
        return "a scaled part, which would not match its exported model"
    if not len(mesh.faces) or mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        return f"the mesh {mesh.key}, whose faces are not indices of its vertices"
    return None
