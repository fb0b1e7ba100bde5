"""The keys of a typed config: what each accepts, and which one a mistyped key meant."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, without their `Annotated` wrappers."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def accepts(annotation: Any, *classes: type) -> bool:
    """Whether one of the annotation's alternatives is a subclass of one of these."""
    kinds = (get_origin(kind) or kind for kind in alternatives(annotation))
    return any(isinstance(kind, type) and issubclass(kind, classes) for kind in kinds)


def is_text(annotation: Any) -> bool:
    """Free text, such as a path. A `Literal` is not."""
    return accepts(annotation, str, PurePath)


def is_table(annotation: Any) -> bool:
    """A mapping whose keys the user chooses."""
    return accepts(annotation, Mapping)


def section_of(annotation: Any) -> type[BaseModel] | None:
    """The section that a key opens, if it opens one."""
    kinds = (kind for kind in alternatives(annotation) if get_origin(kind) is None)
    return next((kind for kind in kinds if accepts(kind, BaseModel)), None)


def walk_keys(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key that holds a value, with its declaration."""
    for name, field in model.model_fields.items():
        if section := section_of(field.annotation):
            yield from walk_keys(section, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def field_at(model: type[BaseModel], key: str) -> FieldInfo | None:
    """The declaration of a dotted key. None for an unknown key, or an entry of a table."""
    name, _, rest = key.partition(".")
    field = model.model_fields.get(name)
    if field is None or not rest:
        return field
    section = section_of(field.annotation)
    return field_at(section, rest) if section else None


def nearest_keys(model: type[BaseModel], typed: str) -> list[str]:
    """Up to three keys or sections, from any section, that are close to `typed`."""
    keys = [key for key, _ in walk_keys(model)]
    keys += sorted({key.rpartition(".")[0] for key in keys} - {""})
    typed = typed.lower().replace("-", "_")[:100]
    section, _, name = typed.rpartition(".")

    def closeness(key: str) -> float:
        its_section, _, its_name = key.rpartition(".")
        by_name = _ratio(name, its_name)
        if len(name) > 2 and (name in its_name.split("_") or its_name in name.split("_")):
            by_name = max(by_name, 0.8)
        by_section = _ratio(section, its_section)
        return max(by_name * (0.85 + 0.15 * by_section), _ratio(typed, key) - 0.2)

    ranked = sorted(((closeness(key), key) for key in keys), key=lambda pair: -pair[0])[:3]
    return [key for score, key in ranked if score >= max(0.6, ranked[0][0] - 0.03)]


def _ratio(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()
