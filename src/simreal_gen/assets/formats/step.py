"""STEP files, checked here and tessellated by OpenCASCADE in a process of its own."""

import io
import json
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

from simreal_gen.assets.formats.limits import check_assembly
from simreal_gen.assets.formats.pieces import Piece
from simreal_gen.assets.programs import last_words, run_program
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import decode

STEP_SUFFIXES = (".step", ".stp")
# The converter's processor time, and the memory that it may address.
BASE_SECONDS, SECONDS_PER_MB = 60, 10
MAX_MEMORY_BYTES = 8 * 2**30
_WAITING_FACTOR = 10  # of the clock over processor time, on a busy machine
# The sRGB colours of a part that nobody has painted in SolidWorks, Fusion and Inventor.
_CAD_DEFAULTS = ((202, 209, 238), (160, 160, 160), (191, 191, 191))
_PROGRAM = Path(__file__).with_name("step_process.py")
# A quote inside a string is doubled, which reads as two strings side by side.
_STRING_OR_COMMENT = re.compile(r"'[^']*'|/\*.*?(?:\*/|\Z)", re.DOTALL)
_USE_OF_MEMBER = re.compile(r"NEXT_ASSEMBLY_USAGE_OCCURRENCE\s*\([\s',$]*#(\d+)\s*,\s*#(\d+)")


def converter_version(path: Path) -> str:
    """Another version may give other triangles."""
    try:
        return version("cascadio")
    except PackageNotFoundError:
        raise SimrealError(f"{path}: STEP needs cascadio. Run: pip install cascadio") from None


def states_unit(data: bytes) -> bool:
    """Whether the file's geometry has a unit, as that of every CAD program does."""
    return "GLOBAL_UNIT_ASSIGNED_CONTEXT" in decode(data).upper()


def read_step(path: Path, data: bytes, warn: Callable[[str], None]) -> list[Piece]:
    """Read the file's shapes in metres, in its own axes. A damaged file raises ValueError."""
    import trimesh

    glb = to_glb(path, data, warn)
    header = json.loads(glb[20 : 20 + int.from_bytes(glb[12:16], "little")])
    tints = {
        material["name"]: np.array(material["pbrMetallicRoughness"]["baseColorFactor"][:3])
        for material in header.get("materials", [])
        if "baseColorFactor" in material.get("pbrMetallicRoughness", {})
    }
    if all(tuple(linear_to_bytes(tint).tolist()) in _CAD_DEFAULTS for tint in tints.values()):
        tints = {}
    # It takes numbers without a unit for millimetres. Given back as they were, `unit` decides.
    scale = 1.0 if states_unit(data) else 1000.0
    pieces = []
    for mesh in trimesh.load_scene(io.BytesIO(glb), "glb", process=False).dump():
        if isinstance(mesh, trimesh.Trimesh):
            name = getattr(getattr(mesh.visual, "material", None), "name", None)
            pieces.append(Piece(scale * mesh.vertices, mesh.faces, tint=tints.get(name)))
    return pieces


def to_glb(path: Path, data: bytes, warn: Callable[[str], None]) -> bytes:
    """The shapes as binary glTF. A damaged file raises ValueError."""
    text = decode(data).strip()
    code = _STRING_OR_COMMENT.sub("''", text)
    _check(code.upper(), warn)
    check_assembly(path, _USE_OF_MEMBER.findall(code.upper()))
    if "END-ISO-10303-21" not in code:  # the standard asks for capitals, and so does OpenCASCADE
        text = text.upper()
    seconds = round(BASE_SECONDS + SECONDS_PER_MB * len(text) / 2**20)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "shapes.glb"
        try:
            process = run_program(
                _PROGRAM,
                result,
                seconds,
                MAX_MEMORY_BYTES,
                data=f"{text}\n".encode(),
                timeout_s=_WAITING_FACTOR * seconds,
            )
        except subprocess.TimeoutExpired:
            raise _too_slow(path, seconds) from None
        if process.returncode == -signal.SIGXCPU:
            raise _too_slow(path, seconds)
        if process.returncode:
            raise SimrealError(
                f"{path}: OpenCASCADE failed on it ({last_words(process)[:200]}). "
                "Export it again, or as STL or GLB."
            )
        glb = result.read_bytes()
    # It skips what it cannot parse, and would give a part with holes.
    if b"Incorrect Syntax" in process.stdout and b"Unresolved Reference" in process.stdout:
        raise ValueError("some of its entities are damaged")
    if not glb:
        raise ValueError("it holds no solid or surface")
    if b"Fails Count" in process.stdout:
        warn("OpenCASCADE could not read some of its entities, so check that no face is missing")
    return glb


def _check(code: str, warn: Callable[[str], None]) -> None:
    """`code` is the file with empty strings for its strings and comments."""
    if not code.lstrip("' \t\n").startswith("ISO-10303-21"):
        raise ValueError("it does not begin with ISO-10303-21, so it is no STEP file")
    if "END-ISO-10303-21" not in code:
        raise ValueError("it is cut short before END-ISO-10303-21")
    if re.search(r"[(,]\s*[-+]?(NAN\b|INF\b|1\.#)", code):
        raise ValueError("some coordinates are NaN or infinite")
    # OpenCASCADE never ends on some points of more than three coordinates.
    if point := re.search(r"CARTESIAN_POINT\s*\([\s']*,\s*(\([^(),]*(?:,[^(),]*){3,9}\))", code):
        raise ValueError(f"it has decimal commas, as in {' '.join(point[1].split()):.60}")
    if "APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT" in code:
        warn("it refers to other files, which are not read. Export the assembly as one file")


def _too_slow(path: Path, seconds: int) -> SimrealError:
    return SimrealError(
        f"{path}: OpenCASCADE did not finish it in the limit of {seconds} s. "
        "Export it as STL or GLB."
    )
