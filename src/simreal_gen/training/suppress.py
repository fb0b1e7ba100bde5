"""From many overlapping candidates to one box an instance."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

# Amodal boxes of neighbours in a heap overlap a lot, so this is above the usual 0.5.
_SAME_INSTANCE_IOU = 0.6


def best_of_each(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int) -> Tensor:
    """Class-wise NMS: the indices of the boxes to keep, best first."""
    return batched_nms(boxes, scores, labels, _SAME_INSTANCE_IOU)[:limit]


def suppress(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The indices of `best_of_each`, and their refined boxes.

    A kept box becomes the mean of those it beat, weighted by score and overlap, which averages
    out the errors of single cells.
    """
    kept = best_of_each(boxes, scores, labels, limit)
    overlap = box_iou(boxes[kept], boxes)
    voters = (overlap > _SAME_INSTANCE_IOU) & (labels[kept, None] == labels)
    weights = voters * scores.square() * torch.exp(-(1 - overlap).square() / 0.05)
    return kept, weights @ boxes / weights.sum(dim=1, keepdim=True)


def clip_boxes(boxes: Tensor, width: int, height: int) -> tuple[Tensor, Tensor]:
    """The boxes inside the image, and which of them are still a pixel wide and high."""
    clipped = boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))
    return clipped, (clipped[:, 2:] - clipped[:, :2] >= 1).all(dim=1)
