"""Turns a typed config into plain rows, for `--help` and the config reference."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from simreal_gen.core.config.distributions import Distribution
from simreal_gen.core.config.load import Layer, flatten
from simreal_gen.core.config.section import accepts, alternatives, section_of, walk_keys


class KeyRow(TypedDict):
    key: str
    default: str | None  # as typed on the command line; None if the key is required
    notes: str
    randomized: bool


class CommandKeys(TypedDict):
    sections: dict[str, str]  # each with its summary
    rows: list[KeyRow]


def describe(
    model: type[BaseModel], presets: Mapping[str, Mapping[str, Any]], prefix: str = ""
) -> list[KeyRow]:
    """Return one row per key, top-level keys first, noting the values that presets give it."""
    changes = {name: flatten(model, Layer(keys)) for name, keys in presets.items()}
    rows = []
    for key, field in sorted(walk_keys(model), key=lambda item: "." in item[0]):
        default = (
            None if field.is_required() else _text(field.get_default(call_default_factory=True))
        )
        notes = [field.description or "", _options(field)]
        changed = {name: _text(keys[key]) for name, keys in changes.items() if key in keys}
        notes += [f"In {name}: {value}." for name, value in changed.items() if value != default]
        randomized = accepts(field.annotation, Distribution)
        text = " ".join(filter(None, notes))
        rows.append(KeyRow(key=prefix + key, default=default, notes=text, randomized=randomized))
    return rows


def summary_of(model: type[BaseModel]) -> str:
    """Return the first line of a class's own docstring."""
    return (model.__doc__ or "").strip().partition("\n")[0]


def section_summaries(model: type[BaseModel]) -> dict[str, str]:
    """Return the summary of each top-level section, by its name."""
    sections = {name: section_of(field.annotation) for name, field in model.model_fields.items()}
    return {name: summary_of(section) for name, section in sections.items() if section}


def _options(field: FieldInfo) -> str:
    kinds = alternatives(field.annotation)
    kinds += [inner for kind in kinds if get_origin(kind) is tuple for inner in get_args(kind)]
    options = [option for kind in kinds if get_origin(kind) is Literal for option in get_args(kind)]
    options += [option for item in field.metadata for option in getattr(item, "options", ()) or ()]
    names = [_text(option) for option in options]
    if all(name in ("true", "false") or name in (field.description or "") for name in names):
        return ""
    return f"Values: {', '.join(names)}."


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
