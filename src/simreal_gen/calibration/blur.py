"""Blur and sharpening, from the profile across a frame's sharpest step edges."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from simreal_gen.calibration.findings import Finding, Plot, around, span_text
from simreal_gen.calibration.forward import (
    NOMINAL,
    chart_frame,
    light_of_level,
    luma,
    shoot,
    tabulate,
)
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Constant, Distribution
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.scene.frame import Frame

_REACH_PX = 6
_OFFSETS_PX = np.array([0.5, 1, 1.5, 2, 2.5, 3, 4], np.float32)
_LEAST_STEP = 24  # grey levels
_MOST_EDGES, _LEAST_EDGES = 3000, 40
_BLURS_PX = np.array([0, 0.35, 0.6, 0.9, 1.3, 1.8, 2.4, 3.2])
_AMOUNTS = np.array([0, 0.5, 1.1, 2.0])
# What an error of 1 in sharpening costs beside the profile's: soft edges hardly show it.
_PULL_TO_NOMINAL = 6e-3
# The tracer's anti-aliasing has a variance of 0.28 px^2, of which a pixel's area is 1/12.
_RENDERED_BLUR_PX = 0.44


def edge_profile(rgb: Array) -> Array | None:
    """The share of an edge's step, in linear light, within each of `_OFFSETS_PX` of its middle.

    It is the median over the sharper half of the edges, as shadows and rounded shapes give softer
    ones. None if there are too few.
    """
    grey = luma(rgb)
    light = luma(cv2.LUT(rgb, light_of_level()))
    places, normals = _edge_points(grey)
    if len(places) < _LEAST_EDGES:
        return None
    across = np.arange(-_REACH_PX, _REACH_PX + 1, dtype=np.float32)
    levels = _sample(grey, places, normals, across)
    step = levels[:, -2] - levels[:, 1]
    wobble = np.maximum(np.ptp(levels[:, :3], axis=1), np.ptp(levels[:, -3:], axis=1))
    clean = (step > _LEAST_STEP) & (wobble < 0.15 * step) & (np.ptp(levels, axis=1) < 1.6 * step)
    clean &= levels[:, -2] < 248  # A burnt-out side hides half of the profile.
    if clean.sum() < _LEAST_EDGES:
        return None
    places, normals = places[clean], normals[clean]
    # The area under a step says where its middle is.
    values = _sample(light, places, normals, across[1:-1])
    step = np.maximum(values[:, -1] - values[:, 0], 1e-4)
    shares = np.clip((values - values[:, :1]) / step[:, None], 0, 1)
    places = places + normals * (values.shape[1] / 2 - shares.sum(axis=1))[:, None]
    offsets = np.append(_OFFSETS_PX, np.float32(_REACH_PX - 1))
    rises = _sample(light, places, normals, offsets) - _sample(light, places, normals, -offsets)
    profiles = rises[:, :-1] / np.maximum(rises[:, -1:], 1e-4)
    return np.median(profiles[profiles[:, 0] >= np.median(profiles[:, 0])], axis=0)


def _edge_points(grey: Array) -> tuple[Array, Array]:
    """(N, 2) each: pixels on straight edges, and unit normals towards their bright side."""
    soft = cv2.GaussianBlur(grey, (0, 0), 1.2)
    dx, dy = cv2.Sobel(soft, cv2.CV_32F, 1, 0), cv2.Sobel(soft, cv2.CV_32F, 0, 1)
    ridges = cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), 24, 24, L2gradient=True)
    margin = _REACH_PX + 3
    places = np.argwhere(ridges[margin:-margin, margin:-margin])[:, ::-1] + margin
    if len(places) > _MOST_EDGES:
        places = places[evenly_spaced(len(places), _MOST_EDGES)]
    slopes = np.dstack([dx, dy])
    normals = slopes[places[:, 1], places[:, 0]]
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    straight = np.ones(len(places), bool)
    for side in (-3, 3):
        x, y = np.rint(places + side * normals[:, ::-1] * (1, -1)).astype(int).T
        beside = slopes[y, x]
        straight &= (beside * normals).sum(axis=1) > 0.95 * np.linalg.norm(beside, axis=1)
    return places[straight].astype(np.float32), normals[straight]


def _sample(image: Array, places: Array, normals: Array, offsets: Array) -> Array:
    points = (places[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    x, y = points[..., 0].copy(), points[..., 1].copy()
    return cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


@cache
def _chart() -> Frame:
    """Discs of several contrasts. Their edges are as soft as a render's before any blur."""
    fine, cell = 8, 64
    y, x = (np.indices((cell * fine, cell * fine)) + 0.5) / fine - cell / 2
    inside = (np.hypot(x - 0.3, y - 0.1) < 21).astype(np.float32)
    inside = cv2.GaussianBlur(inside, (0, 0), fine * _RENDERED_BLUR_PX)
    disc = inside.reshape(cell, fine, cell, fine).mean(axis=(1, 3))
    shades = (0.03, 0.12), (0.4, 0.06), (0.15, 0.35)
    return chart_frame(np.hstack([a + (b - a) * disc for a, b in shades]))


def fit_blur(
    profiles: Sequence[Array], jpeg_quality: int, color: str, sharpening: float | None
) -> Finding:
    """A blur for each frame, and one amount of sharpening for the camera unless it is known."""
    if not profiles:
        return Finding("Blur", "No frame has enough straight edges between plain areas.")

    def measure(blur_px: float, amount: float) -> Array:
        image = shoot(_chart(), jpeg_quality, blur_px=blur_px, sharpening=amount, color=color)
        profile = edge_profile(image)
        return np.zeros(len(_OFFSETS_PX)) if profile is None else profile

    blurs, amounts, table = tabulate(measure, _BLURS_PX, _AMOUNTS)
    costs = np.array([((table - profile) ** 2).sum(axis=2) for profile in profiles])
    pull = _PULL_TO_NOMINAL * (amounts - NOMINAL.sharpening.nominal) ** 2
    amount = int((np.median(costs.min(axis=1), axis=0) + pull).argmin())
    if sharpening is not None:
        amount = int(np.abs(amounts - sharpening).argmin())
    best = costs[:, :, amount].argmin(axis=1)
    if np.median(best) >= len(blurs) - 1:
        return Finding("Blur", f"Edges are softer than the {blurs[-1]:g} px that can be measured.")
    keys: dict[str, Distribution] = {
        "sensor.blur_px": around(blurs[best], 0.2, 0, 8),
        "augment.blur_px": Constant(0),  # The edges have shown all blur, wherever it arose.
    }
    if sharpening is None:
        keys["sensor.sharpening"] = around([amounts[amount]], 0.4, 0, 5)
    points = np.c_[_OFFSETS_PX, np.median(profiles, axis=0)]
    line = np.c_[_OFFSETS_PX, table[int(np.median(best)), amount]]
    return Finding(
        "Blur",
        f"{span_text(blurs[best], ' px')} at the sharpest edges of {len(profiles)} frame(s).",
        keys,
        Plot("pixels from an edge's middle", "share of its step", points, line),
    )
