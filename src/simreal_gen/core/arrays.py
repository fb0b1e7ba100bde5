"""Array types that all stages share, and ways to choose a few indices of many."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rgb = tuple[float, float, float]


def evenly_spaced(total: int, count: int) -> list[int]:
    """Return at most `count` evenly spaced indices below `total`, from the first to the last."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist()


def nested_spread(total: int, count: int) -> list[int]:
    """Return at most `count` ascending indices below `total`, spread over the whole range.

    The result includes that of any smaller count, because indices are chosen in van der Corput
    order: the middle, the quarters, the eighths and so on.
    """
    bits = total.bit_length()
    reversed_numbers = (int(f"{number:0{bits}b}"[::-1], 2) for number in range(1, 2**bits))
    order = dict.fromkeys(number * total >> bits for number in reversed_numbers)
    return sorted(list(order)[:count])
