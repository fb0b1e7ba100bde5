"""Finds users' textures and HDRIs, reads OpenEXR, and converts colour spaces to sRGB."""

import io
import logging
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import images
from simreal_gen.core.storage.images import IMAGE_SUFFIXES, decoding
from simreal_gen.core.storage.walk import walk

log = logging.getLogger(__name__)


_PICTURES = {*IMAGE_SUFFIXES, ".exr", ".hdr", ".psd", ".ktx2", ".sbsar"}
SRGB_PRIMARIES = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)


def find_images(key: str, location: str, suffixes: Collection[str]) -> dict[str, Path]:
    """Find the images in a file or folder, at any depth, sorted by their relative paths."""
    root = Path(location).expanduser().absolute()
    if not location or not root.exists():
        raise SimrealError(f"{key}={location}: there is no such file or folder. Check the path.")
    below = walk(root)
    found = {
        unicodedata.normalize("NFC", path.relative_to(below.root).as_posix()): path
        for path in below.files
        if path.suffix.lower() in suffixes
    }
    if not found:
        raise SimrealError(
            f"{key}={location}: found no {', '.join(suffixes)} file. "
            "Name a folder that holds some, and unpack any archives in it."
        )
    others = [path for path in below.files if path.suffix.lower() in _PICTURES - set(suffixes)]
    for note in below.skipped(others, "not a format for that key"):
        log.info(f"{key}: {note}")
    return dict(sorted(found.items()))


def read_exr(path: Path) -> Array:
    """Read float32 (H, W, 3) as stored: it may hold NaN, infinite and negative values."""
    import OpenEXR

    with decoding(path):
        low, high = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
        images.check_size(path, int(high[0]) - int(low[0]) + 1, int(high[1]) - int(low[1]) + 1)
        image = OpenEXR.File(str(path), separate_channels=True)
        if not image.parts:
            raise ValueError("it is cut short or damaged")
        channels = {name: channel.pixels for name, channel in image.channels().items()}
        layers = sorted((name[:-1] for name in channels if name.split(".")[-1] == "R"), key=len)
        for layer in layers:
            if all(layer + name in channels for name in "GB"):
                return np.stack([channels[layer + name] for name in "RGB"], 2, dtype=np.float32)
        if len(grey := [name for name in channels if name != "A"]) == 1:
            return np.stack([channels[grey[0]]] * 3, 2, dtype=np.float32)
        raise ValueError(f"it has the channels {', '.join(channels)}, not R, G and B")


def with_srgb_primaries(linear: Array, primaries: Sequence[float]) -> Array:
    """Convert linear (..., 3) RGB from these xy chromaticities to sRGB's. White stays white."""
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
    """Return the chromaticities that an OpenEXR file states, such as ACES's, or else sRGB's."""
    import OpenEXR

    with decoding(path):
        header = OpenEXR.File(str(path), header_only=True).header()
        return header.get("chromaticities", SRGB_PRIMARIES)


def read_srgb(path: Path, side: int) -> Array:
    """Read a colour map as uint8 sRGB (H, W, 3). Floating-point values are taken as linear."""
    if path.suffix.lower() == ".exr":
        linear = np.nan_to_num(read_exr(path)).clip(0, 1)
        return linear_to_bytes(with_srgb_primaries(linear, exr_primaries(path)))
    with images.opened(path) as image:
        stated, is_rgb = image.info, image.mode in ("RGB", "RGBA", "P")
        may_be_float = image.format != "PNG" and images.is_deep(image)
    if may_be_float and (values := images.read_pixels(path)).dtype.kind == "f":
        return linear_to_bytes(np.nan_to_num(np.atleast_3d(values))) * np.ones(3, np.uint8)
    pixels = images.read_image(path, side)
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
