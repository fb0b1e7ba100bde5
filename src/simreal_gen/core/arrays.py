"""Array types shared by all stages. Shape and unit stand where an array is made."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rgb = tuple[float, float, float]
