"""The forward model of the fits: the sensor model, run on test charts.

A fit measures the frames and the charts alike. A measure's bias is then on both sides, and the
result is in the terms of the `sensor` keys.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from simreal_gen.augment.sensor.isp import tone_table
from simreal_gen.augment.sensor.metering import Metered
from simreal_gen.augment.sensor.model import SensorConfig, photograph
from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.frame import Frame, Labels
from simreal_gen.scene.material import Material

NOMINAL = SensorConfig.model_validate({})
# The chart fills the view evenly and is exposed as it is.
METERED = Metered(1.0, np.full((3, 2, 2), 0.18, np.float32), 1.0)
_PLAIN = {"vignetting": 0, "blur_px": 0, "white_balance": 0}


@lru_cache(maxsize=8)
def light_of_level(
    gamma: float = NOMINAL.gamma.nominal, contrast: float = NOMINAL.contrast.nominal
) -> Array:
    """Return the inverse tone curve (256,): the linear light of each grey level."""
    table = tone_table(gamma, contrast)
    light = np.linspace(0, 1, len(table)) ** 2
    counts = np.bincount(table, minlength=256)
    levels = np.flatnonzero(counts)
    means = np.bincount(table, light)[levels] / counts[levels]
    return np.interp(np.arange(256), levels, means).astype(np.float32)


def luma(rgb: Array) -> Array:
    """Return float32 luma (H, W) in grey levels, which JPEG and sharpening act on."""
    return cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2GRAY)


def chart_frame(light: Array) -> Frame:
    """Return a frame of a flat chart, grey (H, W) or (3, H, W), at 1 m with fx = 100 px."""
    height, width = shape = light.shape[-2:]
    normals = np.zeros((3, *shape), np.float32)
    normals[2] = -1
    ones = np.ones(shape, np.float32)
    labels = Labels(ones.astype(np.int32), ones, normals, (Material(roughness=1),), ())
    camera = Camera(Intrinsics(width, height, 100, 100, width / 2, height / 2), np.eye(4))
    return Frame(camera, (light * np.ones((3, 1, 1))).astype(np.float32), labels)


def shoot(chart: Frame, jpeg_quality: int, take: int = 0, **keys: Any) -> Array:
    """Photograph a chart with the nominal sensor changed by `keys`. Each `take` has new noise."""
    sensor = SensorConfig.model_validate(_PLAIN | keys)
    image = photograph(chart, sensor, Draw(f"chart/{take}", strength=0), METERED, pattern_seed=0)()
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image
    if jpeg_quality >= UNCOMPRESSED:
        return image
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB))


def tabulate(
    measure: Callable[[float, float], Array], first: Array, second: Array, steps: int = 20
) -> tuple[Array, Array, Array]:
    """Evaluate `measure` on a grid of two settings, and refine it `steps` times by splines.

    Returns both fine axes and the table (first, second, the measure's length).
    """
    from scipy.interpolate import make_interp_spline  # slow to import, and seldom needed

    table = np.array([[measure(float(a), float(b)) for b in second] for a in first])
    fine = []
    for axis, values in enumerate((first, second)):
        places = np.arange((len(values) - 1) * steps + 1) / steps
        fine.append(np.interp(places, np.arange(len(values)), values))
        table = make_interp_spline(values, table, k=2, axis=axis)(fine[-1])
    return fine[0], fine[1], table
