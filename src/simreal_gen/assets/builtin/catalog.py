"""The built-in parts and clutter shapes, modelled once and then read from the cache."""

import json
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.assets.meshes.prepare import CAD_CREASE_DEG, prepare, to_mesh
from simreal_gen.assets.parts.part import Part
from simreal_gen.assets.store import Arrays, cached_arrays, content_key, file_hash

_Model = tuple[str, Arrays, dict[str, Any]]  # name, prepared mesh, symmetries


def builtin_parts() -> list[Part]:
    """Return the industrial parts, at true size, with class ids from 1."""
    entries = enumerate(_cached("parts", _model_parts), start=1)
    return [_part(entry, obj_id, 1e-3) for obj_id, entry in entries]


def builtin_shapes() -> list[Part]:
    """Return the clutter shapes: centred, 1 m across, and with +z up as they would stand."""
    return [_part(entry, 0, 1.0) for entry in _cached("shapes", _model_shapes)]


def _model_parts() -> Iterator[_Model]:
    from simreal_gen.assets.builtin.parts import DESIGNS
    from simreal_gen.assets.builtin.solids import triangles

    for design in DESIGNS:
        arrays = prepare(*triangles(design.build().simplify(1e-3)), crease_deg=CAD_CREASE_DEG)
        yield design.build.__name__, arrays, design.symmetries()


def _model_shapes() -> Iterator[_Model]:
    from simreal_gen.assets.builtin.clutter import model_shapes

    return ((name, arrays, {}) for name, arrays in model_shapes())


def _part(entry: _Model, obj_id: int, metres_per_unit: float) -> Part:
    name, arrays, symmetries = entry
    key = content_key(*(arrays[field] for field in sorted(arrays)))
    diameter_m = round(float(arrays["diameter"]) * metres_per_unit, 6)
    return Part(name, obj_id, to_mesh(arrays, key, metres_per_unit), diameter_m, symmetries)


def _cached(group: str, model: Callable[[], Iterable[_Model]]) -> list[_Model]:
    def pack() -> Arrays:
        entries = list(model())
        packed = {f"{name}.{k}": v for name, arrays, _ in entries for k, v in arrays.items()}
        return {**packed, "index": np.array(json.dumps({name: s for name, _, s in entries}))}

    # The code is these assets' source, so its content is their key.
    here = Path(__file__).parent
    code = [*sorted(here.glob("*.py")), here.parent / "meshes" / "prepare.py"]
    key = content_key(group, version("manifold3d"), *(file_hash(path) for path in code))
    packed = cached_arrays("builtin", key, pack)
    meshes: dict[str, Arrays] = {}
    for label, values in packed.items():
        name, _, field = label.rpartition(".")
        meshes.setdefault(name, {})[field] = values
    return [(name, meshes[name], s) for name, s in json.loads(str(packed["index"])).items()]
