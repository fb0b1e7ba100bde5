"""Draws that have no config key but still follow `strength`, and compact records of draws."""

from collections.abc import Mapping, Sequence
from typing import Any

from simreal_gen.core.distributions import Choice
from simreal_gen.core.draw import Draw
from simreal_gen.core.section import Section


def branch(draw: Draw, name: str) -> Draw:
    """A stream found by name, not by order, so that it stays put when others come and go."""
    return Draw(f"{draw.quantile(name)}/{name}", draw.strength)


def spread(draw: Draw, key: str) -> float:
    """Even between -strength and strength."""
    return (2 * draw.quantile(key) - 1) * draw.strength


def pick(draw: Draw, key: str, count: int) -> int:
    """One of `count` variants with the chance `strength`, and else the first."""
    leaves = draw.quantile(f"{key}/leaves") < draw.strength
    return int(draw.quantile(key) * count) if leaves else 0


def per_axis(draw: Draw, section: Section, key: str, axes: int) -> list[float]:
    """Draw a `ranged` key once for each axis, and record the list."""
    values = [branch(draw, f"{key}/{axis}").value(section, key) for axis in range(axes)]
    return draw.note(key, values)


def weighted(nominal: str, weights: Mapping[str, float]) -> Choice:
    return Choice(list(weights), list(weights.values()), nominal)


def brief(value: Any, digits: int = 3) -> Any:
    """Round the numbers in a record, which is stored with every sample."""
    if isinstance(value, float):
        return float(f"{value:.{digits}g}")
    if isinstance(value, (list, tuple)):
        return [brief(item, digits) for item in value]
    if isinstance(value, dict):
        return {key: brief(item, digits) for key, item in value.items()}
    return value


def as_columns(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """One list per key, with None where a record lacks the key."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: brief([record.get(key) for record in records]) for key in keys}
