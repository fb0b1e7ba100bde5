"""Work on each of any number of boxes in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

ROWS = 512


def in_chunks(function: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`function(*rows)`, for one whose output's row i depends on the inputs' row i alone."""
    if torch.jit.is_tracing():  # A trace would fix the number of chunks.
        return function(*rows)
    chunks = zip(*(each.split(ROWS) for each in rows), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks])
