"""Changes of colour and sharpness that keep a detector from leaning on the renderer's look."""

from functools import cache
from typing import Any

import cv2
import numpy as np

from simreal_gen.augment.stage import import_albumentations
from simreal_gen.core.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])
_NOISE_BANK = 1 << 22


def vary_look(rgb: Array, rng: np.random.Generator) -> Array:
    """A new uint8 (H, W, 3) image. No pixel moves."""
    if rng.random() < 0.85:
        rgb = cv2.LUT(cv2.transform(rgb, _colour_matrix(rng)), _tone_curve(rng))
    blur, compress = _transforms()
    # In a camera's order: optics, sensor, sharpening, compression.
    rgb = _sometimes(blur, 0.35, rgb, rng)
    if rng.random() < 0.4:
        rgb = _add_noise(rgb, rng)
    if rng.random() < 0.3:
        rgb = _sharpen(rgb, rng)
    return _sometimes(compress, 0.25, rgb, rng)


def recolor_regions(rgb: Array, ids: Array, rng: np.random.Generator) -> None:
    """In place: the background takes any hue, and each part strays a little from its colour.

    So clutter of a part's colour is common, and a model's colour need not be quite the real one.
    """
    source = rgb.copy()
    for value in np.flatnonzero(np.bincount(ids.ravel())):
        if rng.random() >= 0.5:
            continue
        hue_deg = rng.normal(0, 5) if value else rng.uniform(-180, 180)
        saturation, gain = np.exp(rng.normal((0.1, 0), (0.25, 0.2)))
        inside = (ids == value).astype(np.uint8)
        x, y, width, height = cv2.boundingRect(inside)
        box = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
        changed = cv2.transform(source[box], gain * _hue_matrix(hue_deg, saturation))
        # A hard border would be an outline that no photo has.
        share = cv2.GaussianBlur(inside[box].astype(np.float32), (3, 3), 0.7)
        rgb[box] = cv2.blendLinear(changed, rgb[box], share, 1 - share)


def _colour_matrix(rng: np.random.Generator) -> Array:
    """Saturation, white balance and a few degrees of hue: colour often tells classes apart."""
    saturation = 0.0 if rng.random() < 0.02 else np.exp(rng.uniform(-0.6, 0.45))
    turned = _hue_matrix(rng.normal(0, 5), saturation)
    return np.exp(rng.normal(0, 0.05, (3, 1))) * turned


def _hue_matrix(hue_deg: float, saturation: float) -> Array:
    grey = np.tile(_LUMA, (3, 1))
    turn = cv2.Rodrigues(np.full(3, np.radians(hue_deg) / np.sqrt(3)))[0]
    return turn @ (grey + saturation * (np.eye(3) - grey))


def _tone_curve(rng: np.random.Generator) -> Array:
    gamma, gain, contrast = np.exp(rng.uniform((-0.35, -0.4, -0.3), (0.35, 0.3, 0.3)))
    levels = (np.linspace(0, 1, 256) ** gamma * gain - 0.35) * contrast + 0.35
    return np.rint(255 * levels.clip(0, 1)).astype(np.uint8)


def _add_noise(rgb: Array, rng: np.random.Generator) -> Array:
    shape = rgb.shape if rng.random() < 0.6 else rgb.shape[:2]
    size = int(np.prod(shape))
    start = rng.integers(max(_NOISE_BANK - size, 1))
    noise = np.resize(_noise_bank()[start : start + size], shape) * np.float32(rng.uniform(1, 9))
    if noise.ndim == 2:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    return cv2.add(rgb, noise, dtype=cv2.CV_8U)


def _sharpen(rgb: Array, rng: np.random.Generator) -> Array:
    """An unsharp mask, with the halos that cameras give edges."""
    amount = rng.uniform(0.3, 1.8)
    soft = cv2.GaussianBlur(rgb, (7, 7), rng.uniform(0.7, 1.6))
    return cv2.addWeighted(rgb, 1 + amount, soft, -amount, 0)


@cache
def _noise_bank() -> Array:
    """Drawing fresh normal numbers would cost more than all else that a crop needs."""
    return np.random.default_rng(0).standard_normal(_NOISE_BANK, np.float32)


@cache
def _transforms() -> tuple[list[Any], list[Any]]:
    library = import_albumentations()
    return (
        [
            library.GaussianBlur(blur_limit=(7, 7), sigma_limit=(0.4, 1.4), p=1),
            library.MotionBlur(blur_limit=(3, 5), direction_range=(0, 0), allow_shifted=False, p=1),
        ],
        [library.ImageCompression(quality_range=(40, 95), p=1)],
    )


def _sometimes(choices: list[Any], chance: float, rgb: Array, rng: np.random.Generator) -> Array:
    if rng.random() >= chance:
        return rgb
    transform = choices[rng.integers(len(choices))]
    transform.set_random_seed(int(rng.integers(2**32)))
    return transform(image=rgb)["image"]
