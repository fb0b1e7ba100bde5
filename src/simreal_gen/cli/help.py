"""Help text, made from the table of commands and their typed configs."""

import shutil
import textwrap
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from simreal_gen.pipelines.commands import COMMANDS, command_config

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

_FILE_HELP = (
    "Keys from a file. Those on the command line win, and a repeated key takes its last value."
)
_RANGES_HELP = """
A randomized key takes a constant or, in quotes, 'uniform(1, 2)', 'log_uniform(1, 10)',
'normal(0, 1)' or 'choice(a, b)'. Each may add nominal=X, its value at strength=0."""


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


def command_help(name: str) -> str:
    from simreal_gen.core.config import merge_layers
    from simreal_gen.core.distributions import Distribution
    from simreal_gen.core.keys import accepts, walk_keys

    model, command = command_config(name), COMMANDS[name]
    presets = {k: merge_layers(model, v) for k, v in getattr(model, "presets", dict)().items()}
    fields = sorted(walk_keys(model), key=lambda item: "." in item[0])
    lines = [command.summary, f"\nUsage: simreal-gen {name} {command.example} [key=value ...]\n"]
    lines += ["  config=FILE.yaml", _paragraph(_FILE_HELP)]
    section = ""
    for key, field in fields:
        if key.rpartition(".")[0] != section:
            section = key.rpartition(".")[0]
            lines.append(f"\n{section}")
        path = tuple(key.split("."))
        notes = [field.description or "", _options(field)]
        notes += [f"In {k}: {_text(v[path].value)}." for k, v in presets.items() if path in v]
        default = (
            "  (required)"
            if field.is_required()
            else _text(field.get_default(call_default_factory=True))
        )
        lines += [f"  {key}={default}", _paragraph(" ".join(filter(None, notes)))]
    if any(accepts(field.annotation, Distribution) for _, field in fields):
        lines.append(_RANGES_HELP)
    return "\n".join(filter(None, lines))


def _options(field: "FieldInfo") -> str:
    from simreal_gen.core.keys import alternatives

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


def _paragraph(text: str) -> str:
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 40), 100)
    return textwrap.fill(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
