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
            for weight in group["params"]:
                if weight.grad is not None:
                    self._move(weight, group["lr"])

    def _move(self, weight: Any, share: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        ahead = weight.grad.lerp(momentum, _MOMENTUM)
        # The order of the columns does not matter, and this one needs no copy if channels are last.
        ahead = ahead.movedim(1, -1)
        direction = orthogonalized(ahead.flatten(1)).view(ahead.shape).movedim(-1, 1)
        norm = weight.norm()
        weight.addcmul_(direction, share * norm / direction.norm().clamp(min=1e-12), value=-1)
        weight *= norm / weight.norm().clamp(min=1e-12)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values from about 0.7 to 1.2, by Newton-Schulz."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T.contiguous()
    a, b, c = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    # Each iteration multiplies by a polynomial of the Gram matrix, which is the smaller to track.
    # These polynomials are symmetric, so their rows are their columns.
    gram = _by_rows(matrix, matrix)
    factors: list[Tensor] = []
    for iteration in range(_ITERATIONS):
        if iteration:
            gram = _by_rows(_by_rows(factors[-1], gram), factors[-1])
        factors.append(_by_rows(gram, gram).mul_(c).add_(gram, alpha=b))
        factors[-1].diagonal().add_(a)
    return _by_rows(reduce(_by_rows, reversed(factors)), matrix.T)


def _by_rows(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. On AMD's CPUs oneDNN is twice as fast as MKL, which `@` calls."""
    suits = left.is_cpu and left.dtype == torch.float32 and len(left) >= _MIN_ONEDNN_ROWS
    if suits and _has_onednn_on_x86():
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T


def _has_onednn_on_x86() -> bool:
    """The operator is private, and on ARM it is another library's, made for constant weights."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
