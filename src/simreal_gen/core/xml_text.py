"""Users' XML, without the features that let a small file grow."""

from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from simreal_gen.core.errors import SimrealError


def parse_xml(text: str, source: object, max_tags: int) -> Element:
    """The root, with all tags in lower case. `source` starts each error message."""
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
