"""A STEP body's faces, sorted by style, and the triangles of those that are stored as meshes."""

import numpy as np

from simreal_gen.assets.meshes.pieces import MeshPiece
from simreal_gen.assets.meshes.step.assembly import StepBody
from simreal_gen.assets.meshes.step.styles import Style
from simreal_gen.assets.meshes.step.syntax import Entities

_CONTAINERS = r"BREP|SHELL|_SURFACE_MODEL|FACE_SET|^ORIENTED_FACE|^TESSELLATED_SOLID"
_FACES = r"FACE(_SURFACE)?$|TRIANGULATED"
# The styles of the shells round a face, and its own.
FaceStyles = tuple[tuple[Style, ...], tuple[Style, ...]]
Faces = dict[FaceStyles, list[int]]


def is_tessellated(body: StepBody) -> bool:
    return body.assembly.file.is_a(body.item, "TESSELLATED|TRIANGULATED")


def faces_of(body: StepBody) -> Faces:
    """The faces that look alike wherever the body is placed. A body without faces is its own."""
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
    """The solid, shell or faces that a mesh says it was made from."""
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
