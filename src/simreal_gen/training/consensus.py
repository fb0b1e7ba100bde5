"""One set of detections from several looks at an image, whose mistakes differ."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import box_iou

from simreal_gen.training.chunks import in_chunks
from simreal_gen.training.detector import Found
from simreal_gen.training.suppress import SAME_INSTANCE_IOU, best_of_each


def consensus(looks: Sequence[Found]) -> Found:
    """Each instance once, best first, with the mask of the look that was surest of it.

    Its score is the mean over the looks, of which one that missed it gives 0. Its box is the mean
    of theirs, weighted by squared scores.
    """
    found = Found.join(looks)
    found = found.take(best_of_each(found.boxes, found.scores, found.labels, len(found.scores)))
    if not len(found.scores):
        return found

    def vote(boxes: Tensor, labels: Tensor) -> Tensor:
        votes = torch.stack([_nearest(look, boxes, labels) for look in looks if len(look.scores)])
        scores = votes[..., 4:]
        means = (votes[..., :4] * scores.square()).sum(dim=0) / scores.square().sum(dim=0)
        return torch.cat([means, scores.sum(dim=0) / len(looks)], dim=1)

    rows = in_chunks(vote, found.boxes, found.labels)
    found = found._replace(boxes=rows[:, :4], scores=rows[:, 4])
    return found.take(found.scores.argsort(descending=True, stable=True))


def _nearest(look: Found, boxes: Tensor, labels: Tensor) -> Tensor:
    """(N, 5): the look's box and score for each instance. A neighbour in a heap has no vote."""
    overlap, index = (box_iou(boxes, look.boxes) * (labels[:, None] == look.labels)).max(dim=1)
    scores = look.scores[index] * (overlap > SAME_INSTANCE_IOU)
    return torch.cat([look.boxes[index], scores[:, None]], dim=1)
