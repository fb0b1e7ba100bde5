"""Reading users' text, JSON, YAML and XML files, with size limits and errors that name them."""

import json
import logging
import os
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml
from bs4 import UnicodeDammit

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import AnyPath, StorePath, file_size

MAX_TEXT_BYTES = 512 * 2**20
MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 200_000  # with every alias written out

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It takes an empty file for a damaged one.

_NULL, _MERGE, _STRING = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "str"))
# Tried after any byte-order mark. The last one takes any bytes, so nothing is guessed.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")


def read_text(path: AnyPath, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a text file of bounded size."""
    try:
        if isinstance(path, StorePath):
            too_large = file_size(path) > max_bytes
            data = b"" if too_large else path.read_bytes()
        else:
            with open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size  # 0 for a pipe
                too_large = size > max_bytes
                data = b"" if too_large else file.read(size or max_bytes + 1)
    except FileNotFoundError:
        raise SimrealError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise SimrealError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise SimrealError(f"{path}: cannot be read ({error.strerror}).") from None
    if too_large or len(data) > max_bytes:
        raise SimrealError(f"{path} is over the limit of {max_bytes / 2**20:g} MB for such a file.")
    text = decode(data)
    if "\0" in text:
        raise SimrealError(f"{path} is not a text file. Check the path, or save it as UTF-8.")
    return text


def decode(data: bytes) -> str:
    """Turn UTF-8, UTF-16 or UTF-32 with a byte-order mark, or Windows-1252, into text with LF."""
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def head_of(file: Path, size: int = 1 << 20) -> str:
    """Read the start of a file as text, to tell its kind without parsing it."""
    if not file.is_file():
        return ""
    try:
        with file.open("rb") as stream:
            return decode(stream.read(size))
    except OSError as error:
        raise SimrealError(f"{file}: cannot be read ({error.strerror}).") from None


def read_json(path: AnyPath, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    """Read a JSON file."""
    return parse_json(read_text(path, max_bytes), path)


def parse_json(text: str, path: object) -> Any:
    """Parse JSON. `path` starts each error message."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise SimrealError(f"{path}, {place}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise SimrealError(f"{path}: the JSON is nested too deeply.") from None
    except ValueError:
        raise SimrealError(f"{path}: the JSON holds a number that is too long.") from None


def read_yaml(path: AnyPath, as_text: bool = False) -> Any:
    """Read a YAML file. With `as_text`, scalars other than null stay as they were typed."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path), as_text)


def parse_yaml(text: str, source: str, as_text: bool = False) -> Any:
    """Parse plain YAML within the limits above. `source` starts each error message."""
    try:
        _check_size(text)
        loader = _Loader(text)
        loader.as_text = as_text
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with spaces, not tabs." if "'\\t'" in cause else ""
        if "\N{NO-BREAK SPACE}" in text:
            hint += " It has no-break spaces, as text from a web page may; make them plain spaces."
        raise SimrealError(f"{source}{line}: not valid YAML ({cause}).{hint}") from None
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise SimrealError(f"{source}: not valid YAML ({str(error).splitlines()[0]}).") from None


class _Loader(yaml.SafeLoader):
    as_text = False

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        keep = self.as_text and kind is yaml.ScalarNode and tag not in (_NULL, _MERGE)
        return _STRING if keep else tag

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise _yaml_error(f"the key {key.value!r} appears twice; keep one", key)
                seen.add(key.value)
        return node


def _check_size(text: str) -> None:
    """Refuse YAML that is too deep or too large once its aliases are expanded."""
    anchors: dict[str, tuple[int, int]] = {}  # values and levels
    stack: list[list[Any]] = []  # anchor, values before it, deepest level
    values = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        size, levels = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append([event.anchor, values, 0])
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, below = stack.pop()
            size, levels = 0, below + 1
            anchors[anchor] = (values - before, levels)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == entry[0] for entry in stack):
                raise _yaml_error("an alias stands inside its own anchor", event)
            size, levels = anchors.get(event.anchor or "", (1, 0))
        values += size
        if stack:
            stack[-1][2] = max(stack[-1][2], levels)
        if len(stack) + levels > MAX_YAML_DEPTH:
            raise _yaml_error(f"nested more than {MAX_YAML_DEPTH} levels deep", event)
        if values > MAX_YAML_VALUES:
            raise _yaml_error(f"more than {MAX_YAML_VALUES:,} values, counting aliases", event)


def _yaml_error(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)


def parse_xml(text: str, source: object, max_tags: int) -> Element:
    """Parse XML without entities, and return its root with all tags in lower case."""
    if text.count("<") > max_tags:
        raise SimrealError(f"{source} has more than {max_tags:,} tags. Export it in parts.")

    def refuse(*_: object) -> NoReturn:
        raise SimrealError(
            f"{source} declares XML entities or default values, which can expand without bound. "
            "Such a file needs none: remove the DOCTYPE."
        )

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, attributes: builder.start(tag.lower(), attributes)
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse
    document = text.lstrip()
    try:
        parser.Parse(document, True)
    except expat.ExpatError as error:
        line = error.lineno + text.count("\n", 0, len(text) - len(document))
        raise SimrealError(
            f"{source}, line {line}: not valid XML ({expat.ErrorString(error.code)}). It may be "
            "cut short, or hold a bare & or <. Export it again."
        ) from None
    return builder.close()
