"""Typed configs from layers of keys: presets, a user's file, the command line.

`Settings` merges the layers, later over earlier, and `Settings.validate` makes the config.
"""

import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from simreal_gen.core.config.aliases import has_alias, reveal_paths
from simreal_gen.core.config.distributions import Distribution
from simreal_gen.core.config.migrations import REMOVED_KEYS, migrate
from simreal_gen.core.config.section import (
    accepts,
    alternatives,
    entry_section_of,
    field_at,
    is_table,
    is_text,
    nearest_keys,
    section_of,
)
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import StorePath, is_url, locate
from simreal_gen.core.storage.text import parse_yaml, read_yaml

CONFIG_FORMAT_VERSION = 2

S = TypeVar("S", bound=BaseModel)


class Layer(NamedTuple):
    """Keys from one source. They are dotted or nested, and their values typed or text."""

    keys: Mapping[str, Any]
    origin: str = ""  # starts an error message
    folder: str | None = None  # where its relative paths are looked for first
    is_preset: bool = False


class Setting(NamedTuple):
    """A key's value before validation, and the layer that gave it."""

    value: Any
    layer: Layer = Layer({})
    rank: int = 0  # the layer's place, from the lowest


class Settings(dict[str, Setting]):
    """The winning value of each dotted key that some layers set.

    Sections and tables merge key by key; any other value is replaced whole.
    """

    def __init__(self, model: type[BaseModel], layers: Sequence[Layer]) -> None:
        self.model = model
        for rank, layer in enumerate(layers):
            self.update({k: Setting(v, layer, rank) for k, v in flatten(model, layer).items()})

    def peek(self, key: str) -> Any:
        """Return one key's typed value or default, or None if it is invalid (see `validate`)."""
        field = field_at(self.model, key)
        assert field, key
        if key not in self:
            return field.default
        try:
            return TypeAdapter(field.rebuild_annotation()).validate_python(self[key].value)
        except ValidationError:
            return None

    def validate(self) -> Any:
        """Make the config. An error names the key, and the file that it came from."""
        if unknown := [key for key, setting in self.items() if has_alias(setting.value)]:
            raise SimrealError(
                f"{self[unknown[0]].layer.origin}`local:...` stands for a path on the machine "
                "that wrote it, and this one has no note of that path. Add "
                f"{' '.join(f'{key}=PATH' for key in unknown)}"
            )
        tree: dict[str, Any] = {}
        for key, setting in self.items():
            _insert(self.model, tree, key, setting.value)
        try:
            return self.model.model_validate(tree)
        except ValidationError as error:
            raise SimrealError(_explain(error, self)) from None


def load_config(model: type[S], *keys: Mapping[str, Any]) -> S:
    """Merge mappings of keys, each over the file that its `config` names, and validate them."""
    return Settings(model, [layer for each in keys for layer in given_layers(each)]).validate()


def given_layers(keys: Mapping[str, Any]) -> list[Layer]:
    """Split keys into layers: the file that `config` names, and over it the other keys."""
    path, others = keys.get("config"), {k: v for k, v in keys.items() if k != "config"}
    return ([] if path is None else [Layer(read_config_file(path), f"{path}: ")]) + [Layer(others)]


def last_value(layers: Sequence[Layer], key: str) -> Any:
    return next((layer.keys[key] for layer in reversed(layers) if key in layer.keys), None)


def read_config_file(path: Any) -> dict[str, Any]:
    """Read and migrate the keys of a YAML config, leaving its scalars as text."""
    path = str(path) if isinstance(path, StorePath) else path
    if not isinstance(path, str | os.PathLike) or path == "":
        raise SimrealError("config: expected the path of a YAML file, as in config=my.yaml.")
    file = locate(os.path.expanduser(path))
    keys = read_yaml(file, as_text=True)
    if not isinstance(keys, dict | None):
        raise SimrealError(f"{path}: expected lines of `key: value`, such as `seed: 1`.")
    keys = keys or {}
    version = str(keys.pop("format_version", 1))
    if not version.isdecimal() or len(version) > 9:
        raise SimrealError(f"{path}: format_version must be a whole number. Leave it out.")
    keys = migrate("config", keys, int(version), CONFIG_FORMAT_VERSION, path)
    if "config" in keys:
        raise SimrealError(f"{path}: a config file cannot name another. Copy its keys in.")
    keys = reveal_paths(
        keys, str(file.parent if isinstance(file, StorePath) else os.path.abspath(file.parent))
    )
    return {key: value for key, value in keys.items() if key != "out" or not has_alias(value)}


def flatten(model: type[BaseModel], layer: Layer) -> dict[str, Any]:
    """Return one layer's values by dotted key, and refuse a key that the model lacks."""
    values: dict[str, Any] = {}
    try:
        for key, value in _leaves(model, model, "", layer.keys):
            if key in values:
                raise SimrealError(f"{key} is set twice. Keep one.")
            values[key] = reveal_paths(value)
    except SimrealError as error:
        raise SimrealError(f"{layer.origin}{error}") from None
    return values


def _leaves(
    root: type[BaseModel], model: type[BaseModel], prefix: str, keys: Mapping[Any, Any]
) -> Iterator[tuple[str, Any]]:
    for dotted, value in keys.items():
        name, _, rest = str(dotted).partition(".")
        key = prefix + name
        field = model.model_fields.get(name)
        section = field and section_of(field.annotation)
        if field is None or (rest and not section and not is_table(field.annotation)):
            raise SimrealError(_unknown(root, f"{prefix}{dotted}"))
        value = {rest: value} if rest else _typed(key, field.annotation, value)
        if section and isinstance(value, BaseModel):
            value = {name: getattr(value, name) for name in sorted(value.model_fields_set)}
        if section and isinstance(value, Mapping):
            yield from _leaves(root, section, f"{key}.", value)
        elif section and value is not None:
            names = ", ".join(section.model_fields)
            raise SimrealError(f"{key} is a section. Set one of its keys: {names}.")
        elif (entries := entry_section_of(field.annotation)) and isinstance(value, Mapping):
            yield from _entry_leaves(root, entries, key, value)
        elif is_table(field.annotation) and isinstance(value, Mapping):
            yield from ((f"{key}.{entry}", item) for entry, item in value.items())
        elif value is None and field.annotation is Distribution:
            yield key, field.default  # `null` undoes a preset's range.
        elif not section:
            yield key, value


def _entry_leaves(
    root: type[BaseModel], section: type[BaseModel], table: str, entries: Mapping[Any, Any]
) -> Iterator[tuple[str, Any]]:
    """Flatten a table of named sections. An entry without keys gives an empty mapping."""
    for dotted, keys in entries.items():
        name, _, rest = str(dotted).partition(".")
        key = f"{table}.{name}"
        keys = {rest: keys} if rest else _typed(key, section | None, keys or None)
        if not isinstance(keys, Mapping | None):
            raise SimrealError(f"{key} is a section. Set its keys, or give it {{}}.")
        yield from list(_leaves(root, section, f"{key}.", keys or {})) or [(key, {})]


def _unknown(model: type[BaseModel], key: str) -> str:
    if key in REMOVED_KEYS:
        return f"{key} is no longer a key. {REMOVED_KEYS[key]}"
    if key.endswith(")") and "(" not in key:
        return (
            f"unknown key {key[:100]!r}. Between {{ and }}, a comma ends the value, so put a "
            'distribution in quotes there: {count: "uniform(5, 10)"}.'
        )
    near = nearest_keys(model, key)
    table, *names = key.split(".", 2)
    field = model.model_fields.get(table)
    if field and len(names) == 2 and (entries := entry_section_of(field.annotation)):
        near = [f"{table}.{names[0]}.{each}" for each in nearest_keys(entries, names[1])]
    hint = f"Did you mean {' or '.join(near)}?" if near else "--help lists the keys."
    return f"unknown key {key[:100]!r}. {hint}"


def _typed(key: str, annotation: Any, value: Any) -> Any:
    """Parse text into the list, table, path or literal that a key takes. Pydantic does the rest."""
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
    if value == "null" and (type(None) in alternatives(annotation) or annotation is Distribution):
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


def _insert(model: type[BaseModel] | None, tree: dict[str, Any], key: str, value: Any) -> None:
    name, _, rest = key.partition(".")
    if not rest or model is None:  # The name of a table's entry may have dots.
        tree[key] = value
        return
    field = model.model_fields[name]
    if not isinstance(tree.get(name), dict):
        # A section's default may differ from its class's, and must survive a change of one key.
        default = field.get_default(call_default_factory=True)
        given = default.model_fields_set if isinstance(default, BaseModel) else ()
        tree[name] = {inner: getattr(default, inner) for inner in given}
    if entries := entry_section_of(field.annotation):
        entry, _, rest = rest.partition(".")
        keys = tree[name].setdefault(entry, {})
        if rest:
            _insert(entries, keys, rest, value)
    else:
        _insert(section_of(field.annotation), tree[name], rest, value)


def _explain(error: ValidationError, settings: Settings) -> str:
    lines: dict[str, str] = {}
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        within = (key for key in settings if f"{place}.".startswith(f"{key}."))
        key = max(within, key=len, default=place)
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        cause = cause.replace("Input should be", "expected")
        if problem["type"] == "tuple_type":
            cause = "expected a list, as in [a, b]"
        if problem["type"] == "less_than_equal" and "_m." in f"{place}.":
            cause += ", in metres"
        # In a list of sections, such as lamps, the key alone does not say where.
        inner = problem["loc"][key.count(".") + 1 :]
        if len(inner) > 1 and isinstance(inner[0], int) and isinstance(inner[1], str):
            cause = f"{inner[1]} of entry {inner[0] + 1}: {cause}"
        if key in settings:
            value, layer, _ = settings[key]
            shown = value[:80] if isinstance(value, str) else reprlib.repr(value)
            line = f"{layer.origin}{key}={shown}: {cause}."
        elif problem["type"] == "missing":
            field = settings.model.model_fields.get(key)
            line = f"{key}= is missing. {field.description or '' if field else ''}".strip()
        else:
            line = f"{key}: {cause}." if key else f"{cause}."
        lines.setdefault(key, line)
    return "\n".join(list(lines.values())[:10])
