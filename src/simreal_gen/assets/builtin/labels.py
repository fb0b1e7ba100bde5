"""Colours and printed labels for clutter shapes."""

import colorsys
from string import ascii_letters, digits

import cv2
import numpy as np
from numpy.random import Generator

from simreal_gen.core.arrays import Array

_SIZE_PX = 192


def palette(rng: Generator, count: int) -> Array:
    """(count, 3) sRGB colours from 0 to 1. As on real goods, many are black, grey or white."""
    vivid = rng.uniform([0, 0.45, 0.35], [1, 0.95, 0.92], (count, 3))
    neutral = np.column_stack(
        [vivid[:, 0], np.full(count, 0.04), rng.choice([0.14, 0.55, 0.9], count)]
    )
    chosen = np.where(rng.random((count, 1)) < 0.4, neutral, vivid)
    return np.array([colorsys.hsv_to_rgb(*color) for color in chosen])


def label(rng: Generator) -> Array:
    """uint8 (H, W, 3) packaging: bands, badges, lettering and a bar code."""
    inks = (palette(rng, 5) * 255).astype(int).tolist()
    image = np.full((_SIZE_PX, _SIZE_PX, 3), inks[0], np.uint8)
    for ink in inks[1:]:
        x, y, width, height = rng.integers([0, 0, 12, 8], [_SIZE_PX, _SIZE_PX, 60, 45]).tolist()
        if rng.random() < 0.5:
            image[y : y + height] = ink
        else:
            cv2.ellipse(image, (x, y), (width, height), 0, 0, 360, ink, -1, cv2.LINE_AA)
    for y in range(28, _SIZE_PX, 24):
        word = "".join(rng.choice(list(ascii_letters + digits + "   "), rng.integers(4, 18)))
        at, ink = (int(rng.integers(4, 70)), y), inks[rng.integers(1, 5)]
        scale = float(rng.choice([0.3, 0.45, 0.8]))
        cv2.putText(
            image, word, at, cv2.FONT_HERSHEY_SIMPLEX, scale, ink, 1 + (scale > 0.5), cv2.LINE_AA
        )
    x, y = rng.integers(8, _SIZE_PX - 48, 2)
    image[y : y + 22, x : x + 40] = rng.choice([20, 235], 40)[:, None]
    return image
