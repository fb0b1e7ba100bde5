"""Brings users' textures and HDRIs from the colour space that they state into sRGB's."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from simreal_gen.assets.images import read_exr
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.images import decoding, is_deep, opened, read_image, read_pixels

SRGB_PRIMARIES = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)


def with_srgb_primaries(linear: Array, primaries: Sequence[float]) -> Array:
    """Convert (..., 3) light, given x and y of its red, green, blue and white. White stays."""
    try:
        matrix = np.linalg.solve(_xyz_from_rgb(SRGB_PRIMARIES), _xyz_from_rgb(primaries))
    except np.linalg.LinAlgError:  # some programs write zeros for "unknown"
        return linear
    matrix /= matrix.sum(axis=1, keepdims=True)
    return linear if np.allclose(matrix, np.eye(3), atol=1e-3) else linear @ np.float32(matrix.T)


def _xyz_from_rgb(primaries: Sequence[float]) -> Array:
    x, y = np.reshape(primaries, (4, 2)).T
    xyz = np.array([x, y, 1 - x - y])
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def exr_primaries(path: Path) -> Sequence[float]:
    """Those that an OpenEXR file states, such as ACES's. Its default is sRGB's."""
    import OpenEXR

    with decoding(path):
        header = OpenEXR.File(str(path), header_only=True).header()
        return header.get("chromaticities", SRGB_PRIMARIES)


def read_srgb(path: Path, side: int) -> Array:
    """A colour map as uint8 (H, W, 3). Floating-point values are linear light."""
    if path.suffix.lower() == ".exr":
        linear = np.nan_to_num(read_exr(path)).clip(0, 1)
        return linear_to_bytes(with_srgb_primaries(linear, exr_primaries(path)))
    with opened(path) as image:
        stated, is_rgb = image.info, image.mode in ("RGB", "RGBA", "P")
        may_be_float = image.format != "PNG" and is_deep(image)
    if may_be_float and (values := read_pixels(path)).dtype.kind == "f":
        return linear_to_bytes(np.nan_to_num(np.atleast_3d(values))) * np.ones(3, np.uint8)
    pixels = read_image(path, side)
    if stated.get("icc_profile") and is_rgb:
        return _from_profile(pixels, stated["icc_profile"])
    # PNG's gamma of 1 / 2.2 stands for sRGB.
    if "srgb" not in stated and abs((gamma := stated.get("gamma") or 0.45) - 0.45) > 0.01:
        return linear_to_bytes((np.arange(256) / 255) ** (1 / gamma))[pixels]
    return pixels


def _from_profile(pixels: Array, profile: bytes) -> Array:
    image = Image.fromarray(pixels)
    try:
        ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True
        )
    except ImageCms.PyCMSError:  # as in every viewer, a broken profile is none
        return pixels
    return np.asarray(image)
