"""Where things lie, before they have materials, light or a camera."""

from dataclasses import dataclass
from typing import Literal

from simreal_gen.core.arrays import Array
from simreal_gen.scene.mesh import Mesh

Role = Literal["part", "clutter", "bin", "ground"]


@dataclass(frozen=True, eq=False)
class Placed:
    """One object at rest."""

    role: Role
    name: str  # for a part, its class name
    mesh: Mesh
    world_from_model: Array  # float64 (4, 4), rigid, metres
    obj_id: int = 0
    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The ground's top is z = 0, and the bin or the group of parts is centred on x = y = 0."""

    # In the order ground, bin, parts, clutter, so that clutter does not shift the others' draws.
    objects: tuple[Placed, ...]
    workspace: Array  # float64 (2, 3): corners of the bin, or of the parts on a table; metres
    part_size_m: float  # the typical diameter of this scene's parts
