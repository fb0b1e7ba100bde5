"""Add plugins' sections to a config. A plugin is imported only if a key or `backend=` names it."""

import os
from collections.abc import Mapping, Sequence
from functools import reduce
from importlib.metadata import EntryPoint
from pathlib import Path, PurePath
from typing import Any, Generic, TypeVar, cast

from pydantic import Field, create_model

from simreal_gen.assets.store import content_key, file_hash
from simreal_gen.core.config.load import Layer, Setting, Settings, flatten, last_value
from simreal_gen.core.config.plugins import (
    Plugin,
    PluginChoice,
    PluginHost,
    import_plugin,
    installed,
    origin_of,
)
from simreal_gen.core.config.section import accepts, field_at, walk_keys
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.walk import walk_files
from simreal_gen.generators.backend import Backend
from simreal_gen.generators.registry import BUILTINS, DEFAULT_BACKEND

H = TypeVar("H", bound=PluginHost)


class PluginSettings(Settings, Generic[H]):
    """The merged settings of a config, including the sections of the plugins that it names."""

    def __init__(self, host: type[H], layers: Sequence[Layer]) -> None:
        names = {_section(key) for layer in layers for key in layer.keys} - set(host.model_fields)
        backend = str(last_value(layers, "backend") or DEFAULT_BACKEND)
        builtin = backend.lower() in BUILTINS
        self._host: type[H] = host
        self._installed = installed() if names or not builtin else {}
        if not builtin:
            self._require_backend(backend)
            names.add(backend)
        self._classes = {
            name: _load_plugin(host, entries)
            for name, entries in self._installed.items()
            if name in names
        }
        self._unused_backends = {n for n, c in self._classes.items() if issubclass(c, Backend)} - {
            backend
        }
        if idle := sorted(self._unused_backends & set(map(_section, layers[-1].keys))):
            raise SimrealError(f"the keys of {idle[0]} need backend={idle[0]}.")
        fields: dict[str, Any] = {
            name: (section, Field(default_factory=dict, validate_default=True))
            for name, section in self._classes.items()
        }
        model = create_model(host.__name__, __base__=host, **fields) if fields else host
        for layer in layers:
            self._require_known_sections(model, layer)
        super().__init__(model, layers)
        for key, setting in self.items():
            self[key] = setting._replace(value=self._located(key, setting))
        if builtin and "backend" in self:
            self["backend"] = Setting(backend.lower())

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

    def _require_known_sections(self, model: type[PluginHost], layer: Layer) -> None:
        """Reject unknown sections, with a hint that a plugin may not be installed."""
        for key, value in layer.keys.items():
            is_section = "." in str(key) or isinstance(value, Mapping)
            if is_section and _section(key) not in model.model_fields:
                try:
                    flatten(model, Layer({key: value}, layer.origin))
                except SimrealError as error:
                    raise SimrealError(f"{error} {self._how_to_install()}") from None

    def _located(self, key: str, setting: Setting) -> Any:
        """Return a setting's value. A path in a scene file is first looked up beside that file."""
        value, folder = setting.value, setting.layer.folder
        if folder is None or key in ("out", "backend") or not (field := field_at(self.model, key)):
            return value
        if key == "fixtures" and isinstance(value, list):
            return [_beside(folder, entry) for entry in value]
        kinds = (PurePath,) if _section(key) in self._classes else (str, PurePath)
        return _beside(folder, value) if accepts(field.annotation, *kinds) else value

    def validate(self) -> H:
        """Make the config. It holds the plugins as plain data, so any worker can unpickle it."""
        whole = super().validate()
        if not self._classes:
            return whole
        own = {name: getattr(whole, name) for name in self._host.model_fields}
        config: Any = self._host.model_construct(whole.model_fields_set & own.keys(), **own)
        config._choices = tuple(
            _choice(self._installed[name][0], getattr(whole, name))
            for name in self._classes
            if name not in self._unused_backends
        )
        return config


def _beside(folder: str, value: Any) -> Any:
    """Join a path, or a fixture's path, to `folder` if the file exists there."""
    if isinstance(value, dict):
        return {k: _beside(folder, v) if k in ("file", "path") else v for k, v in value.items()}
    joined = os.path.join(folder, str(value))
    return joined if isinstance(value, str) and os.path.exists(joined) else value


def _section(key: object) -> str:
    return str(key).partition(".")[0]


def _load_plugin(model: type[PluginHost], entries: list[EntryPoint]) -> type[Plugin]:
    name = entries[0].name
    if hasattr(model, name) or name.startswith("_") or name in ("attempt", "format_version"):
        raise SimrealError(f"plugin {name} of {origin_of(entries[0])}: that name is taken.")
    return import_plugin(entries)


def _choice(entry: EntryPoint, plugin: Plugin) -> PluginChoice:
    """Describe a plugin's section as plain data, with absolute paths and their files' hashes."""
    keys, values, files = plugin.model_dump(mode="json"), {}, {}
    for key, _ in walk_keys(type(plugin)):
        *sections, last = names = key.split(".")
        path = reduce(lambda outer, name: getattr(outer, name, None), names, cast(Any, plugin))
        holder = reduce(lambda tree, name: tree.get(name) or {}, sections, keys)
        if isinstance(path, PurePath):
            holder[last] = os.path.abspath(path)
            if keys.get("enabled", True):
                files[key] = _content_hash(Path(path))
        values[key] = holder.get(last)
    return PluginChoice(entry.name, origin_of(entry), keys, values, files)


def _content_hash(path: Path) -> str:
    """Hash a file, or the names and contents of all files below a folder."""
    if not path.is_dir():
        return file_hash(os.fspath(path))
    return content_key([(f.relative_to(path).as_posix(), file_hash(f)) for f in walk_files(path)])
