"""A calibration file's syntax: JSON, YAML or XML, with the habits of OpenCV and ROS."""

import re
from typing import Any
from xml.etree.ElementTree import Element

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import MAX_YAML_BYTES, parse_json, parse_yaml, read_text
from simreal_gen.core.xml_text import parse_xml

MAX_XML_TAGS = 200_000
_XML_LEVELS = 4  # nothing deeper is part of a calibration
_YAML_TAG = re.compile(r"!!(opencv-[\w-]+|python/tuple)")
_YAML_PREAMBLE = re.compile(r"(?:[ \t]*(?:[%#].*|---[ \t]*)?\n)*+")
_YAML_END = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)


def read_document(path: str) -> Any:
    """Nested mappings, lists and scalars. The content tells the syntax, whatever the name."""
    text = read_text(path)
    uncommented = re.sub(r"(?m)^[ \t]*//.*", "", text)  # OpenCV writes comments into its JSON.
    first = uncommented.lstrip()[:1]
    if first == "<":
        return _as_values(parse_xml(text, path, MAX_XML_TAGS), _XML_LEVELS, path)
    if first in ("{", "[") and not path.lower().endswith((".yaml", ".yml")):
        return parse_json(uncommented, path)
    return parse_yaml(_first_yaml_document(text, path), path, as_text=True)


def _first_yaml_document(text: str, path: str) -> str:
    """Without OpenCV's `%YAML:1.0` and tags, and the later messages of a topic. Lines stay put."""
    head = text[:MAX_YAML_BYTES]
    start = preamble.end() if (preamble := _YAML_PREAMBLE.match(head)) else 0
    end = _YAML_END.search(head, start)
    if end is None and len(text) > len(head):
        raise SimrealError(f"{path} is over the limit of {MAX_YAML_BYTES / 2**20:g} MB for YAML.")
    body = head[start : end.start() if end else None]
    return "\n" * head.count("\n", 0, start) + _YAML_TAG.sub("", body)


def _as_values(element: Element, levels: int, path: str) -> Any:
    if not len(element) or not levels:
        return (element.text or "").strip().strip('"')
    children = [(child.tag, _as_values(child, levels - 1, path)) for child in element]
    if all(tag == "_" for tag, _ in children):  # OpenCV's list
        return [value for _, value in children]
    values = dict(children)
    if levels == _XML_LEVELS and (twice := [t for t, v in children if values[t] != v]):
        raise SimrealError(f"{path}: <{twice[0]}> appears twice; keep one.")
    return values
