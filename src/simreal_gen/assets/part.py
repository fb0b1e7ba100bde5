"""A prepared rigid object."""

from dataclasses import dataclass, field
from typing import Any

from simreal_gen.scene.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Part:
    """A class to detect, or a distractor. The mesh keeps its file's origin and axes."""

    name: str
    obj_id: int  # from 1; 0 for distractors
    mesh: Mesh
    diameter_m: float  # the largest distance between two vertices
    # BOP's `symmetries_discrete` and `symmetries_continuous`, in the exported model's frame (mm).
    symmetries: dict[str, Any] = field(default_factory=dict)
