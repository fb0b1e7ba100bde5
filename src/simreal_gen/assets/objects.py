"""Turn a file or folder of meshes into parts with names, units and symmetries."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreal_gen.assets.folders import find_meshes
from simreal_gen.assets.meshes import MeshFile, open_mesh
from simreal_gen.assets.models_info import ModelInfo, read_model_infos
from simreal_gen.assets.part import Part
from simreal_gen.assets.units import (
    CLUTTER_RANGE_M,
    METRES_PER_UNIT,
    PART_RANGE_M,
    ask_for_unit,
    check_size,
    plausible_units,
)

_SUSPICIOUS_M = 2.0
_MANY_FILES = 10

Report = Callable[[str], None]


@dataclass(frozen=True)
class PartFile:
    """A part without its arrays, small enough to send to every worker."""

    name: str
    file: MeshFile
    unit: str
    symmetries: dict[str, Any]

    @property
    def diameter_m(self) -> float:
        return round(self.file.diameter * METRES_PER_UNIT[self.unit], 6)

    def load(self, obj_id: int) -> Part:
        return Part(self.name, obj_id, self.file.load(self.unit), self.diameter_m, self.symmetries)


def open_objects(source: str, unit: str | None, report: Report) -> list[PartFile]:
    """The parts to label, in the order of their names."""
    return _open(source, _Role("objects", "unit", PART_RANGE_M), unit, report)


def open_distractors(
    source: str, unit: str | None, objects_unit: str | None, report: Report
) -> list[PartFile]:
    """Clutter. It often comes from elsewhere, so the objects' unit only settles a tie."""
    role = _Role("distractors", "distractors_unit", CLUTTER_RANGE_M, objects_unit)
    return _open(source, role, unit, report)


@dataclass(frozen=True)
class _Role:
    key: str
    unit_key: str
    range_m: tuple[float, float]
    likely_unit: str | None = None


def _open(source: str, role: _Role, unit: str | None, report: Report) -> list[PartFile]:
    paths = find_meshes(source, role.key, report)
    infos = read_model_infos(paths, Path(source).expanduser())
    if len(paths) > _MANY_FILES:
        report(f"{role.key}: reading {len(paths)} meshes.")
    files = {name: open_mesh(path) for name, path in paths.items()}
    unitless = {name: file for name, file in files.items() if file.own_unit is None}
    if unit not in (None, "m") and len(unitless) < len(files):
        report(
            f"{role.key}: glTF files are in metres, so {role.unit_key}={unit} leaves them alone."
        )
    if unit is None and unitless:
        unit = _infer_unit(unitless, infos, role, report)

    parts = []
    for name, file in files.items():
        its_unit = file.own_unit or str(unit)
        check_size(file.path, file.diameter, its_unit, None if file.own_unit else role.unit_key)
        parts.append(
            PartFile(name, file, its_unit, infos[name].symmetries(file.diameter, its_unit))
        )
        for warning in file.warnings:
            report(f"Warning: {warning}")
    largest = max(parts, key=lambda part: part.diameter_m)
    if largest.diameter_m > _SUSPICIOUS_M:
        report(
            f"Warning: {largest.file.path} is {largest.diameter_m:.1f} m across. Check the unit."
        )
    return parts


def _infer_unit(
    files: dict[str, MeshFile], infos: dict[str, ModelInfo], role: _Role, report: Report
) -> str:
    by_size = sorted(files.values(), key=lambda file: file.diameter)
    stated = {infos[name].unit_of(file.diameter) for name, file in files.items()}
    plausible = plausible_units([file.diameter for file in by_size], role.range_m)
    if len(stated) == 1 and (unit := stated.pop()):
        reason = "as models_info.json implies"
    elif len(plausible) == 1:
        unit, reason = plausible[0], "the only unit that gives likely sizes"
    elif role.likely_unit and role.likely_unit in plausible:
        unit, reason = role.likely_unit, "like the objects"
    else:
        typical = by_size[len(by_size) // 2]
        raise ask_for_unit(typical.path, typical.size, role.unit_key)
    low, high = (by_size[end].diameter * METRES_PER_UNIT[unit] * 1000 for end in (0, -1))
    sizes = f"{low:.0f} mm" if len(files) == 1 else f"{low:.0f} to {high:.0f} mm"
    report(f"{role.key}: read in {unit}, {reason} ({sizes} across). {role.unit_key}= overrides it.")
    return unit
