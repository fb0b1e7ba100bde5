"""Finding users' textures and HDRIs, and reading OpenEXR files."""

import logging
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import IMAGE_SUFFIXES, check_size, decoding
from simreal_gen.core.walk import walk

log = logging.getLogger(__name__)

_PICTURES = {*IMAGE_SUFFIXES, ".exr", ".hdr", ".psd", ".ktx2", ".sbsar"}


def find_images(key: str, location: str, suffixes: Collection[str]) -> dict[str, Path]:
    """One file, or those at any depth of a folder, by their names within it and sorted."""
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
    """float32 (H, W, 3), as stored: it may hold NaN, infinite and negative values."""
    import OpenEXR

    with decoding(path):
        low, high = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
        check_size(path, int(high[0]) - int(low[0]) + 1, int(high[1]) - int(low[1]) + 1)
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
