"""Finding and decoding image files as cameras and labelling tools leave them."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import is_litter
from simreal_gen.datasets.real.items import ImageItem, ImageSet

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
MAX_PIXELS = 150_000_000
_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


def _hidden(name: str) -> bool:
    return name.startswith(".") or is_litter(name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    pieces = re.split(r"([0-9]+)", path.as_posix().casefold())
    return [int(p) if odd % 2 else p for odd, p in enumerate(pieces)], path.as_posix()


def children(folder: Path) -> list[Path]:
    """What a folder holds, without litter. Nothing if it is no folder."""
    if not folder.is_dir():
        return []
    try:
        return sorted((p for p in folder.iterdir() if not _hidden(p.name)), key=natural_order)
    except OSError as error:
        raise SimrealError(f"Cannot list {folder}: {error.strerror}.") from None


def walk_files(folder: Path) -> list[Path]:
    """Every file below a folder, without litter. A linked folder is entered once."""
    found: list[Path] = []
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in sorted(folders)}
        folders[:] = [n for target, n in targets.items() if target not in seen and not _hidden(n)]
        seen.update(targets)
        found += (Path(parent, name) for name in files if not _hidden(name))
    return sorted(found, key=natural_order)


def head_of(file: Path, size: int = 1 << 20) -> bytes:
    """A file's start, to tell its kind without parsing, so that a broken one is reported."""
    if not file.is_file():
        return b""
    try:
        with file.open("rb") as stream:
            return stream.read(size).replace(b"\0", b"")  # UTF-16 has a zero beside each letter
    except OSError as error:
        raise SimrealError(f"{file}: cannot be read ({error.strerror}).") from None


@contextmanager
def _opened(source: Path | bytes, name: object) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps the file, and then scrambles a rotated TIFF.
        stream = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with stream:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # own limit below
                image = Image.open(stream)
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "not an image file" if isinstance(error, Image.UnidentifiedImageError) else error
        raise SimrealError(f"Cannot read the image {name}: {cause}. Replace it.") from None


def image_size(path: Path, upright: bool = True) -> tuple[int, int]:
    """Width and height from the file's header, after EXIF rotation if `upright`."""
    with _opened(path, path) as image:
        # Asking a PNG for EXIF data that its header lacks would decode all of it.
        has_exif = image.format != "PNG" or "exif" in image.info
        turned = upright and has_exif and image.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
        # Pillow reports a TIFF's size as already turned.
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def load_rgb(source: Path | bytes, upright: bool = True, name: str | None = None) -> Array:
    """uint8 (H, W, 3) from a colour, grey, 16-bit or transparent image."""
    with _opened(source, name or source) as stored:
        image = ImageOps.exif_transpose(stored) if upright else stored
        if image.mode.startswith(("I", "F")):
            return np.repeat(_to_8_bits(np.asarray(image))[..., None], 3, axis=2)
        rgb = np.array(image.convert("RGB"))
        if stored.format in ("PNG", "TIFF") and rgb.max() < 64:
            # Pillow keeps only the high byte of deep colour, which leaves 12 bits nearly black.
            data = source if isinstance(source, bytes) else source.read_bytes()
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
            flags |= 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
            deep = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
            if deep is not None and deep.dtype == np.uint16 and deep.shape == rgb.shape:
                return _to_8_bits(deep)
        return rgb


def is_16_bit_grey(path: Path) -> bool:
    with _opened(path, path) as image:
        return image.mode.startswith("I")


def load_depth_m(path: Path, scale_mm: float = 1.0) -> Array:
    """float32 (H, W) from a 16-bit image whose values times `scale_mm` are millimetres."""
    with _opened(path, path) as image:
        if not image.mode.startswith("I"):
            raise ValueError("a depth image has one channel of 16 bits")
        return np.asarray(image).astype(np.float32) * np.float32(scale_mm / 1000)


def _to_8_bits(values: Array) -> Array:
    """Cameras store 10, 12 or 14 bits in a 16-bit file: take the least depth that fits."""
    values = np.nan_to_num(values)
    tops = (1, 255) if values.dtype.kind == "f" else (255, 1023, 4095, 16383)
    top = next((top for top in tops if values.max() <= top), 65535)
    return np.clip(values * (255 / top) + 0.5, 0, 255).astype(np.uint8)


def number_images(paths: list[Path]) -> list[int]:
    """Image ids: the files' own numbers if all are named by distinct ones, else 0, 1, 2..."""
    numbers = [int(path.stem) for path in paths if re.fullmatch(r"[0-9]{1,15}", path.stem)]
    return numbers if len(set(numbers)) == len(paths) else list(range(len(paths)))


def photo_item(path: Path, root: Path, image_id: int, scene_id: int = 0) -> ImageItem:
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    return ImageItem(scene_id, image_id, name, *image_size(path), partial(load_rgb, path))


def read_photos(path: Path) -> ImageSet:
    """One image, or all images below a folder."""
    root = path if path.is_dir() else path.parent
    everything = walk_files(path) if path.is_dir() else [path]
    files = list(filter(is_image, everything))
    if not files:
        fixes = {
            ".zip": "Unpack the archive first",
            ".heic": "Convert the HEIC photos to JPEG",
            **dict.fromkeys((".mp4", ".mov", ".avi", ".mkv"), "For a video, name the file itself"),
            ".txt": "If labels were exported without their images, put these in images/",
        }
        suffixes = {file.suffix.lower() for file in everything}
        fix = next((fix for suffix, fix in fixes.items() if suffix in suffixes), "Check the path")
        raise SimrealError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}). {fix}.")
    ids = number_images(files)
    return ImageSet(
        path, "images", [photo_item(f, root, i) for f, i in zip(files, ids, strict=True)]
    )
