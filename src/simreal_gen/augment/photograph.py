"""The colour camera: draws each effect's strength and applies it, in physical order."""

import math
from statistics import NormalDist

import numpy as np

from simreal_gen.augment import isp, optics
from simreal_gen.augment.buffers import packed, scratch
from simreal_gen.augment.defocus import defocus
from simreal_gen.augment.metering import Metered, colour_cast
from simreal_gen.augment.photosites import Noise, bayer_filters, mono_filters, read_out
from simreal_gen.augment.sensor import Sensor
from simreal_gen.core.arrays import Array, Rgb
from simreal_gen.core.draw import Draw
from simreal_gen.scene.frame import Frame

_FOCUS_ERROR = 0.08
_DUST_RADII = (0.008, 0.04)  # of the image's longer side
# Resampling by less than these changes no 8-bit level that noise would not.
_LEAST_MOTION_PX = 0.25
_LEAST_COLOUR_SHIFT_PX = 0.05


def photograph(
    frame: Frame, sensor: Sensor, draw: Draw, metered: Metered, pattern_seed: int
) -> Array:
    """A new uint8 (H, W, 3), or (H, W) from a mono sensor."""
    light = _through_lens(frame, sensor, draw, metered)
    raw = scratch("raw", light.shape[1:])
    noise = _draw_noise(sensor, draw, pattern_seed)
    mono = draw.value(sensor, "color") == "mono"
    if mono:
        read_out(light, mono_filters(), noise, raw)
        light = raw[None]
    else:
        red, blue = draw.value(sensor, "red_gain"), draw.value(sensor, "blue_gain")
        read_out(light, bayer_filters((1 / red, 1.0, 1 / blue)), noise, raw)
        balance = _draw_white_balance(sensor, draw, colour_cast(metered.thumbnail))
        gains = red * balance[0], balance[1], blue * balance[2]
        isp.balance_and_demosaic(raw, gains, draw.value(sensor, "saturation"), light)
    table = isp.tone_table(draw.value(sensor, "gamma"), draw.value(sensor, "contrast"))
    image = isp.encode(light, table)
    if amount := draw.value(sensor, "sharpening"):
        isp.sharpen(image, amount)
    return image[..., 0] if mono else image


def _through_lens(frame: Frame, sensor: Sensor, draw: Draw, metered: Metered) -> Array:
    """The light on the sensor, float32 (3, H, W) with white at 1, in a scratch array."""
    camera, depth_m = frame.camera.intrinsics, _optical_depth_m(frame)
    light, spare = (scratch(name, frame.radiance.shape) for name in ("light", "spare light"))
    error = 2 ** draw.value(sensor, "exposure_error_ev")
    gain = draw.note("exposure", metered.exposure * error)
    # Haze is lit like the scene.
    air = np.minimum(metered.thumbnail, 1).mean(axis=(1, 2)) * error
    density_per_m = draw.value(sensor, "haze") / metered.distance_m
    optics.expose_through_haze(packed(frame.radiance), gain, depth_m, density_per_m, air, light)

    # Both blurs act at once in a camera. Defocus goes first, while edges still match the depth.
    blur_px, defocus_px = draw.value(sensor, "blur_px"), draw.value(sensor, "defocus_px")
    focus_m = _draw_focus_m(sensor, draw, metered.distance_m)
    if blur_px or defocus_px:
        defocus(light, depth_m, focus_m, defocus_px, blur_px, spare)
        light, spare = spare, light
    motion = draw.value(sensor, "motion_blur_px"), draw.value(sensor, "motion_angle_deg")
    if motion[0] >= _LEAST_MOTION_PX:
        optics.motion_blur(light, *motion, spare)
        light = spare

    if abs(shift_px := draw.value(sensor, "chromatic_aberration_px")) >= _LEAST_COLOUR_SHIFT_PX:
        optics.shift_colours(light, camera, shift_px)
    if share := draw.value(sensor, "glare"):
        optics.add_glare(light, share)
    if corner_loss := draw.value(sensor, "vignetting"):
        optics.vignette(light, camera, corner_loss)
    for _ in range(draw.value(sensor, "dust_count")):
        _add_speck(light, sensor, draw.item("dust"))
    return light


def _optical_depth_m(frame: Frame) -> Array:
    """What focus and haze follow: z, or for a fisheye the distance along the ray."""
    camera, depth_m = frame.camera.intrinsics, frame.labels.depth_m
    if camera.model != "fisheye":
        return depth_m
    rays = camera.unproject(np.dstack(np.meshgrid(range(camera.width), range(camera.height))))
    return np.nan_to_num(depth_m * np.linalg.norm(rays, axis=2)).astype(np.float32)


def _normal(draw: Draw, key: str) -> float:
    return draw.strength * NormalDist().inv_cdf(draw.quantile(key))


def _draw_focus_m(sensor: Sensor, draw: Draw, distance_m: float) -> float:
    key = "focus_distance_m"
    if sensor.focus_distance_m is not None:
        return draw.value(sensor, key)
    return draw.note(key, distance_m * math.exp(_FOCUS_ERROR * _normal(draw, key)))


def _add_speck(light: Array, sensor: Sensor, draw: Draw) -> None:
    _, height, width = light.shape
    smallest, largest = _DUST_RADII
    radius = smallest * (largest / smallest) ** draw.quantile("radius_px")
    optics.add_dust(
        light,
        draw.note("x_px", draw.quantile("x_px") * (width - 1)),
        draw.note("y_px", draw.quantile("y_px") * (height - 1)),
        draw.note("radius_px", radius * max(height, width)),
        draw.value(sensor, "dust_opacity"),
    )


def _draw_noise(sensor: Sensor, draw: Draw, pattern_seed: int) -> Noise:
    shot, read = draw.value(sensor, "shot_noise"), draw.value(sensor, "read_noise")
    if read is None:
        # Brooks et al. (CVPR 2019) fitted this line to real cameras.
        variance = shot**2.18 * math.exp(1.20 + 0.26 * _normal(draw, "read_noise"))
        read = draw.note("read_noise", math.sqrt(variance))
    fixed = draw.value(sensor, "pixel_gain_noise"), draw.value(sensor, "column_noise")
    return Noise(shot, read, *fixed, draw.seed("noise"), pattern_seed)


def _draw_white_balance(sensor: Sensor, draw: Draw, cast: float) -> Rgb:
    """Gains on top of those that make daylight white."""
    warmth = math.log(2) * draw.value(sensor, "warmth_error_ev")
    warmth -= draw.value(sensor, "white_balance") * cast
    magenta = 2 ** -draw.value(sensor, "tint_error_ev")
    # Along the colours of hot bodies, blue moves more against green than red does.
    gains = magenta * math.exp(0.43 * warmth), 1.0, magenta * math.exp(-0.57 * warmth)
    draw.note("white_balance_gains", list(gains))
    return gains
