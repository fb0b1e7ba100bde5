"""The distribution gap: how the two sets look, whatever a detector makes of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from simreal_gen.core.arrays import Array
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.datasets.real.items import ImageSet, Labels
from simreal_gen.evaluation.crops import cut_square, pick_parts, resize, square_around
from simreal_gen.evaluation.distances import Features, kernel_distance, nearest
from simreal_gen.evaluation.significance import SampleSizes
from simreal_gen.evaluation.statistics import compare, measure_image, measure_labels

# From uint8 RGB images of one size to float (N, dimensions).
Embed = Callable[[Sequence[Array]], Array]

IMAGE_PX, CROP_PX = 224, 112
_CROP_MARGIN = 0.15
_NEIGHBOURS, _ROWS = 3, 6


@dataclass(frozen=True, eq=False)
class Cutout:
    """A whole image made small, or the crop of one part."""

    pixels: Array
    image: str
    group: int
    obj_id: int | None = None


@dataclass
class Survey:
    measures: dict[str, Any] = field(default_factory=lambda: defaultdict(list))
    images: list[Cutout] = field(default_factory=list)
    crops: list[Cutout] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Neighbours:
    real: Cutout
    synthetic: list[Cutout]
    similarities: list[float]


@dataclass(frozen=True, eq=False)
class Distribution:
    summary: dict[str, Any]
    neighbours: dict[str, list[Neighbours]]  # "typical" and "farthest" real crops


def survey(
    images: ImageSet,
    parts: Sequence[Labels] | None,
    image_count: int,
    crop_count: int,
    rng: np.random.Generator,
) -> Survey:
    """Measure evenly spaced images, and cut out some of their parts. Each is read once."""
    picks = evenly_spaced(len(images), image_count)
    chosen = pick_parts([parts[index] for index in picks], crop_count, rng) if parts else None
    result = Survey()
    for place, index in enumerate(picks):
        item = images[index]
        rgb, group = item.load(), item.scene_id if images.layout == "shards" else index
        for name, value in measure_image(rgb).items():
            result.measures[name].append(value)
        result.images.append(Cutout(resize(rgb, IMAGE_PX, IMAGE_PX), item.name, group))
        if parts and chosen:
            for part in chosen[place]:
                crop = cut_square(
                    rgb, square_around(parts[index].boxes[part], _CROP_MARGIN), CROP_PX
                )
                result.crops.append(Cutout(crop, item.name, group, int(parts[index].obj_ids[part])))
    if parts:
        result.measures.update(measure_labels(parts))
    return result


def compare_distributions(
    real: Survey,
    synthetic: Survey,
    embed: Embed | None,
    sizes: SampleSizes,
    rng: np.random.Generator,
) -> Distribution:
    statistics = {
        name: asdict(one) for name, one in compare(real.measures, synthetic.measures, sizes).items()
    }
    summary: dict[str, Any] = {"images": None, "crops": None, "same_class": None}
    neighbours: dict[str, list[Neighbours]] = {}
    for kind in ("images", "crops"):
        theirs, ours = getattr(real, kind), getattr(synthetic, kind)
        if not (embed and theirs and ours):
            continue
        features = (
            _features(theirs, embed, f"Real {kind}"),
            _features(ours, embed, f"Synthetic {kind}"),
        )
        distance = kernel_distance(*features, rng, sizes.views)
        summary[kind] = asdict(distance) if distance else None
        if kind == "crops":
            pairs = _pair(theirs, ours, features[0].vectors, features[1].vectors)
            summary["same_class"] = float(
                np.mean([p.real.obj_id == p.synthetic[0].obj_id for p in pairs])
            )
            neighbours = _showcase(pairs)
    rows = [_describe(kind, pair) for kind, pairs in neighbours.items() for pair in pairs]
    return Distribution(summary | {"statistics": statistics, "neighbours": rows}, neighbours)


def _features(cutouts: Sequence[Cutout], embed: Embed, label: str) -> Features:
    starts = tqdm(range(0, len(cutouts), 16), label, leave=False, disable=None)
    vectors = [embed([one.pixels for one in cutouts[start : start + 16]]) for start in starts]
    return Features(np.concatenate(vectors), np.array([one.group for one in cutouts]))


def _pair(
    real: Sequence[Cutout], synthetic: Sequence[Cutout], theirs: Array, ours: Array
) -> list[Neighbours]:
    return [
        Neighbours(crop, [synthetic[index] for index in best], similarities.tolist())
        for crop, best, similarities in zip(real, *nearest(theirs, ours, _NEIGHBOURS), strict=True)
    ]


def _showcase(pairs: list[Neighbours]) -> dict[str, list[Neighbours]]:
    """The median crop of each class, then the crops that nothing generated resembles."""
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
