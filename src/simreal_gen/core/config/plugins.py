"""Plugins: classes that other packages name in an entry point. Each is its own config section."""

import hashlib
import json
import traceback
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from pydantic import PrivateAttr

from simreal_gen.core.config.section import Factor, Section
from simreal_gen.core.errors import SimrealError

GROUP = "simreal_gen.plugins"


class Plugin(Factor):
    """The base of randomizers, effects and back ends: keys, and a random stream of their own."""


P = TypeVar("P", bound=Plugin)


def installed() -> dict[str, list[EntryPoint]]:
    """Return the plugins' entry points by name, without importing any. Names may collide."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        found.setdefault(entry.name, []).append(entry)
    return found


def origin_of(entry: EntryPoint) -> str:
    """Return the name and version of the package that provides an entry point."""
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def import_plugin(entries: list[EntryPoint]) -> type[Plugin]:
    """Import the plugin class behind one name of `installed`."""
    entry = entries[0]
    if len(entries) > 1:
        packages = " and ".join(sorted(map(origin_of, entries)))
        raise SimrealError(f"{packages} each have a plugin {entry.name}. Uninstall one.")
    start = f"plugin {entry.name} of {origin_of(entry)}"
    try:
        found = entry.load()
    except (Exception, SystemExit) as error:
        raise SimrealError(
            f"{start} cannot be loaded from {entry.value}: {_describe(error)}. "
            "Fix or reinstall that package."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Plugin)) or Plugin in found.__bases__:
        raise SimrealError(
            f"{start}: {entry.value} must be a subclass of Randomizer, Effect or Backend from "
            "simreal_gen.plugins."
        )
    return found


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if "importlib" not in f.filename and f.filename != __file__]
    place = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
    return f"{type(error).__name__}: {str(error).rstrip('.')}{place}"


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__}")
    return value.tolist()


@dataclass(frozen=True)
class Loaded(Generic[P]):
    """A plugin instance with its keys set, and the name that it is installed under."""

    name: str
    plugin: P

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a plugin's method, and name the plugin in any error. A `SceneError` stays one."""
        try:
            result = getattr(self.plugin, method)(*arguments)
        except SimrealError as error:
            error.args = (f"plugin {self.name}: {error}",)
            raise
        except Exception as error:
            raise self.fault(method, f"raised {_describe(error)}") from error
        try:
            json.dumps([getattr(draw, "record", None) for draw in arguments], default=_plain)
        except (TypeError, ValueError) as error:
            raise self.fault(method, f"noted what params.json cannot hold: {error}") from None
        return result

    def fault(self, method: str, problem: str) -> SimrealError:
        return SimrealError(f"plugin {self.name}: {method} {problem}. Fix it, or leave it out.")


@dataclass(frozen=True)
class PluginChoice:
    """A plugin that a config names, as plain data: workers import the class by themselves."""

    name: str
    origin: str
    keys: dict[str, Any]  # as JSON, nested
    values: dict[str, Any]  # the same, by dotted key
    files: dict[str, str]  # the keys that name a file, each with the hash of its content

    @property
    def enabled(self) -> bool:
        return bool(self.keys.get("enabled", True))

    @property
    def deciding_keys(self) -> dict[str, Any]:
        """The dotted keys that must match to resume a set. Files are compared by `hashes`."""
        return {k: v for k, v in self.values.items() if self.enabled and k not in self.files}

    @property
    def hashes(self) -> dict[str, str]:
        """The hashes of the plugin's version and files, for the manifest."""
        hashes = {f"plugins/{self.name}": hashlib.sha256(self.origin.encode()).hexdigest()}
        hashes |= {f"{self.name}.{key}": digest for key, digest in self.files.items()}
        return hashes if self.enabled else {}

    def load(self) -> Loaded[Any]:
        entries = installed().get(self.name)
        if not entries or origin_of(entries[0]) != self.origin:
            here = f"has {origin_of(entries[0])}" if entries else "lacks it"
            raise SimrealError(
                f"plugin {self.name} comes from {self.origin}, and a worker's Python {here}. "
                "Install the same version on every node."
            )
        return Loaded(self.name, import_plugin(entries).model_validate(self.keys))


class PluginHost(Section):
    """A config that may have plugins' sections beside its own keys."""

    _choices: tuple[PluginChoice, ...] = PrivateAttr(())

    @property
    def plugin_choices(self) -> tuple[PluginChoice, ...]:
        """The plugins that the config names, disabled ones included, sorted by name."""
        return self._choices

    def load_plugins(self, kind: type[P]) -> list[Loaded[P]]:
        """Load the enabled plugins of one kind, in the order of their names."""
        loaded = (choice.load() for choice in self._choices if choice.enabled)
        return [each for each in loaded if isinstance(each.plugin, kind)]
