"""Typed config sections. Each stage declares its own, next to the code it drives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from simreal_gen.core.distributions import Distribution, Scalar


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a whole number, not {str(value).lower()}")
    if isinstance(value, str) and "e" in value.lower():
        try:
            return float(value)
        except ValueError:
            return value
    return value


# A whole number that may be written as 1e6.
Count = Annotated[int, BeforeValidator(_whole)]


@dataclass(frozen=True)
class Bounds:
    """What values a randomized key may take at any strength."""

    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    options: tuple[Scalar, ...] | None = None
    scaled: bool = True
    unrecorded: Distribution | None = None  # the value that params.json leaves out

    def check(self, distribution: Distribution) -> None:
        for value in distribution.stated():
            if self.options is not None:
                if value not in self.options:
                    names = ", ".join(str(option).lower() for option in self.options)
                    raise ValueError(f"{value!r} is not one of: {names}")
            elif isinstance(value, bool | str) or not abs(value) < 1e300:
                raise ValueError(f"expected a finite number or a distribution, not {value!r}")
            elif not self.low <= value <= self.high:
                raise ValueError(f"{value} is outside the possible {self.low:g} to {self.high:g}")


def ranged(
    default: Distribution | None,
    description: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    integer: bool = False,
    options: Sequence[Scalar] | None = None,
    scaled: bool = True,
    record_default: bool = True,
) -> Any:
    """Declare a key of type `Distribution` (or `Distribution | None`, where None is automatic).

    `low` and `high` are physical bounds. `options` lists the values of a key that is no number.
    With `scaled=False` the key keeps its stated range at any strength. With
    `record_default=False`, params.json lists it only where it differs from its constant default.
    """
    field: Any = Field(default, description=description)
    listed, unrecorded = tuple(options) if options else None, None if record_default else default
    field.metadata.append(Bounds(low, high, integer, listed, scaled, unrecorded))
    return field


class Section(BaseModel):
    """Frozen, and strict about unknown keys. Field descriptions make the help text."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _within_bounds(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, Distribution) and info.field_name:
            bounds_of(cls, info.field_name).check(value)
        return value


class Factor(Section):
    """A section whose ranges `strength` scales."""

    strength: float | None = Field(
        None, ge=0, le=10, description="Replaces the top-level `strength` for this factor."
    )

    def strength_or(self, overall: float) -> float:
        """Its own strength, or the top-level one if it has none."""
        return overall if self.strength is None else self.strength


@cache
def bounds_of(section: type[Section], key: str) -> Bounds:
    """The bounds that `ranged` gave a key."""
    found = (item for item in section.model_fields[key].metadata if isinstance(item, Bounds))
    return next(found, Bounds())
