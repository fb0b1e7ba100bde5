"""Help text, made from the table of commands and the keys of their typed configs."""

import json
import shutil
import textwrap
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from simreal_gen.pipelines.commands import COMMANDS, command_config

if TYPE_CHECKING:
    from simreal_gen.cli.describe import Row

# Written from the typed configs by `reference`, as importing them all takes seconds.
KEYS_FILE = Path(__file__).with_name("keys.json")

_FILE_HELP = (
    "Keys from a file. Those on the command line win, and a repeated key takes its last value."
)
_RANGES_HELP = """
A randomized key takes a constant or, in quotes, 'uniform(1, 2)', 'log_uniform(1, 10)',
'normal(0, 1)' or 'choice(a, b)'. Each may add nominal=X, its value at strength=0."""
_PLUGINS_HELP = """
Installed plugins: {}. One is off until a key, a preset or backend= names it.
A plugin's keys: simreal-gen run --help NAME"""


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
    """With a plugin's name among the words, `run` shows that plugin's keys."""
    command = COMMANDS[name]
    plugins = _plugin_packages() if name == "run" else {}
    if plugin := next((word for word in words if word in plugins), None):
        return _plugin_help(plugin)
    lines = [command.summary, f"\nUsage: simreal-gen {name} {command.example} [key=value ...]\n"]
    lines += ["  config=FILE.yaml", _paragraph(_FILE_HELP), *_key_lines(_rows(name))]
    if plugins:
        lines.append(_PLUGINS_HELP.format(", ".join(plugins)))
    return "\n".join(lines)


def own_plugins() -> list[str]:
    return [name for name, package in _plugin_packages().items() if package == "simreal-gen"]


def _plugin_packages() -> dict[str, str]:
    from simreal_gen.core.plugins import installed, origin_of

    return {name: origin_of(entries[0]).split()[0] for name, entries in installed().items()}


def _rows(name: str) -> "list[Row]":
    stored = json.loads(KEYS_FILE.read_text("utf-8")) if KEYS_FILE.exists() else {}
    if name in stored:
        return stored[name]
    from simreal_gen.cli.describe import describe

    return describe(command_config(name), {})


def _plugin_help(name: str) -> str:
    from simreal_gen.cli.describe import describe, summary_of
    from simreal_gen.core.plugins import import_plugin, installed, origin_of

    entries = installed()[name]
    plugin = import_plugin(entries)
    title = f"{summary_of(plugin)} From {origin_of(entries[0])}."
    return "\n".join([title, *_key_lines(describe(plugin, {}, f"{name}."))])


def _key_lines(rows: "list[Row]") -> list[str]:
    lines = []
    for section, group in groupby(rows, lambda row: row["key"].rpartition(".")[0]):
        lines.append(section and f"\n{section}")
        for row in group:
            default = "  (required)" if row["default"] is None else row["default"]
            lines += [f"  {row['key']}={default}", _paragraph(row["notes"])]
    if any(row["randomized"] for row in rows):
        lines.append(_RANGES_HELP)
    return list(filter(None, lines))


def _paragraph(text: str) -> str:
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 40), 100)
    return textwrap.fill(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
