"""What a BOP models_info.json beside users' meshes says about them."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.assets.classes import bop_number
from simreal_gen.assets.units import METRES_PER_UNIT
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import read_json

FILE_NAME = "models_info.json"


@dataclass(frozen=True)
class ModelInfo:
    """One model's entry. BOP states lengths in millimetres."""

    diameter: float | None = None
    discrete: list[list[float]] = field(default_factory=list)  # 4 x 4, row by row
    continuous: list[dict[str, list[float]]] = field(default_factory=list)

    def unit_of(self, mesh_diameter: float) -> str | None:
        """The unit under which a mesh of this diameter has the stated one."""
        if self.diameter is None or self.diameter < 1:
            return None
        fits = (u for u, m in METRES_PER_UNIT.items() if self._is(mesh_diameter * m * 1000))
        return next(fits, None)

    def symmetries(self, mesh_diameter: float, unit: str) -> dict[str, Any]:
        """In millimetres, also where the diameter shows the entry to be in the mesh's unit."""
        scale = METRES_PER_UNIT[unit] * 1000 if self._is(mesh_diameter) else 1.0
        matrices = np.array(self.discrete).reshape(-1, 4, 4)
        matrices[:, :3, 3] *= scale
        axes = [{**a, "offset": [scale * x for x in a["offset"]]} for a in self.continuous]
        found = {
            "symmetries_discrete": matrices.reshape(-1, 16).tolist(),
            "symmetries_continuous": axes,
        }
        return {kind: listed for kind, listed in found.items() if listed}

    def _is(self, diameter: float) -> bool:
        return self.diameter is not None and math.isclose(diameter, self.diameter, rel_tol=0.05)


def read_model_infos(files: dict[str, Path], root: Path) -> dict[str, ModelInfo]:
    """Each part's entry, under its name or BOP number, beside its file or else in `root`."""
    tables: dict[Path, dict[str, Any]] = {}
    infos = {}
    for name, file in files.items():
        infos[name] = ModelInfo()
        for path in (root / FILE_NAME, file.parent / FILE_NAME):
            if path not in tables:
                tables[path] = _read_table(path)
            for label in {name, str(bop_number(name) or name)} & tables[path].keys():
                infos[name] = _parse(tables[path][label], f'{path}: the entry "{label}"')
    return infos


def _read_table(path: Path) -> dict[str, Any]:
    table = read_json(path) if path.is_file() else {}
    if not isinstance(table, dict):
        raise SimrealError(f'{path}: expected {{"1": {{...}}, ...}}, an entry for each model.')
    return {
        label.lstrip("0") if label.isdigit() else label: v for label, v in table.items()
    } | table


def _parse(entry: Any, where: str) -> ModelInfo:
    try:
        diameter = None if entry.get("diameter") is None else float(entry["diameter"])
        discrete = [_rigid(matrix) for matrix in entry.get("symmetries_discrete") or []]
        continuous = [_axis(axis) for axis in entry.get("symmetries_continuous") or []]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SimrealError(
            f"{where} is not in BOP's form. `symmetries_discrete` lists rigid transforms of 16 "
            'numbers, and `symmetries_continuous` lists {"axis": [0, 0, 1], "offset": [0, 0, 0]}.'
        ) from None
    return ModelInfo(diameter, discrete, continuous)


def _rigid(values: Any) -> list[float]:
    matrix = np.array(values, np.float64).reshape(4, 4)
    turn = matrix[:3, :3]
    if not np.isfinite(matrix).all() or not np.allclose(turn @ turn.T, np.eye(3), atol=0.02):
        raise ValueError("not a rigid transform")
    return matrix.ravel().tolist()


def _axis(entry: Any) -> dict[str, list[float]]:
    line = np.array([entry["axis"], entry.get("offset", [0, 0, 0])], np.float64).reshape(2, 3)
    if not np.isfinite(line).all() or not line[0].any():
        raise ValueError("not an axis")
    return {"axis": line[0].tolist(), "offset": line[1].tolist()}
