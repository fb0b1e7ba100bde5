"""Array types shared by all stages. Shape and unit stand where an array is made."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rgb = tuple[float, float, float]


# MERGED Choosing a few items of many.
def evenly_spaced(total: int, count: int) -> list[int]:
    """At most `count` distinct indices below `total`, from the first to the last."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist()


def nested_spread(total: int, count: int) -> list[int]:
    """At most `count` ascending indices below `total`, which hold those of any smaller count.

    They come in van der Corput's order: the middle, the quarters, the eighths and so on.
    """
    bits = total.bit_length()
    reversed_numbers = (int(f"{number:0{bits}b}"[::-1], 2) for number in range(1, 2**bits))
    order = dict.fromkeys(number * total >> bits for number in reversed_numbers)
    return sorted(list(order)[:count])
