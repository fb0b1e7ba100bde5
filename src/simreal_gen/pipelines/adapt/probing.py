"""The distribution that workers draw probe images from. It imports little, since they load it."""

from dataclasses import dataclass
from typing import Any

from simreal_gen.core.config.distributions import Distribution, Scalar


def edge_at(quantile: float, edges: tuple[float, ...], chance: float) -> float | None:
    """Each edge with this chance. The low digits decide, so the other values keep their spread."""
    slot = int(quantile * 2**20 % 1 / chance)
    return edges[slot] if slot < len(edges) else None


@dataclass(frozen=True)
class AtEdges(Distribution):
    """`inside`, but now and then exactly one of `edges`."""

    nominal: Any
    inside: Distribution
    edges: tuple[float, ...]
    chance: float

    def sample(self, quantile: float, strength: float, low: float, high: float) -> Any:
        edge = edge_at(quantile, self.edges, self.chance)
        return self.inside.sample(quantile, strength, low, high) if edge is None else edge

    def stated(self) -> tuple[Scalar, ...]:
        return self.inside.stated()
