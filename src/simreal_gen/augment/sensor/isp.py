"""The image signal processor (ISP): white balance, demosaicing, tone curve and sharpening."""

from functools import lru_cache

import cv2
import numpy as np
from numpy import float32

from simreal_gen.augment.sensor.buffers import packed, scratch
from simreal_gen.augment.sensor.metering import LUMA, auto_exposure, thumbnail
from simreal_gen.augment.sensor.photosites import BAYER
from simreal_gen.core.arrays import Array, Rgb
from simreal_gen.core.kernels.jit import inline, kernel

SRGB_GAMMA = 2.4
# Tone tables are indexed by the square root of the light, which gives shadows their share.
_TONE_STEPS = 4095
_MARGIN = 2


def develop(radiance: Array, exposure: float | None = None) -> Array:
    """Convert linear (3, H, W) times `exposure` to sRGB uint8 (H, W, 3), as an ideal camera.

    With no `exposure` it meters the image, so the radiance may have any scale.
    """
    radiance = packed(radiance)
    if exposure is None:
        exposure = auto_exposure(thumbnail(radiance))
    return encode(radiance, tone_table(), exposure)


def balance_and_demosaic(raw: Array, gains: Rgb, saturation: float, out: Array) -> None:
    """White-balance an RGGB mosaic (H, W), and demosaic it to linear RGB in `out` (3, H, W).

    Each channel is clipped where the first one runs out, so burnt highlights are white.
    """
    height, width = raw.shape
    gain_rows = np.tile(packed(np.divide(gains, min(*gains, 1.0))[BAYER]), (width + 1) // 2)
    mosaic = scratch("mosaic", (height + 2 * _MARGIN, width + 2 * _MARGIN))
    _balance(raw, gain_rows, mosaic)
    # Mirroring about the border's sites keeps the colour pattern.
    for view, size in ((mosaic, height), (mosaic.T, width)):
        sources = np.pad(np.arange(size) + _MARGIN, _MARGIN, "reflect")
        for line in (0, 1, -2, -1):
            view[line] = view[sources[line]]
    _demosaic(mosaic, float32(saturation), out)


@kernel
def _balance(raw: Array, gain_rows: Array, mosaic: Array) -> None:
    for y in range(raw.shape[0]):
        gains, row = gain_rows[y & 1], mosaic[y + _MARGIN, _MARGIN:]
        for x in range(raw.shape[1]):
            row[x] = min(raw[y, x] * gains[x], float32(1))


@kernel
def _demosaic(mosaic: Array, saturation: float, out: Array) -> None:
    """Malvar, He and Cutler's gradient-corrected linear filters (ICASSP 2004)."""
    half, quarter, eighth = float32(1 / 2), float32(1 / 4), float32(1 / 8)
    for y in range(out.shape[1]):
        top, above, row = mosaic[y], mosaic[y + 1], mosaic[y + 2]
        below, bottom = mosaic[y + 3], mosaic[y + 4]
        parity = y & 1
        # A row holds green and one other colour, its own; the third lies above and below.
        own_plane, green_plane, third_plane = out[2 * parity, y], out[1, y], out[2 - 2 * parity, y]
        own_luma, third_luma = LUMA[2 * parity], LUMA[2 - 2 * parity]
        for x in range(out.shape[2]):
            centre = row[x + 2]
            beside, upright = row[x + 1] + row[x + 3], above[x + 2] + below[x + 2]
            corners = above[x + 1] + above[x + 3] + below[x + 1] + below[x + 3]
            bend_x = centre + centre - row[x] - row[x + 4]
            bend_y = centre + centre - top[x + 2] - bottom[x + 2]
            if (x & 1) == parity:
                own = centre
                green = quarter * (beside + upright) + eighth * (bend_x + bend_y)
                third = quarter * corners + float32(3 / 16) * (bend_x + bend_y)
            else:
                bend = float32(4) * centre - corners
                own = half * beside + eighth * (bend + bend_x - half * bend_y)
                green = centre
                third = half * upright + eighth * (bend + bend_y - half * bend_x)
            luma = own_luma * own + LUMA[1] * green + third_luma * third
            own_plane[x] = luma + saturation * (own - luma)
            green_plane[x] = luma + saturation * (green - luma)
            third_plane[x] = luma + saturation * (third - luma)


@lru_cache(maxsize=4)
def tone_table(gamma: float = SRGB_GAMMA, contrast: float = 0.0) -> Array:
    """Build the uint8 tone curve for `encode`: a power law with a straight toe, then an S-curve.

    The toe shrinks with gamma, so that 2.4 is sRGB and 1 is linear.
    """
    light = np.linspace(0, 1, _TONE_STEPS + 1) ** 2
    toe_level = 0.055 / (SRGB_GAMMA - 1)
    offset = toe_level * (gamma - 1)
    toe_light = ((toe_level + offset) / (1 + offset)) ** gamma
    power = (1 + offset) * light ** (1 / gamma) - offset
    level = np.where(light < toe_light, light * (toe_level / toe_light), power)
    level += contrast * level * (1 - level) * (2 * level - 1)
    return np.rint(255 * level).astype(np.uint8)


def encode(light: Array, table: Array, gain: float = 1.0) -> Array:
    """Map linear float32 (C, H, W) through a tone table, to a new uint8 (H, W, C)."""
    channels, height, width = light.shape
    image = np.empty((height, width, channels), np.uint8)
    _look_up(light, float32(gain), table, np.empty((channels, width), np.uint32), image)
    return image


@kernel
def _look_up(light: Array, gain: float, table: Array, steps: Array, image: Array) -> None:
    channels, height, width = light.shape
    for y in range(height):
        for c in range(channels):
            for x in range(width):
                value = light[c, y, x] * gain
                # Written so that NaN, too, stays inside the table.
                value = min(value, float32(1)) if value > 0 else float32(0)
                steps[c, x] = np.int32(np.sqrt(value) * float32(_TONE_STEPS) + float32(0.5))
        if channels == 3:
            for x in range(width):
                for c in range(3):
                    image[y, x, c] = table[steps[c, x]]
        else:
            for x in range(width):
                image[y, x, 0] = table[steps[0, x]]


def sharpen(image: Array, amount: float) -> None:
    """Unsharp masking of uint8 (H, W, C), in place. On luma only, which spares colour noise."""
    channels = image.shape[2]
    luma = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if channels == 3 else image[..., 0].copy()
    soft = cv2.GaussianBlur(luma, (5, 5), 0)  # binomial, with a sigma of 1 px
    _add_detail(image.reshape(-1), luma.reshape(-1), soft.reshape(-1), round(256 * amount))


@kernel
def _add_detail(image: Array, luma: Array, soft: Array, amount_256ths: int) -> None:
    if len(image) == len(luma):
        for i in range(len(luma)):
            image[i] = _sharpened(image[i], luma[i], soft[i], amount_256ths)
    else:
        for i in range(len(luma)):
            sharp, blurred = luma[i], soft[i]
            for c in range(3):
                image[3 * i + c] = _sharpened(image[3 * i + c], sharp, blurred, amount_256ths)


@inline
def _sharpened(level: int, sharp: int, blurred: int, amount_256ths: int) -> np.int32:
    detail = np.int32((np.int32(sharp) - np.int32(blurred)) * amount_256ths + 128) >> 8
    return min(max(np.int32(level + detail), np.int32(0)), np.int32(255))
