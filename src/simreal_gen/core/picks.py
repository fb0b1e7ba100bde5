"""Choosing a few items of many."""

import numpy as np


def evenly_spaced(total: int, count: int) -> list[int]:
    """At most `count` distinct indices below `total`, from the first to the last."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist()
