"""From many overlapping candidates to one box an instance."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from simreal_gen.training.models.detector import Found
from simreal_gen.training.models.layers import in_chunks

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


# MERGED One set of detections from several looks at an image, whose mistakes differ.
def consensus(looks: Sequence[Found]) -> Found:
    """Each instance once, best first, with the mask of the look that was surest of it.

    Its score is the mean over the looks, of which one that missed it gives 0. Its box is the mean
    of theirs, weighted by squared scores.
    """
    found = Found.join(looks)
    if not len(found.scores):
        return found
    counts = [len(look.scores) for look in looks if len(look.scores)]
    leaders, votes = _instances(found.boxes.cpu(), found.scores.cpu(), found.labels.cpu(), counts)
    votes = votes.to(found.scores.device)
    scores = found.scores[votes] * (votes >= 0)
    weights = (vote_weights(scores) * (votes >= 0))[..., None]
    boxes = (found.boxes[votes] * weights).sum(dim=1) / weights.sum(dim=1)
    found = found.take(leaders)._replace(boxes=boxes, scores=scores.sum(dim=1) / len(looks))
    return found.take(found.scores.argsort(descending=True, stable=True))


def _instances(
    boxes: Tensor, scores: Tensor, labels: Tensor, counts: list[int]
) -> tuple[Tensor, Tensor]:
    """Each instance's best detection (N,), and its detection in each look (N, looks), or -1.

    The best free detection takes the nearest free one of each look, and no more: NMS would let a
    box that lies between two parts in a heap remove both.
    """
    free = torch.ones(len(scores), dtype=torch.bool)
    starts = torch.tensor([0, *counts[:-1]]).cumsum(0)
    leaders, votes = [], []
    for leader in scores.argsort(descending=True, stable=True).tolist():
        if not free[leader]:
            continue
        overlap = box_iou(boxes[leader, None], boxes)[0] * (free & (labels == labels[leader]))
        nearest = starts + torch.stack([own.argmax() for own in overlap.split(counts)])
        same = overlap[nearest] > SAME_INSTANCE_IOU
        free[nearest[same]] = False
        leaders.append(leader)
        votes.append(nearest.where(same, -1))
    return torch.tensor(leaders), torch.stack(votes)
