"""Which optimizer moves which weights, and how fast. Each group has its `peak_lr`."""

from collections.abc import Iterable
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from simreal_gen.training.models.detector import Detector

# MERGED Muon (Jordan et al. 2024) for convolutions.
#
# It steps along the momentum with all singular values made about equal, which trains new layers in
# far fewer steps than AdamW. torch's own Muon takes matrices only, and works in bfloat16.
_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.775, 2.0315  # lifts small singular values towards 1, and keeps those near it
_ITERATIONS = 5
_MIN_ONEDNN_ROWS = 96  # with fewer, the call costs more than it saves


class Muon(torch.optim.Optimizer):
    """`lr` is a step's length as a share of the weights' norm, which stays as it was.

    So one rate suits new layers and pretrained ones, whose weights may be ten times as large.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            aheads = map(self._ahead, weights)
            # A CPU does best with one layer in its cache; a GPU waits for each small kernel.
            on_gpu = any(weight.is_cuda for weight in weights)
            directions = all_orthogonalized(aheads) if on_gpu else map(orthogonalized, aheads)
            for weight, direction in zip(weights, directions, strict=True):
                _move(weight, direction, group["lr"])

    def _ahead(self, weight: Any) -> Tensor:
        """Nesterov's momentum, with a row for each filter."""
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        # The order of the columns does not matter, and this one needs no copy if channels are last.
        return weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1).flatten(1)


def _move(weight: Tensor, direction: Tensor, share: float) -> None:
    direction = direction.view(weight.movedim(1, -1).shape).movedim(-1, 1)
    norm = weight.norm()
    weight.addcmul_(direction, share * norm / direction.norm().clamp(min=1e-12), value=-1)
    weight *= norm / weight.norm().clamp(min=1e-12)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values from about 0.7 to 1.2, by Newton-Schulz."""
    wide = _wide_unit(matrix)
    return _shaped_as(matrix, _by_rows(_whitening(_by_rows(wide, wide)), wide.T))


def all_orthogonalized(matrices: Iterable[Tensor]) -> list[Tensor]:
    """`orthogonalized` of each. Those whose shorter sides are equal share their iterations."""
    matrices = list(matrices)
    wides = [_wide_unit(matrix) for matrix in matrices]
    for rows in {len(wide) for wide in wides}:
        places = [place for place, wide in enumerate(wides) if len(wide) == rows]
        grams = torch.stack([wides[place] @ wides[place].T for place in places])
        for place, whitening in zip(places, _whitening(grams), strict=True):
            wides[place] = whitening @ wides[place]
    return list(map(_shaped_as, matrices, wides))


def _wide_unit(matrix: Tensor) -> Tensor:
    wide = matrix.T if len(matrix) > matrix.shape[1] else matrix
    return wide / wide.norm().clamp(min=1e-12)


def _shaped_as(matrix: Tensor, wide: Tensor) -> Tensor:
    return wide if wide.shape == matrix.shape else wide.T.contiguous()


def _whitening(gram: Tensor) -> Tensor:
    """What to multiply a matrix by, given its Gram matrix. It also takes a stack of those."""
    a, b, c = _QUINTIC
    # Each iteration multiplies by a polynomial of the Gram matrix, which is the smaller to track.
    # These polynomials are symmetric, so their rows are their columns.
    factors: list[Tensor] = []
    for iteration in range(_ITERATIONS):
        if iteration:
            gram = _by_rows(_by_rows(factors[-1], gram), factors[-1])
        factors.append(_by_rows(gram, gram).mul_(c).add_(gram, alpha=b))
        factors[-1].diagonal(dim1=-2, dim2=-1).add_(a)
    return reduce(_by_rows, reversed(factors))


def _by_rows(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. On AMD's CPUs oneDNN is twice as fast as MKL, which `@` calls."""
    suits = left.is_cpu and left.dtype == torch.float32 and len(left) >= _MIN_ONEDNN_ROWS
    if suits and left.ndim == 2 and _has_onednn_on_x86():
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.mT


def _has_onednn_on_x86() -> bool:
    """The operator is private, and on ARM it is another library's, made for constant weights."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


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
