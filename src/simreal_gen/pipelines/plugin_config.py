"""Configs with plugins. A plugin is imported, and on, if a key or `backend=` names it."""

import os
from collections.abc import Mapping, Sequence
from functools import reduce
from importlib.metadata import EntryPoint
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeVar

from pydantic import Field, create_model

from simreal_gen.assets.store import content_key, file_hash
from simreal_gen.core.config import Key, Setting, build_config, flatten, read_config_file
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.keys import accepts, walk_keys
from simreal_gen.core.plugins import (
    Plugin,
    PluginChoice,
    PluginHost,
    import_plugin,
    installed,
    origin_of,
)
from simreal_gen.core.walk import walk_files
from simreal_gen.generators.backend import Backend
from simreal_gen.generators.registry import BUILTINS, DEFAULT_BACKEND

H = TypeVar("H", bound=PluginHost)


class Layer(NamedTuple):
    """Keys from one source."""

    keys: Mapping[str, Any]
    origin: str = ""  # starts an error message
    folder: str | None = None  # where its relative paths are looked for first

    def beside(self, path: Any) -> Any:
        joined = os.path.join(self.folder or "", str(path))
        return joined if isinstance(path, str) and os.path.exists(joined) else path

    def fixture(self, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return self.beside(entry)
        return {k: self.beside(v) if k in ("file", "path") else v for k, v in entry.items()}


def given_layers(keys: Mapping[str, Any]) -> list[Layer]:
    """`config=FILE`, and over it the other keys."""
    path, others = keys.get("config"), {k: v for k, v in keys.items() if k != "config"}
    return ([] if path is None else [Layer(read_config_file(path), f"{path}: ")]) + [Layer(others)]


def last_value(layers: Sequence[Layer], key: str) -> Any:
    return next((layer.keys[key] for layer in reversed(layers) if key in layer.keys), None)


class PluginKeys:
    """A config's keys together with those of the plugins that some layers name."""

    def __init__(self, model: type[PluginHost], layers: Sequence[Layer]) -> None:
        names = {_section(key) for layer in layers for key in layer.keys} - set(model.model_fields)
        backend = str(last_value(layers, "backend") or DEFAULT_BACKEND)
        builtin = backend.lower() in BUILTINS
        self._installed = installed() if names or not builtin else {}
        if not builtin:
            self._require_backend(backend)
            names.add(backend)
        self._classes = {
            name: _usable(model, entries)
            for name, entries in self._installed.items()
            if name in names
        }
        self._idle = {n for n, c in self._classes.items() if issubclass(c, Backend)} - {backend}
        if idle := sorted(self._idle & set(map(_section, layers[-1].keys))):
            raise SimrealError(f"the keys of {idle[0]} need backend={idle[0]}.")
        fields: dict[str, Any] = {
            name: (section, Field(default_factory=dict, validate_default=True))
            for name, section in self._classes.items()
        }
        self._model = create_model(model.__name__, __base__=model, **fields) if fields else model
        self.settings = {k: v for layer in layers for k, v in self._settings(layer).items()}
        if builtin and ("backend",) in self.settings:
            self.settings[("backend",)] = Setting(backend.lower(), "")

    def _require_backend(self, name: str) -> None:
        if name not in self._installed:
            raise SimrealError(
                f"backend={name[:80]}: expected {', '.join(BUILTINS)} or a plugin. "
                f"{self._how_to_install()}"
            )
        if not issubclass(import_plugin(self._installed[name]), Backend):
            raise SimrealError(f"the plugin {name} is no back end. Set {name}.enabled=true.")

    def _how_to_install(self) -> str:
        names = ", ".join(self._installed) or "none"
        return f"A plugin's package must be installed in this Python, whose plugins are: {names}."

    def _settings(self, layer: Layer) -> dict[Key, Setting]:
        for key, value in layer.keys.items():
            is_section = "." in str(key) or isinstance(value, Mapping)
            if is_section and _section(key) not in self._model.model_fields:
                try:
                    flatten(self._model, {key: value}, layer.origin)
                except SimrealError as error:
                    raise SimrealError(f"{error} {self._how_to_install()}") from None
        settings = flatten(self._model, layer.keys, layer.origin)
        for key, field in walk_keys(self._model) if layer.folder else ():
            setting = settings.get(place := tuple(key.split(".")))
            kinds = (PurePath,) if place[0] in self._classes else (str, PurePath)
            if setting and accepts(field.annotation, *kinds) and key not in ("out", "backend"):
                settings[place] = setting._replace(value=layer.beside(setting.value))
            elif setting and key == "fixtures" and isinstance(setting.value, list):
                settings[place] = setting._replace(value=list(map(layer.fixture, setting.value)))
        return settings

    def build(self, model: type[H], changes: Mapping[Key, Setting] | None = None) -> H:
        """A `model` that holds the plugins as plain data, so that any worker can unpickle it."""
        settings = {**self.settings, **(changes or {})}
        config = build_config(
            model, {k: v for k, v in settings.items() if k[0] not in self._classes}
        )
        if self._classes:
            whole = build_config(self._model, settings)
            config._choices = tuple(
                _choice(self._installed[name][0], getattr(whole, name))
                for name in self._classes
                if name not in self._idle
            )
        return config


def _section(key: object) -> str:
    return str(key).partition(".")[0]


def _usable(model: type[PluginHost], entries: list[EntryPoint]) -> type[Plugin]:
    name = entries[0].name
    if hasattr(model, name) or name.startswith("_") or name in ("attempt", "format_version"):
        raise SimrealError(f"plugin {name} of {origin_of(entries[0])}: that name is taken.")
    return import_plugin(entries)


def _choice(entry: EntryPoint, plugin: Plugin) -> PluginChoice:
    """Keys of the type `Path` become absolute, and a file is known by its content."""
    keys, values, files = plugin.model_dump(mode="json"), {}, {}
    for key, _ in walk_keys(type(plugin)):
        *sections, last = names = key.split(".")
        path: Any = plugin
        for name in names:
            path = getattr(path, name, None)
        holder = reduce(lambda tree, name: tree.get(name) or {}, sections, keys)
        if isinstance(path, PurePath):
            holder[last] = os.path.abspath(path)
            if keys.get("enabled", True):
                files[key] = _content_hash(Path(path))
        values[key] = holder.get(last)
    return PluginChoice(entry.name, origin_of(entry), keys, values, files)


def _content_hash(path: Path) -> str:
    """Of a file, or of the names and contents of all files below a folder."""
    if not path.is_dir():
        return file_hash(os.fspath(path))
    return content_key([(f.relative_to(path).as_posix(), file_hash(f)) for f in walk_files(path)])
