"""Checked access to values in users' label files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from simreal_gen.core.errors import SimrealError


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
    """A finite number, which some tools write as text."""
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


def whole(value: Any) -> int:
    result = number(value)
    if not result.is_integer():
        raise ValueError(f"{value!r:.40} is not a whole number")
    return value if isinstance(value, int) else int(result)


def flag(value: Any) -> bool:
    return str(value).lower() in ("1", "1.0", "true")


def box(values: Any) -> list[float]:
    """x, y, width, height."""
    result = numbers(values, 4)
    if min(result[2:]) < 0:
        raise ValueError(f"the box {result} has a negative width or height")
    return result
