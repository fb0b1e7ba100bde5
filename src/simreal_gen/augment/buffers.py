"""Working arrays that are kept between images, as fresh pages cost more than most effects."""

import math
import threading

import numpy as np

from simreal_gen.core.arrays import Array

_CACHE_LINE_BYTES = 64
_kept = threading.local()


def scratch(name: str, shape: tuple[int, ...]) -> Array:
    """float32, of any content, valid until this thread asks for the same name again."""
    size = math.prod(shape)
    arrays = vars(_kept)
    if name not in arrays or len(arrays[name]) < size:
        memory = np.empty(size + _CACHE_LINE_BYTES // 4, np.float32)
        arrays[name] = memory[-memory.ctypes.data % _CACHE_LINE_BYTES // 4 :]
    return arrays[name][:size].reshape(shape)


def packed(array: Array, dtype: type = np.float32) -> Array:
    """The array in the one layout that kernels are compiled for. Copies only if it must."""
    return np.require(array, dtype, ("C", "W", "A"))
