"""Folders of images: formats, bit depths, and the files that are no photos."""

import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set

SHAPE = (48, 64)


def photo(seed=0):
    ramp = np.linspace(40, 200, 64)[None, :, None] * (1, 0.8, 0.5)
    return (ramp + np.random.default_rng(seed).normal(0, 3, (*SHAPE, 3))).astype(np.uint8)


def mask(value=255, dtype=np.uint8):
    pixels = np.zeros(SHAPE, dtype)
    pixels[8:32, 16:48] = value
    return pixels


def small_part(background):
    pixels = np.full((240, 320, 3), background, np.uint8)
    pixels[96:144, 128:192] = photo()
    return pixels


def depth():
    return (photo()[..., 0].astype(np.uint16) + 500) * (mask() == 0)


def write(folder, files):
    for name, pixels in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        assert cv2.imwrite(str(folder / name), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    return open_image_set(folder, None)


def middles(images):
    return [item.load()[24, 32].tolist() for item in images]


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("top", [1023, 4095, 16383, 65535])
def test_deep_colour_fills_8_bits(tmp_path, suffix, top):
    pixels = np.full((*SHAPE, 3), (top, top // 5, 0), np.uint16)
    assert middles(write(tmp_path, {f"a.{suffix}": pixels})) == [[255, 51, 0]]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_a_dark_frame_stays_dark_beside_a_bright_one(tmp_path, suffix):
    frames = {f"{i}.{suffix}": np.full(SHAPE, v, np.uint16) for i, v in enumerate((161, 803, 4095))}
    assert middles(write(tmp_path, frames)) == [[10] * 3, [50] * 3, [255] * 3]


@pytest.mark.parametrize("hot", [5000, 16383, 65535])
def test_a_hot_pixel_changes_no_frames_brightness(tmp_path, hot):
    frames = np.full((2, *SHAPE), 3212, np.uint16)
    frames[1, 0, 0] = hot
    assert middles(write(tmp_path, {"0.png": frames[0], "1.png": frames[1]})) == [[200] * 3] * 2


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("white", [1, 255, 4095])
def test_floats_share_one_scale_that_overshoot_and_nan_leave(tmp_path, white, channels):
    frames = np.ones((3, *SHAPE, *channels), np.float32) * np.float32(white)
    frames[0] *= 0.8
    frames[1] *= 0.8
    frames[1, 0, 0], frames[1, 1] = np.nan, 1.04 * white
    frames[2] *= 1 / 255
    files = {f"{index}.tif": frame for index, frame in enumerate(frames)}
    assert middles(write(tmp_path, files)) == [[204] * 3, [204] * 3, [1] * 3]


def test_a_dark_frame_at_the_top_of_16_bits_stays_dark(tmp_path):
    pixels = (np.arange(48 * 64).reshape(SHAPE) % 200 * 16).astype(np.uint16)
    assert write(tmp_path, {"a.png": pixels})[0].load().max() == 12


def test_a_stated_bit_depth_holds_for_a_dark_frame(tmp_path):
    pixels = np.full(SHAPE, 803, np.uint16)
    (tmp_path / "a.pgm").write_bytes(b"P5 64 48 4095\n" + pixels.astype(">u2").tobytes())
    Image.fromarray(pixels).save(tmp_path / "b.tif", tiffinfo={281: 4095})
    assert middles(open_image_set(tmp_path, None)) == [[50] * 3] * 2


def test_a_dark_8_bit_photo_stays_dark(tmp_path):
    assert middles(write(tmp_path, {"a.png": np.full((*SHAPE, 3), 9, np.uint8)})) == [[9] * 3]


def test_a_labelled_set_has_one_scale_too(tmp_path):
    (tmp_path / "labels").mkdir()
    for name in "01":
        (tmp_path / "labels" / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2")
    frames = {f"images/{i}.png": np.full(SHAPE, v, np.uint16) for i, v in enumerate((803, 4095))}
    images = write(tmp_path, frames)
    assert images.is_labelled and middles(images) == [[50] * 3, [255] * 3]


@pytest.mark.parametrize(
    ("name", "format_"),
    [
        ("a.HEIC", "HEIF"),
        ("a.avif", "AVIF"),
        ("a.jp2", "JPEG2000"),
        ("a.jfif", "JPEG"),
        ("a.tga", "TGA"),
        ("a.gif", "GIF"),
        ("a.jpg_large", "JPEG"),
        ("a", "PNG"),
        ("a.jpg", "HEIF"),
    ],
)
def test_a_photo_of_any_usual_format_or_name_keeps_its_labels(tmp_path, name, format_):
    image = Image.fromarray(photo())
    if format_ == "HEIF":
        pillow_heif.from_pillow(image).save(tmp_path / name, quality=95)
    else:
        image.save(tmp_path / name, format_)
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "b.txt").write_text("")
    first, _ = write(tmp_path, {"b.png": photo()})
    assert first.name == name and first.labels.boxes.tolist() == [[16, 12, 32, 24]]
    assert np.abs(first.load().astype(int) - photo()).mean() < 4


def test_a_turned_heic_photo_is_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(photo())).save(tmp_path / "a.heic", exif=exif.tobytes())
    (item,) = open_image_set(tmp_path, None)
    assert (item.width, item.height) == (48, 64)
    assert np.abs(item.load().astype(int) - np.rot90(photo(), -1)).mean() < 4


@pytest.mark.parametrize("place", ["text", "end"])
def test_a_png_has_the_size_that_it_loads_at_wherever_its_exif_is(tmp_path, place):
    exif = Image.Exif()
    exif[0x0112] = 6
    info, data = PngInfo(), exif.tobytes()
    if place == "text":  # as ImageMagick writes it
        info.add_text("Raw profile type exif", f"\nexif\n{len(data)}\n{data.hex()}")
    Image.fromarray(photo()).save(file := tmp_path / "a.png", pnginfo=info)
    if place == "end":
        chunk, png = b"eXIf" + data[6:], file.read_bytes()
        chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        file.write_bytes(png[:-12] + chunk + png[-12:])
    (item,) = open_image_set(tmp_path, None)
    assert item.load().shape[:2] == (item.height, item.width)
    assert item.width == (48 if place == "text" else 64)


def test_a_raw_photo_is_named_and_never_read_as_its_thumbnail(tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.dng", "TIFF")
    images = write(tmp_path, {"b.png": photo()})
    assert [item.name for item in images] == ["b.png"] and "Skipped a.dng" in images.notes[0]
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.5 0.5")
    with pytest.raises(SimrealError, match=r"a\.dng.*Convert"):
        open_image_set(tmp_path, True)


@pytest.mark.parametrize(
    ("photos", "others", "pixels"),
    [
        ("rgb/{}.png", "masks/{}.png", mask()),
        ("rgb/{}.jpg", "SegmentationClass/{}.png", mask(1)),
        ("{}.jpg", "{}_mask.jpg", mask()),
        ("{}.jpg", "{}.png", mask(3)),
        ("rgb/{}.png", "mask_visib/{}_000001.png", mask(0)),
        ("rgb/{}.png", "ids/{}.png", mask(300, np.uint16)),
        ("{}-color.png", "{}-label.png", np.dstack([mask(), mask(9), mask(0)])),
        ("{}-color.png", "{}-depth.png", depth()),
        ("left/{}.png", "z/{}.png", depth()),
        ("depth_camera_color/{}.png", "depth_camera_depth/{}.png", photo()),
        ("rgb/{}.png", "normals/{}.png", photo()),
    ],
)
def test_what_was_saved_beside_photos_is_skipped_and_named(tmp_path, photos, others, pixels):
    files = {photos.format(f"{i:03d}"): photo(i) for i in range(3)}
    images = write(tmp_path, files | {others.format(f"{i:03d}"): pixels for i in range(3)})
    assert [item.name for item in images] == list(files)
    assert others.format("000") in images.notes[0]


@pytest.mark.parametrize(
    "files",
    [
        {"gloves/1.jpg": photo(), "masks/1.jpg": photo(1)},
        {"normal/1.png": photo(), "mislabelled/1.png": photo(1)},
        {"phone/1.jpg": photo(), "depth_camera/1.png": photo(1)},
        {"belt/1.png": photo(), "dark_field/1.png": small_part(0)},
        {"new/1.png": photo(), "labelled/1.png": small_part(255)},
        {"new/1.jpg": photo(), "labelled/1.jpg": small_part(255)},
        {"left/1.png": mask(), "right/1.png": mask()},
        {"colour/1.png": photo(), "mono/1.png": photo()[..., 0].astype(np.uint16) * 16},
    ],
)
def test_photos_stay_whatever_their_folder_is_called(tmp_path, files):
    assert {item.name for item in write(tmp_path, files)} == set(files)


def test_backlit_parts_are_told_from_their_masks_by_name(tmp_path):
    images = write(tmp_path, {"rgb/1.png": mask(), "masks/1.png": mask()})
    assert [item.name for item in images] == ["rgb/1.png"]
