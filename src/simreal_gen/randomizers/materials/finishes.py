"""The materials that a config can name, each with its range of colour and roughness."""

from dataclasses import dataclass, replace
from functools import cache

from simreal_gen.assets.parts.part import Paint
from simreal_gen.core.arrays import Rgb
from simreal_gen.core.config.distributions import Constant, Distribution, parse_distribution
from simreal_gen.core.config.section import Bounds
from simreal_gen.core.errors import SimrealError


@dataclass(frozen=True)
class Finish:
    """One named material. A draw lies between its two colours and between its two roughnesses."""

    colors: tuple[Rgb, Rgb] | None  # linear; None is any colour
    roughness: tuple[float, float]
    metallic: float = 0.0
    family: str | None = None  # of built-in surfaces
    tile: float = 1.0  # the size of one repeat, in sizes of the object that it covers
    specular: float = 0.5
    wear: float = 1.0  # scales dirt and scratches
    tint: float = 0.4  # scales `materials.tint`: no steel is pink
    ior: tuple[float, float] | None = None  # of a clear material, whose colour is its tint


def _greys(dark: float, pale: float) -> tuple[Rgb, Rgb]:
    return (dark, dark, dark), (pale, pale, pale)


def _metal(colors: tuple[Rgb, Rgb], roughness: tuple[float, float], family: str) -> Finish:
    return Finish(colors, roughness, 1.0, family, 0.7)


def _plastic(colors: tuple[Rgb, Rgb] | None) -> Finish:
    return Finish(colors, (0.3, 0.7), 0.0, "plastic", 0.5)


def _mapped(family: str, roughness: tuple[float, float], tile: float = 1.0) -> Finish:
    return Finish(_greys(0.7, 1.15), roughness, 0.0, family, tile, wear=0.5)


def _clear(tint: Rgb, roughness: tuple[float, float], ior: tuple[float, float]) -> Finish:
    return Finish((tint, (0.99, 0.99, 0.99)), roughness, ior=ior)


OWN = "own"  # the mesh's colours
TEXTURE = "texture"  # one of the user's textures
POSTER = "poster"
PART_COLOR = "part_color"  # for clutter: what one of the scene's parts is made of

FINISHES: dict[str, Finish] = {
    "steel": _metal(((0.42, 0.42, 0.43), (0.7, 0.69, 0.67)), (0.22, 0.52), "brushed"),
    "polished_steel": _metal(_greys(0.58, 0.78), (0.1, 0.24), "plastic"),
    "zinc": _metal(((0.6, 0.64, 0.69), (0.84, 0.86, 0.86)), (0.28, 0.58), "galvanised"),
    "aluminium": _metal(_greys(0.75, 0.98), (0.35, 0.65), "brushed"),
    "brass": _metal(((0.66, 0.48, 0.19), (0.95, 0.8, 0.42)), (0.24, 0.5), "brushed"),
    "copper": _metal(((0.6, 0.28, 0.16), (0.95, 0.6, 0.45)), (0.26, 0.52), "brushed"),
    "black_oxide": _metal(((0.04, 0.042, 0.05), (0.12, 0.12, 0.12)), (0.35, 0.6), "plastic"),
    "cast_iron": Finish(((0.1, 0.095, 0.09), (0.3, 0.3, 0.3)), (0.6, 0.85), 0.7, "plastic", 1.2),
    "black_plastic": _plastic(_greys(0.012, 0.045)),
    "grey_plastic": _plastic(((0.12, 0.125, 0.135), (0.48, 0.48, 0.47))),
    "white_plastic": _plastic(((0.68, 0.66, 0.58), (0.88, 0.89, 0.9))),
    "blue_plastic": _plastic(((0.008, 0.035, 0.2), (0.03, 0.2, 0.62))),
    "red_plastic": _plastic(((0.35, 0.012, 0.012), (0.7, 0.04, 0.03))),
    "green_plastic": _plastic(((0.012, 0.13, 0.05), (0.07, 0.42, 0.1))),
    "yellow_plastic": _plastic(((0.72, 0.46, 0.02), (0.88, 0.72, 0.06))),
    "orange_plastic": _plastic(((0.72, 0.13, 0.015), (0.9, 0.28, 0.03))),
    "colored_plastic": _plastic(None),
    # From borosilicate to greenish soda-lime glass, and from acrylic to polycarbonate.
    "glass": _clear((0.88, 0.96, 0.93), (0.01, 0.08), (1.47, 1.53)),
    "clear_plastic": _clear((0.88, 0.9, 0.93), (0.04, 0.22), (1.49, 1.59)),
    "rubber": Finish(_greys(0.012, 0.04), (0.7, 0.95), 0.0, "plastic", 0.5, 0.35),
    "paint": Finish(None, (0.25, 0.8), 0.0, "plastic", 0.4),
    "wood": _mapped("wood", (0.4, 0.85)),
    "concrete": _mapped("concrete", (0.6, 1.0)),
    "cardboard": replace(_mapped("cardboard", (0.7, 0.95), 1.3), specular=0.3),
    "fabric": replace(_mapped("fabric", (0.9, 1.0), 0.3), specular=0.15),
    "tiles": _mapped("tiles", (0.5, 1.0), 1.3),
    "rusty_metal": _mapped("rusty", (0.6, 0.95)),
    "rubber_mat": Finish(
        ((0.02, 0.02, 0.02), (0.06, 0.16, 0.14)), (0.55, 0.9), 0, "rubber_mat", 0.4
    ),
    "tread_plate": Finish(_greys(0.4, 0.85), (0.45, 0.7), 1.0, "tread_plate", 0.6),
    "packaging": _mapped("packaging", (0.25, 0.75), 1.3),
    "collage": _mapped("collage", (0.4, 0.9), 1.3),
    "dead_leaves": _mapped("dead_leaves", (0.4, 0.9), 1.2),
    POSTER: _mapped("poster", (0.3, 0.9), 1.0),
    # Heavy wear would hide the colours by which such a class is known.
    OWN: Finish(_greys(1.0, 1.0), (0.3, 0.85), specular=0.4, wear=0.5, tint=1.0),
    TEXTURE: Finish(_greys(0.75, 1.2), (0.4, 0.9), wear=0.5, tint=1.0),
}

# The materials that an objects file may give to classes and fixtures.
MATERIAL_NAMES = tuple(name for name in FINISHES if name != TEXTURE)
_SPELLINGS = {"aluminum": "aluminium", "gray": "grey", "colour": "color"}


def usual_spelling(text: str) -> str:
    """Normalise a material's name, so that `Aluminum` and `gray_plastic` are accepted too."""
    text = text.lower()
    for other, ours in _SPELLINGS.items():
        text = text.replace(other, ours)
    return text


def material_of(paint: Paint) -> Distribution:
    """Return the materials that a paint names, or plastic if it has only a colour."""
    if paint.material is None:
        return Constant("colored_plastic")
    try:
        return _parsed(paint.material)
    except ValueError as error:
        raise SimrealError(f"{paint.origin}, material: {error}.") from None


@cache
def _parsed(text: str) -> Distribution:
    text = usual_spelling(text).strip()
    choices = parse_distribution(text if "(" in text else text.replace(" ", "_"))
    Bounds(options=MATERIAL_NAMES).check(choices)
    return choices
