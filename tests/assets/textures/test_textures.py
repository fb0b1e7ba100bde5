import os
import pickle
import struct
import zlib

import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image, ImageCms, PngImagePlugin

from simreal_gen.assets.textures.library import TextureLibrary, prepare_textures
from simreal_gen.assets.textures.procedural import catalog
from simreal_gen.core.errors import SimrealError
from tests.messages import collected


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(catalog, "FAMILIES", {"plastic": catalog.FAMILIES["plastic"]})


def save(path, color=(200, 100, 50), size=(16, 16), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB" if isinstance(color, tuple) else "L", size, color).save(path, **options)
    return path


def save_exr(path, channels):
    OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(str(path))
    return path


def save_hdr(path, rgb):
    path.write_bytes(cv2.imencode(".hdr", np.float32(rgb[..., ::-1]))[1].tobytes())
    return path


def textures(path):
    return TextureLibrary(prepare_textures(str(path), None))


def panorama(path):
    return TextureLibrary(prepare_textures(None, str(path))).hdri(0).radiance


@pytest.mark.parametrize(
    "names",
    [
        "Wood1_1K-PNG_Color Wood1_1K-PNG_Roughness Wood1_1K-PNG_NormalGL Wood1_1K-PNG_NormalDX "
        "Wood1_1K-PNG_Displacement Wood1_1K-PNG_AmbientOcclusion Wood1 Wood1_PREVIEW",
        "metal_plate_02_diff_2k metal_plate_02_rough_2k metal_plate_02_nor_gl_2k "
        "metal_plate_02_ao_2k metal_plate_02_disp_2k",
        "rough_wood_col_1k rough_wood_rough_1k rough_wood_nor_1k",
        "BaseColor Roughness Normal",
        "Tôle-ALBEDO Tôle-ROUGHNESS Tôle-NORMAL_OPENGL",
        "brick brick_roughness brick_normal",
        "Tiles01_COL_2K_METALNESS Tiles01_ROUGHNESS_2K_METALNESS Tiles01_NRM_2K_METALNESS "
        "Tiles01_DISP16_2K_METALNESS",
        "OldWoodAlbedo OldWoodRoughnessMap OldWoodNormalMap OldWoodCavity",
        "floor-albedo_2048 floor-roughness_2048 floor-normal-ogl_2048",
        "bin_Base_Color.1001 bin_Roughness.1001 bin_Normal_OpenGL.1001 bin_Mixed_AO.1001",
    ],
)
def test_a_set_is_found_by_its_publishers_names(tmp_path, names):
    colors = [(200, 100, 50), 77, (128, 200, 230)] + [0] * 5
    for name, color in zip(names.split(), colors, strict=False):
        save(tmp_path / "my sets" / "deep" / f"{name}.PNG", color)
    library = textures(tmp_path)
    assert len(library.index.textures) == 1
    surface, metallic = library.texture(0)
    assert surface.color.pixels[0, 0].tolist() == [200, 100, 50]
    assert surface.roughness.pixels[0, 0] == 77
    assert surface.normal.pixels[0, 0].tolist() == [128, 200, 230]
    assert metallic == 0


def test_directx_normals_are_flipped_and_16_bits_are_scaled(tmp_path):
    cv2.imwrite(str(tmp_path / "a_Color.png"), np.full((8, 8, 3), (0, 257 * 100, 65535), "u2"))
    cv2.imwrite(str(tmp_path / "a_Roughness.png"), np.full((8, 8), 257 * 60, "u2"))
    save(tmp_path / "a_NormalDX.png", (128, 200, 230))
    save(tmp_path / "a_Metalness.png", 255)
    surface, metallic = textures(tmp_path).texture(0)
    assert surface.color.pixels[0, 0].tolist() == [255, 100, 0]
    assert surface.roughness.pixels[0, 0] == 60
    assert surface.normal.pixels[0, 0].tolist() == [128, 55, 230]
    assert metallic == 1


def test_packed_and_exr_maps(tmp_path):
    save(tmp_path / "a_arm_1k.png", (255, 90, 51))
    save_exr(tmp_path / "a_diff_1k.exr", {"RGB": np.full((8, 8, 3), 0.2158, "f4")})
    save_exr(tmp_path / "a_nor_gl_1k.exr", {"RGB": np.full((8, 8, 3), 0.5, "f2")})
    surface, metallic = textures(tmp_path).texture(0)
    assert surface.color.pixels[0, 0, 0] == surface.normal.pixels[0, 0, 0] == 128
    assert surface.roughness.pixels[0, 0] == 90
    assert metallic == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("name", "pixel"),
    [
        ("a_metallicRoughness", (0, 90, 51, 255)),
        ("a_ORM", (255, 90, 51, 10)),
        ("a_RMA", (90, 51, 255, 255)),
        ("a_MRAO", (51, 90, 255, 255)),
        ("a_MetallicSmoothness", (51, 51, 51, 165)),
        ("a_MaskMap", (51, 255, 0, 165)),
    ],
)
def test_each_engines_packing_gives_the_same_surface(tmp_path, name, pixel):
    save(tmp_path / "a_BaseColor.png")
    Image.new("RGBA", (8, 8), pixel).save(tmp_path / f"{name}.png")
    library = textures(tmp_path)
    surface, metallic = library.texture(0)
    assert len(library.index.textures) == 1
    assert (surface.roughness.pixels[0, 0], metallic) == (90, pytest.approx(0.2))


def test_letters_name_maps_only_beside_a_normal_map(tmp_path):
    for letter, color in zip("DNR", [(200, 100, 50), (128, 128, 255), 77], strict=True):
        save(tmp_path / f"T_Wood_{letter}.png", color)
        save(tmp_path / f"view_{letter}.png")
    library = textures(tmp_path)
    assert [len(files.paths) for files in library.index.textures] == [3, 1, 1, 1]
    assert library.texture(0)[0].roughness.pixels[0, 0] == 77


@pytest.mark.parametrize("green", [1, -1], ids=["OpenGL", "DirectX"])
def test_an_unmarked_normal_maps_convention_is_told_from_its_slopes(tmp_path, green):
    heights = cv2.GaussianBlur(np.random.default_rng(0).random((64, 64)), (0, 0), 2) * 9
    downwards, across = np.gradient(heights)
    normals = np.dstack([-across, downwards, np.ones_like(heights)])
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    stored = np.rint(127.5 + 127.5 * normals * (1, green, 1)).astype(np.uint8)
    Image.fromarray(stored).save(tmp_path / "a_Normal.png")
    save(tmp_path / "a_Color.png")
    pixels = textures(tmp_path).texture(0)[0].normal.pixels
    assert pixels / 127.5 - 1 == pytest.approx(normals, abs=0.01)


def test_colour_maps_are_converted_from_the_space_that_they_state(tmp_path):
    linear = PngImagePlugin.PngInfo()
    linear.add(b"gAMA", struct.pack(">I", 100_000))
    save(tmp_path / "a.png", (55, 55, 255), pnginfo=linear)
    Image.fromarray(np.full((8, 8), 0.2158, "f4")).save(tmp_path / "b.tif")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    save(tmp_path / "c.png", (200, 100, 50), icc_profile=swapped)
    library = textures(tmp_path)
    colors = np.array([library.texture(n)[0].color.pixels[0, 0] for n in range(3)], int)
    assert colors == pytest.approx(np.array([(128, 128, 255), (128,) * 3, (50, 100, 200)]), abs=1)


def test_no_photo_vanishes_for_its_format(tmp_path):
    save(tmp_path / "a.avif"), save(tmp_path / "b.jpg"), (tmp_path / "b.dng").touch()
    assert [files.name for files in textures(tmp_path).index.textures] == ["a.avif", "b.jpg"]
    (tmp_path / "c.dng").touch()
    with pytest.raises(SimrealError, match=r"c.dng: raw"):
        textures(tmp_path)


def test_photos_among_os_junk_and_stray_maps(tmp_path):
    for name in (
        "IMG 1.JPG",
        "sheet_metal.jpg",
        "sheet.jpg",
        "é/robot_arm.webp",
        "b_nor_gl_1k.png",
    ):
        save(tmp_path / name)
    (tmp_path / "._IMG 1.JPG").write_bytes(b"\0\5\26\7")
    (tmp_path / "notes.txt").write_text("hello")
    os.symlink(tmp_path, tmp_path / "é" / "loop")
    with collected() as notes:
        names = [files.name for files in textures(tmp_path).index.textures]
    assert names == ["IMG 1.JPG", "sheet.jpg", "sheet_metal.jpg", "é/robot_arm.webp"]
    assert any("b_nor_gl_1k.png" in note for note in notes)


def test_a_large_photo_is_turned_upright_cropped_and_reduced(tmp_path):
    pixels = np.zeros((1500, 2400, 3), np.uint8)
    pixels[:, :1200] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # its left side is the top
    Image.fromarray(pixels).save(tmp_path / "photo.jpg", exif=exif)
    color = textures(tmp_path / "photo.jpg").texture(0)[0].color.pixels
    assert color.shape == (1024, 1024, 3)
    assert color[:500].min() > 240 and color[524:].max() < 15


def test_an_oblong_map_is_repeated_not_stretched(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(16, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "floor_Color.png")
    assert np.array_equal(textures(tmp_path).texture(0)[0].color.pixels, np.vstack([pixels] * 2))


def test_many_textures_load_lazily_in_bounded_memory(tmp_path):
    for number in range(60):
        save(tmp_path / f"{number:02}.png", (number, 0, 0), (64, 64))
    index = pickle.loads(pickle.dumps(textures(tmp_path).index))
    library = TextureLibrary(index, memory_bytes=50_000)
    assert library.cache.entries.currsize == 0
    for number in [*range(60), 0]:
        assert library.texture(number)[0].color.pixels[0, 0, 0] == number
        assert 0 < library.cache.entries.currsize <= 50_000


def test_hashes_follow_content_not_place(tmp_path):
    (
        save(tmp_path / "a" / "x.png"),
        save(tmp_path / "b" / "x.png"),
        save(tmp_path / "c" / "x.png", 3),
    )
    a, b, c = (textures(tmp_path / name).index.hashes for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.tif"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_damaged_texture_is_refused_before_the_run(tmp_path, name, kept):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(SimrealError, match=f"{name}: cannot read"):
        textures(tmp_path)


def test_huge_images_are_refused_from_their_headers(tmp_path):
    data = bytearray(save(tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", 13000, 13000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    (tmp_path / "huge.hdr").write_text("#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 20000 +X 40000\n")
    for read in (textures, panorama):
        with pytest.raises(SimrealError, match=r"huge.* the limit"):
            read(tmp_path)


@pytest.mark.parametrize("read", [textures, panorama])
def test_missing_and_empty_folders(tmp_path, read):
    with pytest.raises(SimrealError, match="no such file or folder"):
        read(tmp_path / "nowhere")
    with pytest.raises(SimrealError, match=r"found no .*unpack"):
        read(tmp_path)


def ground_luminance(radiance):
    """What level white ground renders as, by the midpoint rule."""
    down = (np.arange(len(radiance)) + 0.5) / len(radiance) * np.pi
    weights = np.maximum(np.cos(down), 0) * np.sin(down)
    return weights @ radiance.mean(axis=1) @ [0.2126, 0.7152, 0.0722] / weights.sum()


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
def test_hdr_and_exr_agree_at_any_brightness(tmp_path, scale):
    rgb = np.full((32, 64, 3), 0.5 * scale, np.float32)
    rgb[2:6, 10:20] = np.array([8, 4, 1]) * scale
    hdr = panorama(save_hdr(tmp_path / "Hallé 1.HDR", rgb))
    exr = panorama(save_exr(tmp_path / "Hallé 1.exr", {"RGB": rgb}))
    assert ground_luminance(exr) == pytest.approx(1, rel=0.01)
    assert exr[3, 12] / exr[20, 0] == pytest.approx([16, 8, 2], rel=1e-4)
    assert hdr == pytest.approx(exr, rel=0.06)


def test_an_hdri_in_aces_gives_the_same_light(tmp_path):
    acescg_from_srgb = [
        [0.6131, 0.3395, 0.0474],
        [0.0702, 0.9164, 0.0134],
        [0.0206, 0.1096, 0.8698],
    ]
    primaries = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)
    pixels = np.full((8, 16, 3), np.dot(acescg_from_srgb, (4, 2, 1)), "f4")
    header = {"type": OpenEXR.scanlineimage, "chromaticities": primaries}
    OpenEXR.File(header, {"RGB": pixels}).write(str(tmp_path / "a.exr"))
    light = panorama(tmp_path / "a.exr")[0, 0]
    assert light / light[2] == pytest.approx([4, 2, 1], rel=0.03)


@pytest.mark.parametrize(
    ("stored", "old", "new"),
    [
        (lambda rgb: rgb[::-1], b"-Y", b"+Y"),
        (lambda rgb: rgb[:, ::-1], b"+X", b"-X"),
        (lambda rgb: rgb * (1, 2, 4), b"FORMAT", b"COLORCORR= 1 2 4\nFORMAT"),
        (lambda rgb: rgb, b"FORMAT", b"PRIMARIES=0 0 0 0 0 0 0 0\nFORMAT"),
        (
            lambda rgb: rgb[..., ::-1],
            b"FORMAT",
            b"PRIMARIES=.15 .06 .3 .6 .64 .33 .3127 .329\nFORMAT",
        ),
    ],
)
def test_a_radiance_header_says_how_its_pixels_are_meant(tmp_path, stored, old, new):
    rgb = np.ones((16, 32, 3))
    rgb[2:5, 3:9] = 8, 4, 1
    path = save_hdr(tmp_path / "b.hdr", stored(rgb))
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert panorama(path) == pytest.approx(panorama(save_hdr(tmp_path / "a.hdr", rgb)), rel=0.01)


def test_a_large_hdri_with_bad_values_is_cleaned_and_reduced(tmp_path):
    rgb = np.ones((600, 1200, 4), np.float16)
    rgb[5, 5], rgb[9, 9], rgb[20:30, 20:30] = np.nan, np.inf, -3
    radiance = panorama(save_exr(tmp_path / "a.exr", {"RGBA": rgb}))
    assert radiance.shape == (512, 1024, 3) and radiance.dtype == np.float32
    assert radiance.min() == 0 and radiance.max() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "value", "message"), [((8, 8, 3), 1, "no panorama"), ((8, 16, 3), 0, "is black")]
)
def test_useless_hdris_are_refused(tmp_path, shape, value, message):
    with pytest.raises(SimrealError, match=message):
        panorama(save_hdr(tmp_path / "a.hdr", np.full(shape, value)))


@pytest.mark.parametrize("kept", [0, 0.5])
def test_damaged_hdris_are_refused(tmp_path, kept):
    rgb = np.random.default_rng(0).random((64, 128, 3), np.float32)
    for path in (save_hdr(tmp_path / "a.hdr", rgb), save_exr(tmp_path / "a.exr", {"RGB": rgb})):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
        with pytest.raises(SimrealError, match=f"{path.name}: cannot read"):
            panorama(path)


def test_built_ins_are_made_once(monkeypatch):
    notes = []
    with collected(notes):
        index = prepare_textures(None, None)
    monkeypatch.setattr(catalog, "make", None)
    with collected(notes):
        assert prepare_textures(None, None).hashes == {}
    assert len(notes) == 1
    assert TextureLibrary(index).surface("plastic", 3).normal is not None


def test_published_sets_and_hdris(real_data):
    library = textures(real_data / "textures")
    assert len(library.index.textures) == 9
    surfaces = [library.texture(number)[0] for number in range(9)]
    assert all(surface.roughness and surface.normal for surface in surfaces)
    assert library.texture(5)[0].color.pixels.shape == (1024, 1024, 3)
    radiance = panorama(real_data / "hdri" / "autoshop_01_1k.hdr")
    assert ground_luminance(radiance) == pytest.approx(1, rel=0.01)
