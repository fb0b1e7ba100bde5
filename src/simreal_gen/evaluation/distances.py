"""Distances between two sets of feature vectors. Where the features come from is not known here."""

import math
from dataclasses import dataclass

import numpy as np

from simreal_gen.core.arrays import Array

MIN_GROUPS = 4  # each half of the real set needs a pair of images
_ROUNDS = 200
_DEVIATIONS = 5  # as the distance has a long tail


@dataclass(frozen=True, eq=False)
class Features:
    vectors: Array  # float (N, dimensions)
    groups: Array  # int (N,): vectors of one image or scene are no independent draws


@dataclass(frozen=True)
class KernelDistance:
    distance: float
    interval: tuple[float, float]  # 95 %
    floor: float  # what two halves of the real set give
    chance: float  # the most that so few generated images, taken for real, would give
    real_count: int
    synthetic_count: int


def _cubic(vectors: Array) -> Array:
    vectors = vectors.astype(np.float64)
    return (vectors @ vectors.T / vectors.shape[1] + 1) ** 3


class _Kernel:
    """KID's cubic kernel (Binkowski et al., 2018), without the pairs from within one group."""

    def __init__(self, vectors: Array, groups: Array) -> None:
        self.pairs = (groups[:, None] != groups).astype(np.float64)
        self.values = _cubic(vectors) * self.pairs

    def distances(self, first: Array, second: Array) -> Array:
        """The unbiased squared MMD for each row of weights (rounds, N). NaN without a pair."""

        def mean(a: Array, b: Array) -> Array:
            with np.errstate(invalid="ignore"):
                return (a @ self.values * b).sum(axis=1) / (a @ self.pairs * b).sum(axis=1)

        return mean(first, first) + mean(second, second) - 2 * mean(first, second)


def kernel_distance(
    real: Features, synthetic: Features, rng: np.random.Generator, views: int = 1
) -> KernelDistance | None:
    """None if either side has under `MIN_GROUPS` groups.

    The floor is the larger of two figures: the 95th percentile over random halves of the real
    set, which is sampling noise, and its first half against its second, which is how far the
    real camera drifts from itself. `views` of the real groups may show one scene.
    """
    real_groups, real_count = _renumber(real.groups)
    synthetic_groups, synthetic_count = _renumber(synthetic.groups)
    if min(real_count, synthetic_count) < MIN_GROUPS:
        return None
    groups = np.concatenate([real_groups, synthetic_groups + real_count])
    kernel = _Kernel(np.vstack([real.vectors, synthetic.vectors]), groups)
    is_real = groups < real_count
    distance = kernel.distances(1.0 * is_real[None], 1.0 * ~is_real[None])[0]

    draws = [rng.multinomial(n, np.full(n, 1 / n), _ROUNDS) for n in (real_count, synthetic_count)]
    weights = np.hstack(draws)[:, groups].astype(np.float64)
    low, high = np.nanpercentile(
        kernel.distances(weights * is_real, weights * ~is_real), (2.5, 97.5)
    )

    in_order = np.arange(real_count) < real_count // 2
    halves = np.array([in_order, *(rng.permutation(in_order) for _ in range(_ROUNDS))])
    first = np.pad(halves, ((0, 0), (0, synthetic_count)))[:, groups]
    drift, *noise = kernel.distances(1.0 * first, 1.0 * (is_real & ~first))
    floor = max(drift, np.percentile(noise, 95), 0)
    counts = len(real.groups), len(synthetic.groups)
    chance = _chance_distance(synthetic, real_count, min(views, real_count))
    return KernelDistance(float(distance), (float(low), float(high)), float(floor), chance, *counts)


def _chance_distance(synthetic: Features, images: int, views: int) -> float:
    """An upper bound on the distance of a sample of these very images, `views` to a scene.

    Its variance is that of Gretton et al. (2012). Views of one scene add a bias, which is at most
    what copies of one image would add.
    """
    values = _cubic(synthetic.vectors)
    centred = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
    apart = centred[synthetic.groups[:, None] != synthetic.groups]
    sizes = 1 / math.ceil(images / views) + 1 / len(np.unique(synthetic.groups))
    bias = centred.diagonal().mean() * (views - 1) / (images - 1)
    return float(bias + _DEVIATIONS * np.sqrt(2 * np.mean(apart**2)) * sizes)


def _renumber(groups: Array) -> tuple[Array, int]:
    names, numbers = np.unique(groups, return_inverse=True)
    return numbers, len(names)


def nearest(queries: Array, candidates: Array, count: int) -> tuple[Array, Array]:
    """Indices and cosine similarities (queries, count) of the closest candidates, best first."""
    a, b = (
        v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1e-12)
        for v in (queries, candidates)
    )
    similarity = a @ b.T
    best = np.argsort(-similarity, axis=1, kind="stable")[:, :count]
    return best, np.take_along_axis(similarity, best, axis=1)
