"""Which optimizer moves which weights, and how fast. Each group has its `peak_lr`."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from simreal_gen.training.detector import Detector
from simreal_gen.training.muon import Muon

_BACKBONE_SHARE = 0.2
_WEIGHT_DECAY = 0.05
# From AdamW's rate, which is for each weight, to Muon's, which is a share of a layer's norm.
_MUON_NEW = 10.0
_MUON_PRETRAINED = 0.7  # faster fits renders better, but not photos
_MUON_MAX_FILTERS = 256  # a step's cost grows with their square


def make_optimizers(detector: Detector, rate: float, muon: bool) -> list[torch.optim.Optimizer]:
    """AdamW for all that Muon does not take."""
    groups: list[dict[str, Any]] = []
    if muon:
        groups.append({"params": _new_filters(detector), "peak_lr": rate * _MUON_NEW})
        groups.append({"params": _pretrained_filters(detector), "peak_lr": rate * _MUON_PRETRAINED})
    taken = {weight for group in groups for weight in group["params"]}
    adam = torch.optim.AdamW(
        _parameter_groups(detector, rate, taken), betas=(0.9, 0.99), fused=True
    )
    return [adam, Muon(groups)] if muon else [adam]


def _new_filters(detector: Detector) -> list[Tensor]:
    """Of the convolutions outside the backbone that a BatchNorm follows."""
    pretrained = set(detector.backbone.modules())
    return [
        first.weight
        for block in detector.modules()
        if isinstance(block, nn.Sequential) and block not in pretrained
        for first, second in pairwise(block)
        if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d)
    ]


def _pretrained_filters(detector: Detector) -> list[Tensor]:
    return [
        layer.weight
        for layer in detector.backbone.modules()
        if isinstance(layer, nn.Conv2d)
        and layer.weight.requires_grad
        and layer.groups == 1
        and layer.out_channels <= _MUON_MAX_FILTERS
    ]


def _parameter_groups(
    detector: Detector, learning_rate: float, taken: set[Tensor]
) -> list[dict[str, Any]]:
    """The pretrained backbone learns more slowly. Norms and biases do not decay."""
    pretrained = set(detector.backbone.parameters())
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in detector.parameters():
        if parameter.requires_grad and parameter not in taken:
            rate = learning_rate * (_BACKBONE_SHARE if parameter in pretrained else 1)
            decay = _WEIGHT_DECAY if parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [
        {"params": parameters, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
