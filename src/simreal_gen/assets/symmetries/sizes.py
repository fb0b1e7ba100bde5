"""Finds parts that have one shape in several sizes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simreal_gen.assets.parts.load import PartFile
from simreal_gen.assets.symmetries.find import as_painted
from simreal_gen.assets.symmetries.surface import ProbedMesh, Tolerance, surface_moments
from simreal_gen.assets.symmetries.transforms import about_point, turns_about
from simreal_gen.core.arrays import Array

_SAME_SHAPE = Tolerance(gap=0.015, share=0.05)
_SAME_SPREAD = 0.012  # in diameters, along each principal axis; less across a slender part
SAME_SIZE = 1.03


@dataclass(frozen=True)
class _Family:
    members: list[PartFile]
    spread: Array  # of the first member


def size_families(parts: Iterable[PartFile]) -> list[list[PartFile]]:
    """Return the groups of parts that look alike but for their size, each from small to large."""

    @lru_cache(maxsize=8)
    def surface(name: str) -> ProbedMesh:
        return ProbedMesh(as_painted(by_name[name].load(0)), by_name[name].diameter_m)

    by_name = {part.name: part for part in sorted(parts, key=lambda part: part.diameter_m)}
    families: list[_Family] = []
    for name, part in by_name.items():
        variances = np.linalg.eigvalsh(surface_moments(part.load(0).mesh)[1])
        spread = np.sqrt(np.abs(variances)) / part.diameter_m
        allowed = np.minimum(_SAME_SPREAD, 0.1 * spread + 1e-4)
        for family in families:
            first = family.members[0]
            if (
                first.traits.paint == part.traits.paint
                and (np.abs(family.spread - spread) < allowed).all()
                and _is_same_shape(surface(name), surface(first.name))
            ):
                family.members.append(part)
                break
        else:
            families.append(_Family([part], spread))
    groups = (family.members for family in families)
    return [group for group in groups if group[-1].diameter_m > SAME_SIZE * group[0].diameter_m]


def _is_same_shape(first: ProbedMesh, second: ProbedMesh) -> bool:
    """Return whether a rigid motion lays each of two surfaces on the other."""
    # Principal axes have no sign, and those of a round part may be turned by any angle.
    lone = np.eye(3)[0 if np.diff(first.variances, 2) < 0 else 2]
    turns = turns_about(lone, 36) @ turns_about(np.array([0.0, 1, 0]), 2)[:, None]
    ours, theirs = (axes * np.linalg.det(axes) for axes in (first.axes, second.axes))
    starts = about_point(theirs @ turns.reshape(-1, 3, 3) @ ours.T, np.zeros(3))
    best = second.misfits(first.probes[:100], starts).argmin()
    motion = second.align(first.probes, starts[best])[None]
    return second.fits(first.probes, motion, _SAME_SHAPE) and first.fits(
        second.probes, np.linalg.inv(motion), _SAME_SHAPE
    )
