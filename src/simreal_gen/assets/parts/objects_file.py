"""The objects file: YAML that lists the parts with what is known of each, and the fixtures."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from simreal_gen.assets.meshes.step.syntax import STEP_SUFFIXES
from simreal_gen.assets.parts.class_ids import bop_number
from simreal_gen.assets.parts.entries import (
    MAX_FIXTURES,
    BaseEntry,
    FixtureEntry,
    ObjectEntry,
    SpelledUnit,
)
from simreal_gen.assets.parts.fixtures import FixtureFile
from simreal_gen.assets.parts.folders import find_meshes
from simreal_gen.assets.parts.load import (
    OBJECTS,
    PartFile,
    PartRequest,
    Problems,
    Role,
    find_parts,
    open_parts,
)
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import read_yaml
from simreal_gen.core.storage.walk import follow

log = logging.getLogger(__name__)


FORMAT_VERSION = 1
_EXAMPLE = "objects:\n  - file: bolt.stl\n    unit: mm"
_FIXTURES = Role("fixtures", "unit", (0.02, 5.0))


class ObjectsFile(BaseEntry):
    format_version: int = FORMAT_VERSION
    unit: SpelledUnit = None
    objects: tuple[ObjectEntry, ...] = Field(min_length=1)
    fixtures: tuple[FixtureEntry, ...] = Field((), max_length=MAX_FIXTURES)

    @field_validator("format_version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(f"this simreal-gen reads {FORMAT_VERSION}. Upgrade simreal-gen")
        return version

    @field_validator("objects", "fixtures", mode="before")
    @classmethod
    def _listed(cls, entries: Any) -> Any:
        """Accept a list of entries, a mapping from names, or a bare path."""
        if isinstance(entries, str):
            entries = [entries]
        if isinstance(entries, Mapping):
            if "file" in entries:
                raise ValueError("start each entry with a dash, as in `- file: bolt.stl`")
            named = ((name, _spelled_out(entry)) for name, entry in entries.items())
            return [{"name": n, **e} if isinstance(e, Mapping) else e for n, e in named]
        return [_spelled_out(e) for e in entries] if isinstance(entries, list) else entries or ()


def _spelled_out(entry: Any) -> Any:
    return {"file": entry} if isinstance(entry, str) else entry


def read_objects_file(path: Path) -> ObjectsFile:
    """Read and validate an objects file, without opening its meshes."""
    # As text, or a part called `no` or `007` would become a boolean or a number.
    content = read_yaml(path, as_text=True)
    if not content or isinstance(content, str):
        raise SimrealError(f"{path}: lists no parts. An objects file reads like this:\n{_EXAMPLE}")
    content = {"objects": content} if isinstance(content, list) else content
    try:
        return ObjectsFile.model_validate(content)
    except ValidationError as error:
        problems = error.errors()
        # Where every entry is refused, the list also counts as empty.
        problems = [p for p in problems if p["type"] != "too_short"] or problems
        lines = dict.fromkeys(_explain(path, problem) for problem in problems)
        raise SimrealError("\n".join(list(lines)[:10])) from None


def _explain(path: Path, problem: Any) -> str:
    place = [f"entry {step + 1}" if isinstance(step, int) else step for step in problem["loc"]]
    cause = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    cause = cause.replace("valid tuple", "list").replace("Tuple should have", "expected")
    if problem["type"] == "missing":
        cause = "it is missing"
    elif isinstance(problem["input"], str):
        cause = f"{problem['input'][:60]!r}: {cause}"
    return ": ".join(filter(None, [str(path), ", ".join(place), f"{cause}."]))


def _find(objects_file: Path, name: str) -> Path | None:
    """Find the file or folder that an entry names, from the objects file's own folder."""
    typed = os.path.expanduser(name)
    found = follow(Path("/") if typed.startswith("/") else objects_file.parent, typed)
    return found and Path(os.path.normpath(found))


def _locate(objects_file: Path, name: str, where: str) -> Path:
    """Find an entry's file or folder, or raise an error that starts with `where`."""
    if (found := _find(objects_file, name)) is None:
        raise SimrealError(
            f"{where}: there is no file or folder {name}. Paths start from {objects_file.parent}."
        )
    return found


@dataclass(frozen=True)
class Listed:
    """The parts, ids and fixtures that `objects=` gives."""

    names: list[str]  # sorted, with those of parts that have a problem
    parts: list[PartFile]
    ids: dict[str, int]  # those that are stated
    fixtures: list[FixtureFile]


def open_listed(source: str, unit: str | None, problems: Problems) -> Listed:
    """Open an objects file, a mesh file or a folder of meshes."""
    path = Path(source).expanduser().absolute()
    if not source.lower().endswith((".yaml", ".yml")) or os.path.isdir(source):
        wanted = find_parts(source, OBJECTS)
        return Listed([*wanted], open_parts(wanted, path, OBJECTS, unit, problems), {}, [])
    content = read_objects_file(path)
    if content.unit and unit and content.unit != unit:
        log.warning(f"{path} says `unit: {content.unit}`, so unit={unit} is not used.")
    unit = content.unit or unit
    wanted = _wanted(path, content, problems)
    if wanted and not any(each.entry.weight for each in wanted.values()):
        raise SimrealError(f"{path}: every weight is 0, so no part would appear. Raise one.")
    parts = open_parts(wanted, path, OBJECTS, unit, problems)
    fixtures = open_fixtures(content.fixtures, path, unit, problems)
    return Listed([*wanted], parts, _stated_ids(wanted), fixtures)


def _wanted(path: Path, content: ObjectsFile, problems: Problems) -> dict[str, PartRequest]:
    """Resolve entries to files, by name. A folder's entry skips files that another entry names."""
    single: list[tuple[str, PartRequest]] = []
    in_folders: list[tuple[Path, str, PartRequest]] = []
    for number, entry in enumerate(content.objects, 1):
        where = f"{path}: objects, entry {number}"
        with problems.of(entry.name or entry.file):
            found = _locate(path, entry.file, where)
            if found.is_dir() and (entry.name or entry.id):
                raise SimrealError(f"{where}: {entry.file} is a folder, so leave out name and id.")
            for name, file in find_meshes(str(found), "file").items():
                if found.is_dir():
                    in_folders.append((found, name, PartRequest(file, entry, where)))
                else:
                    single.append((entry.name or name, PartRequest(file, entry, where)))
    fixtures = (_find(path, each.file) for each in content.fixtures if each.file)
    taken: dict[str, list[Path]] = {}
    for file in filter(None, (*(each.path for _, each in single), *fixtures)):
        taken.setdefault(file.stem.casefold(), []).append(file)
    others = [
        (name, each)
        for folder, name, each in in_folders
        if not any(
            _stands_for(f, each.path, folder) for f in taken.get(each.path.stem.casefold(), ())
        )
    ]
    wanted: dict[str, PartRequest] = {}
    for name, each in single + others:
        if name in wanted:
            raise SimrealError(
                f"{each.where}: {each.path} and {wanted[name].path} are both called {name}. "
                "Give one an entry with another `name`."
            )
        wanted[name] = each
    return dict(sorted(wanted.items()))


def _stands_for(file: Path, namesake: Path, folder: Path) -> bool:
    """Return whether two files are one part to `find_meshes`, as STEP/a.step and STL/a.stl."""
    is_step = [path.suffix.lower() in STEP_SUFFIXES for path in (file, namesake)]
    apart = is_step == [True, False] and file.is_relative_to(folder)
    return apart or file.parent == namesake.parent


def _stated_ids(wanted: dict[str, PartRequest]) -> dict[str, int]:
    """Return the stated ids. BOP's files keep their numbers even if entries rename them."""
    ids = {name: each.entry.id for name, each in wanted.items() if each.entry.id}
    numbers = {name: bop_number(each.path.stem) for name, each in wanted.items()}
    distinct = len(set(numbers.values())) == len(numbers)
    if distinct and all(numbers.values()) and any(each.entry.name for each in wanted.values()):
        return {name: number for name, number in numbers.items() if number} | ids
    return ids


def open_fixtures(
    entries: Sequence[FixtureEntry], objects_file: Path | None, unit: str | None, problems: Problems
) -> list[FixtureFile]:
    """Open the fixtures of an objects file, or if it is None those of the `fixtures` key."""
    fixtures = []
    for number, entry in enumerate(entries, 1):
        where = f"{f'{objects_file}: ' if objects_file else ''}fixtures, entry {number}"
        name = entry.name or (Path(entry.file.replace("\\", "/")).stem if entry.file else "box")
        with problems.of(f"fixture {number} ({name})"):
            part = None
            if entry.file:
                path = (
                    _locate(objects_file, entry.file, where) if objects_file else Path(entry.file)
                )
                stated = ObjectEntry(file=entry.file, unit=entry.unit, scale=entry.scale)
                wanted = {name: PartRequest(path, stated, where)}
                (part,) = open_parts(wanted, path, _FIXTURES, unit, Problems())
                part = replace(part, symmetries={})
            # Workers get the prepared mesh, and have no use for the path.
            placed = entry.model_copy(update={"file": None})
            fixtures.append(FixtureFile(name, placed, part, entry.paint(where)))
    return fixtures
