"""Conversions between sRGB and linear colour."""

import numpy as np

from simreal_gen.core.arrays import Array


def srgb_to_linear(values: Array) -> Array:
    """Decode sRGB values from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def linear_to_bytes(values: Array) -> Array:
    """Encode linear values as 8-bit sRGB."""
    values = np.clip(values, 0, 1)
    encoded = np.where(values <= 0.0031308, values * 12.92, 1.055 * values ** (1 / 2.4) - 0.055)
    return np.rint(encoded * 255).astype(np.uint8)
