"""Random streams keyed by seed, scene, view and factor, with a record of what was drawn."""

import hashlib
from functools import cached_property
from typing import Any

import numpy as np

from simreal_gen.core.distributions import Distribution, Uniform
from simreal_gen.core.section import Factor, Section, bounds_of


class Draw:
    """One factor's stream.

    A key's value is a hash of the stream's name and the key's. It depends neither on the order
    of draws nor on other keys, and it moves smoothly with strength. Drawing a key twice gives
    the same value: use `item` for each lamp, part and so on.
    """

    def __init__(self, name: str, strength: float = 1.0) -> None:
        self._name = name
        self.strength = strength
        self.record: dict[str, Any] = {}

    def _hash(self, key: str) -> int:
        digest = hashlib.blake2b(f"{self._name}/{key}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little")

    def quantile(self, key: str) -> float:
        """A number in (0, 1) that strength does not touch. Not recorded."""
        return ((self._hash(key) >> 12) + 0.5) / 2**52

    def seed(self, key: str) -> int:
        """A 32-bit seed for another generator. Not recorded."""
        return self._hash(key) >> 32

    @cached_property
    def rng(self) -> np.random.Generator:
        """For draws that have no config key, such as positions. `note` what they decide."""
        return np.random.default_rng(self._hash(""))

    def value(self, section: Section, key: str) -> Any:
        """Draw and record a `ranged` key. An automatic key (None) gives None."""
        distribution: Distribution | None = getattr(section, key)
        if distribution is None:
            return None
        bounds = bounds_of(type(section), key)
        strength = self.strength if bounds.scaled else 1.0
        quantile = self.quantile(key)
        value = distribution.sample(quantile, strength, bounds.low, bounds.high)
        if bounds.integer and type(distribution) is Uniform:
            # Plain rounding would give each end half the chance of the other values.
            value += (quantile - 0.5) * min(strength, 1.0)
            value = min(max(value, bounds.low), bounds.high)
        if bounds.options is None:
            value = round(value) if bounds.integer else float(value)
        return value if distribution == bounds.unrecorded else self.note(key, value)

    def note(self, key: str, value: Any) -> Any:
        """Record a value that was derived, or drawn from `rng`, and return it."""
        self.record[key] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        return value

    def item(self, group: str) -> "Draw":
        """The stream of a group's next member, recorded as the next entry of that list."""
        members = self.record.setdefault(group, [])
        child = Draw(f"{self._name}/{group}/{len(members)}", self.strength)
        members.append(child.record)
        return child


class Streams:
    """Hands out the streams of one scene, and gathers their records for `params.json`.

    `attempt` counts the redraws of a scene that could not be built.
    """

    def __init__(self, seed: int, scene: int, strength: float = 1.0, attempt: int = 0) -> None:
        self._name = f"{seed}/{scene}/{attempt}"
        self._strength = strength
        self._draws: dict[tuple[str, int | None], Draw] = {}

    def draw(self, factor: str, config: Factor, view: int | None = None) -> Draw:
        """A fresh stream of a factor, for the whole scene or for one view."""
        strength = config.strength_or(self._strength)
        draw = self._draws[factor, view] = Draw(f"{self._name}/{view}/{factor}", strength)
        return draw

    def params(self, view: int) -> dict[str, dict[str, Any]]:
        """All that was drawn for the scene and for this view, by factor."""
        params: dict[str, dict[str, Any]] = {}
        for (factor, drawn_for), draw in self._draws.items():
            if drawn_for in (None, view):
                params.setdefault(factor, {}).update(draw.record)
        return params
