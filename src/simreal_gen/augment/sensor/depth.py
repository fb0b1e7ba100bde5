"""A stereo or structured-light depth camera, registered to the colour image."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from pydantic import Field

from simreal_gen.augment.sensor.buffers import packed, scratch
from simreal_gen.augment.sensor.metering import LUMA, Metered
from simreal_gen.augment.sensor.photosites import smooth_noise
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Uniform
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Section, ranged
from simreal_gen.core.kernels.jit import inline, kernel
from simreal_gen.scene.frame import Frame

# People pick a camera to suit the distance: from close-range modules to wide bin-picking scanners.
_BASELINE_PER_DISTANCE = LogUniform(0.04, 0.15, nominal=0.08)
_BASELINE_LIMITS_M = (0.005, 0.3)
# Matching windows overlap, so errors are alike over a few pixels and holes come in patches.
_ERROR_SIGMA_PX = 1.0
_HOLE_SIGMA_PX = 3.0
EDGE_STEP = float32(0.01)  # of the depth
GRAZING_COSINE = float32(0.15)
DARK_LEVEL = float32(0.02)  # of white, after auto-exposure


class DepthSensor(Section):
    """The `sensor.depth` keys."""

    enabled: bool = Field(
        default=True, description="False stores exact depth beside the camera's image."
    )
    baseline_m: Distribution | None = ranged(
        None,
        "From the camera to its projector or twin. By default 4 to 15 % of the parts' distance.",
        low=0.001,
        high=5,
    )
    projector_side: Distribution = ranged(
        Choice(["right", "left"]),
        "Where the projector or twin sits. Shadows fall on the other side of a part.",
        options=["right", "left"],
    )
    noise_px: Distribution = ranged(
        LogUniform(0.02, 0.15, nominal=0.05),
        "Standard deviation of disparity. That of depth is this x depth^2 / (fx x baseline).",
        low=0,
        high=5,
    )
    step_px: Distribution = ranged(
        Choice([1 / 32, 1 / 16, 1 / 8]), "Disparity is rounded to this; 0 for none.", low=0, high=4
    )
    edge_holes: Distribution = ranged(
        Uniform(0.1, 0.9, nominal=0.4),
        "Chance of no reading beside a jump in depth, or on a surface seen edge-on.",
        low=0,
        high=1,
    )
    shiny_holes: Distribution = ranged(
        Uniform(0.0, 0.8, nominal=0.3),
        "Chance of no reading on a tilted mirror; less on rough metal and on glossy plastic.",
        low=0,
        high=1,
    )
    dark_holes: Distribution = ranged(
        Uniform(0.0, 0.6, nominal=0.2),
        "Chance of no reading where the image is black; none from 2 % of white up.",
        low=0,
        high=1,
    )


class _Matcher(NamedTuple):
    """The depth camera's parameters as drawn for one image, all float32."""

    disparity_at_1m_px: float32
    noise_px: float32
    step_px: float32
    edge_holes: float32
    dark_holes: float32
    exposure: float32


def measure_depth(frame: Frame, config: DepthSensor, draw: Draw, metered: Metered) -> Array:
    """Simulate the depth camera: a new float32 (H, W) of z in metres, 0 for no reading."""
    labels, camera = frame.labels, frame.camera.intrinsics
    matcher = _Matcher(
        float32(camera.fx * _draw_baseline_m(config, draw, metered.distance_m)),
        float32(draw.value(config, "noise_px")),
        float32(draw.value(config, "step_px")),
        float32(draw.value(config, "edge_holes")),
        float32(draw.value(config, "dark_holes")),
        float32(metered.exposure),
    )
    shape = height, width = labels.depth_m.shape
    disparity = scratch("mosaic", (height + 2, width + 2))
    _to_disparity(packed(labels.depth_m), matcher.disparity_at_1m_px, disparity)
    disparity[0], disparity[-1] = disparity[1], disparity[-2]
    disparity[:, 0], disparity[:, -1] = disparity[:, 1], disparity[:, -2]

    dropout = scratch("plane", shape)
    shine = draw.value(config, "shiny_holes") * _shine(frame)
    ray_x = packed((np.arange(width) - camera.cx) / camera.fx)
    ray_y = packed((np.arange(height) - camera.cy) / camera.fy)
    _spread_by_id(packed(labels.ids, np.int32), packed(shine), dropout)
    _find_dropout(
        disparity, packed(labels.normals), packed(frame.radiance), ray_x, ray_y, matcher, dropout
    )
    _cast_shadows(disparity, draw.value(config, "projector_side") == "right", dropout)

    depth_m = np.empty(shape, float32)
    errors = smooth_noise(scratch("raw", shape), _ERROR_SIGMA_PX, draw.seed("errors"))
    _match(disparity, errors, dropout, _hole_noise(shape, draw.seed("holes")), matcher, depth_m)
    return depth_m


def _draw_baseline_m(config: DepthSensor, draw: Draw, distance_m: float) -> float:
    if config.baseline_m is not None:
        return draw.value(config, "baseline_m")
    ratio = _BASELINE_PER_DISTANCE.sample(draw.quantile("baseline_m"), draw.strength, 0.005, 0.5)
    return draw.note("baseline_m", float(np.clip(ratio * distance_m, *_BASELINE_LIMITS_M)))


def _shine(frame: Frame) -> Array:
    """Return how mirror-like each instance is, by id: 1 for a mirror, 0 for a matt surface.

    Plastic counts for little, as a matt base lies under its gloss.
    """
    shine = [
        max(1 - material.roughness, 0) ** 2 * max(material.metallic, 0.2 * material.specular)
        for material in frame.labels.materials
    ]
    return np.array([0.0, *shine])


def _hole_noise(shape: tuple[int, ...], seed: int) -> Array:
    """A field of standard normal noise in patches, which decides where holes fall."""
    half = math.ceil(shape[0] / 2), math.ceil(shape[1] / 2)
    small = smooth_noise(scratch("small holes", half), _HOLE_SIGMA_PX / 2, seed)
    hole_noise = scratch("holes", shape)
    return cv2.resize(small, shape[::-1], hole_noise, interpolation=cv2.INTER_NEAREST)


@kernel
def _to_disparity(depth_m: Array, disparity_at_1m_px: float, padded: Array) -> None:
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            z = depth_m[y, x]
            padded[y + 1, x + 1] = disparity_at_1m_px / z if z > 0 else float32(0)


@kernel
def _spread_by_id(ids: Array, values: Array, out: Array) -> None:
    last = np.uint32(len(values) - 1)
    for y in range(ids.shape[0]):
        for x in range(ids.shape[1]):
            out[y, x] = values[min(np.uint32(ids[y, x]), last)]


@kernel
def _find_dropout(
    disparity: Array,
    normals: Array,
    radiance: Array,
    ray_x: Array,
    ray_y: Array,
    matcher: _Matcher,
    dropout: Array,
) -> None:
    """Turn each pixel's shine into its dropout probability, with edges and darkness."""
    one = float32(1)
    for y in range(len(ray_y)):
        above, row, below, down = disparity[y], disparity[y + 1], disparity[y + 2], ray_y[y]
        for x in range(len(ray_x)):
            facing = normals[0, y, x] * ray_x[x] + normals[1, y, x] * down + normals[2, y, x]
            cosine_squared = facing * facing / (ray_x[x] * ray_x[x] + down * down + one)
            # A plane's disparity is linear in the image, so only true jumps bend it.
            centre = row[x + 1]
            bend_x = abs(row[x] + row[x + 2] - centre - centre)
            bend_y = abs(above[x + 1] + below[x + 1] - centre - centre)
            jump = max(bend_x, bend_y) > EDGE_STEP * centre
            grazing = cosine_squared < GRAZING_COSINE * GRAZING_COSINE
            edge = matcher.edge_holes if jump | grazing else float32(0)
            # Head-on, a mirror still returns some of the pattern.
            shiny = dropout[y, x] * min(float32(0.25) + float32(3) * (one - cosine_squared), one)
            luma = LUMA[0] * radiance[0, y, x] + LUMA[1] * radiance[1, y, x]
            luma = (luma + LUMA[2] * radiance[2, y, x]) * matcher.exposure
            dark = matcher.dark_holes * max(one - luma / DARK_LEVEL, float32(0))
            dropout[y, x] = one - (one - edge) * (one - shiny) * (one - dark)


@kernel
def _cast_shadows(disparity: Array, from_right: bool, dropout: Array) -> None:
    """Set `dropout` to 1 in the projector's shadows, by walking each row away from it."""
    height, width = dropout.shape
    start, step = (width - 1, -1) if from_right else (0, 1)
    for y in range(height):
        row, dropout_row = disparity[y + 1, 1:], dropout[y]
        horizon, walked = float32(0), float32(0)
        for i in range(width):
            x = np.uint64(start + step * i)
            seen_at = walked + row[x]
            if seen_at < horizon:
                dropout_row[x] = 1
            horizon = horizon if horizon > seen_at else seen_at
            walked = float32(i + 1)


@inline
def _normal_cdf(z: float32) -> float32:
    """Approximate the normal CDF within 0.002, never giving 0 or 1 for the values that occur."""
    bent = z * (float32(0.798) + z * z * (float32(0.118) + float32(0.02) * z * z))
    return float32(0.5) + float32(0.49999) * bent / np.sqrt(float32(1) + bent * bent)


@kernel
def _match(
    disparity: Array,
    errors: Array,
    dropout: Array,
    hole_noise: Array,
    matcher: _Matcher,
    depth_m: Array,
) -> None:
    step = matcher.step_px
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            true = disparity[y + 1, x + 1]
            found = true + matcher.noise_px * errors[y, x]
            if step > 0:
                found = np.floor(found / step + float32(0.5)) * step
            valid = (true > 0) & (found > 0) & (_normal_cdf(hole_noise[y, x]) > dropout[y, x])
            depth_m[y, x] = matcher.disparity_at_1m_px / found if valid else float32(0)
