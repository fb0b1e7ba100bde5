"""Fits blur and sharpening from the profile across a frame's sharpest step edges."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from simreal_gen.assets.store import Arrays, cached_arrays, content_key
from simreal_gen.calibration.findings import Finding, Plot, around, rounded, span_text
from simreal_gen.calibration.forward import (
    NOMINAL,
    chart_frame,
    light_of_level,
    luma,
    shoot,
    tabulate,
)
from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.config.distributions import Constant, Distribution, Normal, Uniform
from simreal_gen.core.kernels.jit import fingerprint
from simreal_gen.scene.frame import Frame

_REACH_PX = 6
OFFSETS_PX = np.array([0.5, 1, 1.5, 2, 2.5, 3, 4], np.float32)
_MIN_STEP = 24  # grey levels
_MAX_EDGES, _MIN_EDGES = 3000, 40
_DIRECTIONS, _MIN_EACH_WAY = 4, 12
_MIN_STREAK_PX = 2.5
_ZIPPER_PX = 0.3  # with less blur, our demosaicing leaves zipper artefacts along coloured edges
_BLURS_PX = np.array([0, 0.35, 0.6, 0.9, 1.3, 1.8, 2.4, 3.2])
_AMOUNTS = np.array([0, 0.5, 1.1, 2.0])
# The weight of a prior on the nominal sharpening, since soft edges hardly show the true one.
_PULL_TO_NOMINAL = 6e-3
# The tracer's anti-aliasing has a variance of 0.28 px^2, of which a pixel's area is 1/12.
_RENDERED_BLUR_PX = 0.44


def edge_profiles(rgb: Array) -> Array:
    """Return the share of an edge's step, in linear light, within each of `OFFSETS_PX`.

    The first row is of all edges, and the next four of those that face 0, 45, 90 and 135 degrees.
    Each is the median over the sharper half, as shadows and rounded shapes give softer edges. A row
    with too few is NaN.
    """
    rows = np.full((1 + _DIRECTIONS, len(OFFSETS_PX)), np.nan)
    grey = luma(rgb)
    light = luma(cv2.LUT(rgb, light_of_level()))
    positions, normals = _edge_points(grey)
    if len(positions) < _MIN_EDGES:
        return rows
    across = np.arange(-_REACH_PX, _REACH_PX + 1, dtype=np.float32)
    levels = _sample(grey, positions, normals, across)
    step = levels[:, -2] - levels[:, 1]
    wobble = np.maximum(np.ptp(levels[:, :3], axis=1), np.ptp(levels[:, -3:], axis=1))
    clean = (step > _MIN_STEP) & (wobble < 0.15 * step) & (np.ptp(levels, axis=1) < 1.6 * step)
    clean &= levels[:, -2] < 248  # A clipped side hides half of the profile.
    if clean.sum() < _MIN_EDGES:
        return rows
    positions, normals = positions[clean], normals[clean]
    # The area under a step says where its middle is.
    values = _sample(light, positions, normals, across[1:-1])
    step = np.maximum(values[:, -1] - values[:, 0], 1e-4)
    shares = np.clip((values - values[:, :1]) / step[:, None], 0, 1)
    positions = positions + normals * (values.shape[1] / 2 - shares.sum(axis=1))[:, None]
    offsets = np.append(OFFSETS_PX, np.float32(_REACH_PX - 1))
    rises = _sample(light, positions, normals, offsets) - _sample(
        light, positions, normals, -offsets
    )
    profiles = rises[:, :-1] / np.maximum(rises[:, -1:], 1e-4)
    directions = np.rint(np.arctan2(*normals.T[::-1]) / np.pi * _DIRECTIONS) % _DIRECTIONS
    for row, some in enumerate(
        [profiles, *(profiles[directions == way] for way in range(_DIRECTIONS))]
    ):
        if len(some) >= _MIN_EACH_WAY:
            rows[row] = np.median(some[some[:, 0] >= np.median(some[:, 0])], axis=0)
    return rows


def _edge_points(grey: Array) -> tuple[Array, Array]:
    """Return pixels on straight edges (N, 2), and unit normals towards their bright side."""
    soft = cv2.GaussianBlur(grey, (0, 0), 1.2)
    dx, dy = cv2.Sobel(soft, cv2.CV_32F, 1, 0), cv2.Sobel(soft, cv2.CV_32F, 0, 1)
    ridges = cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), 24, 24, L2gradient=True)
    margin = _REACH_PX + 3
    positions = np.argwhere(ridges[margin:-margin, margin:-margin])[:, ::-1] + margin
    if len(positions) > _MAX_EDGES:
        positions = positions[evenly_spaced(len(positions), _MAX_EDGES)]
    gradients = np.dstack([dx, dy])
    normals = gradients[positions[:, 1], positions[:, 0]]
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    straight = np.ones(len(positions), bool)
    for side in (-3, 3):
        x, y = np.rint(positions + side * normals[:, ::-1] * (1, -1)).astype(int).T
        beside = gradients[y, x]
        straight &= (beside * normals).sum(axis=1) > 0.95 * np.linalg.norm(beside, axis=1)
    return positions[straight].astype(np.float32), normals[straight]


def _sample(image: Array, positions: Array, normals: Array, offsets: Array) -> Array:
    points = (positions[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    x, y = points[..., 0].copy(), points[..., 1].copy()
    return cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


@cache
def _chart() -> Frame:
    """Return a test chart of discs, whose edges are as soft as a render's before any blur."""
    fine, cell = 8, 64
    y, x = (np.indices((cell * fine, cell * fine)) + 0.5) / fine - cell / 2
    inside = (np.hypot(x - 0.3, y - 0.1) < 21).astype(np.float32)
    inside = cv2.GaussianBlur(inside, (0, 0), fine * _RENDERED_BLUR_PX)
    disc = inside.reshape(cell, fine, cell, fine).mean(axis=(1, 3))
    shades = (0.03, 0.12), (0.4, 0.06), (0.15, 0.35)
    return chart_frame(np.hstack([a + (b - a) * disc for a, b in shades]))


@cache
def profile_table(jpeg_quality: int, color: str) -> tuple[Array, Array, Array]:
    """Return blurs, amounts of sharpening, and the chart's edge profile at each pair."""

    def measure(blur_px: float, amount: float) -> Array:
        image = shoot(_chart(), jpeg_quality, blur_px=blur_px, sharpening=amount, color=color)
        return np.nan_to_num(edge_profiles(image)[0])

    def make() -> Arrays:
        blurs, amounts, table = tabulate(measure, _BLURS_PX, _AMOUNTS)
        return {"blurs": blurs, "amounts": amounts, "table": table}

    key = content_key(fingerprint(Path(__file__)), cv2.__version__, jpeg_quality, color)
    arrays = cached_arrays("edge-profiles", key, make, required=False)
    return arrays["blurs"], arrays["amounts"], arrays["table"]


def fit_blur(
    edges: Sequence[Array], jpeg_quality: int, color: str, sharpening: float | None
) -> Finding:
    """Fit blur and motion blur to each frame, and one `sharpening` unless it is given."""
    known = np.array([rows for rows in edges if np.isfinite(rows[0]).all()])
    if not len(known):
        return Finding("Blur", "No frame has enough straight edges between plain areas.")
    blurs, amounts, table = profile_table(jpeg_quality, color)
    costs = np.array([((table - profile) ** 2).sum(axis=2) for profile in known[:, 0]])
    pull = _PULL_TO_NOMINAL * (amounts - NOMINAL.sharpening.nominal) ** 2
    amount = int((np.median(costs.min(axis=1), axis=0) + pull).argmin())
    if sharpening is not None:
        amount = int(np.abs(amounts - sharpening).argmin())
    misfits = ((known[:, :, None] - table[:, amount]) ** 2).sum(axis=3)
    best = np.nan_to_num(misfits).argmin(axis=2)
    if np.median(best[:, 0]) >= len(blurs) - 1:
        return Finding("Blur", f"Edges are softer than the {blurs[-1]:g} px that can be measured.")
    seen = np.where(np.isfinite(known[:, :, 0]), blurs[best], np.nan)
    blurs_px, streaks_px = np.array([_blur_and_streak_px(widths) for widths in seen]).T
    # Most frames of a hand-held camera have no streak, and a few have long ones.
    streak_px, longer_px = np.percentile(streaks_px, (50, 75))
    spread_px = max(1.5 * (longer_px - streak_px), 0.7)
    # The edges have shown all blur, wherever it arose, so no other key may add much to it.
    keys: dict[str, Distribution] = {
        "sensor.blur_px": around(
            blurs_px, 0.2, min(0.7 * float(np.median(blurs_px)), _ZIPPER_PX), 8
        ),
        "sensor.motion_blur_px": Normal(rounded(streak_px), rounded(spread_px)),
        "sensor.defocus_px": Uniform(0, 1, nominal=0),
        "augment.blur_px": Constant(0),
    }
    if sharpening is None:
        keys["sensor.sharpening"] = around([amounts[amount]], 0.4, 0, 5)
    points = np.c_[OFFSETS_PX, np.median(known[:, 0], axis=0)]
    line = np.c_[OFFSETS_PX, table[int(np.median(best[:, 0])), amount]]
    return Finding(
        "Blur",
        f"{span_text(blurs_px, ' px')} at the sharpest edges of {len(known)} frame(s), and "
        f"streaks of {span_text(streaks_px, ' px', 1)}.",
        keys,
        Plot("pixels from an edge's middle", "share of its step", points, line),
    )


def _blur_and_streak_px(widths_px: Array) -> tuple[float, float]:
    """Split the edge widths, overall and by direction, into blur and motion blur.

    A streak's variance is its length squared over 12.
    """
    overall, variances = float(widths_px[0]), widths_px[1:] ** 2
    if np.isnan(variances).any():
        return overall, 0.0
    # It softens more than one of the directions.
    least, _, second, _ = np.sort(variances)
    across = min(math.hypot(*(variances[:2] - variances[2:])), 2 * (second - least))
    # The directions' edges belong to different things, so they differ a little in any frame.
    if not across > _MIN_STREAK_PX**2 / 12 + 0.3 * variances.mean():
        return overall, 0.0
    return min(overall, math.sqrt(max(variances.mean() - across / 2, 0))), math.sqrt(12 * across)
