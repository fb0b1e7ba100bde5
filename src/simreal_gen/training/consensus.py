"""One set of detections from several looks at an image, whose mistakes differ."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_iou

from simreal_gen.training.detector import Found
from simreal_gen.training.suppress import SAME_INSTANCE_IOU, vote_weights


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
