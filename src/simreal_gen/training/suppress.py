"""From many overlapping candidates to one box an instance."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from simreal_gen.training.chunks import in_chunks
from simreal_gen.training.detector import Found

# Amodal boxes of neighbours in a heap overlap a lot, so this is above the usual 0.5.
SAME_INSTANCE_IOU = 0.6


def best_of_each(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int) -> Tensor:
    """Class-wise NMS: the indices of the boxes to keep, best first."""
    return batched_nms(boxes, scores, labels, SAME_INSTANCE_IOU)[:limit]


def vote_weights(scores: Tensor) -> Tensor:
    """Squared scores. A faint one would round to zero, and make a mean of boxes NaN."""
    return scores.square().clamp(min=1e-30)


def suppress(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The indices of `best_of_each`, and their refined boxes.

    A kept box becomes the mean of those it beat, weighted by score and overlap, which averages
    out the errors of single cells.
    """
    strengths = vote_weights(scores)

    def vote(winners: Tensor) -> Tensor:
        overlap = box_iou(boxes[winners], boxes)
        voters = (overlap > SAME_INSTANCE_IOU) & (labels[winners, None] == labels)
        weights = voters * strengths * torch.exp(-(1 - overlap).square() / 0.05)
        return weights @ boxes / weights.sum(dim=1, keepdim=True)

    kept = best_of_each(boxes, scores, labels, limit)
    return kept, in_chunks(vote, kept)


def inside(found: Found, size: Tensor) -> Found:
    """Clipped to a (width, height), without the boxes that are then under a pixel wide or high."""
    boxes = found.boxes.clamp(min=0).minimum(torch.cat([size, size]))
    whole = (boxes[:, 2] - boxes[:, 0] >= 1) & (boxes[:, 3] - boxes[:, 1] >= 1)
    return found._replace(boxes=boxes).take(where(whole))


def of_sizes(found: Found, low: float, high: float) -> Found:
    """Those whose longer side lies in a range."""
    boxes = found.boxes
    longer = torch.maximum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
    return found.take(where((longer >= low) & (longer <= high)))


def where(chosen: Tensor) -> Tensor:
    """Indices, since indexing by a mask does not trace well."""
    return chosen.nonzero()[:, 0]
