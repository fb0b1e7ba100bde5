"""The assets of a run: prepared once on the driver, and loaded lazily by workers."""

import copy
import difflib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import Field, field_validator

from simreal_gen.assets.builtin.catalog import builtin_parts, builtin_shapes
from simreal_gen.assets.parts.class_ids import assign_ids, bop_number, earlier_classes
from simreal_gen.assets.parts.entries import MAX_FIXTURES, FixtureEntry, SpelledUnit
from simreal_gen.assets.parts.fixtures import Fixture, FixtureFile
from simreal_gen.assets.parts.load import PartFile, Problems, open_distractors
from simreal_gen.assets.parts.objects_file import open_fixtures, open_listed
from simreal_gen.assets.parts.part import Part
from simreal_gen.assets.store import content_key
from simreal_gen.assets.textures.library import TextureIndex, TextureLibrary, prepare_textures
from simreal_gen.core.config.section import Section
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.cache import ByteLru

log = logging.getLogger(__name__)

_HELD_BYTES = 192 * 2**20  # for the parts, and again for the distractors


class AssetConfig(Section):
    """The user's asset files. Built-in assets replace those that are not set."""

    objects: str | None = Field(
        None,
        description="The parts to label: a STEP, STL, PLY, OBJ, glTF, 3MF or COLLADA file, a "
        "folder of them, or an objects file in YAML. Default: built-in industrial parts.",
    )
    unit: SpelledUnit = Field(
        None,
        description="The unit of `objects`: mm, cm, m or in. STEP, glTF, 3MF and COLLADA have "
        "their own. Default: guessed if only one unit is plausible.",
    )
    classes: str | None = Field(
        None, description="The manifest.json of an earlier run, whose class ids are kept."
    )
    distractors: str | None = Field(
        None, description="Meshes to use as unlabelled clutter: a file or a folder."
    )
    distractors_unit: SpelledUnit = Field(
        None, description="The unit of `distractors`. Default: guessed from their sizes."
    )
    fixtures: tuple[FixtureEntry, ...] | None = Field(
        None,
        max_length=MAX_FIXTURES,
        description="Unlabelled meshes or boxes at fixed poses, which collide and occlude, as in "
        "[{box_m: [0.02, 0.4, 0.1], position_m: [0.2, 0, 0.05]}].",
    )
    textures: str | None = Field(
        None, description="A folder of PBR texture sets or plain photos, for surfaces."
    )
    cell_textures: str | None = Field(
        None,
        description="More textures: photos of your cell that show no part. `calibrate` sets it.",
    )
    hdris: str | None = Field(None, description="An environment map, or a folder of them.")

    @field_validator("fixtures")
    @classmethod
    def _absolute(cls, entries: tuple[FixtureEntry, ...] | None) -> tuple[FixtureEntry, ...] | None:
        return tuple(entry.absolute() for entry in entries) if entries else None


@dataclass(frozen=True)
class AssetIndex:
    """A list of the prepared assets without their arrays, small enough to send to workers."""

    classes: dict[int, str]  # in the order of the ids
    objects: dict[str, PartFile] | None  # by name; None for the built-in parts
    distractors: tuple[PartFile, ...]
    texture_index: TextureIndex
    hashes: dict[str, str]  # by role and name, so they stay when the files move
    fixtures: tuple[FixtureFile, ...] = ()
    reserved: dict[int, str] = field(default_factory=dict)  # earlier classes that this set lacks
    backgrounds: tuple[str, ...] = ()  # each photo's key in the cache


def prepare_assets(config: AssetConfig) -> AssetIndex:
    """Check every asset and fill the cache."""
    objects, stated_ids = None, None
    fixtures = open_fixtures(config.fixtures or (), None, config.unit, Problems())
    if config.objects is None:
        if config.unit is not None and not fixtures:
            log.warning("unit= is set but objects= is not, so the built-in parts are used.")
        hashes = {
            part.name: content_key(part.mesh.key, part.symmetries) for part in builtin_parts()
        }
    else:
        listed = open_listed(config.objects, config.unit, Problems())
        objects, stated_ids = {part.name: part for part in listed.parts}, listed.ids
        fixtures += listed.fixtures
        warn_of_twins(listed.parts)
        hashes = {name: part.hash for name, part in objects.items()}
    ids = assign_ids(list(hashes), config.classes, stated_ids)
    hashes = {f"objects/{name}": content_key(value, ids[name]) for name, value in hashes.items()}

    distractors = []
    if config.distractors is not None:
        found = open_distractors(config.distractors, config.distractors_unit, config.unit)
        distractors = _without_objects(found, objects or {})
    hashes |= {
        f"distractors/{part.name}": content_key(part.file.key, part.unit) for part in distractors
    }
    hashes |= {f"fixtures/{n}/{each.name}": each.hash for n, each in enumerate(fixtures, 1)}
    hashes["shapes"] = content_key([shape.mesh.key for shape in builtin_shapes()])
    texture_index = prepare_textures(config.textures, config.hdris, config.cell_textures)
    classes = dict(sorted((obj_id, name) for name, obj_id in ids.items()))
    earlier = earlier_classes(config.classes)
    reserved = dict(sorted((obj_id, name) for name, obj_id in earlier.items() if name not in ids))
    hashes |= texture_index.hashes
    return AssetIndex(
        classes, objects, tuple(distractors), texture_index, hashes, tuple(fixtures), reserved
    )


def warn_of_twins(parts: Sequence[PartFile]) -> None:
    """Warn if one part is listed twice, as from a backup folder, and so gets two classes."""
    first_names: dict[object, str] = {}
    twins = []
    for part in parts:
        name, shapes = part.name, filter(None, (part.file.key, bop_number(part.file.path.stem)))
        marks = [(shape, part.traits.paint, part.scale) for shape in shapes]
        if earlier := {first_names.setdefault(mark, name) for mark in marks} - {name}:
            twins.append(f"{min(earlier)} and {name}")
    if twins:
        more = f", as do {len(twins) - 1} more pairs" if len(twins) > 1 else ""
        log.warning(
            f"objects: {twins[0]} seem to be one part but get two classes{more}. "
            "Name a folder that holds each part once."
        )


def _without_objects(distractors: list[PartFile], objects: dict[str, PartFile]) -> list[PartFile]:
    """Drop distractors that are also objects, which would teach a detector to miss them."""
    labelled = {part.file.key for part in objects.values()}
    kept = [part for part in distractors if part.file.key not in labelled]
    if len(kept) < len(distractors):
        log.info(f"distractors: left out {len(distractors) - len(kept)} that are also objects.")
    return kept


class AssetLibrary:
    """A worker's view of the assets. Nothing is read until it is asked for."""

    def __init__(self, index: AssetIndex) -> None:
        self.index = index

    @cached_property
    def parts(self) -> Sequence[Part]:
        """The classes, in the order of their ids."""
        classes, objects = self.index.classes, self.index.objects
        if objects is not None:
            return _cached_parts([(objects[name], obj_id) for obj_id, name in classes.items()])
        named = {part.name: part for part in builtin_parts()}
        return [replace(named[name], obj_id=obj_id) for obj_id, name in classes.items()]

    def part(self, obj_id: int) -> Part:
        return self.parts[list(self.index.classes).index(obj_id)]

    def reweighted(self, weights: Mapping[str, float]) -> "AssetLibrary":
        """Return a copy whose class weights are multiplied by these, given by name or id."""
        if not weights:
            return self
        factors: dict[int, float] = {}
        for name, weight in weights.items():
            obj_id = class_id(name, self.index.classes, "class_weights")
            factors[obj_id] = factors.get(obj_id, 1) * weight

        def reweighted_part(number: int) -> Part:
            part = self.parts[number]
            weight = part.traits.weight * factors.get(part.obj_id, 1)
            return replace(part, traits=replace(part.traits, weight=weight))

        other = copy.copy(self)
        other.parts = _LazyParts(len(self.parts), reweighted_part)
        other.distractors, other.fixtures = self.distractors, self.fixtures
        return other

    @cached_property
    def distractors(self) -> Sequence[Part]:
        """The user's clutter, at true size."""
        return _cached_parts([(file, 0) for file in self.index.distractors])

    @cached_property
    def fixtures(self) -> Sequence[Fixture]:
        return [fixture.load() for fixture in self.index.fixtures]

    @cached_property
    def shapes(self) -> Sequence[Part]:
        """Built-in clutter of diameter 1 m, to be scaled."""
        return builtin_shapes()

    @cached_property
    def textures(self) -> TextureLibrary:
        return TextureLibrary(self.index.texture_index)


def class_id(name: str, classes: Mapping[int, str], key: str) -> int:
    """Look up a class that the user gave by name or id in the config key `key`."""
    ids = {own.casefold(): obj_id for obj_id, own in classes.items()}
    ids = {str(obj_id): obj_id for obj_id in classes} | ids
    ids |= {own: obj_id for obj_id, own in classes.items()}
    if (found := ids.get(name, ids.get(name.casefold()))) is not None:
        return found
    nearest = difflib.get_close_matches(name, list(classes.values()), 5, 0)
    raise SimrealError(
        f"{key}: no class has the name or id {name!r}. The nearest names are: {', '.join(nearest)}."
    )


class _LazyParts(Sequence[Part]):
    """A sequence that gets each part from `load` when it is asked for."""

    def __init__(self, count: int, load: Callable[[int], Part]) -> None:
        self._numbers, self._load = range(count), load

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        picked = self._numbers[index]
        return list(map(self._load, picked)) if isinstance(index, slice) else self._load(picked)


def _cached_parts(files: list[tuple[PartFile, int]]) -> Sequence[Part]:
    """Return the parts of these files and ids, loaded on demand through an LRU cache."""
    cache = ByteLru(_HELD_BYTES, _bytes)

    def load(number: int) -> Part:
        file, obj_id = files[number]
        return cache.get(file.name, lambda: file.load(obj_id))

    return _LazyParts(len(files), load)


def _bytes(part: Part) -> int:
    mesh = part.mesh
    pixels = mesh.texture.pixels if mesh.texture else None
    arrays = (mesh.vertices, mesh.faces, mesh.normals, mesh.colors, mesh.uv, pixels)
    return sum(array.nbytes for array in arrays if array is not None)
