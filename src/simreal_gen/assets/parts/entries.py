"""What a user may state about a part or a fixture, in an objects file or in `fixtures=`."""

import logging
import math
import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from PIL import ImageColor
from pydantic import BeforeValidator, Field, field_validator, model_serializer, model_validator
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from simreal_gen.assets.collision.solids import sample_surface
from simreal_gen.assets.meshes.units import Unit
from simreal_gen.assets.parts.class_ids import MAX_ID
from simreal_gen.assets.parts.part import Paint
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear
from simreal_gen.core.config.section import Section
from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.mesh import Mesh

MAX_FIXTURES = 200
MAX_TURNS = 360

Vector = tuple[float, float, float]

_KEY_SPELLINGS = {"colour": "color", "path": "file", "symmetry": "symmetries", "up_axis": "up"}
_UNIT_SPELLINGS = {"inch": "in", "inche": "in", "meter": "m", "metre": "m"}
_UNIT_SPELLINGS |= {"millimeter": "mm", "millimetre": "mm", "centimeter": "cm", "centimetre": "cm"}


def _unit(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _UNIT_SPELLINGS.get(value.lower().removesuffix("s"), value.lower())


def _three_numbers(value: Any) -> Any:
    """(3,) finite numbers from a list, or None."""
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if numbers.shape == (3,) and (np.abs(numbers) < 1e9).all() else None


def _direction(value: Any) -> Vector:
    name = value.strip().lower() if isinstance(value, str) else ""
    if name.lstrip("+-") in ("x", "y", "z"):
        value = [(-1 if name[0] == "-" else 1) * (axis == name[-1]) for axis in "xyz"]
    numbers = _three_numbers(value)
    if numbers is None or np.linalg.norm(numbers) < 1e-9:
        raise ValueError("expected an axis such as z or -y, or a direction such as [0, 1, 1]")
    x, y, z = (numbers / np.linalg.norm(numbers)).tolist()
    return x, y, z


def _color(value: Any) -> str:
    """As `#rrggbb`, in sRGB."""
    if value is None:
        raise ValueError('it is empty. A # starts a comment, so use quotes, as in "#c03020"')
    numbers = _three_numbers(value)
    if numbers is not None and numbers.min() >= 0 and numbers.max() <= 255:
        rgb = np.rint(numbers * (255 if numbers.max() <= 1 else 1)).astype(int).tolist()
    else:
        try:
            rgb = list(ImageColor.getrgb("".join(str(value).split())))
        except ValueError:
            rgb = []
    if not rgb or max(rgb) > 255:
        raise ValueError('expected a name such as navy, "#c03020", or [192, 48, 32]')
    return "#{:02x}{:02x}{:02x}".format(*rgb)


def _material(value: Any) -> Any:
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return f"choice({', '.join(value)})"
    return value


def _turns(value: Any) -> Any:
    if str(value).lower() in ("any", "continuous"):
        return None
    if not (str(value).isdecimal() and 2 <= int(value) <= MAX_TURNS):
        raise ValueError(f"expected a whole number from 2 to {MAX_TURNS}, or `any`")
    return value


SpelledUnit = Annotated[Unit | None, BeforeValidator(_unit)]
Direction = Annotated[Vector, BeforeValidator(_direction)]
_Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
_Point = tuple[_Coordinate, _Coordinate, _Coordinate]
_Side = Annotated[float, Field(ge=1e-4, le=20)]


class BaseEntry(Section):
    """Its keys may be in any letter case, and in either spelling."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping):
            raise ValueError(f"expected lines of `key: value`, with {', '.join(cls.model_fields)}")
        spelled = {}
        for typed, value in keys.items():
            key = _KEY_SPELLINGS.get(str(typed).lower(), str(typed).lower())
            if key not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise ValueError(f"unknown key {str(typed)[:40]!r}. The keys are {known}")
            if key in spelled:
                raise ValueError(f"{key} is set twice. Keep one")
            spelled[key] = value
        return spelled


class _ShapeEntry(BaseEntry):
    name: str | None = Field(None, min_length=1, max_length=200)
    unit: SpelledUnit = None
    scale: float = Field(1.0, ge=1e-6, le=1e6)
    material: Annotated[str | None, BeforeValidator(_material)] = None
    color: Annotated[str | None, BeforeValidator(_color)] = None

    @field_validator("name")
    @classmethod
    def _composed(cls, name: str | None) -> str | None:
        if name is not None and (not name.strip() or any(letter < " " for letter in name)):
            raise ValueError("expected one line of text")
        return name and unicodedata.normalize("NFC", name.strip())

    def paint(self, origin: str) -> Paint | None:
        """`origin` starts the message if the material turns out to be unknown."""
        if self.color is None:
            return None if self.material is None else Paint(self.material, None, origin)
        shown = np.array(ImageColor.getrgb(self.color)) / 255
        # No real surface is quite black or quite white.
        red, green, blue = srgb_to_linear(shown).clip(0.005, 0.9).round(6).tolist()
        return Paint(self.material, (red, green, blue), origin)


class Symmetry(BaseEntry):
    """The part looks the same `turns` times in a full turn about the axis; None is always."""

    axis: Direction
    turns: Annotated[int | None, BeforeValidator(_turns)]


class ObjectEntry(_ShapeEntry):
    """A class, or with a folder as `file` one for each mesh in it. Axes are the file's own."""

    file: str = Field(min_length=1)
    id: int | None = Field(None, ge=1, le=MAX_ID)
    weight: float = Field(1.0, ge=0, le=1e9)
    mass_kg: float | None = Field(None, ge=1e-9, le=1e6)
    up: Direction | None = None
    symmetries: tuple[Symmetry, ...] | None = Field(None, max_length=16)
    symmetry_point_mm: _Point | None = None

    @field_validator("weight", mode="before")
    @classmethod
    def _no_mass(cls, weight: Any) -> Any:
        if isinstance(weight, str) and weight.lower().endswith(("g", "lb", "lbs", "oz")):
            raise ValueError("this is how often the class appears. Give a mass as mass_kg: 0.25")
        return weight

    @field_validator("symmetries", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, Mapping) else value


class FixtureEntry(_ShapeEntry):
    """A mesh or a box that stands still, in the world's frame: Z up, the ground at 0."""

    file: str | None = Field(None, min_length=1)
    box_m: tuple[_Side, _Side, _Side] | None = None
    position_m: _Point = (0.0, 0.0, 0.0)  # of the file's origin, or of the box's centre
    rotation_deg: _Point = (0.0, 0.0, 0.0)  # about the world's x, then y, then z

    @model_validator(mode="after")
    def _one_shape(self) -> "FixtureEntry":
        if (self.file is None) == (self.box_m is None):
            raise ValueError("a fixture needs either `file` or `box_m`")
        if self.box_m is not None and (self.unit is not None or self.scale != 1):
            raise ValueError("box_m is in metres, so leave out `unit` and `scale`")
        return self

    @model_serializer(mode="wrap")
    def _without_empty_keys(self, dump: Any) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    def absolute(self) -> "FixtureEntry":
        """With its file found from the working folder, as other keys' files are."""
        path = self.file and os.path.abspath(os.path.expanduser(self.file))
        return self.model_copy(update={"file": path})


# MERGED From the turns that an objects file declares to BOP's symmetries.
log = logging.getLogger(__name__)

Turn = tuple[Array, int | None]  # a unit axis, and how many times a full turn; None is any angle

_TRIED_ANGLE_RAD = 1.0  # for a turn of any angle: it is no whole share of a full turn
# A turn is doubted if this share of the surface lands further from it than this many diameters.
_ASTRAY_SHARE, _ASTRAY_DISTANCE = 0.05, 0.03


def declared_symmetries(
    mesh: Mesh, turns: Sequence[Turn], point_mm: Array | None, where: str
) -> dict[str, Any]:
    """The entries of models_info.json. All axes pass through one point of the model."""
    triangles_mm = mesh.vertices[mesh.faces].astype(np.float64) * 1000
    if point_mm is None:
        # Every true symmetry leaves the centre of the surface where it is.
        sides = triangles_mm[:, 1:] - triangles_mm[:, :1]
        areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
        point_mm = np.average(triangles_mm.mean(axis=1), axis=0, weights=areas).round(3) + 0.0
    matrices = []
    for rotation in _all_products([(a, count) for a, count in turns if count], where)[1:]:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = rotation, point_mm - rotation @ point_mm
        matrices.append((matrix.round(9) + 0.0).ravel().tolist())
    axes = [{"axis": a.tolist(), "offset": point_mm.tolist()} for a, count in turns if not count]
    surface = sample_surface(triangles_mm) - point_mm
    for number in _doubtful(surface, turns):
        log.warning(
            f"{where}: symmetry {number} does not map the mesh onto itself. Check its "
            "axis and turns, and symmetry_point_mm."
        )
    found = {"symmetries_discrete": matrices, "symmetries_continuous": axes}
    return {kind: listed for kind, listed in found.items() if listed}


def _rotation(axis: Array, count: int | None) -> Array:
    angle_rad = 2 * math.pi / count if count else _TRIED_ANGLE_RAD
    return Rotation.from_rotvec(axis * angle_rad).as_matrix()


def _all_products(turns: Sequence[Turn], where: str) -> list[Array]:
    """Every rotation that the turns give together, as BOP lists them. The identity is first."""
    steps, found = [_rotation(*turn) for turn in turns], [np.eye(3)]
    for rotation in found:
        for step in steps:
            product = step @ rotation
            # Two of the finest turns differ by 0.017, and a typed direction may be 0.001 off.
            if np.abs(np.array(found) - product).max(axis=(1, 2)).min() > 0.005:
                found.append(product)
        if len(found) > 2 * MAX_TURNS:
            raise SimrealError(
                f"{where}: no shape but a ball has these symmetries together. Check their axes."
            )
    return found


def _doubtful(surface: Array, turns: Sequence[Turn]) -> list[int]:
    """The turns, counted from 1, that move too much of a surface around the origin off itself."""
    tree, allowed = KDTree(surface), _ASTRAY_DISTANCE * np.linalg.norm(np.ptp(surface, axis=0))
    gaps = (tree.query(surface[:2000] @ _rotation(*turn).T)[0] for turn in turns)
    return [n for n, gap in enumerate(gaps, 1) if np.mean(gap > allowed) > _ASTRAY_SHARE]
