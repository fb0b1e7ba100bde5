"""Help text, made from the table of commands and the keys of their typed configs."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simreal_gen.core.errors import SimrealError
from simreal_gen.pipelines.commands import COMMANDS

if TYPE_CHECKING:
    from simreal_gen.cli.describe import CommandKeys, KeyRow

# Written from the typed configs by `reference`, as importing them all takes seconds.
KEYS_FILE = Path(__file__).with_name("keys.json")

_FILE_HELP = "Keys from a file. Keys on the command line win over it."
_RANGES_HELP = (
    "A key marked ~ takes a constant or, in quotes, 'uniform(1, 2)', 'log_uniform(1, 10)', "
    "'normal(0, 1)' or 'choice(a, b)'. Each may add nominal=X, its value at strength=0."
)
_NAME_COLUMNS = 24


def overview() -> str:
    width = max(map(len, COMMANDS))
    return "\n".join(
        [
            "Labelled synthetic images from CAD files, and the gap to real photos.",
            "\nUsage: simreal-gen COMMAND key=value ...\n",
            *(f"  {name:{width}}  {command.summary}" for name, command in COMMANDS.items()),
            f"\nStart with: simreal-gen run {COMMANDS['run'].example}",
            "A command's keys: simreal-gen COMMAND --help",
        ]
    )


def command_help(name: str, words: Sequence[str] = ()) -> str:
    """Return help on a command's top-level keys, or on the section, key or plugin in `words`."""
    command = COMMANDS[name]
    stored: dict[str, CommandKeys] = json.loads(KEYS_FILE.read_text("utf-8"))
    own = stored[name]
    if topic := next((word for word in words if "=" not in word), None):
        return _topic_help(name, topic, [own, stored["run"]] if command.takes_run_keys else [own])
    lines = [command.summary, f"\nUsage: simreal-gen {name} {command.example} [key=value ...]\n"]
    lines += _key_lines([row for row in own["rows"] if "." not in row["key"]])
    lines += _table([("config=FILE.yaml", _FILE_HELP)])
    if own["sections"]:
        lines.append(f"\nMore keys: simreal-gen {name} --help SECTION, or --help all")
        lines += _table(own["sections"].items())
    if command.takes_run_keys:
        lines.append("\nIt also takes the keys of run: simreal-gen run --help")
    if name == "run" and (plugins := [p for p in _plugin_names() if p not in own["sections"]]):
        lines += _table([(", ".join(plugins), "Installed plugins, off until a key names them.")])
    return "\n".join(lines)


def _topic_help(name: str, topic: str, sources: "list[CommandKeys]") -> str:
    """Return help on a section, a plugin, one key or `all`. Earlier sources win."""
    rows: dict[str, KeyRow] = {}
    sections: dict[str, str] = {}
    for source in sources:
        rows |= {row["key"]: row for row in source["rows"] if row["key"] not in rows}
        sections |= source["sections"]
    chosen = [
        row for key, row in rows.items() if topic == "all" or f"{key}.".startswith(f"{topic}.")
    ]
    if chosen:
        title = [sections[topic], ""] if topic in sections else []
        return "\n".join([*title, *_key_lines(chosen)])
    if topic in _plugin_names():
        return _plugin_help(topic)
    raise SimrealError(
        f"{name} has no section or key {topic!r}. After --help, give one of: "
        f"{', '.join([*sections, 'all'])}."
    )


def _plugin_names() -> list[str]:
    from simreal_gen.core.config.plugins import installed

    return list(installed())


def _plugin_help(name: str) -> str:
    from simreal_gen.cli.describe import describe, summary_of
    from simreal_gen.core.config.plugins import import_plugin, installed, origin_of

    entries = installed()[name]
    plugin = import_plugin(entries)
    title = f"{summary_of(plugin)} From {origin_of(entries[0])}."
    return "\n".join([title, "", *_key_lines(describe(plugin, {}, f"{name}."))])


def _key_lines(rows: "list[KeyRow]") -> list[str]:
    lines = _table((_with_default(row), row["notes"]) for row in rows)
    if any(row["randomized"] for row in rows):
        lines += ["", textwrap.fill(_RANGES_HELP, _width())]
    return lines


def _with_default(row: "KeyRow") -> str:
    default = " (required)" if row["default"] is None else row["default"]
    return f"{row['key']}={default}" + " ~" * row["randomized"]


def _table(entries: Iterable[tuple[str, str]]) -> list[str]:
    """Format two columns. A name that is too long for the first gets a line of its own."""
    lines, indent = [], " " * _NAME_COLUMNS
    for name, text in entries:
        start = f"  {name}  ".ljust(_NAME_COLUMNS)
        if len(start) > _NAME_COLUMNS or not text:
            lines.append(start.rstrip())
            start = indent
        lines += textwrap.wrap(text, _width(), initial_indent=start, subsequent_indent=indent)
    return lines


def _width() -> int:
    return min(max(shutil.get_terminal_size((100, 24)).columns, 60), 100)
