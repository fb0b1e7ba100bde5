"""Reads colours and visibility from a STEP file's styled items and layers (ISO 10303-46)."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from simreal_gen.assets.meshes.step.syntax import Entities
from simreal_gen.core.arrays import Rgb

_IN_CONTEXT = "CONTEXT_DEPENDENT_OVER_RIDING_STYLED_ITEM"
_STYLED = ("STYLED_ITEM", "OVER_RIDING_STYLED_ITEM", _IN_CONTEXT)
_PRESENTATION = "MECHANICAL_DESIGN_GEOMETRIC_PRESENTATION_REPRESENTATION"
_STRUCTURE = "SHAPE_REPRESENTATION|REPRESENTATION_RELATIONSHIP|MAPPED_ITEM|OCCURRENCE"
_NAMED_COLORS = {"black": (0, 0, 0), "red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1)}
_NAMED_COLORS |= {"yellow": (1, 1, 0), "magenta": (1, 0, 1), "cyan": (0, 1, 1), "white": (1, 1, 1)}


@dataclass(frozen=True)
class Style:
    """An item's colour and visibility. It applies on paths that pass all entities in `context`."""

    hidden: bool = False
    color: Rgb | None = None  # sRGB
    context: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Appearance:
    """The outcome of all styles on the way from the file's root to an item."""

    hidden: bool = False
    color: Rgb | None = None
    rank: tuple[bool, int] = (False, 0)  # a face's colour wins, then one occurrence's

    def under(
        self, styles: Iterable[Style], path: frozenset[int], on_face: bool = False
    ) -> "Appearance":
        """Return this appearance with a child item's colour and visibility styles applied."""
        result = self
        for style in (style for style in styles if style.context <= path):
            if style.hidden:
                result = replace(result, hidden=True)
            if style.color and (rank := (on_face, len(style.context))) >= result.rank:
                result = replace(result, color=style.color, rank=rank)
        return result


def read_styles(file: Entities, aliases: dict[int, list[int]]) -> dict[int, tuple[Style, ...]]:
    """Read each item's styles. `aliases` maps representations to their occurrences."""
    views = _saved_views(file)
    shown = {item for each in file.of(_PRESENTATION) for item in file.references(each)}
    of_views = {item for view in views for item in file.references(view)} - shown
    invisible = _invisible(file, views)
    styles: dict[int, list[Style]] = defaultdict(list)
    for number in sorted(file.of(*_STYLED), key=lambda number: file.is_a(number, "OVER_RIDING")):
        _, assignments, item, *rest = file[number]
        for assignment in assignments or [None]:
            usages, *contexts = file[assignment] if assignment else [[]]
            contexts += rest[1] if file.is_a(number, _IN_CONTEXT) else []
            if number in of_views or views.intersection(contexts):
                continue
            steps = [s for c in contexts if file.is_a(c, _STRUCTURE) for s in aliases.get(c, [c])]
            color, transparent = _surface_style(file, usages)
            style = Style(transparent or number in invisible, color, frozenset(steps))
            # A member's style may be put on the axes that place it, for want of another item.
            for target in steps[-1:] if file.is_a(item, "PLACEMENT") else [item]:
                styles[target].append(style)
    for number in invisible:
        steps = aliases.get(number, [number])
        styles[steps[-1]].append(Style(hidden=True, context=frozenset(steps[:-1])))
    return {item: tuple(each) for item, each in styles.items()}


def _saved_views(file: Entities) -> set[int]:
    """Find the saved views, which have cameras. Their styles do not apply to the part."""
    models = file.of("DRAUGHTING_MODEL", "PRESENTATION_VIEW")
    return {m for m in models if any(file.is_a(item, "^CAMERA_") for item in file.references(m))}


def _invisible(file: Entities, views: set[int]) -> set[int]:
    """Find all entities marked invisible, with the content of such layers and presentations."""
    pending: list[int] = []
    for number in file.of("INVISIBILITY", "CONTEXT_DEPENDENT_INVISIBILITY"):
        items, *context = file[number]
        if not views.intersection(context):
            pending += items or []
    found = set[int]()
    while pending:
        if (number := pending.pop()) not in found:
            found.add(number)
            if file.is_a(number, f"LAYER_ASSIGNMENT|{_PRESENTATION}"):
                pending += file.references(number)
    return found


def _surface_style(file: Entities, styles: list[object]) -> tuple[Rgb | None, bool]:
    """Return the outer side's colour, if any, and whether it is wholly transparent."""
    usages = [s for s in styles if isinstance(s, int) and file.is_a(s, "^SURFACE_STYLE_USAGE")]
    outer = [usage for usage in usages if file[usage][0] != ".NEGATIVE."]
    elements = sorted(file.reached(outer or usages))

    def values(kind: str, attribute: int) -> Iterator:
        return (file[number][attribute] for number in elements if file.is_a(number, kind))

    colors = [*values("^FILL_AREA_STYLE_COLOUR", 1), *values("^SURFACE_STYLE_RENDERING", 1)]
    transparent = bool(outer) and any(v >= 1 for v in values("^SURFACE_STYLE_TRANSPARENT", 0))
    return next((_color(file, color) for color in colors if color), None), transparent


def _color(file: Entities, number: int) -> Rgb | None:
    if file.is_a(number, "PRE_DEFINED_COLOUR"):
        return _NAMED_COLORS.get(file[number][0].lower())
    if not file.is_a(number, "^COLOUR_RGB"):
        return None
    red, green, blue = file[number][-3:]
    white = 255 if max(red, green, blue) > 2 else 1
    return red / white, green / white, blue / white
