"""Users' environment maps: cleaned, reduced and brought to one brightness."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simreal_gen.assets.store import cached_arrays, file_hash
from simreal_gen.assets.textures import files
from simreal_gen.assets.textures.files import SRGB_PRIMARIES, exr_primaries, read_exr
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import check_size, decoding

_MAX_HEIGHT = 512
LUMINANCE = (0.2126, 0.7152, 0.0722)
_FORMAT = 2
_XYZ_PRIMARIES = (1, 0, 0, 1, 0, 0, 1 / 3, 1 / 3)


@dataclass(frozen=True)
class HdriFile:
    name: str
    path: Path
    hash: str


def find_hdris(location: str) -> tuple[HdriFile, ...]:
    paths = files.find_images("hdris", location, (".hdr", ".exr"))
    return tuple(HdriFile(name, path, file_hash(path)) for name, path in paths.items())


def load_hdri(file: HdriFile) -> Array:
    """Load the float32 (H, 2H, 3) radiance of a `Panorama`, through the cache."""
    key = f"{file.hash}-{_FORMAT}"
    return cached_arrays("hdris", key, lambda: {"radiance": _prepare(file.path)})["radiance"]


def normalised(radiance: Array) -> Array:
    """Scale a panorama so that white, level ground renders with a luminance of 1.

    One that is lit mostly from below or from the horizon is scaled by its mean instead, as it
    would otherwise burn out everything upright.
    """
    height = len(radiance)
    edges = np.arange(height + 1) / height * np.pi
    rows = radiance.mean(axis=1, dtype=np.float64) @ LUMINANCE
    from_above = rows @ np.diff(np.sin(np.minimum(edges, np.pi / 2)) ** 2)
    mean = rows @ -np.diff(np.cos(edges)) / 2
    return (radiance / max(from_above, mean / 2)).astype(np.float32)


def _prepare(path: Path) -> Array:
    import cv2

    is_exr = path.suffix.lower() == ".exr"
    radiance, primaries = (read_exr(path), exr_primaries(path)) if is_exr else _read_hdr(path)
    height, width = radiance.shape[:2]
    if not 1.8 <= width / height <= 2.2:
        raise SimrealError(
            f"{path}: {width} x {height} pixels is no panorama. An HDRI must be in latitude and "
            "longitude, twice as wide as high: convert it, or move it out of hdris=."
        )
    # Infinity is a lamp too bright for the file's numbers, so it stays the brightest value.
    brightest = float(radiance.max(where=np.isfinite(radiance), initial=0))
    np.nan_to_num(radiance, copy=False, nan=0, posinf=brightest, neginf=0)
    if brightest == 0:
        raise SimrealError(f"{path}: this HDRI is black, so it gives no light. Remove it.")
    radiance = np.maximum(radiance, 0, out=radiance) / np.float32(brightest)
    rows = min(height, _MAX_HEIGHT)
    radiance = cv2.resize(radiance, (2 * rows, rows), interpolation=cv2.INTER_AREA)
    return normalised(files.with_srgb_primaries(radiance, primaries).clip(min=0))


def _read_hdr(path: Path) -> tuple[Array, Sequence[float]]:
    """Read a Radiance .hdr file's linear pixels and its primaries."""
    import cv2

    with decoding(path):
        data = path.read_bytes()
        size = re.search(rb"\n([-+])Y (\d+) ([-+])X (\d+)\n", data[:65536])
        if not data.startswith(b"#?") or not size:
            raise ValueError("it is no Radiance picture that is stored row by row")
        check_size(path, int(size[4]), int(size[2]))
        header = data[: size.start()].decode("latin-1")
        stated = re.findall(r"(?m)^PRIMARIES=(.*)", header)
        primaries = np.array(stated[-1].split(), float).reshape(8) if stated else SRGB_PRIMARIES
        gains = np.ones(3, np.float32)
        for line in re.findall(r"(?m)^COLORCORR=(.*)", header):  # the pixels were multiplied by it
            gains *= np.array(line.split(), np.float32)
        # OpenCV reads only RGB with the top left pixel first.
        plain = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %s +X %s\n" % (size[2], size[4])
        data = plain + data[size.end() :]
        # OpenCV would log its own complaint above ours.
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        finally:
            cv2.utils.logging.setLogLevel(level)
        if pixels is None:
            raise ValueError("it is cut short or damaged")
        pixels = pixels[:: 1 if size[1] == b"-" else -1, :: 1 if size[3] == b"+" else -1, ::-1]
        return pixels / gains, _XYZ_PRIMARIES if "_xyze" in header else list(primaries)
