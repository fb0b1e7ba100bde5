"""Writes the keys of `--help`, the type stub and docs/config.md from the typed configs.

Importing the configs loads most of the package and its libraries, which `--help` cannot wait for.
After changing a key, run this in the checkout: python -m simreal_gen.cli.reference
"""

import json
from itertools import groupby
from pathlib import Path

from simreal_gen.cli.describe import CommandKeys, KeyRow, describe, section_summaries
from simreal_gen.cli.help import KEYS_FILE
from simreal_gen.cli.stub import STUB_FILE, stub_text
from simreal_gen.pipelines.commands import COMMANDS, command_config

PAGE = Path("docs/config.md")
_INTRODUCTION = """\
# Config reference

Every key of every command. `simreal-gen COMMAND --help all` shows the same.
`config=FILE.yaml` reads keys from [a file](run.md).
A key marked ~ takes a constant or a [distribution](randomization.md).

This page is generated from the typed configs: `python -m simreal_gen.cli.reference`.
"""


def keys_by_command() -> dict[str, CommandKeys]:
    """A command that takes the keys of `run` gets only those that it adds or changes."""
    found: dict[str, CommandKeys] = {}
    for name, command in COMMANDS.items():
        model = command_config(name)
        rows, sections = (
            describe(model, getattr(model, "presets", dict)()),
            section_summaries(model),
        )
        if command.takes_run_keys:
            rows = [row for row in rows if row not in found["run"]["rows"]]
            sections = {k: v for k, v in sections.items() if k not in found["run"]["sections"]}
        found[name] = CommandKeys(sections=sections, rows=rows)
    return found


def keys_text(commands: dict[str, CommandKeys]) -> str:
    """JSON with one key a line, so that a change reads well."""
    entries = []
    for name, own in commands.items():
        sections, rows = json.dumps(own["sections"]), ",\n".join(map(json.dumps, own["rows"]))
        entries.append(f'"{name}": {{"sections": {sections}, "rows": [\n{rows}\n]}}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def page_text(commands: dict[str, CommandKeys]) -> str:
    lines = [_INTRODUCTION, " · ".join(f"[`{name}`](#{name})" for name in commands)]
    for name, own in commands.items():
        lines.append(f"\n## `{name}`\n\n{COMMANDS[name].summary}")
        if COMMANDS[name].takes_run_keys:
            lines.append("\nIt takes the keys of [`run`](#run), and these.")
        for section, group in groupby(own["rows"], lambda row: row["key"].rpartition(".")[0]):
            lines += [f"\n### `{name}`: `{section}`"] if section else []
            lines += ["\n| Key | Default | Meaning |", "|---|---|---|", *map(_table_row, group)]
    return "\n".join(lines) + "\n"


def _table_row(row: KeyRow) -> str:
    default = "required" if row["default"] is None else f"`{row['default']}`"
    # Outside of code, Markdown would take <scene> for a tag.
    pieces = row["notes"].split("`")
    pieces[::2] = [piece.replace("<", "&lt;").replace("*", r"\*") for piece in pieces[::2]]
    cells = f"`{row['key']}`" + " ~" * row["randomized"], default, "`".join(pieces)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def generated_files() -> dict[Path, str]:
    """Each file with the text that it should have. `PAGE` is relative to the checkout."""
    commands = keys_by_command()
    return {KEYS_FILE: keys_text(commands), STUB_FILE: stub_text(), PAGE: page_text(commands)}


def main() -> None:
    if not PAGE.parent.is_dir():
        raise SystemExit("Run this in the root of the checkout.")
    for path, text in generated_files().items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
