"""Turns STEP bodies into triangles, and checks that no face is lost.

Stored meshes are read as they are. Exact bodies go to OpenCASCADE, each as a product of its own
without placements and styles, as it would ignore most of what hides them. Only colours tell
which face a triangle came from, so each group of faces is painted with its number.
"""

import itertools
import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from simreal_gen.assets.meshes.companions import Companions
from simreal_gen.assets.meshes.gltf import Gltf
from simreal_gen.assets.meshes.pieces import MeshPiece, join
from simreal_gen.assets.meshes.prepare import linked_groups
from simreal_gen.assets.meshes.source import Source
from simreal_gen.assets.meshes.step.assembly import UNSTATED_UNIT_M, Assembly, StepBody
from simreal_gen.assets.meshes.step.styles import Style
from simreal_gen.assets.meshes.step.syntax import Entities
from simreal_gen.assets.programs import failure_reason, run_program
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.errors import SimrealError

# The converter's processor time, and the memory that it may address.
BASE_SECONDS, _SECONDS_PER_MB = 60, 10
_MAX_MEMORY_BYTES = 8 * 2**30
# A lost face is a harmless sliver if its gap is under this fraction of the solid's diagonal.
_MAX_GAP = 1e-3
_WAITING_FACTOR = 10  # the wall-clock timeout, as a multiple of the limit on processor time
_PROGRAM = Path(__file__).with_name("process.py")
_LEVELS = 40  # of a linear channel: OpenCASCADE takes colours within 0.01 for the same
_HEADER = """ISO-10303-21;HEADER;FILE_DESCRIPTION((''),'2;1');
FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;DATA;"""
Meshes = dict[StepBody, list[list[MeshPiece]]]


_CONTAINERS = r"BREP|SHELL|_SURFACE_MODEL|FACE_SET|^ORIENTED_FACE|^TESSELLATED_SOLID"
_FACES = r"FACE(_SURFACE)?$|TRIANGULATED"
# The styles of the shells round a face, and its own.
FaceStyles = tuple[tuple[Style, ...], tuple[Style, ...]]
Faces = dict[FaceStyles, list[int]]


def is_tessellated(body: StepBody) -> bool:
    return body.assembly.file.is_a(body.item, "TESSELLATED|TRIANGULATED")


def faces_of(body: StepBody) -> Faces:
    """Group a body's faces by their styles. A body without faces counts as one face."""
    file, styles = body.assembly.file, body.assembly.styles
    faces: Faces = {}
    pending: list[tuple[int, tuple[Style, ...]]] = [(body.item, ())]
    seen = set[int]()
    while pending:
        number, outer = pending.pop()
        if number in seen:
            continue
        seen.add(number)
        own = () if number == body.item else styles.get(number, ())
        if file.is_a(number, _CONTAINERS):
            inner = file[number][1] if is_tessellated(body) else file.references(number)
            pending += [(each, outer + own) for each in reversed(inner)]
        elif number == body.item or file.is_a(number, _FACES):
            faces.setdefault((outer, own), []).append(number)
        else:
            file.require(number)
    return faces


def exact_twins(body: StepBody) -> list[int]:
    """Return the exact (B-rep) solid, shell or faces that a tessellated body links to."""
    file = body.assembly.file
    numbers = [body.item, *(face for faces in faces_of(body).values() for face in faces)]
    links = (link for number in numbers for link in file.references(number))
    return [n for n in links if not file.is_a(n, "TESSELLATED|TRIANGULATED|^COORDINATES_LIST")]


def stored_triangles(file: Entities, face: int, unit_m: float) -> MeshPiece:
    """Read a face or surface set of AP242, whose indices start at 1."""
    if not file.is_a(face, "^(COMPLEX_)?TRIANGULATED_(FACE|SURFACE_SET)$"):
        raise ValueError(f"#{face} is a {file.kinds(face)[0]}, which is not read")
    if file.is_a(face, "^COMPLEX"):
        chosen, strips, fans = (each or [] for each in file[face][-3:])
        triangles = [
            (strip[n + n % 2], strip[n + 1 - n % 2], strip[n + 2])
            for strip in strips
            for n in range(len(strip) - 2)
        ]
        triangles += [(fan[0], fan[n], fan[n + 1]) for fan in fans for n in range(1, len(fan) - 1)]
    else:
        chosen, triangles = file[face][-2:]
    points = file[file[face][1]][-1]  # which all faces of a body may share
    used, corners = np.unique(np.array(triangles, int) - 1, return_inverse=True)
    if len(used) and (used[0] < 0 or used[-1] >= len(chosen or points)):
        raise ValueError(f"a triangle of #{face} names a point that does not exist")
    used = np.array(chosen, int)[used] - 1 if chosen else used
    vertices = np.array([points[n] for n in used], float).reshape(-1, 3)
    return MeshPiece(vertices * unit_m, corners.reshape(-1, 3))


def tessellate(path: Path, bodies: dict[StepBody, Faces]) -> Meshes:
    """Tessellate exact bodies in metres. Each gets one piece per face, grouped as its faces."""
    meshes = _tessellate(path, bodies, keep_seams=True)
    failed = {body: faces for body, faces in bodies.items() if _lost(body, faces, meshes)}
    meshes |= _tessellate(path, failed, keep_seams=False)
    for body, faces in failed.items():
        if lost := _lost(body, faces, meshes):
            raise SimrealError(
                f"{body.assembly.path}: OpenCASCADE could not tessellate {lost} face(s) of "
                f"#{body.item}, a {body.assembly.file.kinds(body.item)[0]}. "
                "Repair it in a CAD program, or export it as STL or GLB."
            )
    return meshes


def _tessellate(path: Path, bodies: dict[StepBody, Faces], keep_seams: bool) -> Meshes:
    files: dict[Assembly, dict[StepBody, Faces]] = defaultdict(dict)
    for body, faces in bodies.items():
        files[body.assembly][body] = faces
    texts = [_flat_file(assembly.file, each, keep_seams) for assembly, each in files.items()]
    meshes = {}
    for (assembly, each), glb in zip(files.items(), _convert(path, texts), strict=True):
        found: dict[tuple[str, int], list[MeshPiece]] = defaultdict(list)
        for name, group, piece in _faces(path, glb):
            found[name, group].append(piece)
        for number, (body, faces) in enumerate(each.items()):
            assumed_m = assembly.units.get(body.context, UNSTATED_UNIT_M)
            scale = assembly.unit_m(body.context) / assumed_m
            meshes[body] = [
                [
                    MeshPiece(scale * piece.vertices, piece.faces)
                    for piece in found[str(number), group]
                ]
                for group in range(len(faces))
            ]
    return meshes


def _flat_file(file: Entities, bodies: dict[StepBody, Faces], keep_seams: bool) -> str:
    needed = file.reached(number for body in bodies for number in (body.item, body.context))
    code = {number: file.code[number] for number in sorted(needed)}
    numbers = itertools.count(max(needed) + 1)

    def add(*entities: str) -> str:
        """Append entities and return the last one's name. In each, {} names the one before."""
        for entity in entities:
            number = next(numbers)
            code[number] = entity.format(f"#{number - 1}")
        return f"#{number}"

    for face in () if keep_seams else needed.intersection(file.of("ADVANCED_FACE")):
        _, bounds, surface, sense = file[face]
        if file.is_a(surface, "^(CONICAL|CYLINDRICAL)_SURFACE"):
            rims = [
                add(f"EDGE_LOOP('',({edges}))", f"FACE_BOUND('',{{}},{file[bound][2]})")
                for bound in bounds
                for edges in _without_seam(file, file[bound][1])
            ]
            rims += [f"#{bound}" for bound in bounds if not file.is_a(file[bound][1], "EDGE_LOOP")]
            code[face] = f"ADVANCED_FACE('',({','.join(rims)}),#{surface},{sense})"
    application = add("APPLICATION_CONTEXT('')")
    context = add(f"PRODUCT_CONTEXT('',{application},'mechanical')")
    stage = add(f"PRODUCT_DEFINITION_CONTEXT('part definition',{application},'design')")
    for number, (body, faces) in enumerate(bodies.items()):
        item = f"#{body.item}"
        if file.is_a(body.item, "SHELL$"):
            item = add(f"SHELL_BASED_SURFACE_MODEL('',({item}))")
        elif file.is_a(body.item, "(?<!^FACE)_SURFACE(_WITH_KNOTS)?$"):
            item = add(f"GEOMETRIC_SET('',({item}))")
        shape = add(f"SHAPE_REPRESENTATION('',({item}),#{body.context})")
        add(
            f"PRODUCT('{number}','{number}','',({context}))",
            "PRODUCT_DEFINITION_FORMATION('','',{})",
            f"PRODUCT_DEFINITION('','',{{}},{stage})",
            "PRODUCT_DEFINITION_SHAPE('','',{})",
            f"SHAPE_DEFINITION_REPRESENTATION({{}},{shape})",
        )
        for group, members in list(enumerate(faces.values()))[1:]:
            linear = np.array(np.unravel_index(group, (_LEVELS,) * 3)) / _LEVELS
            style = add(
                f"COLOUR_RGB('',{','.join(f'{c / 255:.6f}' for c in linear_to_bytes(linear))})",
                "FILL_AREA_STYLE_COLOUR('',{})",
                "FILL_AREA_STYLE('',({}))",
                "SURFACE_STYLE_FILL_AREA({})",
                "SURFACE_SIDE_STYLE('',({}))",
                "SURFACE_STYLE_USAGE(.BOTH.,{})",
                "PRESENTATION_STYLE_ASSIGNMENT(({}))",
            )
            styled = ",".join([add(f"STYLED_ITEM('',({style}),#{face})") for face in members])
            kind = "MECHANICAL_DESIGN_GEOMETRIC_PRESENTATION_REPRESENTATION"
            add(f"{kind}('',({styled}),#{body.context})")
    lines = (f"#{number}={entity};" for number, entity in code.items())
    return "\n".join([_HEADER, *lines, "ENDSEC;", "END-ISO-10303-21;", ""])


def _without_seam(file: Entities, loop: int) -> Iterator[str]:
    """Split an edge loop at its seam, on which OpenCASCADE loses some countersinks."""
    edges = file[loop][1] if file.is_a(loop, "EDGE_LOOP") else []
    uses = Counter(file[edge][3] for edge in edges)
    start = next((n for n, edge in enumerate(edges) if uses[file[edge][3]] > 1), 0)
    for count, run in itertools.groupby(edges[start:] + edges[:start], lambda e: uses[file[e][3]]):
        if count == 1:
            yield ",".join(f"#{edge}" for edge in run)


def _convert(path: Path, texts: list[str]) -> list[bytes]:
    """Convert STEP texts to binary glTF, in one subprocess with time and memory limits."""
    if not texts:
        return []
    seconds = round(BASE_SECONDS + _SECONDS_PER_MB * sum(map(len, texts)) / 2**20)
    too_slow = SimrealError(
        f"{path}: OpenCASCADE did not finish it in the limit of {seconds} s. "
        "Export it as STL or GLB."
    )
    with tempfile.TemporaryDirectory() as folder:
        try:
            process = run_program(
                _PROGRAM,
                folder,
                seconds,
                _MAX_MEMORY_BYTES,
                data="\0".join(texts).encode(),
                timeout_s=_WAITING_FACTOR * seconds,
            )
        except subprocess.TimeoutExpired:
            raise too_slow from None
        if process.returncode == -signal.SIGXCPU:
            raise too_slow
        if process.returncode:
            raise SimrealError(
                f"{path}: OpenCASCADE failed on it ({failure_reason(process)[:200]}). "
                "Export it again, or as STL or GLB."
            )
        # It skips what it cannot parse, and would give another shape.
        if b"Fails Count" in process.stdout:
            raise ValueError("some of its entities are damaged")
        return [Path(folder, f"{number}.glb").read_bytes() for number in range(len(texts))]


def _faces(path: Path, glb: bytes) -> Iterator[tuple[str, int, MeshPiece]]:
    """Yield the product name, group number and triangles of each face. No node is moved."""
    if not glb:
        return
    file = Gltf(Source(path, glb, Companions()))
    header = file.header
    nodes = header.get("nodes", [])
    pending = [(nodes[n]["name"], nodes[n]) for n in header["scenes"][0].get("nodes", [])]
    while pending:
        name, node = pending.pop()
        pending += [(name, nodes[child]) for child in node.get("children", [])]
        for face in header["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            if face.get("mode", 4) != 4:
                continue  # a loose edge
            paint = header["materials"][face["material"]] if "material" in face else {}
            color = paint.get("pbrMetallicRoughness", {}).get("baseColorFactor", [0, 0, 0])[:3]
            group = np.rint(np.array(color) * _LEVELS) @ [_LEVELS**2, _LEVELS, 1]
            vertices = file.accessor(face["attributes"]["POSITION"]).astype(float)
            triangles = file.accessor(face["indices"]).reshape(-1, 3).astype(int)
            yield name, int(group), MeshPiece(vertices, triangles)


def _lost(body: StepBody, faces: Faces, meshes: Meshes) -> int:
    """Count a body's faces that got no triangles. Return 0 if all of those are slivers."""
    pieces = [piece for group in meshes[body] for piece in group]
    lost = max(sum(map(len, faces.values())) - len(pieces), 0)
    is_solid = body.assembly.file.is_a(body.item, "BREP")
    return 0 if lost and pieces and is_solid and _widest_gap(join(pieces)) < _MAX_GAP else lost


def _widest_gap(mesh: MeshPiece) -> float:
    """Estimate the widest hole as twice its area over its perimeter, relative to the diagonal."""

    points, welded = np.unique(mesh.vertices, axis=0, return_inverse=True)
    edges = welded.ravel()[mesh.faces][:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
    _, first, uses = np.unique(np.sort(edges), axis=0, return_index=True, return_counts=True)
    start, stop = edges[first[uses == 1]].T
    rim = linked_groups(len(points), start, stop)[start]
    areas = [np.bincount(rim, along) for along in np.cross(points[start], points[stop]).T]
    lengths = np.bincount(rim, np.linalg.norm(points[stop] - points[start], axis=1))
    widths = np.linalg.norm(areas, axis=0) / np.maximum(lengths, 1e-30)
    return widths.max(initial=0) / np.linalg.norm(np.ptp(points, axis=0))
