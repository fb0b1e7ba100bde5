"""Finds each body of a STEP file and where it is placed. Transforms are (4, 4), in metres."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from simreal_gen.assets.meshes.checks import check_assembly
from simreal_gen.assets.meshes.step.members import files_of_owners, is_step, named_files
from simreal_gen.assets.meshes.step.styles import Appearance, read_styles
from simreal_gen.assets.meshes.step.syntax import Entities
from simreal_gen.core.arrays import Array

UNSTATED_UNIT_M = 1e-3  # what OpenCASCADE takes numbers without a unit for
_PREFIXES = {None: 1, ".KILO.": 1e3, ".HECTO.": 100, ".DECA.": 10, ".DECI.": 0.1, ".CENTI.": 0.01}
_PREFIXES |= {".MILLI.": 1e-3, ".MICRO.": 1e-6, ".NANO.": 1e-9}


_DEFINITIONS = ("PRODUCT_DEFINITION", "PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS")
_SETS = "^GEOMETRIC_SET|^TESSELLATED_GEOMETRIC_SET|^COMPOUND_REPRESENTATION_ITEM"
# All that has an area and an end. Points, axes, curves and endless surfaces are no bodies.
_BODIES = (
    r"BREP|SOLID|SHELL$|_SURFACE_MODEL|(^|_)FACE(_SURFACE|_SET)?$|TRIANGULATED|^BOOLEAN_RESULT"
    r"|^(BLOCK|SPHERE|TORUS|RIGHT_\w+)$|(B_SPLINE|BEZIER|UNIFORM|BOUNDED|TRIMMED|COMPOSITE)_SURFACE"
)


@dataclass(frozen=True)
class Visit:
    """The pose, style and path that the walk has gathered from the root down to an entity."""

    root_from_here: Array = field(default_factory=lambda: np.eye(4))
    appearance: Appearance = field(default_factory=Appearance)
    path: frozenset[int] = frozenset()  # the entities passed in this file
    depth: int = 0


@dataclass(frozen=True)
class StepBody:
    """A solid, a surface or a mesh, which may be placed many times."""

    assembly: "Assembly"
    item: int
    context: int  # which holds its units


class Assembly:
    """One file's structure. `walk` gives its bodies, and the names of members in other files."""

    def __init__(self, path: Path, file: Entities) -> None:
        self.path, self.file = path, file
        self.units = _stated_units(file)
        self._shapes: dict[int, list[int]] = defaultdict(list)  # of products and occurrences
        for number in file.of("SHAPE_DEFINITION_REPRESENTATION"):
            definition, shape = file[number]
            file.require(definition)
            if shape and file.is_a(definition, "^PRODUCT_DEFINITION_SHAPE|^PROPERTY_DEFINITION"):
                file.require(owner := file[definition][2])
                self._shapes[owner].append(shape)
        self._products = [*file.of(*_DEFINITIONS)]
        self._owner = {s: p for p in self._products for s in self._shapes.get(p, ())}
        self._placings: dict[int, list[int]] = defaultdict(list)
        for number in file.of("CONTEXT_DEPENDENT_SHAPE_REPRESENTATION"):
            self._placings[file[file[number][1]][2]].append(number)
        self._uses: dict[int, list[int]] = defaultdict(list)
        for use in sorted({*file.of("NEXT_ASSEMBLY_USAGE_OCCURRENCE"), *self._placings}):
            self._uses[file[use][3]].append(use)
        check_assembly(path, [(w, file[u][4]) for w, uses in self._uses.items() for u in uses])
        placing = {file[n][0] for each in self._placings.values() for n in each}
        self._links: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for link in sorted({*file.of("SHAPE_REPRESENTATION_RELATIONSHIP")} - placing):
            _, _, first, second, *moved = file[link]
            self._links[second].append((link, first))
            self._links[first] += [] if moved else [(link, second)]
        self._names = named_files(file)
        self._files = files_of_owners(file, self._names) if self._names else {}
        self.styles = read_styles(file, self._aliases())

    def _aliases(self) -> dict[int, list[int]]:
        """Map each occurrence, and its own representations, to its chain of occurrences."""

        def chain(use: int) -> list[int]:
            if self.file.is_a(use, "^SPECIFIED_HIGHER_USAGE"):
                return [*chain(self.file[use][6]), self.file[use][7]]
            return [use]

        uses = self.file.of("NEXT_ASSEMBLY_USAGE_OCCURRENCE", "SPECIFIED_HIGHER_USAGE_OCCURRENCE")
        return {n: self._placed(chain(u)) for u in uses for n in (u, *self._shapes.get(u, ()))}

    def _placed(self, uses: list[int]) -> list[int]:
        """Replace each occurrence with the mapped item that places it, if there is one."""
        return [next(iter(self._mapped_items(use)), use) for use in uses]

    def _mapped_items(self, use: int) -> list[int]:
        shapes = [] if use in self._placings else self._shapes.get(use, [])
        return [i for shape in shapes for i in self._items(shape) if self.file.is_a(i, "^MAPPED")]

    def _items(self, shape: int) -> list[int]:
        return [item for item in self.file[shape][1] or [] if item]

    def unit_m(self, context: int) -> float:
        """Return a context's unit in metres, or the file's common one if it states none."""
        if context in self.units:
            return self.units[context]
        if len({f"{unit:.6e}" for unit in self.units.values()}) > 1:
            raise ValueError(f"it mixes units, and the shapes in context #{context} state none")
        return next(iter(self.units.values()), UNSTATED_UNIT_M)

    def walk(self, visit: Visit) -> Iterator[tuple[StepBody | list[str] | None, Visit]]:
        """Yield each placed body, each member's file names, and None for each node on the way."""
        file = self.file
        inner = {file[use][4] for uses in self._uses.values() for use in uses}
        inner |= {file[number][4] for number in file.of("MAKE_FROM_USAGE_OPTION")}  # raw stock
        inner |= {self._owner.get(shape) for shape in self._mapped}
        roots = [p for p in self._products if p not in inner and not self._is_document(p)]
        for product in roots or self._products[:1]:
            yield from self._product(product, visit)
        if not self._shapes and not self._uses:  # bare geometry
            mapped = {file[number][1] for number in file.of("REPRESENTATION_MAP")}
            shapes = [n for n in file.code if file.is_a(n, "SHAPE_REPRESENTATION$")]
            shapes = [n for n in shapes if n not in mapped and not file.is_a(n, "^CONTEXT_DEP")]
            yield from self._geometry(shapes, visit)

    def _is_document(self, product: int) -> bool:
        stage = self.file[product][3]
        return bool(stage) and "document" in (self.file[stage][0] or "").lower()

    @cached_property
    def _mapped(self) -> set[int]:
        """The representations that products place by mapped items, without those of saved views."""
        file = self.file
        owned = [shape for shapes in self._shapes.values() for shape in shapes]
        owned += [other for links in self._links.values() for _, other in links]
        items = {item for shape in set(owned) for item in self._items(shape)}
        return {file[file[item][1]][1] for item in file.of("MAPPED_ITEM") if item in items}

    def _enter(self, visit: Visit, *numbers: int, move: Array | None = None) -> Visit:
        path, appearance = visit.path.union(numbers), visit.appearance
        for number in numbers:
            appearance = appearance.under(self.styles.get(number, ()), path)
        pose = visit.root_from_here if move is None else visit.root_from_here @ move
        return Visit(pose, appearance, path, visit.depth + (move is not None))

    def _product(self, product: int, visit: Visit) -> Iterator[tuple]:
        visit = self._enter(visit, product)
        shapes = self._shapes.get(product, [])
        yield None, visit
        is_empty = product not in self._uses
        for found in self._geometry(shapes, visit):
            is_empty = is_empty and found[0] is None
            yield found
        if is_empty and (names := self._external(product)):
            yield names, self._enter(visit, *shapes)
        elif is_empty:
            yield from self._geometry(self._shapes_of_aspects[product], visit)
        for use in self._uses.get(product, ()):
            yield from self._member(use, self._enter(visit, *shapes))

    @cached_property
    def _shapes_of_aspects(self) -> dict[int, list[int]]:
        """The representations of each product's SHAPE_ASPECTs, for products with no other geometry.

        Early AP203 files keep bodies there. In a product with other geometry they are datums.
        """
        shapes: dict[int, list[int]] = defaultdict(list)
        for aspect in self.file.of("SHAPE_ASPECT"):
            shapes[self.file[self.file[aspect][2]][2]] += self._shapes.get(aspect, [])
        return shapes

    def _external(self, product: int) -> list[str]:
        version = self.file[product][2]
        owners = [product, *self._shapes.get(product, ()), version, self.file[version][2]]
        if names := [name for owner in owners for name in self._files.get(owner, ())]:
            return names
        assigned = {name for names in self._files.values() for name in names}
        loose = sorted(set(filter(is_step, self._names.values())) - assigned)
        if loose and len(loose) + len(self._products) > 2:
            raise ValueError(f"it names other files, as {loose[0]}, but not which member each is")
        return loose

    def _member(self, use: int, visit: Visit) -> Iterator[tuple]:
        file = self.file
        whole, member = file[use][3:5]
        own = self._shapes.get(member, [])
        for placing in self._placings.get(use, ()):
            link = file[placing][0]
            first, second = file[link][2:4]
            move = self._transform(link)
            # The member should come first, but some programs write the assembly there.
            if self._owner.get(first) == whole or (second in own and first not in own):
                first, move = second, np.linalg.inv(move)
            placed = self._enter(visit, use, placing, link, move=move)
            yield from self._product(member, placed) if own else self._geometry([first], placed)
        if use in self._placings:
            return
        is_placed = False
        for found in self._geometry(self._shapes.get(use, []), self._enter(visit, use)):
            is_placed = True
            yield found
        if not is_placed and self._mapped.isdisjoint(own):
            inside = self._product(member, self._enter(visit, use, move=np.eye(4)))
            for what, where in inside:
                if what and not where.appearance.hidden:
                    raise ValueError(f"it does not say where the member #{use} is placed")
                yield None, where

    def _linked(self, shapes: list[int], visit: Visit) -> Iterator[tuple[int, Visit]]:
        """Yield these representations, and those that relationships add to the same shape."""
        pending, seen = [(shape, visit) for shape in reversed(shapes)], set(shapes)
        while pending:
            shape, visit = pending.pop()
            name = self.file[shape][0] or ""
            if self.file.is_a(shape, "CONSTRUCTIVE_GEO") or re.match("(?i)supplemental geo", name):
                continue
            yield shape, (visit := self._enter(visit, shape))
            for link, other in self._links.get(shape, ()):
                is_moved = len(self.file[link]) > 4
                if other not in seen or (is_moved and link not in visit.path):
                    seen.add(other)
                    move = self._transform(link) if is_moved else None
                    if is_moved or other not in self._owner:
                        pending.append((other, self._enter(visit, link, move=move)))

    def _geometry(self, shapes: list[int], visit: Visit) -> Iterator[tuple]:
        for shape, inside in self._linked(shapes, visit):
            if inside.depth > visit.depth:
                yield None, inside
            for item in self._items(shape):
                yield from self._item(item, self.file[shape][2], inside)

    def _item(self, item: int, context: int, visit: Visit) -> Iterator[tuple]:
        file = self.file
        file.require(item)
        if file.is_a(item, "^MAPPED_ITEM"):
            _, source, target = file[item][:3]
            origin, shape = file[source]
            move = self._between(origin, file[shape][2], target, context)
            yield None, (placed := self._enter(visit, item, source, move=move))
            owner = self._owner.get(shape)
            yield from self._product(owner, placed) if owner else self._geometry([shape], placed)
        elif file.is_a(item, _SETS):
            yield None, (inside := self._enter(visit, item))
            for element in file.references(item):
                yield from self._item(element, context, inside)
        elif file.is_a(item, _BODIES) and not file.is_a(item, "WIRE"):
            yield StepBody(self, item, context), self._enter(visit, item)

    def _transform(self, link: int) -> Array:
        """Return the transform from a relationship's first representation to its second."""
        file = self.file
        _, _, first, second, *operator = file[link]
        if not operator:
            return np.eye(4)
        if not file.is_a(operator[0], "^ITEM_DEFINED_TRANSFORMATION"):
            return _placement(file, operator[0], self.unit_m(file[second][2]))
        origin, target = file[operator[0]][2:4]
        ours, theirs = self._items(first), self._items(second)
        if origin in theirs and target in ours and not (origin in ours or target in theirs):
            origin, target = target, origin
        return self._between(origin, file[first][2], target, file[second][2])

    def _between(self, origin: int, origin_context: int, target: int, context: int) -> Array:
        """Return the transform that brings one placement onto another, each in its own unit."""
        source = _placement(self.file, origin, self.unit_m(origin_context))
        return _placement(self.file, target, self.unit_m(context)) @ np.linalg.inv(source)


def _stated_units(file: Entities) -> dict[int, float]:
    """Return the length unit in metres of each representation context that has one."""
    return {
        context: _metres(file, unit)
        for context in file.of("GLOBAL_UNIT_ASSIGNED_CONTEXT")
        for unit in file.parts(context)["GLOBAL_UNIT_ASSIGNED_CONTEXT"][-1]
        if file.is_a(unit, "^LENGTH_UNIT") or ".METRE." in file[unit]
    }


def _metres(file: Entities, unit: int) -> float:
    parts = file.parts(unit)
    if "SI_UNIT" in parts and parts["SI_UNIT"][-2] in _PREFIXES:
        return _PREFIXES[parts["SI_UNIT"][-2]]
    if "CONVERSION_BASED_UNIT" not in parts:
        raise ValueError(f"its length unit #{unit} is not defined in metres")
    value, base = file[parts["CONVERSION_BASED_UNIT"][-1]][:2]
    return value * _metres(file, base)


def _placement(file: Entities, item: int, unit_m: float) -> Array:
    """Return the parent-from-local transform of an axis placement or transformation operator."""
    scale, y_hint = 1.0, None
    if file.is_a(item, "^CARTESIAN_TRANSFORMATION_OPERATOR_3D"):
        x_hint, y_hint, origin, scale, z_hint = file[item][-5:]
    elif file.is_a(item, "^AXIS2_PLACEMENT_3D"):
        origin, z_hint, x_hint = file[item][-3:]
    else:
        raise ValueError(f"#{item} places a member, and is no placement in three dimensions")
    z = _axis(file, z_hint, [(0, 0, 1)], np.eye(3))
    x = _axis(file, x_hint, [(1, 0, 0), (0, 1, 0)], np.eye(3) - np.outer(z, z))
    y = np.cross(z, x)
    if y_hint is not None and y @ file[y_hint][1] < 0:
        y = -y  # only an operator can mirror
    transform = np.eye(4)
    transform[:3, :3] = np.column_stack([x, y, z]) * (scale or 1)
    transform[:3, 3] = np.array(file[origin][1]) * unit_m
    return transform


def _axis(file: Entities, hint: int | None, defaults: list[tuple], projection: Array) -> Array:
    """Return the stated direction, or else a default, projected and normalised."""
    stated = [] if hint is None else [file[hint][1]]
    axes = (projection @ direction for direction in [*stated, *defaults])
    return next(axis / length for axis in axes if (length := np.linalg.norm(axis)) > 1e-9)
