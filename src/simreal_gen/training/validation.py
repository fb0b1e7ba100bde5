"""AP on the held-out scenes."""

from typing import Any

from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.real.shards import sample_item
from simreal_gen.datasets.shard_index import ShardIndex
from simreal_gen.evaluation.ap import box_ap, mask_ap
from simreal_gen.evaluation.protocol import protocol_labels
from simreal_gen.training.detector import Detector
from simreal_gen.training.model_files import ModelInfo
from simreal_gen.training.predictor import find_parts


def validate(
    detector: Detector, info: ModelInfo, held_out: ShardIndex, images: int
) -> dict[str, Any] | None:
    """Score whole images as `eval` does. None if no held-out image shows a part."""
    samples = [held_out.sample(number) for number in held_out.spread(images)]
    items = [sample_item(sample, labelled=True) for sample in samples]
    labels = protocol_labels(ImageSet(held_out.folder, "shards", items), info.boxes)
    found = [find_parts(detector, info, item.load()) for item in items]
    if all(one.ignore.all() for one in labels):
        return None
    scores = box_ap(labels, found)
    result = {"ap": scores.ap, "ap50": scores.ap50, "images": len(samples)}
    if info.masks:
        masks = mask_ap(labels, found, lambda i: (items[i].load_masks or list)())
        result |= {"mask_ap": masks.ap, "mask_ap50": masks.ap50}
    return result | {"ap_by_class": {str(i): score.ap for i, score in scores.per_class.items()}}
