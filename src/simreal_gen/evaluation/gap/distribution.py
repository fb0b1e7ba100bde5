"""The distribution gap: feature distances and statistics of whole images and of part crops."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.datasets.real.items import ImageLabels, ImageSet
from simreal_gen.evaluation.gap.statistics import (
    SampleSizes,
    compare,
    measure_image,
    measure_labels,
)

MIN_GROUPS = 4  # each half of the real set needs a pair of images
_ROUNDS = 200
_CHANCE_SIGMAS = 5  # so many because the distance has a long tail

_MIN_VISIBLE = 0.5  # the visible share that a part needs to be cropped

# From uint8 RGB images of one size to float (N, dimensions).
Embed = Callable[[Sequence[Array]], Array]

_IMAGE_PX, _CROP_PX = 224, 112
_CROP_MARGIN = 0.15
_NEIGHBOURS, _ROWS = 3, 6


@dataclass(frozen=True, eq=False)
class Features:
    vectors: Array  # float (N, dimensions)
    groups: Array  # int (N,): vectors of one image or scene are not independent


@dataclass(frozen=True)
class KernelDistance:
    """The distance between real and synthetic features, with what to compare it to."""

    distance: float
    interval: tuple[float, float]  # 95 %
    floor: float  # what two halves of the real set give
    chance: float  # upper bound on the distance of an equally small sample of generated images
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
        """Return the unbiased squared MMD for each row of weights, or NaN without a pair."""

        def mean(a: Array, b: Array) -> Array:
            with np.errstate(invalid="ignore"):
                return (a @ self.values * b).sum(axis=1) / (a @ self.pairs * b).sum(axis=1)

        return mean(first, first) + mean(second, second) - 2 * mean(first, second)


def kernel_distance(
    real: Features, synthetic: Features, rng: np.random.Generator, views: int = 1
) -> KernelDistance | None:
    """Return the KID of two feature sets, or None if either has under `MIN_GROUPS` groups.

    The floor is the larger of two figures: the 95th percentile over random halves of the real set,
    which is sampling noise, and its first half against its second, which is how far the real camera
    drifts from itself. `views` of the real groups may show one scene.
    """
    real_groups = np.unique(real.groups, return_inverse=True)[1]
    synthetic_groups = np.unique(synthetic.groups, return_inverse=True)[1]
    real_count, synthetic_count = len(set(real_groups)), len(set(synthetic_groups))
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
    """Bound the distance between the synthetic set and a sample of `images` from itself.

    The variance is that of Gretton et al. (2012). The `views` of one scene add a bias, which is at
    most what copies of one image would add.
    """
    values = _cubic(synthetic.vectors)
    centred = values - values.mean(axis=0) - values.mean(axis=1, keepdims=True) + values.mean()
    apart = centred[synthetic.groups[:, None] != synthetic.groups]
    sizes = 1 / math.ceil(images / views) + 1 / len(np.unique(synthetic.groups))
    bias = centred.diagonal().mean() * (views - 1) / (images - 1)
    return float(bias + _CHANCE_SIGMAS * np.sqrt(2 * np.mean(apart**2)) * sizes)


def nearest(queries: Array, candidates: Array, count: int) -> tuple[Array, Array]:
    """Return the indices and cosine similarities (queries, count) of the closest candidates."""
    a, b = (
        v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1e-12)
        for v in (queries, candidates)
    )
    similarity = a @ b.T
    best = np.argsort(-similarity, axis=1, kind="stable")[:, :count]
    return best, np.take_along_axis(similarity, best, axis=1)


def square_around(box: Array, margin: float) -> tuple[int, int, int]:
    """Return the left, top and side of a square around a box, larger by the share `margin`."""
    side = max(round(max(box[2:]) * (1 + margin)), 8)
    return round(box[0] + (box[2] - side) / 2), round(box[1] + (box[3] - side) / 2), side


def cut_square(rgb: Array, square: tuple[int, int, int], size: int) -> Array:
    """Crop a square and resize it to (size, size, 3), with grey outside the image."""
    left, top, side = square
    result = np.full((size, size, 3), 114, np.uint8)
    low = np.clip((left, top), 0, rgb.shape[1::-1])
    high = np.clip((left + side, top + side), 0, rgb.shape[1::-1])
    (x0, y0), (x1, y1) = (
        np.rint((end - (left, top)) * size / side).astype(int) for end in (low, high)
    )
    if x1 > x0 and y1 > y0:
        result[y0:y1, x0:x1] = resize(rgb[low[1] : high[1], low[0] : high[0]], x1 - x0, y1 - y0)
    return result


def resize(rgb: Array, width: int, height: int) -> Array:
    method = cv2.INTER_AREA if width < rgb.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(rgb, (int(width), int(height)), interpolation=method)


def plain_parts(truth: ImageLabels) -> Array:
    """Return the indices of the parts that are large and visible enough to compare."""
    shown = ~truth.ignore & (truth.boxes[:, 2:].min(axis=1) >= 4)
    return np.flatnonzero(
        shown if truth.visib_fract is None else shown & (truth.visib_fract >= _MIN_VISIBLE)
    )


def _pick_parts(
    labels: Sequence[ImageLabels], count: int, rng: np.random.Generator
) -> list[list[int]]:
    """Draw `count` of the set's `plain_parts` at random, and list them by image."""
    pool = [(image, part) for image, truth in enumerate(labels) for part in plain_parts(truth)]
    picked: list[list[int]] = [[] for _ in labels]
    for index in sorted(rng.permutation(len(pool))[:count]):
        picked[pool[index][0]].append(int(pool[index][1]))
    return picked


@dataclass(frozen=True, eq=False)
class Cutout:
    """A downscaled image, or the crop of one part."""

    pixels: Array
    image: str
    group: int
    obj_id: int | None = None


@dataclass
class MeasuredImages:
    """The statistics, downscaled images and part crops of one set."""

    measures: dict[str, Any] = field(default_factory=lambda: defaultdict(list))
    images: list[Cutout] = field(default_factory=list)
    crops: list[Cutout] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A real crop and the synthetic crops nearest to it in feature space."""

    real: Cutout
    synthetic: list[Cutout]
    similarities: list[float]


@dataclass(frozen=True, eq=False)
class DistributionGap:
    summary: dict[str, Any]
    neighbours: dict[str, list[Neighbours]]  # "typical" and "farthest" real crops


def measure_images(
    images: ImageSet,
    parts: Sequence[ImageLabels] | None,
    image_count: int,
    crop_count: int,
    rng: np.random.Generator,
) -> MeasuredImages:
    """Measure evenly spaced images, and cut out some of their parts. Each is read once."""
    picks = evenly_spaced(len(images), image_count)
    chosen = _pick_parts([parts[index] for index in picks], crop_count, rng) if parts else None
    result = MeasuredImages()
    for position, index in enumerate(picks):
        item = images[index]
        rgb, group = item.load(), item.scene_id if images.layout == "shards" else index
        for name, value in measure_image(rgb).items():
            result.measures[name].append(value)
        result.images.append(Cutout(resize(rgb, _IMAGE_PX, _IMAGE_PX), item.name, group))
        if parts and chosen:
            for part in chosen[position]:
                square = square_around(parts[index].boxes[part], _CROP_MARGIN)
                crop = cut_square(rgb, square, _CROP_PX)
                result.crops.append(Cutout(crop, item.name, group, int(parts[index].obj_ids[part])))
    if parts:
        result.measures.update(measure_labels(parts))
    return result


def compare_distributions(
    real: MeasuredImages,
    synthetic: MeasuredImages,
    embed: Embed | None,
    sizes: SampleSizes,
    rng: np.random.Generator,
) -> DistributionGap:
    statistics = {
        name: asdict(one) for name, one in compare(real.measures, synthetic.measures, sizes).items()
    }
    summary: dict[str, Any] = {"images": None, "crops": None, "same_class": None}
    neighbours: dict[str, list[Neighbours]] = {}
    for kind in ("images", "crops"):
        theirs, ours = getattr(real, kind), getattr(synthetic, kind)
        if not (embed and theirs and ours):
            continue
        their_features = _features(theirs, embed, f"Real {kind}")
        our_features = _features(ours, embed, f"Synthetic {kind}")
        distance = kernel_distance(their_features, our_features, rng, sizes.views)
        summary[kind] = asdict(distance) if distance else None
        if kind == "crops":
            closest = nearest(their_features.vectors, our_features.vectors, _NEIGHBOURS)
            pairs = [
                Neighbours(crop, [ours[index] for index in best], similarities.tolist())
                for crop, best, similarities in zip(theirs, *closest, strict=True)
            ]
            same_class = [pair.real.obj_id == pair.synthetic[0].obj_id for pair in pairs]
            summary["same_class"] = float(np.mean(same_class))
            neighbours = _examples(pairs)
    rows = [_describe(kind, pair) for kind, pairs in neighbours.items() for pair in pairs]
    return DistributionGap(summary | {"statistics": statistics, "neighbours": rows}, neighbours)


def _features(cutouts: Sequence[Cutout], embed: Embed, label: str) -> Features:
    starts = tqdm(range(0, len(cutouts), 16), label, leave=False, disable=None)
    vectors = [embed([one.pixels for one in cutouts[start : start + 16]]) for start in starts]
    return Features(np.concatenate(vectors), np.array([one.group for one in cutouts]))


def _examples(pairs: list[Neighbours]) -> dict[str, list[Neighbours]]:
    """Pick the median crop of each class, and the crops least like any generated one."""
    ranked = sorted(pairs, key=lambda pair: pair.similarities[0])
    by_class = defaultdict(list)
    for pair in ranked:
        by_class[pair.real.obj_id].append(pair)
    typical = [own[len(own) // 2] for own in by_class.values()][: 2 * _ROWS]
    return {"typical": typical, "farthest": [p for p in ranked if p not in typical][:_ROWS]}


def _describe(kind: str, pair: Neighbours) -> dict[str, Any]:
    return {
        "kind": kind,
        "real": {"image": pair.real.image, "class": pair.real.obj_id},
        "synthetic": [
            {"image": one.image, "class": one.obj_id, "similarity": similarity}
            for one, similarity in zip(pair.synthetic, pair.similarities, strict=True)
        ],
    }
