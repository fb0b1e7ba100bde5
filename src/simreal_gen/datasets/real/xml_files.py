"""Users' XML label files, within stated limits."""

from pathlib import Path
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import read_text

MAX_XML_BYTES = 256 * 2**20
MAX_XML_TAGS = 4_000_000


def read_xml(path: Path) -> Element:
    """The root, with all tags in lower case."""
    text = read_text(path, MAX_XML_BYTES)
    if text.count("<") > MAX_XML_TAGS:
        raise SimrealError(f"{path} has more than {MAX_XML_TAGS:,} tags. Export it in parts.")

    def refuse(*_: object) -> NoReturn:
        raise SimrealError(
            f"{path} declares XML entities or default values, which can expand without bound. "
            "Label files need none: remove the DOCTYPE."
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
            f"{path}, line {line}: not valid XML ({expat.ErrorString(error.code)}). It may be cut "
            "short, or hold a bare & or <. Export it again."
        ) from None
    return builder.close()


def text_of(element: Element, path: str) -> str:
    """The text of a child without spaces around it; empty if there is none."""
    return (element.findtext(path) or "").strip()


def required(element: Element, path: str) -> str:
    """As `text_of`, but raises KeyError in place of an empty text."""
    if not (text := text_of(element, path)):
        raise KeyError(path)
    return text
