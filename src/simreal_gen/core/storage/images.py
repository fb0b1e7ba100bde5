"""Decoding users' image files: photos, textures, masks and depth images."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pi_heif
from PIL import Image, ImageOps, TiffImagePlugin
from PIL.ImageFile import ImageFile

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError

MAX_PIXELS = 150_000_000
# Pillow's name for each format, and its suffixes. No other decoder sees users' files.
_FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png",
    "TIFF": ".tif .tiff",
    "BMP": ".bmp .dib",
    "WEBP": ".webp",
    "PPM": ".pgm .ppm .pnm .pbm .pfm",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
    "JPEG2000": ".jp2 .j2k",
    "GIF": ".gif",
    "QOI": ".qoi",
    "DDS": ".dds",
    "TGA": ".tga",
}
IMAGE_SUFFIXES = tuple(" ".join(_FORMATS.values()).split())
# Most raw formats are TIFF files whose first image is only a thumbnail.
UNREAD_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".jxl")
_NO_IMAGES = (".txt", ".json", ".xml", ".yaml", ".yml", ".csv", ".npy", ".npz", ".ply", ".cache")
_EXIF_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)
_TIFF_BITS, _TIFF_MAX_VALUE = 258, 281

Source = Path | bytes

pi_heif.register_heif_opener(thumbnails=False)
# Lets Pillow read the header of a TIFF in floating-point colour. OpenCV decodes its pixels.
for _order in (TiffImagePlugin.II, TiffImagePlugin.MM):
    TiffImagePlugin.OPEN_INFO.setdefault((_order, 2, (3,), 1, (32, 32, 32), ()), ("RGB", "RGB"))


def is_image(path: Path) -> bool:
    """Return whether a file is an image: by its suffix, or by its content if that is unknown.

    A raw photo counts unless it has a readable twin, so that it is refused and does not vanish.
    """
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        twins = (path.with_suffix(s) for low in IMAGE_SUFFIXES for s in (low, low.upper()))
        return not any(twin.exists() for twin in twins)
    if suffix not in IMAGE_SUFFIXES and suffix not in _NO_IMAGES:
        with suppress(SimrealError, OSError):
            if path.is_file():
                with opened(path) as image:
                    return image.format != "TGA"  # which has no signature
    return suffix in IMAGE_SUFFIXES


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into an error that names the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata, and of sizes that we check ourselves
            yield
    except SimrealError:
        raise
    except Exception as error:
        cause = "not an image file" if isinstance(error, Image.UnidentifiedImageError) else error
        raise SimrealError(f"{name}: cannot read this image ({cause}). Replace it.") from None


def check_size(name: object, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SimrealError(
            f"{name}: {width} x {height} pixels is more than {MAX_PIXELS // 10**6} "
            "megapixels, the limit. Use a smaller copy."
        )


@contextmanager
def opened(source: Source, name: object = None) -> Iterator[ImageFile]:
    """Open an image and read its header. `name` stands for the source in messages."""
    name = name or (source if isinstance(source, Path) else "in memory")
    if isinstance(source, Path) and source.suffix.lower() in UNREAD_SUFFIXES:
        raise SimrealError(f"{name}: raw and JPEG XL photos are not read. Convert it to PNG.")
    # Given a path, Pillow maps the file, and then scrambles a rotated TIFF.
    with (
        decoding(name),
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream,
    ):
        image = Image.open(stream, formats=list(_FORMATS))
        check_size(name, *image.size)
        if image.format == "PNG":
            # Only its header's EXIF counts, so that `image_size` need not decode the pixels.
            with suppress(SyntaxError, ValueError, struct.error):
                Image.Image.getexif(image)
        yield image


def exif_orientation(image: ImageFile) -> int:
    """Return an image's orientation: 1 for none, 2 to 4 for flips, 5 to 8 for quarter turns."""
    value = Image.Image.getexif(image).get(_EXIF_ORIENTATION, 1)
    return int(value) if value in range(1, 9) else 1


def image_size(source: Source, upright: bool = True, name: object = None) -> tuple[int, int]:
    """Read width and height from the file's header, after EXIF rotation if `upright`."""
    with opened(source, name) as image:
        turned = upright and exif_orientation(image) in _QUARTER_TURNS
        # Pillow reports a TIFF's size as already turned.
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def is_deep(image: ImageFile) -> bool:
    """Return whether an image has over 8 bits a channel. Pillow's mode shows that only for grey."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2.get(_TIFF_BITS, (1,))) > 8
    if image.mode.startswith(("I", "F")):
        return True
    if image.format == "PPM":
        return _pnm_maximum(image) == 65535
    return image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)


def stated_white(path: Path) -> int | None:
    """Return the white level of a deep image's `read_pixels`, if its header gives a bit depth."""
    with opened(path) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            tags = image.tag_v2
            top = max(tags.get(_TIFF_MAX_VALUE, (2 ** max(tags.get(_TIFF_BITS, (1,))) - 1,)))
            return top if top in (1023, 4095, 16383) else None
        if image.format == "PNG":  # whose values fill 16 bits, however many are significant
            header = path.read_bytes().partition(b"IDAT")[0]
            return 65535 if b"sBIT" in header else None
        # Pillow stretches a PNM's values to 16 bits.
        return 65535 if image.format == "PPM" and _pnm_maximum(image) not in (None, 65535) else None


def _pnm_maximum(image: ImageFile) -> int | None:
    arguments = image.tile[0].args
    return arguments[-1] if isinstance(arguments, tuple) and image.mode != "F" else None


def read_pixels(source: Source, upright: bool = True, name: object = None) -> Array:
    """Read the stored values, unscaled: (H, W) for grey or palette indices, else (H, W, 3)."""
    with opened(source, name) as image:
        return _pixels(image, source, upright)


def _pixels(image: ImageFile, source: Source, upright: bool) -> Array:
    if is_deep(image) and not image.mode.startswith(("I", "F")):
        import cv2  # Pillow would keep only the high byte of deep colour

        data = source if isinstance(source, bytes) else source.read_bytes()
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
        flags |= 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
            raise ValueError("it is cut short or damaged")
        return pixels
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))


def load_rgb(
    source: Source, upright: bool = True, name: object = None, white: float | None = None
) -> Array:
    """Read an image as uint8 (H, W, 3). A deep image's `white` level defaults to 65535, or 1.0."""
    with opened(source, name) as image:
        return _rgb(image, source, upright, white)


def _rgb(image: ImageFile, source: Source, upright: bool, white: float | None) -> Array:
    if not is_deep(image):
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    values = _pixels(image, source, upright)
    white = white or (1 if values.dtype.kind == "f" else 65535)
    levels = np.nan_to_num(values.astype(np.float32), copy=False) * np.float32(255 / white)
    rgb = np.clip(levels + 0.5, 0, 255).astype(np.uint8)
    return rgb if rgb.ndim == 3 else np.repeat(rgb[..., None], 3, axis=2)


def read_image(source: Source, side: int, name: object = None) -> Array:
    """Read a texture as uint8 (H, W, 3), upright and composited over white.

    A large JPEG is decoded at a reduced size, but not below `side`.
    """
    with opened(source, name) as image:
        image.draft(None, (side, side))
        if image.has_transparency_data and not image.mode.startswith("I"):
            upright = ImageOps.exif_transpose(image).convert("RGBA")
            white = Image.new("RGBA", upright.size, "white")
            return np.asarray(Image.alpha_composite(white, upright).convert("RGB"))
        return _rgb(image, source, True, None)


def check_image(path: Path) -> None:
    """Raise if a file is cut short or is no image, as cheaply as its format allows."""
    with opened(path) as image:
        if image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))
            _pixels(image, path, False)
