"""Loads a mesh file of any format: it is read and prepared once, and then comes from the cache."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from simreal_gen.assets.meshes import collada, gltf, obj, ply, stl, threemf, units
from simreal_gen.assets.meshes.baking import cut_holes, make_repeating
from simreal_gen.assets.meshes.checks import FIX_TOO_LARGE, MAX_FILE_BYTES, check_triangles
from simreal_gen.assets.meshes.companions import Companions, find_companions
from simreal_gen.assets.meshes.pieces import MeshPiece, join
from simreal_gen.assets.meshes.prepare import label_rows, prepare, sample_surface, to_mesh
from simreal_gen.assets.meshes.source import Source
from simreal_gen.assets.meshes.step.read import (
    converter_version,
    read_step,
    states_unit,
    step_unit_m,
)
from simreal_gen.assets.meshes.step.syntax import STEP_SUFFIXES
from simreal_gen.assets.store import Arrays, cached_arrays, content_key, file_hash, read_cached
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.units import METRES_PER_UNIT

_READERS: dict[str, Callable[[Source], Iterable[MeshPiece]]] = {
    ".stl": stl.read_stl,
    ".ply": ply.read_ply,
    ".obj": obj.read_obj,
    ".glb": gltf.read_gltf,
    ".gltf": gltf.read_gltf,
    ".3mf": threemf.read_3mf,
    ".dae": collada.read_collada,
    **dict.fromkeys(STEP_SUFFIXES, read_step),
}


# Raise this whenever a file would give other arrays, so that old cache entries are not used.
PREPARATION_VERSION = 3
_READER_VERSIONS = {".glb": 2, ".gltf": 2}  # the same for one format, which spares the others
# Where a part comes in several formats, the first of these is taken: the richest ready mesh.
# A 3MF file may be a slicer's whole plate, so it comes last.
SECOND_CHOICES = (*STEP_SUFFIXES, ".dae", ".3mf")
SUFFIXES = (".glb", ".gltf", ".obj", ".ply", ".stl", *SECOND_CHOICES)
FORMAT_NAMES = "STEP, STL, PLY, OBJ, GLB, glTF, 3MF or COLLADA"
_READ_IN_METRES = (".glb", ".gltf", ".dae", ".3mf")
# In diameters. Further from its origin, a part's 32-bit coordinates spoil its shape and shading.
_FAR_ORIGIN = 1000
_LEAST_SOLID_SPAN = 0.7  # of the diameter: the diagonal of the box around nearly all the surface
# The 8-bit colours of a mesh that nobody has painted: the greys of Blender, trimesh, Fusion and
# Inventor, and the defaults of SolidWorks and OpenSCAD.
_PLACEHOLDERS = [[grey] * 3 for grey in (102, 160, 163, 191, 204, 209, 231)]
_PLACEHOLDERS += [[202, 209, 238], [249, 215, 44]]


@dataclass(frozen=True)
class MeshFile:
    """A prepared file, without its arrays. Lengths are in the file's own unit."""

    path: Path
    key: str  # stands for the content of the file and its companions
    size: tuple[float, ...]  # of the bounding box, along x, y and z
    diameter: float
    own_unit: str | None  # where the format has one
    warnings: tuple[str, ...]
    triangles: int
    new_origin: tuple[float, ...] | None  # the middle of the box, if the file's is too far away
    up_axis: units.Axis = "z"  # of the file; the arrays are Z up

    def load(self, unit: str, scale: float = 1.0) -> Mesh:
        """Load the mesh in metres. A machine whose cache lacks it prepares the file again."""
        arrays = read_cached("meshes", self.key)
        if arrays is None:
            again, arrays = _open(self.path)
            if again.key != self.key:
                raise SimrealError(
                    f"{self.path}: has changed since the run began. Restore it or start a new run."
                )
        key = self.key
        if self.new_origin is not None:
            key = f"{key}/moved"
            arrays = arrays | {"vertices": arrays["vertices"] - self.new_origin}
        return to_mesh(arrays, key, METRES_PER_UNIT[unit] * scale)


def open_mesh(path: str | Path) -> MeshFile:
    """Check and prepare a file, unless the cache already has its content."""
    return _open(Path(path).expanduser().absolute())[0]


def load_mesh(path: str | Path, unit: str | None, unit_key: str = "unit") -> Mesh:
    """Load a file as a mesh in metres, Z up. Errors point to the config key `unit_key`."""
    file = open_mesh(path)
    plausible = units.plausible_units([file.diameter], units.PART_RANGE_M)
    unit = file.own_unit or unit or (plausible[0] if len(plausible) == 1 else None)
    if unit is None:
        raise units.ask_for_unit(file.path, file.size, unit_key)
    units.check_size(file.path, file.diameter, unit, None if file.own_unit else unit_key)
    return file.load(unit)


def written_unit_m(file: MeshFile) -> float | None:
    """Return the unit that a file with `own_unit` is written in. None if it mixes several."""
    source, suffix = Source(file.path, *_read(file.path)), file.path.suffix.lower()
    if suffix in STEP_SUFFIXES:
        return step_unit_m(source)
    readers = {".3mf": threemf.unit_m, ".dae": collada.unit_m}
    return readers[suffix](source) if suffix in readers else 1.0


def _open(path: Path) -> tuple[MeshFile, Arrays]:
    suffix = path.suffix.lower()
    data, companions = _read(path)
    others = [(name, found and file_hash(found)) for name, found in companions.files.items()]
    is_step = suffix in STEP_SUFFIXES
    others += [("cascadio", converter_version(path))] if is_step else []
    others += [("reader", str(_READER_VERSIONS[suffix]))] if suffix in _READER_VERSIONS else []
    key = content_key(PREPARATION_VERSION, suffix, hashlib.sha256(data).hexdigest(), others)
    try:
        arrays = cached_arrays("meshes", key, lambda: _prepare(path, data, companions))
    except MemoryError:
        raise SimrealError(
            f"{path}: there is not enough memory to prepare it. {FIX_TOO_LARGE}"
        ) from None
    low, high = arrays["vertices"].min(axis=0), arrays["vertices"].max(axis=0)
    middle, diameter = (low + high) / 2, float(arrays["diameter"])
    missing = [name for name, found in companions.files.items() if found is None]
    notes = [f"{name} is missing, so its colours are left out" for name in missing]
    file = MeshFile(
        path,
        key,
        size=tuple((high - low).tolist()),
        diameter=diameter,
        own_unit="m" if suffix in _READ_IN_METRES or (is_step and states_unit(data)) else None,
        warnings=tuple(f"{path}: {note}." for note in [*notes, *arrays["warnings"]]),
        triangles=len(arrays["faces"]),
        new_origin=tuple(middle.tolist())
        if np.abs(middle).max() > _FAR_ORIGIN * diameter
        else None,
        up_axis=arrays["up_axis"].item(),
    )
    return file, arrays


def _read(path: Path) -> tuple[bytes, Companions]:
    if not path.is_file():
        raise SimrealError(f"{path}: no such file. Check the path.")
    if path.suffix.lower() not in SUFFIXES:
        raise SimrealError(f"{path}: this format is not read. Export it as {FORMAT_NAMES}.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SimrealError(
                f"{path}: is over the limit of {MAX_FILE_BYTES // 2**20} MB. {FIX_TOO_LARGE}"
            )
        data = path.read_bytes()
        if not data.strip():
            raise SimrealError(f"{path}: the file is empty. Export or copy it again.")
        if data.startswith(b"version https://git-lfs"):
            raise SimrealError(f"{path}: is only a Git LFS pointer. Fetch it with `git lfs pull`.")
        return data, find_companions(path, data)
    except OSError as error:
        raise SimrealError(
            f"{error.filename or path}: cannot be read ({error.strerror}). Check its permissions."
        ) from None


def _prepare(path: Path, data: bytes, companions: Companions) -> Arrays:
    source = Source(path, data, companions)
    try:
        whole = _read_mesh(source)
    except (SimrealError, MemoryError):
        raise
    except Exception as error:  # whatever a damaged file happens to trip
        raise SimrealError(
            f"{path}: cannot be read as {path.suffix[1:].upper()}: "
            f"{_cause(error)}. Export or copy it again."
        ) from None

    if whole is None:
        raise _no_triangles(path)
    is_plain = whole.image is None and whole.clear is None and _unpainted(whole.colors)
    corners = whole.faces.ravel()
    columns = whole.vertices, None if is_plain else whole.colors, whole.uv, whole.clear_of
    # Equal vertices become one and unused ones go, whatever the format did with them.
    rows = np.column_stack([a[corners] for a in columns if a is not None])
    first, faces = label_rows(rows)
    kept = corners[first]
    colors, uv, clear_of = (None if values is None else values[kept] for values in columns[1:])
    arrays = prepare(whole.vertices[kept], faces.reshape(-1, 3), colors, uv, clear_of=clear_of)
    if not len(arrays["faces"]):
        raise _no_triangles(path)
    check_triangles(path, len(arrays["faces"]))
    if whole.image is not None:
        arrays["texture"] = np.asarray(whole.image)
    if whole.clear is not None:
        arrays["clear"] = whole.clear
    solid = sample_surface(arrays["vertices"][arrays["faces"]])
    if np.linalg.norm(np.ptp(solid, axis=0)) < _LEAST_SOLID_SPAN * arrays["diameter"]:
        source.warnings.append(
            "a speck with hardly any surface lies far from the rest, and sets the part's size. "
            "Delete it, and export the part again"
        )
    warnings = np.array(list(dict.fromkeys(source.warnings)), str)
    return {**arrays, "warnings": warnings, "up_axis": np.array(source.up_axis)}


def _read_mesh(source: Source) -> MeshPiece | None:
    """Read a file's visible surfaces as one piece, Z up, or None. Damage raises ValueError."""
    with np.errstate(all="ignore"):
        read = [piece for piece in _READERS[source.path.suffix.lower()](source) if len(piece.faces)]
        check_triangles(source.path, sum(len(piece.faces) for piece in read))
        if not all((np.abs(piece.vertices[piece.faces]) < 1e30).all() for piece in read):
            raise ValueError("some vertices are NaN or infinite")
        pieces = [piece for piece in cut_holes(make_repeating(read)) if len(piece.faces)]
    hidden = listing(dict.fromkeys(source.hidden), 3) if source.hidden else "by its texture"
    if not pieces and (read or source.hidden):
        raise ValueError(f"all of it is hidden or transparent ({hidden})")
    if not pieces:
        return None
    if source.hidden:
        source.warnings.append(f"left out {hidden}, which the file marks as hidden or as an aid")
    whole = join(pieces)
    return replace(whole, vertices=units.to_z_up(whole.vertices, source.up_axis))


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"its JSON is not valid at line {error.lineno}, column {error.colno}"
    if isinstance(error, ValueError) and str(error):
        return str(error)[:200]
    return f"its structure is damaged ({type(error).__name__}: {str(error)[:100]})"


def _no_triangles(path: Path) -> SimrealError:
    return SimrealError(
        f"{path}: has no triangles with any area. Export it as a surface, not as points."
    )


def _unpainted(colors: Array | None) -> bool:
    if colors is None:
        return True
    low, high = linear_to_bytes(np.array([colors.min(axis=0), colors.max(axis=0)])).tolist()
    return low == high and low in _PLACEHOLDERS
