"""Environment light: the panorama blurred for each roughness, and rays aimed at its peaks."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.kernels import simd
from simreal_gen.core.kernels.device import Device
from simreal_gen.core.kernels.jit import inline, lane_kernel
from simreal_gen.core.kernels.simd import (
    LANES,
    Floats,
    Ints,
    Mask,
    Vec3,
    dot,
    gather,
    load,
    vec3,
    where,
)
from simreal_gen.core.storage.cache import ByteLru
from simreal_gen.generators.trace.ggx import GOLDEN
from simreal_gen.scene.light import Environment, Panorama

_WIDTH, _HEIGHT = 128, 64  # of the blurred maps
_MAX_SHARP_WIDTH = 2048
# Map k is blurred for roughness k / _STEPS; map 0 is not, and the last is for diffuse light.
_STEPS = 8
_PEAK_DIRECTIONS = 1024
_EXPONENT_BIAS = 24


class Sky(NamedTuple):
    """An environment map as kernels take it, sharp and blurred for each roughness.

    Maps hold RGB as three 9-bit numbers and a shared exponent, scaled to a mean near 1.
    """

    sharp: Array  # int32 (1, H, W)
    blurred: Array  # int32 (_STEPS + 1, _HEIGHT, _WIDTH)
    peak_density: Array  # float32 (_HEIGHT, _WIDTH), per steradian
    peak_directions: Array  # float32 (_PEAK_DIRECTIONS, 3), before the rotation
    peak_share: np.float32  # of diffuse rays
    gain: Array  # float32 (3,), on the host
    rotation: Array  # float32 (3,), on the host: the angle in radians, its cosine and its sine


@dataclass(frozen=True)
class _Prepared:
    sky: Sky

    @property
    def nbytes(self) -> int:
        return self.sky.sharp.nbytes + self.sky.blurred.nbytes


@cache
def _prepared_on(device: Device) -> ByteLru[_Prepared]:
    return device.cache(80 * 2**20)


def make_sky(environment: Environment, device: Device) -> Sky:
    """Prepare an environment for kernels. Each panorama is blurred once and cached."""
    panorama = environment.panorama or Panorama("even", np.ones((2, 4, 3), np.float32))
    kept = _prepared_on(device)
    sky = kept.get(panorama.key, lambda: _Prepared(_prepare(panorama.radiance, device))).sky
    angle = environment.rotation_rad
    return sky._replace(
        gain=sky.gain * np.array(environment.gain, np.float32),
        rotation=np.array([angle, math.cos(angle), math.sin(angle)], np.float32),
    )


def _resize(image: Array, width: int) -> Array:
    method = cv2.INTER_AREA if image.shape[1] >= width else cv2.INTER_LINEAR
    return cv2.resize(np.ascontiguousarray(image), (width, width // 2), interpolation=method)


def _directions(width: int, column: Array, row: Array) -> Array:
    """Convert positions in a panorama to float32 (3, ...) directions. Texel centres are at .5."""
    polar, azimuth = 2 * np.pi * row / width, 2 * np.pi * (0.5 - column / width)
    ring = np.sin(polar)
    return np.array([ring * np.cos(azimuth), ring * np.sin(azimuth), np.cos(polar)], np.float32)


def _grid(width: int) -> tuple[Array, Array]:
    """A map's directions (3, H, W) and solid angles (H, W)."""
    row, column = np.mgrid[: width // 2, :width] + 0.5
    solid_angles = np.sin(2 * np.pi * row / width) * (2 * np.pi / width) ** 2
    return _directions(width, column, row), solid_angles


def _prepare(radiance: Array, device: Device) -> Sky:
    mean = max(float(_resize(radiance, _WIDTH).mean()), 1e-30)
    sharp = _resize(radiance, min(radiance.shape[1], _MAX_SHARP_WIDTH)) / np.float32(mean)
    plain = _resize(sharp, _WIDTH)
    maps = [plain] + [_blur(plain, (step / _STEPS) ** 2) for step in range(1, _STEPS + 1)]
    density, directions, share = _peaks(plain)
    tables = _encode(sharp[None]), _encode(np.array(maps)), density, directions
    gain, unturned = np.full(3, mean, np.float32), np.array([0, 1, 0], np.float32)
    return Sky._make([*map(device.upload, tables), np.float32(share), gain, unturned])


def _blur(plain: Array, alpha: float) -> Array:
    """Convolve with GGX's lobe seen head-on. At alpha = 1 that is the cosine of diffuse light."""
    if alpha < 0.03:
        # The lobe's core is about one texel; its tails are those of a wider lobe.
        core = cv2.GaussianBlur(np.hstack([plain[:, -2:], plain, plain[:, :2]]), (5, 5), 0.5)
        return 0.85 * core[:, 2:-2] + 0.15 * _blur(plain, 0.06)
    width = _WIDTH // 2
    directions, solid_angles = _grid(width)
    source = np.concatenate([directions, _resize(plain, width).transpose(2, 0, 1), [solid_angles]])
    blurred: Array = np.empty((width // 2, width, 3), np.float32)
    _convolve(np.ascontiguousarray(source, np.float32), alpha, blurred)
    wrapped = np.hstack([blurred[:, -1:], blurred, blurred[:, :1]])
    blurred = cv2.resize(wrapped, None, fx=2, fy=2)[:, 2:-2]
    # A level floor looks straight at the pole, which has no azimuth.
    blurred[[0, -1]] = blurred[[0, -1]].mean(axis=1, keepdims=True)
    return blurred


@lane_kernel
def _convolve(source: Array, alpha: float, out: Array) -> None:
    """Convolve a panorama with the GGX lobe of `alpha`, into `out`.

    `source` has planes of direction (3), radiance (3) and solid angle.
    """
    height, width = out.shape[:2]
    for row in range(height):
        for column in range(width):
            axis = vec3(source[0, row, column], source[1, row, column], source[2, row, column])
            light, weights = simd.grey(0.0), simd.floats(0.0)
            for y in range(height):
                for x in range(0, width, LANES):
                    cosine = dot(axis, simd.load3(source, 0, y, x))
                    spread = (1.0 + cosine) * (0.5 * (alpha * alpha - 1)) + 1.0
                    weight = max(cosine, 0.0) * load(source, (6, y, x)) / (spread * spread)
                    light += simd.load3(source, 3, y, x) * weight
                    weights += weight
            light = simd.total(light) / simd.total(weights)
            out[row, column, 0] = simd.lane(light.x, 0)
            out[row, column, 1] = simd.lane(light.y, 0)
            out[row, column, 2] = simd.lane(light.z, 0)


def _peaks(plain: Array) -> tuple[Array, Array, float]:
    """Where the upper half is far brighter than its mean, which cosine sampling would miss."""
    directions, solid_angles = _grid(_WIDTH)
    upper = solid_angles * (directions[2] > 0)
    brightness = plain.mean(axis=2)
    power = float((brightness * upper).sum())
    excess = np.maximum(brightness - 2 * power / (2 * np.pi), 0) * upper
    if excess.sum() <= 0.15 * power:
        return np.zeros_like(brightness), np.zeros((_PEAK_DIRECTIONS, 3), np.float32), 0.0
    chance = excess / excess.sum()
    index = np.arange(_PEAK_DIRECTIONS)
    # Column by column, so that neighbouring quantiles point the same way.
    picked = np.searchsorted(np.cumsum(chance.T), (index + 0.5) / _PEAK_DIRECTIONS)
    column, row = np.divmod(picked, _HEIGHT)
    aimed = _directions(
        _WIDTH, column + (index + 0.5) * GOLDEN % 1, row + (index + 0.5) * 2**0.5 % 1
    )
    share = 0.5 if excess.sum() > 0.45 * power else 0.25
    return (chance / solid_angles).astype(np.float32), np.ascontiguousarray(aimed.T), share


def _encode(maps: Array) -> Array:
    red, green, blue = np.moveaxis(np.clip(maps, 0, 65000), -1, 0)
    largest = np.maximum(np.maximum(red, green), np.maximum(blue, 2.0 ** (8 - _EXPONENT_BIAS)))
    exponent = np.frexp(largest * np.float32(1.002))[1] - 9
    step = np.ldexp(np.float32(1), -exponent)
    red, green, blue = (np.rint(plane * step).astype(np.int32) for plane in (red, green, blue))
    return np.ascontiguousarray(
        red | (green << 9) | (blue << 18) | (exponent + _EXPONENT_BIAS) << 27
    )


@inline
def _decode(word: Ints) -> Vec3:
    steps = vec3(word & 511, (word >> 9) & 511, (word >> 18) & 511)
    return steps * simd.power_of_two((word >> 27) - _EXPONENT_BIAS)


@inline
def _map_position(sky: Sky, direction: Vec3) -> tuple[Floats, Floats]:
    azimuth = simd.arctan2(direction.y, direction.x) - sky.rotation[0]
    polar = simd.arctan2(
        simd.sqrt(direction.x * direction.x + direction.y * direction.y), direction.z
    )
    u, v = simd.fraction(0.5 - azimuth * (0.5 / math.pi)), polar * (1 / math.pi)
    return simd.clamp(u, 0.0, 0.99999), simd.clamp(v, 0.0, 0.99999)


@inline
def _bilinear(maps: Array, index: Ints, u: Floats, v: Floats, mask: Mask) -> Vec3:
    _, height, width = maps.shape
    x, y = u * width - 0.5, simd.clamp(v * height - 0.5, 0.0, height - 1)
    left, right = simd.ints(simd.floor(x)), simd.ints(simd.floor(x)) + 1
    left, right = where(left < 0, width - 1, left), where(right == width, 0, right)
    upper = (index * height + simd.ints(y)) * width
    lower = (index * height + min(simd.ints(y) + 1, height - 1)) * width
    a, b = _decode(gather(maps, upper + left, mask)), _decode(gather(maps, upper + right, mask))
    c, d = _decode(gather(maps, lower + left, mask)), _decode(gather(maps, lower + right, mask))
    return simd.mix(
        simd.mix(a, b, simd.fraction(x)), simd.mix(c, d, simd.fraction(x)), simd.fraction(y)
    )


@inline
def background(sky: Sky, direction: Vec3, mask: Mask) -> Vec3:
    """The radiance that the camera sees where a ray hits nothing."""
    u, v = _map_position(sky, direction)
    return _bilinear(sky.sharp, simd.ints(0), u, v, mask) * simd.broadcast(sky.gain)


@inline
def diffuse_sky(sky: Sky, normal: Vec3, mask: Mask) -> Vec3:
    """What a white surface would reflect if nothing were in the way."""
    u, v = _map_position(sky, normal)
    return _bilinear(sky.blurred, simd.ints(_STEPS), u, v, mask) * simd.broadcast(sky.gain)


@inline
def glossy_sky(sky: Sky, direction: Vec3, roughness: Floats, mask: Mask) -> Vec3:
    """The mean radiance over a reflection's lobe, if nothing were in the way."""
    u, v = _map_position(sky, direction)
    step = simd.clamp(roughness, 0.0, 0.9999) * _STEPS
    smoother = _bilinear(sky.blurred, simd.ints(step), u, v, mask)
    mirror = mask & (step < 1.0)
    if simd.any_lane(mirror):
        smoother = where(mirror, _bilinear(sky.sharp, simd.ints(0), u, v, mirror), smoother)
    rougher = _bilinear(sky.blurred, simd.ints(step) + 1, u, v, mask)
    return simd.mix(smoother, rougher, simd.fraction(step)) * simd.broadcast(sky.gain)


@inline
def sky_along(sky: Sky, direction: Vec3, step: Ints) -> tuple[Vec3, Floats]:
    """The nearest texel of a blurred map, and the density of peak rays there."""
    u, v = _map_position(sky, direction)
    at = simd.ints(v * _HEIGHT) * _WIDTH + simd.ints(u * _WIDTH)
    word = gather(sky.blurred, at + step * (_WIDTH * _HEIGHT), simd.everywhere())
    return _decode(word) * simd.broadcast(sky.gain), gather(sky.peak_density, at, simd.everywhere())


@inline
def sample_diffuse(sky: Sky, normal: Vec3, u: Floats, v: Floats) -> tuple[Vec3, Floats, Vec3]:
    """Sample a diffuse ray by cosine and by the sky's peaks: direction, weight, sky radiance."""
    share = simd.floats(sky.peak_share)
    height = simd.clamp((u - share) / (1 - share), 0.0, 1.0)
    x, y = simd.circle_point(v, simd.sqrt(height))
    tangent, bitangent = simd.tangents(normal)
    direction = tangent * x + bitangent * y + normal * simd.sqrt(1.0 - height)
    aimed = u < share
    if simd.any_lane(aimed):
        # Each quarter of u, and v within it, takes its own stretch of the list.
        quantile = simd.clamp((simd.floor(u * 4.0) + v) / (4 * share), 0.0, 0.9999)
        peak = simd.gather3(
            sky.peak_directions, simd.ints(quantile * _PEAK_DIRECTIONS) * 3, 1, aimed
        )
        cosine, sine = sky.rotation[1], sky.rotation[2]
        turned = vec3(peak.x * cosine - peak.y * sine, peak.x * sine + peak.y * cosine, peak.z)
        direction = where(aimed, turned, direction)
    radiance, density = sky_along(sky, direction, simd.ints(0))
    lambert = max(dot(direction, normal), 0.0) * (1 / math.pi)
    return direction, lambert / max(simd.mix(lambert, density, share), 1e-12), radiance
