"""Numbers as mesh files write them. What is not one raises ValueError."""

import re
import warnings

import numpy as np

from simreal_gen.core.arrays import Array


def parse_numbers(text: str, dtype: type = np.float64) -> Array:
    """Parse numbers that are set apart by white space."""
    if not text or text.isspace():
        return np.zeros(0, dtype)
    try:
        # Before version 2.3, NumPy only warns, and returns what came before the bad word.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            return np.fromstring(text, dtype, sep=" ")
    except (ValueError, DeprecationWarning):
        pass
    if comma := re.search(r"[-+]?\d{1,20},\d{1,20}", text):
        raise ValueError(f"it has decimal commas, as in {comma[0]}, where points are needed")
    try:
        return np.array([dtype(word[0]) for word in re.finditer(r"\S+", text)])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"a number is damaged ({str(error)[:80]})") from None


def take(values: Array, indices: Array, what: str = "vertex") -> Array:
    """Look up `values[indices]`, where a negative index is as wrong as one past the end."""
    if indices.size and not 0 <= indices.min() <= indices.max() < len(values):
        raise ValueError(f"a face names a {what} that does not exist")
    return values[indices]


def unit_range(colors: Array) -> Array:
    """Scale (N, 3) colours of 8 bits, 16 bits or floating point to values from 0 to 1."""
    values = np.nan_to_num(colors.astype(np.float64))
    top = values.max(initial=0)
    white = 65535 if top > 255 else 255 if colors.dtype.kind in "iu" or top > 2 else 1
    return np.clip(values / white, 0, 1)
