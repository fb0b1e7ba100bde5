"""The objects file: YAML that lists the parts with what is known of each, and the fixtures."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from simreal_gen.assets.entries import MAX_FIXTURES, Entry, FixtureEntry, ObjectEntry, SpelledUnit
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import read_yaml
from simreal_gen.core.walk import follow

FORMAT_VERSION = 1
_EXAMPLE = "objects:\n  - file: bolt.stl\n    unit: mm"


class ObjectsFile(Entry):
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
        """A list, or a mapping from names. A bare path is an entry too."""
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


def is_objects_file(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml")) and not os.path.isdir(source)


def read_objects_file(path: Path) -> ObjectsFile:
    """Its content, checked. No mesh is opened."""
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


def find(objects_file: Path, name: str) -> Path | None:
    """The file or folder that an entry names, from the objects file's own folder."""
    typed = os.path.expanduser(name)
    found = follow(Path("/") if typed.startswith("/") else objects_file.parent, typed)
    return found and Path(os.path.normpath(found))


def locate(objects_file: Path, name: str, where: str) -> Path:
    """As `find`, but `where` starts an error if there is none."""
    if (found := find(objects_file, name)) is None:
        raise SimrealError(
            f"{where}: there is no file or folder {name}. Paths start from {objects_file.parent}."
        )
    return found
