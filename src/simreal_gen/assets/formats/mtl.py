"""The materials of an OBJ file."""

import re
from dataclasses import dataclass

import numpy as np

from simreal_gen.assets.formats.numbers import unit_range
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import srgb_to_linear

_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
# One of the options before a map's name, as in `map_Kd -s 2 2 -clamp on wood grain.png`.
_OPTION = re.compile(rf"-(?:([ost]|mm)((?:\s+{_NUMBER}){{1,3}})|([a-z]+)\s+(\S+))\s+")


@dataclass(frozen=True)
class MtlMap:
    name: str  # a key of `Companions.files`
    scale: tuple[float, ...] = (1, 1)
    offset: tuple[float, ...] = (0, 0)
    base_and_gain: tuple[float, ...] = (0, 1)
    clamp: bool = False


@dataclass
class MtlMaterial:
    color: Array | None = None  # (3,), linear
    map_tint: Array | None = None  # (3,), linear: what the map is multiplied by
    map: MtlMap | None = None
    opacity_map: MtlMap | None = None
    opacity: float = 1.0


def join_lines(text: str) -> str:
    """Join each line that ends in a backslash to the next, unless it is a comment."""
    if "\\" not in text:
        return text
    return re.sub(r"\\[ \t]*\n", " ", re.sub(r"(?m)^[ \t]*#.*", "#", text))


def parse_mtl(text: str) -> dict[str, MtlMaterial]:
    """Parse each material, by its name."""
    statements: dict[str, dict[str, str]] = {}
    its: dict[str, str] = {}
    for line in join_lines(text).split("\n"):
        word, rest = [*line.strip().split(None, 1), "", ""][:2]
        if word.lower() == "newmtl":
            its = statements[" ".join(rest.split())] = {}
        else:
            its[word.lower()] = rest
    author = re.search(r"(?im)^#.*\b(blender|sketchup)", text[:500])
    return {
        name: _material(its, author[1].lower() if author else "")
        for name, its in statements.items()
    }


def _material(statements: dict[str, str], author: str) -> MtlMaterial:
    material = MtlMaterial(
        map=_map(statements.get("map_kd", "")), opacity_map=_map(statements.get("map_d", ""))
    )
    # A spectral or XYZ colour is none.
    if (values := _numbers(statements.get("kd", ""))) and statements["kd"][0] not in "sx":
        color = unit_range(np.array(values[:3] if len(values) >= 3 else values[:1] * 3))
        material.color = color if author == "blender" else srgb_to_linear(color)
        # Beside a map, exporters fill in some grey, and these two a stand-in for the map.
        if np.ptp(color) and not author:
            material.map_tint = material.color
    if values := _numbers(statements.get("d", "")):
        material.opacity = float(values[0] > 0)
    elif values := _numbers(statements.get("tr", "")):
        material.opacity = 1 - values[0]
    return material


def _map(text: str) -> MtlMap | None:
    options, at = {}, 0
    while option := _OPTION.match(text, at):
        options[option[1] or option[3]], at = option[2] or option[4], option.end()

    def pair(name: str, *defaults: float) -> tuple[float, ...]:
        values = _numbers(options.get(name, ""))
        return (*values, *defaults[len(values) :])[:2]

    name = re.sub(r"(\.\w+)\s+#.*", r"\1", text[at:])
    clamp = options.get("clamp") == "on"
    return MtlMap(name, pair("s", 1, 1), pair("o", 0, 0), pair("mm", 0, 1), clamp) if name else None


def _numbers(text: str) -> list[float]:
    return [float(word.replace(",", ".")) for word in re.findall(_NUMBER, text.partition("#")[0])]
