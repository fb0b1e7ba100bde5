"""Active stereo: two infrared views of projected dots, and OpenCV's semi-global matcher."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.augment.depth.rays import InfraredScene, Stage, follow_pixels
from simreal_gen.augment.depth.reflectance import backscatter
from simreal_gen.augment.sensor.planes import columns_at, write
from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.device import Device
from simreal_gen.core.kernels.jit import device_kernel, inline
from simreal_gen.core.kernels.simd import LANES, Floats, Vec3, dot, where
from simreal_gen.generators.rays.hits import KernelCamera, kernel_camera_of
from simreal_gen.generators.rays.queries import COHERENT, Tracer, occluded
from simreal_gen.scene.camera import Camera

# The pattern repeats after this many of the camera's pixels, and has two texels to each.
_PERIOD_PX, _TEXELS_PER_PX = 512, 2
_TEXELS = _PERIOD_PX * _TEXELS_PER_PX
_CELL_PX, _DOT_SIGMA_PX = 4, 0.7  # One dot lies anywhere in each cell, which leaves no large gap.
_AMBIENT = 0.15  # the room's infrared, as a share of the pattern's mean at the parts' distance
_MEAN_LEVEL = 35  # of 255, where auto-exposure puts an image
_MARGIN_PX = 4  # of the range that is searched, beyond the true disparities
_MIN_CONTRAST = 2.0  # of a window that is matched, in standard deviations of the noise


class StereoPair(NamedTuple):
    """An active stereo camera's parameters as drawn for one image."""

    twin_x_m: float  # where the second camera sits in the first one's frame
    distance_m: float  # of the parts
    window_px: int
    infrared_noise: float
    seed: int


def start_stereo(
    scene: InfraredScene, camera: Camera, pair: StereoPair
) -> Callable[[], tuple[Array, Array]]:
    """Queue the views of a pinhole camera and its twin, with the projector midway.

    The result waits and matches. It gives float32 (H, W) z in metres, and uint8 (2, H, W) views.
    """
    device, lens = scene.geometry.device, camera.intrinsics
    first, projector, twin = (_beside(camera, pair.twin_x_m * share) for share in (0, 0.5, 1))
    views = device.empty((2, 2, lens.height, lens.width), np.float32)
    lighting = scene.geometry.tracer_of(scene.opaque), projector, _pattern(device), pair.distance_m
    for index, eye in enumerate((first, twin)):
        device.launch(_render, scene.stage, *lighting, eye, index, views)
    fetched = device.fetch(views)

    def finish() -> tuple[Array, Array]:
        light, true_m = fetched()
        images, at_1m_px = _expose(light, pair), lens.fx * abs(pair.twin_x_m)
        if not len(seen_m := true_m[true_m > 0]):
            return true_m[0], images
        # OpenCV matches a left view to a right one.
        side = np.s_[..., :: 1 if pair.twin_x_m > 0 else -1]
        found = _match(images[side], at_1m_px / seen_m.max(), at_1m_px / seen_m.min(), pair)[side]
        return np.divide(np.float32(at_1m_px), found, np.zeros_like(found), where=found > 0), images

    return finish


def _beside(camera: Camera, x_m: float) -> KernelCamera:
    pose = camera.world_from_camera.copy()
    pose[:3, 3] += x_m * pose[:3, 0]
    return kernel_camera_of(replace(camera, world_from_camera=pose))


@cache
def _pattern(device: Device) -> Array:
    """Return random dots with a mean of 1, which wrap: float32 (_TEXELS, _TEXELS)."""
    cells = np.indices((_PERIOD_PX // _CELL_PX,) * 2)
    places = (cells + np.random.default_rng(0).random(cells.shape)) * _CELL_PX * _TEXELS_PER_PX
    centres = np.zeros((_TEXELS, _TEXELS), np.float32)
    centres[tuple(places.astype(int))] = 1
    padded = np.pad(centres, 8, "wrap")
    dots = cv2.GaussianBlur(padded, (0, 0), _DOT_SIGMA_PX * _TEXELS_PER_PX)[8:-8, 8:-8]
    return device.upload(dots / dots.mean())


@inline
def _dots_at(pattern: Array, projector: KernelCamera, point: Vec3) -> Floats:
    """Interpolate the pattern where it falls on world points."""
    local = simd.transform(projector.camera_from_world, point)
    scale = _TEXELS_PER_PX * projector.lens.fx / max(local.z, 1e-3)
    u, v, last = local.x * scale, local.y * scale, _TEXELS - 1
    left, top, all_ = simd.ints(simd.floor(u)), simd.ints(simd.floor(v)), simd.everywhere()
    above, below = (top & last) * _TEXELS, ((top + 1) & last) * _TEXELS
    left, right, across = left & last, (left + 1) & last, simd.fraction(u)
    upper = simd.gather(pattern, above + left, all_), simd.gather(pattern, above + right, all_)
    lower = simd.gather(pattern, below + left, all_), simd.gather(pattern, below + right, all_)
    rows = simd.mix(upper[0], upper[1], across), simd.mix(lower[0], lower[1], across)
    return simd.mix(rows[0], rows[1], simd.fraction(v))


@device_kernel
def _render(
    stage: Stage,
    opaque: Tracer,
    projector: KernelCamera,
    pattern: Array,
    distance_m: float,
    eye: KernelCamera,
    index: int,
    views: Array,
) -> None:
    """Write a view's light to `views[0, index]`, and its true z to `views[1, index]`."""
    for y, x in simd.grid(eye.height, eye.width, 1, LANES):
        path, z = follow_pixels(stage, eye, simd.floats(y), columns_at(x), simd.everywhere(), 0.0)
        lamp, is_hit = simd.translation(projector.world_from_camera), path.ids != 0
        way = path.point - lamp
        to_lamp = simd.normalize(-way)
        to_eye = simd.normalize(simd.translation(eye.world_from_camera) - path.point)
        cosine, halfway = dot(path.normal, to_lamp), simd.normalize(to_lamp + to_eye)
        albedo, seen = backscatter(stage.finishes, path.ids, dot(path.normal, halfway))
        lit = is_hit & (cosine > 0.0)
        lit = lit & ~occluded(opaque, lamp, way, 0.0, 0.999, lit, COHERENT)
        # Frosting washes the dots out, once it scatters by about their size.
        dots = _dots_at(pattern, projector, path.point)
        dots = simd.mix(1.0, dots, 1.0 / (1.0 + path.scatter * (eye.lens.fx * eye.lens.fx * 0.01)))
        pattern_light = seen * cosine * dots * (distance_m * distance_m) / dot(way, way)
        light = where(lit, pattern_light * path.passed, 0.0) + _AMBIENT * albedo
        write(views[0, index, y], x, where(is_hit, light * path.passed, 0.0))
        write(views[1, index, y], x, where(is_hit, z, 0.0))


def _expose(light: Array, pair: StereoPair) -> Array:
    """Turn the light (2, H, W) into 8-bit images, with one gain and each its own noise."""
    some = light[0, ::3, ::3].clip(max=10)  # A highlight may burn out.
    levels = light * np.float32(_MEAN_LEVEL / np.mean(some[some > 0]) if some.any() else 1)
    noise = np.random.default_rng(pair.seed).standard_normal(light.shape, np.float32)
    levels += noise * _noise_level(levels, pair)
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _noise_level(levels: Array, pair: StereoPair) -> Array:
    """Return the noise's standard deviation: at the mean, half its variance is shot noise."""
    return pair.infrared_noise * np.sqrt(0.5 + np.minimum(levels, 255) * (0.5 / _MEAN_LEVEL))


def _match(images: Array, least_px: float, most_px: float, pair: StereoPair) -> Array:
    """Return the left image's disparity, float32 (H, W), with 0 where no match is sure."""
    width, window = images.shape[2], (max(pair.window_px, 2 * _CELL_PX + 1),) * 2
    low = int(np.clip(least_px - _MARGIN_PX, 0, width))
    count = 16 * math.ceil(max(min(most_px + _MARGIN_PX, width) - low, 1) / 16)
    # OpenCV skips as many columns as the largest disparity, though most have their match in view.
    left, right = np.pad(images, ((0, 0), (0, 0), (low + count, 0)))
    matcher = cv2.StereoSGBM.create(
        low,
        count,
        pair.window_px,
        P1=4 * pair.window_px**2,
        P2=32 * pair.window_px**2,
        disp12MaxDiff=1,
        preFilterCap=63,
        uniquenessRatio=15,
        speckleWindowSize=2 * pair.window_px**2,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    found = matcher.compute(left, right)[:, -width:] / np.float32(cv2.StereoMatcher_DISP_SCALE)
    # The matcher would fill black and burnt-out areas from their surroundings.
    levels = images[0].astype(np.float32)
    mean = cv2.blur(levels, window)
    floor = (_MIN_CONTRAST * _noise_level(mean, pair)) ** 2 + 0.25
    has_contrast = cv2.blur(levels * levels, window) - mean * mean > floor
    is_in_twin = found <= np.arange(width) - pair.window_px
    return np.where(has_contrast & is_in_twin & (found >= low), found, 0)
