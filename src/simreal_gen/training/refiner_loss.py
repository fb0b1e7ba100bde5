"""The boxes that the refiner practises on, and its losses."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from simreal_gen.training.compact_loss import forgive_cut_sides, overlaps
from simreal_gen.training.detector import Batch
from simreal_gen.training.layers import by_cell
from simreal_gen.training.refiner import Refined

_ON_PARTS, _MISTAKES = 10, 2  # for each crop
_JITTER = 0.07  # of a box's size
_SAME_PART_IOU = 0.35
_LEAST_SPREAD = 0.004


class Proposals(NamedTuple):
    images: Tensor  # (N,): the index in the batch
    boxes: Tensor  # (N, 4)
    labels: Tensor  # (N,)
    truth: Tensor  # (N, 4): the box of its class that each overlaps most
    cut: Tensor  # bool (N, 4), of that box
    matched: Tensor  # bool (N,): whether they overlap enough to be one part


@torch.no_grad()
def propose(logits: Tensor, boxes: Tensor, batch: Batch) -> Proposals:
    """From the first stage's logits (B, classes, h, w) and boxes (B * h * w, 4).

    Most are the boxes of cells on parts. The others are its most confident mistakes.
    """
    crops, classes, height, width = logits.shape
    mistakes = _mistakes(logits, batch, _MISTAKES * crops)
    cells, labels = mistakes // classes, mistakes % classes
    if len(batch["cells"]):
        picks = torch.multinomial(batch["box_weights"], _ON_PARTS * crops, replacement=True)
        cells = torch.cat([batch["cells"][picks], cells])
        labels = torch.cat([batch["labels"][picks], labels])
    boxes, images = boxes[cells], cells // (height * width)
    sizes = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    boxes = boxes + torch.randn_like(boxes) * sizes * torch.rand_like(boxes[:, :1]) * _JITTER

    iou = box_iou(boxes.clamp(0, batch["images"].shape[1]), batch["boxes"])
    iou *= images[:, None] == batch["cells"] // (height * width)
    iou *= labels[:, None] == batch["labels"]
    # One more, which nothing overlaps, for a batch without parts.
    best, which = functional.pad(iou, (0, 1)).max(dim=1)
    truth, cut = (functional.pad(batch[key], (0, 0, 0, 1))[which] for key in ("boxes", "cut"))
    return Proposals(images, boxes, labels, truth, cut, best > _SAME_PART_IOU)


def _mistakes(logits: Tensor, batch: Batch, count: int) -> Tensor:
    """Flat indices into (cells, classes): the highest peaks that no part answers for."""
    peaks = logits >= functional.max_pool2d(logits, 3, 1, 1)
    scores = by_cell(logits.sigmoid() * peaks) * (batch["class_weights"] > 0)
    scores[batch["cells"], batch["labels"]] = 0
    return scores.flatten().topk(count).indices


def refiner_losses(refined: Refined, proposals: Proposals) -> dict[str, Tensor]:
    """GIoU, and a Laplace likelihood, which spends less effort on sides that cannot be seen."""
    truth, cut, matched = proposals.truth, proposals.cut, proposals.matched
    boxes = forgive_cut_sides(refined.boxes, truth, cut)
    iou, giou = overlaps(boxes, truth)
    errors = (boxes - truth).abs() / (truth[:, 2:] - truth[:, :2]).clamp(min=8).repeat(1, 2)
    spreads = refined.log_spreads.clamp(max=2).exp() + _LEAST_SPREAD
    surprise = ((errors / spreads + (spreads / _LEAST_SPREAD).log()) * ~cut).mean(dim=1)
    box_loss = ((1.5 * (1 - giou) + 0.15 * surprise) * matched).sum() / matched.sum().clamp(min=1)
    # About the share of AP's thresholds, 0.5 to 0.95, that the new box passes.
    quality = (1.6 * iou.detach() * matched - 0.6).clamp(0, 1)
    score_loss = functional.binary_cross_entropy_with_logits(refined.logits, quality)
    return {"refined_box": box_loss, "refined_score": 0.7 * score_loss}
