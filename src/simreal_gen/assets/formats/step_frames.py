"""Units and placements in a STEP file. Transforms are (4, 4), in metres."""

import numpy as np

from simreal_gen.assets.formats.step_text import Entities
from simreal_gen.core.arrays import Array

UNSTATED_UNIT_M = 1e-3  # what OpenCASCADE takes numbers without a unit for
_PREFIXES = {None: 1, ".KILO.": 1e3, ".HECTO.": 100, ".DECA.": 10, ".DECI.": 0.1, ".CENTI.": 0.01}
_PREFIXES |= {".MILLI.": 1e-3, ".MICRO.": 1e-6, ".NANO.": 1e-9}


def stated_units(file: Entities) -> dict[int, float]:
    """The length unit in metres of each representation context that has one."""
    return {
        context: _metres(file, unit)
        for context in file.of("GLOBAL_UNIT_ASSIGNED_CONTEXT")
        for unit in file.parts(context)["GLOBAL_UNIT_ASSIGNED_CONTEXT"][-1]
        if file.is_a(unit, "^LENGTH_UNIT") or ".METRE." in file[unit]
    }


def _metres(file: Entities, unit: int) -> float:
    parts = file.parts(unit)
    if "SI_UNIT" in parts and parts["SI_UNIT"][-2] in _PREFIXES:
        return _PREFIXES[parts["SI_UNIT"][-2]]
    if "CONVERSION_BASED_UNIT" not in parts:
        raise ValueError(f"its length unit #{unit} is not defined in metres")
    value, base = file[parts["CONVERSION_BASED_UNIT"][-1]][:2]
    return value * _metres(file, base)


def placement(file: Entities, item: int, unit_m: float) -> Array:
    """The transform out of the frame of an axis placement or a transformation operator."""
    scale, y_hint = 1.0, None
    if file.is_a(item, "^CARTESIAN_TRANSFORMATION_OPERATOR_3D"):
        x_hint, y_hint, origin, scale, z_hint = file[item][-5:]
    elif file.is_a(item, "^AXIS2_PLACEMENT_3D"):
        origin, z_hint, x_hint = file[item][-3:]
    else:
        raise ValueError(f"#{item} places a member, and is no placement in three dimensions")
    z = _axis(file, z_hint, [(0, 0, 1)], np.eye(3))
    x = _axis(file, x_hint, [(1, 0, 0), (0, 1, 0)], np.eye(3) - np.outer(z, z))
    y = np.cross(z, x)
    if y_hint is not None and y @ file[y_hint][1] < 0:
        y = -y  # only an operator can mirror
    transform = np.eye(4)
    transform[:3, :3] = np.column_stack([x, y, z]) * (scale or 1)
    transform[:3, 3] = np.array(file[origin][1]) * unit_m
    return transform


def _axis(file: Entities, hint: int | None, defaults: list[tuple], projection: Array) -> Array:
    """The first of the stated direction and the defaults that the projection leaves."""
    stated = [] if hint is None else [file[hint][1]]
    axes = (projection @ direction for direction in [*stated, *defaults])
    return next(axis / length for axis in axes if (length := np.linalg.norm(axis)) > 1e-9)
