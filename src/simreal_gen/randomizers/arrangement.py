"""A scene's objects and their poses, before materials, lights and cameras are drawn."""

from dataclasses import dataclass
from typing import Literal

from simreal_gen.assets.parts.part import Paint
from simreal_gen.core.arrays import Array
from simreal_gen.scene.camera import AT_REST, Velocity
from simreal_gen.scene.mesh import Mesh

Role = Literal["part", "clutter", "bin", "ground", "fixture"]


@dataclass(frozen=True, eq=False)
class Placed:
    """One object of a scene, with its pose."""

    role: Role
    name: str  # for a part, its class name
    mesh: Mesh
    world_from_model: Array  # float64 (4, 4), rigid, metres
    obj_id: int = 0
    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    paint: Paint | None = None  # the material and colour that the user has stated
    # (N, 2, 3) bounds of its pieces in the model's frame, where a camera may be between them.
    boxes: Array | None = None
    velocity_m_s: Velocity = AT_REST
    interior: Array | None = None  # as for an `Instance`


@dataclass(frozen=True, eq=False)
class Arrangement:
    """All objects of a scene, with their poses.

    Things stand on z = 0, and the bin or the group of parts is centred on x = y = 0.
    """

    # Ground, bin and parts come before clutter, so that clutter does not shift their draws.
    objects: tuple[Placed, ...]
    workspace: Array  # float64 (2, 3): corners of the bin, or of the parts on a table; metres
    part_size_m: float  # the typical diameter of this scene's parts
    sparse: bool = False  # whether `layout.sparse` was drawn, which asks for a plain ground
