"""Distributions of config values, and their text form: `uniform(2700, 7500, nominal=5000)`."""

import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist
from typing import Any

import yaml
from pydantic_core import core_schema

Scalar = bool | int | float | str


class Distribution(ABC):
    """A constant or a range of values, with the nominal value that strength 0 gives."""

    nominal: Any

    @abstractmethod
    def sample(self, quantile: float, strength: float, low: float, high: float) -> Any:
        """Return the value at a quantile in (0, 1), with the range scaled by `strength`.

        The value stays between `low` and `high`.
        """

    @abstractmethod
    def stated(self) -> tuple[Scalar, ...]:
        """Return the values that its definition names, to check them against a key's bounds."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            parse_distribution,
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda d: d.nominal if isinstance(d, Constant) else d and str(d)
            ),
        )


@dataclass(frozen=True)
class Constant(Distribution):
    """A fixed value, the same at any strength."""

    nominal: Scalar

    def sample(self, quantile: float, strength: float, low: float, high: float) -> Scalar:
        return self.nominal

    def stated(self) -> tuple[Scalar, ...]:
        return (self.nominal,)

    def __str__(self) -> str:
        return _text(self.nominal)


@dataclass(frozen=True)
class Uniform(Distribution):
    """A uniform distribution. The nominal value defaults to the middle."""

    low: float
    high: float
    nominal: Any = None
    _name = "uniform"

    def __post_init__(self) -> None:
        _require_numbers(self.low, self.high)
        if self.low > self.high:
            raise ValueError(f"the range {self.low} to {self.high} is backwards; swap its ends")
        ends = self._warp(self.low), self._warp(self.high)
        if self.nominal is None:
            object.__setattr__(self, "nominal", float(f"{self._unwarp(sum(ends) / 2):.12g}"))
        _require_numbers(self.nominal)
        self._warp(self.nominal)

    def _warp(self, value: float) -> float:
        return value

    def _unwarp(self, value: float) -> float:
        return value

    def sample(self, quantile: float, strength: float, low: float, high: float) -> float:
        if strength == 0:
            return self.nominal
        centre = self._warp(self.nominal)
        first, last = (
            self._warp(
                min(max(self._unwarp(centre + strength * (self._warp(end) - centre)), low), high)
            )
            for end in (self.low, self.high)
        )
        return min(max(self._unwarp(first + quantile * (last - first)), low), high)

    def stated(self) -> tuple[Scalar, ...]:
        return self.low, self.high, self.nominal

    def __str__(self) -> str:
        return f"{self._name}({self.low}, {self.high}, nominal={self.nominal})"


class LogUniform(Uniform):
    """A log-uniform distribution. The nominal value defaults to the geometric mean."""

    _name = "log_uniform"

    def _warp(self, value: float) -> float:
        if value <= 0:
            raise ValueError(f"log_uniform needs values above 0, not {value}; use uniform")
        return math.log(value)

    def _unwarp(self, value: float) -> float:
        return math.exp(min(max(value, -700), 700))


@dataclass(frozen=True)
class Normal(Distribution):
    """A Gaussian, clipped to the key's bounds. The nominal value defaults to the mean."""

    mean: float
    std: float
    nominal: Any = None

    def __post_init__(self) -> None:
        if self.nominal is None:
            object.__setattr__(self, "nominal", self.mean)
        _require_numbers(self.mean, self.std, self.nominal)
        if self.std < 0:
            raise ValueError(f"a standard deviation cannot be negative ({self.std})")

    def sample(self, quantile: float, strength: float, low: float, high: float) -> float:
        offset = self.mean - self.nominal + self.std * NormalDist().inv_cdf(quantile)
        return min(max(self.nominal + strength * offset, low), high)

    def stated(self) -> tuple[Scalar, ...]:
        return self.mean, self.nominal

    def __str__(self) -> str:
        return f"normal({self.mean}, {self.std}, nominal={self.nominal})"


@dataclass(frozen=True)
class Choice(Distribution):
    """A weighted choice, made with probability `strength`; otherwise the nominal value is used.

    The nominal value defaults to the first option.
    """

    options: Sequence[Scalar]
    weights: Sequence[float] | None = None
    nominal: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.options, list | tuple) or not self.options:
            raise ValueError("choice needs at least one option, as in choice(1, 2, 3)")
        object.__setattr__(self, "options", tuple(map(_scalar, self.options)))
        nominal = self.options[0] if self.nominal is None else _scalar(self.nominal)
        object.__setattr__(self, "nominal", nominal)
        if self.weights is not None:
            if not isinstance(self.weights, list | tuple) or len(self.weights) != len(self.options):
                raise ValueError("choice needs one weight per option, as in weights=[3, 1]")
            weights = tuple(map(_scalar, self.weights))
            _require_numbers(*weights)
            if min(weights) < 0 or sum(weights) <= 0:
                raise ValueError("weights must be 0 or more, and not all 0")
            object.__setattr__(self, "weights", weights)

    def sample(self, quantile: float, strength: float, low: float, high: float) -> Scalar:
        # The low digits decide whether to leave the nominal and the high ones where to, so a
        # sample that leaves it at two strengths takes the same option at both.
        if (quantile * 2**24) % 1 >= strength:
            return self.nominal
        totals = list(accumulate(self.weights or [1.0] * len(self.options)))
        return self.options[bisect_right(totals, quantile * totals[-1])]

    def stated(self) -> tuple[Scalar, ...]:
        return *self.options, self.nominal

    def __str__(self) -> str:
        weights = f", weights={list(self.weights)}" if self.weights else ""
        options = ", ".join(map(_text, self.options))
        return f"choice({options}{weights}, nominal={_text(self.nominal)})"


_KINDS: dict[str, Any] = {
    "uniform": Uniform,
    "log_uniform": LogUniform,
    "normal": Normal,
    "choice": Choice,
}
_FORMS = "a constant, uniform(LOW, HIGH), log_uniform(LOW, HIGH), normal(MEAN, STD) or choice(A, B)"


def parse_distribution(value: Any) -> Distribution:
    """Read a constant, `uniform(1, 2, nominal=1)` or `{uniform: [1, 2], nominal: 1}`."""
    if isinstance(value, Distribution):
        return value
    if isinstance(value, str) and "(" in value:
        value = _call_as_mapping(value)
    if not isinstance(value, Mapping):
        return Constant(_scalar(value))
    kinds = [key for key in value if key in _KINDS]
    if len(kinds) != 1:
        raise ValueError(f"expected {_FORMS}")
    kind, keywords = kinds[0], dict(value)
    arguments = keywords.pop(kind)
    allowed = ("nominal", "weights") if kind == "choice" else ("nominal",)
    if unknown := [key for key in keywords if key not in allowed]:
        raise ValueError(f"{kind} takes {' and '.join(allowed)}, not {unknown[0]!r}")
    if keywords.get("nominal") is not None:
        keywords["nominal"] = _scalar(keywords["nominal"])
    if kind == "choice":
        return Choice(arguments, **keywords)
    if not isinstance(arguments, list | tuple) or len(arguments) != 2:
        raise ValueError(f"{kind} takes two numbers, as in {kind}(1, 2)")
    return _KINDS[kind](*map(_scalar, arguments), **keywords)


def _call_as_mapping(text: str) -> dict[str, Any]:
    call = re.fullmatch(r"\s*(\w+)\s*\(([^&*!{}]*)\)\s*", text)
    if not call or text.count("[") > 2:
        raise ValueError(f"expected {_FORMS}")
    try:
        items = yaml.load(f"[{call[2].replace('=', ': ')}]", yaml.BaseLoader)
    except yaml.YAMLError:
        raise ValueError(f"expected {_FORMS}") from None
    arguments = [item for item in items if not isinstance(item, dict)]
    if len(arguments) == 1 and isinstance(arguments[0], list):
        arguments = arguments[0]
    keywords = {k: v for item in items if isinstance(item, dict) for k, v in item.items()}
    return {call[1].lower(): arguments, **keywords}


def _scalar(value: Any) -> Any:
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, Scalar):
        raise ValueError(f"expected {_FORMS}")
    if isinstance(value, str):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        for number in (int, float):
            try:
                return number(value)
            except ValueError:
                continue
    return value


def _text(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _require_numbers(*values: Any) -> None:
    for value in values:
        if isinstance(value, bool | str) or not abs(value) < 1e300:
            raise ValueError(f"expected a finite number, not {value!r}")
