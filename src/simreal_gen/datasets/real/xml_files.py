"""Users' XML label files, within stated limits."""

from pathlib import Path
from xml.etree.ElementTree import Element

from simreal_gen.core.text import read_text
from simreal_gen.core.xml_text import parse_xml

MAX_XML_BYTES = 256 * 2**20
MAX_XML_TAGS = 4_000_000


def read_xml(path: Path) -> Element:
    """The root, with all tags in lower case."""
    return parse_xml(read_text(path, MAX_XML_BYTES), path, MAX_XML_TAGS)


def text_of(element: Element, path: str) -> str:
    """The text of a child without spaces around it; empty if there is none."""
    return (element.findtext(path) or "").strip()


def required(element: Element, path: str) -> str:
    """As `text_of`, but raises KeyError in place of an empty text."""
    if not (text := text_of(element, path)):
        raise KeyError(path)
    return text
