"""Fits exposure and colour balance, by running the simulated camera's meter on the frames."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.augment.sensor.metering import auto_exposure, color_cast, thumbnail
from simreal_gen.calibration.findings import Finding, around, by_frame, span_text
from simreal_gen.calibration.forward import light_of_level
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Constant

_MIN_GREY_SHARE = 0.05


class Tones(NamedTuple):
    """A frame's exposure and colour cast in stops, or NaN where it does not show them."""

    exposure_ev: float
    warmth_ev: float
    tint_ev: float


def measure_tones(rgb: Array) -> Tones:
    light = cv2.LUT(rgb, light_of_level())
    small = thumbnail(np.ascontiguousarray(light.transpose(2, 0, 1)))
    lit = (small.min(axis=0) > 0.002) & (small.max(axis=0) < 0.95)
    if lit.mean() < _MIN_GREY_SHARE:
        return Tones(math.nan, math.nan, math.nan)
    gain = auto_exposure(small)
    red, green, blue = np.log(small[:, lit])
    # How far each patch lies to the green side of the colours of lamps and daylight.
    tints = green - (red + blue) / 2 - 0.07 * (red - blue)
    greyish = (np.abs(tints) < 0.25) & (np.abs(red - blue - 0.3) < 1.2)
    if greyish.sum() < _MIN_GREY_SHARE * lit.size:
        return Tones(-math.log2(gain), math.nan, math.nan)
    warmth, tint = color_cast(small * gain), float(np.median(tints[greyish]))
    return Tones(-math.log2(gain), warmth / math.log(2), tint / math.log(2))


def fit_exposure(tones: Sequence[Tones]) -> Finding:
    stops = [t.exposure_ev for t in tones if math.isfinite(t.exposure_ev)]
    if not stops:
        return Finding("Exposure", "It needs frames of the scene that are neither black nor white.")
    return Finding(
        "Exposure",
        f"{span_text(stops, ' stops')} above our auto-exposure.",
        {"sensor.exposure_error_ev": around(stops, 0.3, -10, 10)},
        by_frame(stops, "stops"),
    )


def fit_balance(tones: Sequence[Tones], mono: bool) -> Finding:
    if mono:
        return Finding("Colour balance", "All frames are grey.", {"sensor.color": Constant("mono")})
    known = [t for t in tones if math.isfinite(t.warmth_ev)]
    if not known:
        return Finding("Colour balance", "It needs frames of the scene with something grey in it.")
    warmth, tint = [t.warmth_ev for t in known], [t.tint_ev for t in known]
    keys = {
        # The whole cast is measured, so the simulated lamps must not add theirs to it.
        "sensor.white_balance": around([1], 0.2, 0, 1),
        "sensor.warmth_error_ev": around(warmth, 0.2, -3, 3),
        "sensor.tint_error_ev": around(tint, 0.1, -3, 3),
    }
    text = (
        f"Greyish surfaces have {span_text(warmth, ' stops')} of red over blue, and "
        f"{span_text(tint)} of green over both."
    )
    return Finding("Colour balance", text, dict(keys), by_frame(warmth, "stops of red over blue"))
