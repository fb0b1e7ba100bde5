"""Muon (Jordan et al. 2024) for convolutions.

It steps along the momentum with all singular values made about equal, which trains new layers in
far fewer steps than AdamW. torch's own Muon takes matrices only, and works in bfloat16.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.775, 2.0315  # lifts small singular values towards 1, and keeps those near it
_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """`lr` is a step's length as a share of the weights' norm, which stays as it was.

    So one rate suits new layers and pretrained ones, whose weights may be ten times as large.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._move(weight, group["lr"])

    def _move(self, weight: Any, share: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        ahead = weight.grad.lerp(momentum, _MOMENTUM)
        direction = orthogonalized(ahead.flatten(1)).view(weight.shape)
        norm = weight.norm()
        weight -= direction * (share * norm / direction.norm().clamp(min=1e-12))
        weight *= norm / weight.norm().clamp(min=1e-12)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values from about 0.7 to 1.2, by Newton-Schulz."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T.contiguous()
    a, b, c = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    # Each iteration multiplies by a polynomial of the Gram matrix, which is the smaller to track.
    gram = matrix @ matrix.T
    factors: list[Tensor] = []
    for iteration in range(_ITERATIONS):
        if iteration:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return reduce(torch.mm, reversed(factors)) @ matrix
