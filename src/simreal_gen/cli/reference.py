"""Writes the keys that `--help` shows, and docs/config.md, from the typed configs.

Importing the configs loads most of the package and its libraries, which `--help` cannot wait for.
After changing a key, run this in the checkout: python -m simreal_gen.cli.reference
"""

import json
from itertools import groupby
from pathlib import Path

from simreal_gen.cli.describe import Row, describe
from simreal_gen.cli.help import KEYS_FILE, own_plugins
from simreal_gen.core.plugins import import_plugin, installed
from simreal_gen.pipelines.commands import COMMANDS, command_config

PAGE = Path("docs/config.md")
_INTRODUCTION = """\
# Config reference

Every key of every command. `simreal-gen COMMAND --help` shows the same. `config=FILE.yaml` reads
keys from [a file](run.md). A key marked ~ takes a constant or a [distribution](randomization.md).
The sections `belt` and `shelf` are [plugins](extending.md), which are off until a key or a preset
names them.

This page is generated from the typed configs: `python -m simreal_gen.cli.reference`.
"""


def _extends_run(name: str) -> bool:
    return name != "run" and issubclass(command_config(name), command_config("run"))


def rows_by_command() -> dict[str, list[Row]]:
    rows = {}
    for name in COMMANDS:
        model = command_config(name)
        rows[name] = describe(model, getattr(model, "presets", dict)())
        if _extends_run(name):  # Its own keys come first, or those of `run` would bury them.
            rows[name].sort(key=lambda row: ("." in row["key"], row in rows["run"]))
    for name in own_plugins():
        rows["run"] += describe(import_plugin(installed()[name]), {}, f"{name}.")
    return rows


def keys_text(rows: dict[str, list[Row]]) -> str:
    """One key a line, so that a change reads well."""
    commands = (
        f"{json.dumps(name)}: [\n" + ",\n".join(map(json.dumps, own)) + "\n]"
        for name, own in rows.items()
    )
    return "{\n" + ",\n".join(commands) + "\n}\n"


def page_text(rows: dict[str, list[Row]]) -> str:
    lines = [_INTRODUCTION, " · ".join(f"[`{name}`](#{name})" for name in rows)]
    for name, own in rows.items():
        lines.append(f"\n## `{name}`\n\n{COMMANDS[name].summary}")
        if _extends_run(name):
            lines.append("\nIt takes the keys of [`run`](#run), and these.")
            own = [row for row in own if row not in rows["run"]]
        for section, group in groupby(own, lambda row: row["key"].rpartition(".")[0]):
            lines += [f"\n### `{name}`: `{section}`"] if section else []
            lines += ["\n| Key | Default | Meaning |", "|---|---|---|", *map(_table_row, group)]
    return "\n".join(lines) + "\n"


def _table_row(row: Row) -> str:
    default = "required" if row["default"] is None else f"`{row['default']}`"
    # Outside of code, Markdown would take <scene> for a tag.
    pieces = row["notes"].split("`")
    pieces[::2] = [piece.replace("<", "&lt;").replace("*", r"\*") for piece in pieces[::2]]
    cells = f"`{row['key']}`" + " ~" * row["randomized"], default, "`".join(pieces)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def main() -> None:
    if not PAGE.parent.is_dir():
        raise SystemExit("Run this in the root of the checkout.")
    rows = rows_by_command()
    KEYS_FILE.write_text(keys_text(rows), "utf-8")
    PAGE.write_text(page_text(rows), "utf-8")


if __name__ == "__main__":
    main()
