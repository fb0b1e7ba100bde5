"""Parses and validates the values in users' JSON, XML and text label files."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import parse_xml, read_text

MAX_XML_BYTES = 256 * 2**20
MAX_XML_TAGS = 4_000_000


@contextmanager
def reading(where: object, expected: str) -> Iterator[None]:
    """Turn a missing or ill-typed field into an error that names its place."""
    try:
        yield
    except KeyError as error:
        raise SimrealError(f"{where}: {error} is missing. Expected {expected}.") from None
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise SimrealError(f"{where}: {error}. Expected {expected}.") from None


def number(value: Any) -> float:
    """Parse a finite number, which some tools write as text."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if isinstance(value, bool) or not abs(result) < 1e18:
        raise ValueError(f"{value!r:.40} is not a finite number")
    return result


def numbers(values: Any, count: int) -> list[float]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise ValueError(f"{values!r:.60} is not a list of {count} numbers")
    return [number(value) for value in values]


def whole(value: Any, limit: int = 2**63) -> int:
    """Parse an integer below `limit` without losing digits, as ids may be hashes."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,40}\s*", value):
        value = int(value)
    if type(value) is not int:
        result = number(value)
        if not result.is_integer() or abs(result) > 2**53:
            raise ValueError(f"{value!r:.40} is not a whole number")
        value = int(result)
    if abs(value) >= limit:
        raise ValueError(f"{value!r:.40} is too large")
    return value


def image_number(value: Any) -> int:
    """Parse an image's id, which may be as long as a UUID."""
    return whole(value, 2**128)


def flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def box(values: Any) -> list[float]:
    """Parse a box of x, y, width and height."""
    result = numbers(values, 4)
    if min(result[2:]) < 0:
        raise ValueError(f"the box {result} has a negative width or height")
    return result


def dragged_box(values: Any) -> list[float]:
    """Parse a box whose sides are negative if it was dragged up or to the left."""
    x, y, width, height = numbers(values, 4)
    return [x + min(width, 0), y + min(height, 0), abs(width), abs(height)]


def read_xml(path: Path) -> Element:
    """Parse an XML file of limited size, and return its root with all tags in lower case."""
    return parse_xml(read_text(path, MAX_XML_BYTES), path, MAX_XML_TAGS)


def text_of(element: Element, path: str) -> str:
    """Return the stripped text of a child element, or "" if there is none."""
    return (element.findtext(path) or "").strip()


def required(element: Element, path: str) -> str:
    """Return the stripped text of a child element. Raises KeyError if it is empty."""
    if not (text := text_of(element, path)):
        raise KeyError(path)
    return text
