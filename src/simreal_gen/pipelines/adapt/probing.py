"""The distribution of ADR probe images. Workers import this module, so it is kept light."""

from dataclasses import dataclass
from typing import Any

from simreal_gen.core.config.distributions import Distribution, Scalar


def edge_at(quantile: float, edges: tuple[float, ...], chance: float) -> float | None:
    """Return each edge with probability `chance`, and otherwise None.

    The quantile's low digits decide, so the remaining draws keep their distribution.
    """
    slot = int(quantile * 2**20 % 1 / chance)
    return edges[slot] if slot < len(edges) else None


@dataclass(frozen=True)
class AtEdges(Distribution):
    """A distribution that draws from `inside`, or each of `edges` with probability `chance`."""

    nominal: Any
    inside: Distribution
    edges: tuple[float, ...]
    chance: float

    def sample(self, quantile: float, strength: float, low: float, high: float) -> Any:
        edge = edge_at(quantile, self.edges, self.chance)
        return self.inside.sample(quantile, strength, low, high) if edge is None else edge

    def stated(self) -> tuple[Scalar, ...]:
        return self.inside.stated()
