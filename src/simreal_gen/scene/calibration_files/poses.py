"""Reads a rigid pose from a key's value or from a file, such as a hand-eye calibration."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator
from scipy.spatial.transform import Rotation

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import head_of
from simreal_gen.scene.calibration_files.cameras import Field, leaves, words_of
from simreal_gen.scene.calibration_files.names import plain
from simreal_gen.scene.calibration_files.syntax import read_document
from simreal_gen.scene.calibration_files.vendors import read_ros_launch
from simreal_gen.scene.units import METRES_PER_UNIT, Unit

# Rounding to three digits moves the products of a rotation's columns by up to 0.002.
_ROUNDING = 0.004
_TRANSLATION = {"t", "tvec", "tvecs", "trans", "translation", "pos", "position", "xyz"}
_RODRIGUES = {"rvec", "rvecs", "rotvec", "rodrigues"}
_VECTOR = {*_RODRIGUES, "vec", "vector"}
_ROTATION = {"r", "rot", "rmat", "rotation", "orientation", "q", "quat", "quaternion", "euler"}
_ROTATION |= {*_RODRIGUES, "xyzw", "wxyz", "rpy"}
_FORM = {*_TRANSLATION, *_ROTATION, *_VECTOR, *METRES_PER_UNIT, "matrix", "mat", "deg", "rad"}
# Numbers that a file names one by one, and what they are together.
_COMPONENTS = {
    "x y z w": "xyzw",
    "qx qy qz qw": "xyzw",
    "roll pitch yaw": "rpy",
    "tx ty tz": "translation",
    "x y z": "xyz",
}
_COMPONENT_NAMES = {*" ".join(_COMPONENTS).split()}
_FORMS = (
    "Give a 4 x 4 or 3 x 4 matrix row by row, or a translation with a 3 x 3 rotation, an rvec, a "
    "quaternion_xyzw or a quaternion_wxyz"
)


def _checked(value: Any) -> Any:
    """Turn a pose that is written out into 16 numbers. A file is read by `pose_matrix`."""
    is_path = isinstance(value, str) and len(Field((), "", value).numbers or ()) < 2
    if value is None or is_path:
        return value
    document = dict(value) if isinstance(value, Mapping) else value
    entry = _chosen(_entries(document), None, "")
    matrix = entry.matrix()
    matrix[:3, 3] *= METRES_PER_UNIT[entry.unit or "m"]
    return tuple(matrix.ravel().tolist())


# A key that holds a pose: a file's path, or 16 numbers made from any form that a file may have.
Pose = Annotated[str | tuple[float, ...] | None, BeforeValidator(_checked)]


def pose_matrix(
    pose: Pose, key: str, unit: Unit | None = None, name: str | None = None, reach_m: float = 20
) -> Array:
    """Return the value of the `Pose` key `key` as a rigid (4, 4) matrix in metres.

    `unit` and `name` are the keys `pose_unit` and `pose_name` beside it. Without a unit, a
    translation over `reach_m` is refused, as it is likely in millimetres.
    """
    section = key[: key.rfind(".") + 1]
    try:
        if isinstance(pose, str):
            entry = _read(pose, name, key)
            matrix, stated = entry.matrix(), entry.unit
        else:
            matrix, stated = np.array(pose, np.float64).reshape(4, 4), None
        unit = unit or stated
        matrix[:3, 3] *= METRES_PER_UNIT[unit or "m"]
        if (length_m := np.hypot.reduce(matrix[:3, 3])) > (1000 if unit else reach_m):
            raise ValueError(
                f"its translation is {length_m:.4g} m long. If it is in millimetres, set "
                f"{section}pose_unit=mm; if that is true, {section}pose_unit=m"
            )
    except ValueError as problem:
        raise SimrealError(f"{key}{f'={pose}' * isinstance(pose, str)}: {problem}.") from None
    matrix[:3, :3] = Rotation.from_matrix(matrix[:3, :3]).as_matrix()  # undoes rounding
    return matrix


@dataclass(frozen=True)
class _Entry:
    """One pose of a file: a whole matrix, or a rotation and a translation."""

    label: str
    rotation: Field
    translation: Field | None
    unit: Any  # as the file states it

    def matrix(self) -> Array:
        """Return the (4, 4) matrix in the file's unit. Raise ValueError if it is not rigid."""
        matrix = np.eye(4)
        if self.translation is None:
            rows = np.reshape(self.rotation.numbers or [], (-1, 4))
            matrix[: len(rows)] = rows
        else:
            matrix[:3, :3], matrix[:3, 3] = _rotation(self.rotation), self.translation.numbers
        if np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
            if np.abs(matrix[:, 3] - (0, 0, 0, 1)).max() > 1e-6:
                raise ValueError("the matrix's last row must be 0, 0, 0, 1")
            raise ValueError(
                "the matrix is transposed, with the translation in its last row. Write it row by "
                "row, so that it ends in 0, 0, 0, 1"
            )
        turn = matrix[:3, :3].clip(-1e6, 1e6)
        if (error := np.abs(turn.T @ turn - np.eye(3)).max()) > _ROUNDING:
            raise ValueError(
                "the 3 x 3 part is no rotation: its columns must have length 1 and be at right "
                f"angles, and are off by {error:.2g}. Write it row by row, to at least 3 digits"
            )
        if np.linalg.det(turn) < 0:
            raise ValueError("the 3 x 3 part is a mirror image, no rotation. Check its axes' signs")
        if self.unit not in (None, *METRES_PER_UNIT):
            raise ValueError(f"the unit {self.unit!r:.40} is not one of mm, cm, m and in")
        return matrix

    @property
    def is_rigid(self) -> bool:
        try:
            self.matrix()
        except ValueError:
            return False
        return True


def _rotation(field: Field) -> Array:
    numbers, words = np.array(field.numbers).clip(-1e6, 1e6), {*words_of(field.name)}
    if len(numbers) == 9:
        return numbers.reshape(3, 3)
    if len(numbers) == 4:
        if not words & {"xyzw", "wxyz"}:
            raise ValueError(
                f"the quaternion {field} may have its w last (ROS, SciPy) or first (ABB, MATLAB). "
                "Name it quaternion_xyzw or quaternion_wxyz"
            )
        if abs((length := np.linalg.norm(numbers)) - 1) > _ROUNDING:
            raise ValueError(f"the quaternion has length {length:.3g}, not 1, so it is no rotation")
        return Rotation.from_quat(np.roll(numbers, -1) if "wxyz" in words else numbers).as_matrix()
    if not words & {*_VECTOR, "rpy"}:
        raise ValueError(
            f"the three numbers of {field} may be a rotation vector or angles. Name it rvec, as "
            "OpenCV's, or rpy or rpy_deg for turns about the fixed x, y and z"
        )
    radians = np.radians(numbers) if "deg" in words else numbers
    if np.abs(radians).max() > 6.3:
        raise ValueError(f"{field} must be in radians. For degrees, use rpy_deg or rvec_deg")
    if "rpy" in words:
        return Rotation.from_euler("xyz", radians).as_matrix()
    return Rotation.from_rotvec(radians).as_matrix()


def _read(path: str, name: str | None, key: str) -> _Entry:
    text = head_of(Path(path))
    if re.search(r"EYE-IN-HAND|eye_on_hand\W+[Tt]rue|calibration_type\W+eye_in_hand", text):
        raise ValueError(
            "this is an eye-in-hand calibration, which is relative to the flange. Give "
            "base_from_flange, where the robot takes its images, times this pose"
        )
    is_launch = "static_transform_publisher" in re.sub(r"(?m)^\s*#.*", "", text)
    entry = _chosen(
        _entries(read_ros_launch(text) if is_launch else read_document(path)), name, key
    )
    section, dot, own = key.rpartition(".")
    inverse = "_from_".join(reversed(own.split("_from_")))
    if inverse != own and plain(entry.label).endswith(plain(inverse)):
        raise ValueError(f"it holds {inverse}. Give it as {section}{dot}{inverse}")
    return entry


def _chosen(entries: list[_Entry], name: str | None, key: str) -> _Entry:
    """Pick the pose called `name`. Among several, prefer rigid ones and one named as the key."""
    if not entries:
        raise ValueError(f"it holds no pose. {_FORMS}")
    section, dot, own = key.rpartition(".")
    fitting = [each for each in entries if {*words_of(name or "")} <= {*words_of(each.label)}]
    fitting = [each for each in fitting if each.is_rigid] or fitting[:1]
    fitting = [each for each in fitting if plain(each.label) == plain(name or own)] or fitting
    # Many scripts save one pose in several forms.
    if fitting and all(
        np.allclose(each.matrix(), fitting[0].matrix(), 1e-4, 1e-3) for each in fitting
    ):
        return fitting[0]
    labels = list(dict.fromkeys(repr(each.label) for each in fitting or entries))
    if not key or (fitting and len(labels) == 1):
        raise ValueError(f"it holds {len(fitting)} poses that differ. Keep one")
    problem = f"holds {len(fitting)} poses" if fitting else f"has no pose {name!r}"
    raise ValueError(
        f"it {problem}. Set {section}{dot}pose_name to one of {', '.join(labels[:16])}"
    )


def _entries(document: Any) -> list[_Entry]:
    """Find the poses in a document. A rotation goes with the translation that is named alike."""
    try:
        fields = list(_fields(document if isinstance(document, dict) else {"matrix": document}))
    except (KeyError, TypeError, AttributeError):
        return []  # a damaged file of intrinsics
    units = [str(field.value) for field in fields if plain(field.name) in ("unit", "units")]
    if any(field.name in ("FloatMatrix", "PoseState") for field in fields):  # Zivid's
        units.append("mm")
    rotations, translations, entries = [], defaultdict(list), []

    def add(label: str, rotation: Field, translation: Field | None) -> None:
        suffix = {*words_of((translation or rotation).name)[-1:]} & {"mm", "cm", "m"}
        entries.append(_Entry(label, rotation, translation, [*suffix, *units, None][0]))

    for field in fields:
        words, count = words_of(field.name), len(field.numbers or ())
        label = " ".join([*field.path[:-1], *(word for word in words if word not in _FORM)])
        if count in (12, 16):
            add(" ".join(field.path), field, None)
        elif count in (3, 4, 9) and _ROTATION & {*words}:
            rotations.append((label, field))
        elif count == 3 and _TRANSLATION & {*words}:
            translations[label].append(field)
    for label, rotation in rotations:
        for translation in translations[label]:
            add(label, rotation, translation)
    if [len(field.numbers or ()) for field in fields] in ([6], [7]):
        raise ValueError(
            "six or seven bare numbers do not tell their order. Name them, as in "
            "{translation: [x, y, z], quaternion_xyzw: [x, y, z, w]} or {tvec: [...], rvec: [...]}"
        )
    return entries


def _fields(document: dict[str, Any]) -> Iterator[Field]:
    """Yield a document's values, with numbers such as x, y and z gathered into vectors."""
    sections: dict[tuple[str, ...], dict[str, Field]] = defaultdict(dict)
    plain_lists = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in document.items()}
    for path, value in leaves(plain_lists, ()):
        name = path[-1].lower() if path[-1].lower() in _COMPONENT_NAMES else path[-1]
        sections[path[:-1]][name] = Field(path, path[-1], value)
    for section, named in sections.items():
        found = []
        for names, whole in _COMPONENTS.items():
            if named.keys() >= {*names.split()}:
                values = [named.pop(name).value for name in names.split()]
                found.append(Field((*section, whole), whole, values))
        if len(found) == 1 and section and {*words_of(section[-1])} & {*_ROTATION, *_TRANSLATION}:
            found = [replace(found[0], path=section, name=f"{section[-1]} {found[0].name}")]
        yield from (*found, *named.values())
