"""Working arrays that are kept between images, as fresh pages cost more than most effects."""

import math
import threading

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels.simd import aligned_empty

_kept = threading.local()


def scratch(name: str, shape: tuple[int, ...]) -> Array:
    """Return an uninitialised float32 array, valid until this thread asks for that name again."""
    size = math.prod(shape)
    arrays = vars(_kept)
    if name not in arrays or len(arrays[name]) < size:
        arrays[name] = aligned_empty((size,), np.float32)
    return arrays[name][:size].reshape(shape)


def packed(array: Array, dtype: type = np.float32) -> Array:
    """The array in the one layout that kernels are compiled for. Copies only if it must."""
    return np.require(array, dtype, ("C", "W", "A"))
