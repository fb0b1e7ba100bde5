"""Typed configs from layers of keys: presets, a user's file, the command line."""

import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from simreal_gen.core.aliases import has_alias, reveal_paths
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.keys import accepts, alternatives, is_table, is_text, nearest_keys, section_of
from simreal_gen.core.storage import StorePath, is_url, locate
from simreal_gen.core.text import parse_yaml, read_yaml

CONFIG_FORMAT_VERSION = 1

S = TypeVar("S", bound=BaseModel)
Key = tuple[str, ...]


class Setting(NamedTuple):
    """A value, and the start of an error message that says which file gave it."""

    value: Any
    origin: str


def load_config(model: type[S], *layers: Mapping[str, Any]) -> S:
    """Merge layers, later over earlier, and validate them.

    Keys are dotted or nested, and values typed or text. A layer's `config` names a YAML file
    that goes under its other keys. Sections merge key by key; any other value is replaced whole.
    """
    return build_config(model, merge_layers(model, *layers))


def build_config(model: type[S], settings: dict[Key, Setting]) -> S:
    """Validate merged layers."""
    if unknown := {".".join(key): one for key, one in settings.items() if has_alias(one.value)}:
        raise SimrealError(
            f"{next(iter(unknown.values())).origin}`local:...` stands for a path on the machine "
            "that wrote it, and this one has no note of that path. Add "
            f"{' '.join(f'{key}=PATH' for key in unknown)}"
        )
    tree: dict[str, Any] = {}
    for key, setting in settings.items():
        _insert(model, tree, key, setting.value)
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise SimrealError(_explain(model, error, settings)) from None


def merge_layers(model: type[BaseModel], *layers: Mapping[str, Any]) -> dict[Key, Setting]:
    """The winning value of each key that the layers set, before validation."""
    settings: dict[Key, Setting] = {}
    for layer in layers:
        keys = dict(layer)
        if (path := keys.pop("config", None)) is not None:
            settings.update(flatten(model, read_config_file(path), f"{path}: "))
        settings.update(flatten(model, keys, ""))
    return settings


def read_config_file(path: Any) -> dict[str, Any]:
    """The keys of a YAML config, with its scalars still text."""
    path = str(path) if isinstance(path, StorePath) else path
    if not isinstance(path, str | os.PathLike) or path == "":
        raise SimrealError("config: expected the path of a YAML file, as in config=my.yaml.")
    file = locate(os.path.expanduser(path))
    keys = read_yaml(file, as_text=True)
    if not isinstance(keys, dict | None):
        raise SimrealError(f"{path}: expected lines of `key: value`, such as `seed: 1`.")
    keys = keys or {}
    if (version := str(keys.pop("format_version", CONFIG_FORMAT_VERSION))) != "1":
        raise SimrealError(
            f"{path} has format_version {version}, and this simreal-gen reads "
            f"{CONFIG_FORMAT_VERSION}. Upgrade simreal-gen."
        )
    if "config" in keys:
        raise SimrealError(f"{path}: a config file cannot name another. Copy its keys in.")
    keys = reveal_paths(
        keys, str(file.parent if isinstance(file, StorePath) else os.path.abspath(file.parent))
    )
    return {key: value for key, value in keys.items() if key != "out" or not has_alias(value)}


def flatten(model: type[BaseModel], keys: Mapping[Any, Any], origin: str) -> dict[Key, Setting]:
    """One layer's keys. `origin` starts each error message."""
    settings: dict[Key, Setting] = {}
    try:
        for key, value in _leaves(model, model, (), keys):
            if key in settings:
                raise SimrealError(f"{'.'.join(key)} is set twice. Keep one.")
            settings[key] = Setting(reveal_paths(value), origin)
    except SimrealError as error:
        raise SimrealError(f"{origin}{error}") from None
    return settings


def _leaves(
    root: type[BaseModel], model: type[BaseModel], prefix: Key, keys: Mapping[Any, Any]
) -> Iterator[tuple[Key, Any]]:
    for dotted, value in keys.items():
        name, _, rest = str(dotted).partition(".")
        key = (*prefix, name)
        field = model.model_fields.get(name)
        section = field and section_of(field.annotation)
        if field is None or (rest and not section and not is_table(field.annotation)):
            raise SimrealError(_unknown(root, ".".join((*prefix, str(dotted)))))
        value = {rest: value} if rest else _typed(".".join(key), field.annotation, value)
        if section and isinstance(value, BaseModel):
            value = {name: getattr(value, name) for name in sorted(value.model_fields_set)}
        if section and isinstance(value, Mapping):
            yield from _leaves(root, section, key, value)
        elif section and value is not None:
            names = ", ".join(section.model_fields)
            raise SimrealError(f"{'.'.join(key)} is a section. Set one of its keys: {names}.")
        elif is_table(field.annotation) and isinstance(value, Mapping):
            yield from (((*key, str(entry)), item) for entry, item in value.items())
        elif not section:
            yield key, value


def _unknown(model: type[BaseModel], key: str) -> str:
    near = nearest_keys(model, key)
    hint = f"Did you mean {' or '.join(near)}?" if near else "--help lists the keys."
    return f"unknown key {key[:100]!r}. {hint}"


def _typed(key: str, annotation: Any, value: Any) -> Any:
    """Read text as far as the key's type asks for. Pydantic converts numbers and booleans."""
    if is_url(value) and is_text(annotation):
        value = str(locate(value))  # Credentials in it are refused before anything shows them.
    if isinstance(value, os.PathLike) and is_text(annotation):
        value = os.fspath(value)
    if type(value) is int and is_text(annotation) and not accepts(annotation, int, float):
        return str(value)
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise SimrealError(f"{key} has an empty value. Give it one, or leave the key out.")
    if value == "null" and type(None) in alternatives(annotation):
        return None
    is_list = any(
        accepts(kind, Sequence, Set) and not is_text(kind) for kind in alternatives(annotation)
    )
    bracketed = value.strip()[0] + value.strip()[-1] in ("[]", "{}")
    if is_text(annotation):
        structured = bracketed and (is_list or is_table(annotation)) and not os.path.exists(value)
        if not structured:
            return os.path.expanduser(value) if value.startswith("~") else value
    if bracketed:
        return parse_yaml(value, key, as_text=True)
    if is_list and len(set(alternatives(annotation)) - {type(None)}) == 1:
        return parse_yaml(f"[{value}]", key, as_text=True)
    options = (o for k in alternatives(annotation) if get_origin(k) is Literal for o in get_args(k))
    return next((option for option in options if str(option).lower() == value.lower()), value)


def _insert(model: type[BaseModel] | None, tree: dict[str, Any], key: Key, value: Any) -> None:
    name = key[0]
    if len(key) == 1 or model is None:
        tree[name] = value
        return
    field = model.model_fields[name]
    if not isinstance(tree.get(name), dict):
        # A section's default may differ from its class's, and must survive a change of one key.
        default = field.get_default(call_default_factory=True)
        given = default.model_fields_set if isinstance(default, BaseModel) else ()
        tree[name] = {inner: getattr(default, inner) for inner in given}
    _insert(section_of(field.annotation), tree[name], key[1:], value)


def _explain(model: type[BaseModel], error: ValidationError, settings: dict[Key, Setting]) -> str:
    lines: dict[Key, str] = {}
    for problem in error.errors():
        place = tuple(map(str, problem["loc"]))
        key = next((key for key in settings if place[: len(key)] == key), place)
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        cause = cause.replace("Input should be", "expected")
        name = ".".join(key)
        if key in settings:
            value, origin = settings[key]
            shown = value[:80] if isinstance(value, str) else reprlib.repr(value)
            line = f"{origin}{name}={shown}: {cause}."
        elif problem["type"] == "missing":
            field = model.model_fields.get(name)
            line = f"{name}= is missing. {field.description or '' if field else ''}".strip()
        else:
            line = f"{name}: {cause}." if name else f"{cause}."
        lines.setdefault(key, line)
    return "\n".join(list(lines.values())[:10])
