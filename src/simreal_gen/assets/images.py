"""Finding and decoding users' image files."""

import os
import unicodedata
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import is_generated_set, is_litter

MAX_PIXELS = 16384 * 8192


def find_images(key: str, location: str, suffixes: Collection[str]) -> dict[str, Path]:
    """One file, or those at any depth of a folder, by their names within it and sorted."""
    root = Path(location).expanduser().absolute()
    if not location or not root.exists():
        raise SimrealError(f"{key}={location}: there is no such file or folder. Check the path.")
    base, paths = (root, _walk(root, set())) if root.is_dir() else (root.parent, iter([root]))
    try:
        found = {
            unicodedata.normalize("NFC", path.relative_to(base).as_posix()): path
            for path in paths
            if path.suffix.lower() in suffixes
        }
    except OSError as error:
        raise SimrealError(f"{key}: cannot list {error.filename}: {error.strerror}.") from None
    if not found:
        raise SimrealError(
            f"{key}={location}: found no {', '.join(suffixes)} file. "
            "Name a folder that holds some, and unpack any archives in it."
        )
    return dict(sorted(found.items()))


def _walk(folder: Path, seen: set[str]) -> Iterator[Path]:
    seen.add(os.path.realpath(folder))  # links may form a loop
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or is_litter(path.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and os.path.realpath(path) not in seen and not is_generated_set(path):
            yield from _walk(path, seen)


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into an error that names the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata, and of sizes that we check ourselves
            yield
    except SimrealError:
        raise
    except Exception as error:
        raise SimrealError(
            f"{path}: cannot read this image ({error}). Save or download it again, or remove it."
        ) from None


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SimrealError(
            f"{path}: {width} x {height} pixels is over the limit of {MAX_PIXELS:,}. "
            "Use a smaller copy: no more than 1024 pixels a side are kept."
        )


def check_image(path: Path) -> None:
    """Raise if a file is cut short or is no image, as cheaply as its format allows."""
    if path.suffix.lower() == ".exr":
        read_exr(path)
        return
    with decoding(path), Image.open(path) as image:
        check_size(path, *image.size)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))
            image.load()


def read_image(path: Path, side: int) -> Array:
    """uint8 (H, W, 3), upright, over white. A large JPEG is reduced, but not below `side`."""
    with decoding(path), Image.open(path) as opened:
        check_size(path, *opened.size)
        opened.draft(None, (side, side))
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them
            grey = np.nan_to_num(np.asarray(image, np.float32))
            grey *= 255 if image.mode == "F" else 1 / 257
            image = Image.fromarray((grey.clip(0, 255) + 0.5).astype(np.uint8))
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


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
