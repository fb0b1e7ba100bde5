"""AP on the held-out scenes."""

from typing import Any

import numpy as np

from simreal_gen.datasets.real.items import MIN_VISIBLE, clip_boxes, make_labels
from simreal_gen.datasets.shard_index import ShardIndex
from simreal_gen.datasets.targets import read_instances
from simreal_gen.evaluation.ap import box_ap, mask_ap
from simreal_gen.training.detector import Detector
from simreal_gen.training.model_files import ModelInfo
from simreal_gen.training.predictor import find_parts


def validate(
    detector: Detector, info: ModelInfo, held_out: ShardIndex, images: int
) -> dict[str, Any] | None:
    """Score whole images as `eval` does. None if no held-out image shows a part."""
    samples = [held_out.sample(number) for number in held_out.spread(images)]
    labels, found = [], []
    for sample in samples:
        rgb, parts = sample.rgb(), read_instances(sample, info.boxes)
        boxes = np.hstack([parts.boxes[:, :2], parts.boxes[:, 2:] - parts.boxes[:, :2]])
        boxes = clip_boxes(boxes, rgb.shape[1], rgb.shape[0])
        labels.append(make_labels(boxes, parts.obj_ids, ignore=parts.visib_fract < MIN_VISIBLE))
        found.append(find_parts(detector, info, rgb))
    if all(one.ignore.all() for one in labels):
        return None
    scores = box_ap(labels, found)
    result = {"ap": scores.ap, "ap50": scores.ap50, "images": len(samples)}
    if info.masks:
        masks = mask_ap(labels, found, lambda i: list(samples[i].json("mask_visib").values()))
        result |= {"mask_ap": masks.ap, "mask_ap50": masks.ap50}
    return result | {"ap_by_class": {str(i): score.ap for i, score in scores.per_class.items()}}
