"""Gives a part's symmetries: those that its user stated, or else those found from its mesh."""

import json
import logging
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from simreal_gen.assets.meshes.casting import can_cast
from simreal_gen.assets.parts.part import Part
from simreal_gen.assets.store import Arrays, cached_arrays, content_key
from simreal_gen.assets.symmetries.search import (
    EXACT,
    NEAR,
    Group,
    exact_tolerance,
    find_group,
    has_exact_mirror,
)
from simreal_gen.assets.symmetries.surface import ProbedMesh
from simreal_gen.assets.symmetries.transforms import about_point, symmetry_fields
from simreal_gen.scene.mesh import Mesh

log = logging.getLogger(__name__)

# Raise this whenever a mesh would get other symmetries, so that old cache entries are not used.
_SEARCH_VERSION = 4


@dataclass(frozen=True)
class Symmetries:
    """BOP's two lists, in the exported model's frame (mm), and where they come from."""

    fields: dict[str, Any]
    source: Literal["stated", "exact", "near"]

    @property
    def is_approximate(self) -> bool:
        """Whether they ignore details, which may tell a right pose from a wrong one."""
        return self.source == "near" and bool(self.fields)


def symmetries_of(part: Part) -> Symmetries:
    """Return a part's stated symmetries, or else find them. What is found is cached."""
    if part.symmetries is not None:
        return Symmetries(part.symmetries, "stated")
    if not can_cast():  # on the driver of a cluster, which makes no images itself
        log.warning(f"{part.name}: finding symmetries needs embreex, so state any that it has.")
        return Symmetries({}, "exact")

    def find() -> Arrays:
        return {"json": np.array(json.dumps(vars(find_symmetries(mesh, part.diameter_m))))}

    mesh = as_painted(part)
    key = content_key(_SEARCH_VERSION, mesh.key, mesh.has_color)
    return Symmetries(**json.loads(str(cached_arrays("symmetries", key, find, False)["json"])))


def as_painted(part: Part) -> Mesh:
    """Return a part's mesh, without its own colours if a stated colour replaces them."""
    is_painted = part.traits.paint and part.traits.paint.color
    return replace(part.mesh, colors=None, texture=None, clear=()) if is_painted else part.mesh


def find_symmetries(mesh: Mesh, diameter_m: float) -> Symmetries:
    """Find the rotations under which a mesh looks the same, in shape and colour.

    A shape that has an exact rotation or mirror plane was drawn to be regular, so a keyway or a
    ring of holes in it counts. In any other, such as a scan or a moulding, details are ignored,
    and what is found so is marked as near.
    """
    surface = ProbedMesh(mesh, diameter_m)
    if (group := find_group(surface, exact_tolerance(surface))) or has_exact_mirror(surface):
        return Symmetries(_in_model(group, surface, diameter_m), "exact")
    group = find_group(surface, EXACT._replace(strays=None)) or find_group(surface, NEAR)
    return Symmetries(_in_model(group, surface, diameter_m), "near")


def _in_model(group: Group | None, surface: ProbedMesh, diameter_m: float) -> dict[str, Any]:
    if group is None:
        return {}
    point_mm = 1000 * (surface.centre_m + diameter_m * group.point)
    matrices = about_point(group.rotations[1:], point_mm).round(6) + 0.0
    axes = []
    for axis in group.spins:
        axis = axis * np.sign(axis[np.abs(axis).argmax()])
        offset = (point_mm - (point_mm @ axis) * axis).round(4) + 0.0
        axes.append({"axis": (axis.round(7) + 0.0).tolist(), "offset": offset.tolist()})
    return symmetry_fields(matrices.reshape(-1, 16).tolist(), axes)
