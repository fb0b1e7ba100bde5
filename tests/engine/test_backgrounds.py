"""`backgrounds=`: real renders onto drawn photos, in this process."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest

from simreal_gen.assets.library import AssetLibrary
from simreal_gen.assets.store import used_entries
from simreal_gen.augment.backdrop import BackgroundPhoto
from simreal_gen.core.color import linear_to_bytes, srgb_to_linear
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.fingerprints import FingerprintSet
from simreal_gen.datasets.shards.codecs import decode_rgb, decode_rle
from simreal_gen.datasets.shards.reader import unpack_samples
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.config import config_yaml, deciding_keys, load_run_config
from simreal_gen.engine.output.folder import require_same_recipe
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.engine.workers.shipping import Shipment
from simreal_gen.pipelines.run import describe_set
from simreal_gen.randomizers.compose import SceneDrawer
from simreal_gen.scene.frame import Frame, Labels
from simreal_gen.scene.material import Material
from tests.datasets.real.test_video import write_video
from tests.evaluation.plates import save_image
from tests.messages import collected
from tests.pipelines.runs import write_parts

PHOTO = (
    np.random.default_rng(0).integers(-25, 25, (96, 128, 3)) + np.array([150, 130, 90])
).astype(np.uint8)
MOUNT = {"camera.mount.position_m": [0, 0, 0.6], "camera.fov_deg": 50}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    root = tmp_path_factory.mktemp("cell")
    return {
        "scene": "tabletop",
        "n": 1,
        "objects": write_parts(root / "parts"),
        "unit": "mm",
        "backgrounds": save_image(root / "photos" / "leer ä.png", PHOTO).parent,
        "image_format": "png",
        "layout.count": 3,
        "physics.concave": False,
        "augment.enabled": False,
    }


def make(keys, views=(0,)):
    config = load_run_config(keys)
    maker = SampleMaker(config, prepare_run_assets(config))
    return [sample.members for sample in unpack_samples(maker.make(0, views)[1])]


def parts_mask(members):
    return np.any([decode_rle(m) for m in json.loads(members["mask_visib.json"]).values()], axis=0)


@pytest.mark.parametrize(("material", "shows"), [("glass", True), ("grey_plastic", False)])
def test_the_photo_shows_only_through_clear_parts(keys, material, shows):
    (members,) = make(keys | {"materials.parts": material, "sensor.enabled": False})
    inner = cv2.erode(parts_mask(members).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    image, photo = (
        cv2.Laplacian(each[..., 1], cv2.CV_32F)[inner]
        for each in (decode_rgb(members["rgb.png"]), PHOTO)
    )
    assert (image @ photo / (photo @ photo) > 0.2) == shows


def test_the_photo_changes_by_the_renders_ratio_and_parts_follow_its_exposure():
    ids = np.ones((96, 128), np.int32)
    bare = np.full((3, 96, 128), 7.0, np.float32)
    full = bare.copy()
    full[:, :, :20] *= 0.5  # a shadow
    full[:, :, 100:] *= 1.01  # the renderer's noise
    ids[40:60, 50:70], full[:, 40:60, 50:70] = 2, 14.0  # a part twice as bright as the ground
    part = type("Part", (), {"instance": 1})
    frame = Frame(None, full, Labels(ids, None, None, (Material(), Material()), (part,)))
    empty = Frame(None, bare, Labels(np.ones_like(ids), None, None, (None,), ()))
    composed, backdrop = BackgroundPhoto(PHOTO).compose(
        frame, empty, np.ones(3), lambda image: image
    )
    light = srgb_to_linear(PHOTO / 255)
    assert np.abs(backdrop.rgb[:, :20] - linear_to_bytes(light[:, :20] / 2).astype(int)).max() <= 1
    assert (backdrop.rgb[:, 75:] == PHOTO[:, 75:]).all()
    assert composed.radiance[:, 50, 60] == pytest.approx(2 * light.mean(axis=(0, 1)), rel=0.03)


@pytest.mark.slow
def test_parts_and_shadows_land_on_an_otherwise_untouched_photo_with_the_same_labels(keys):
    keys = keys | MOUNT | {"lighting.lamp_elevation_deg": 35, "lighting.lamp_share": 0.8}
    keys |= {"lighting.lamp_count": 1, "sensor.shot_noise": 0.01, "sensor.vignetting": 0.8}
    keys |= {"sensor.depth.enabled": False}  # Its holes follow the bin's material.
    (members,) = make(keys)
    rgb, mask = decode_rgb(members["rgb.png"]), parts_mask(members)
    away_px = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3)
    change = rgb.astype(int) - PHOTO
    assert mask.sum() > 100 and np.abs(change[mask]).mean() > 15
    assert (change[away_px > 30] == 0).mean() > 0.95
    assert (change[away_px > 3].max(axis=1) < -15).sum() > 20
    assert json.loads(members["params.json"])["backgrounds"]["photo"] == 0

    stored = load_run_config(keys).model_dump(mode="json", exclude={"backgrounds", "ray"})
    (plain,) = make(stored)
    for name in ("gt.json", "gt_info.json", "mask.json", "mask_visib.json", "camera.json"):
        assert members[name] == plain[name]
    assert "backgrounds" not in json.loads(plain["params.json"])


@pytest.mark.slow
def test_an_empty_bin_is_the_photo_and_its_walls_hide_parts(keys):
    keys = keys | MOUNT | {"scene": "bin_pick", "layout.bin_size_m": [0.15, 0.15, 0.12]}
    assert (decode_rgb(make(keys | {"layout.count": 0})[0]["rgb.png"]) == PHOTO).all()
    (members,) = make(keys | {"camera.mount.position_m": [0.6, 0, 0.1]})
    infos = json.loads(members["gt_info.json"])
    assert len(infos) == 3 and not any(info["px_count_visib"] for info in infos)
    assert np.abs(decode_rgb(members["rgb.png"]).astype(int) - PHOTO).mean() < 1


@pytest.mark.slow
@pytest.mark.parametrize("sensor", [{"sensor.color": "mono"}, {"sensor.enabled": False}])
def test_a_view_is_the_same_alone_as_among_others(keys, sensor):
    keys = keys | sensor | {"views": 10, "camera.width": 64}
    assert make(keys, range(10))[9] == make(keys, [9])[0]


@pytest.mark.slow
def test_a_calibrated_exposure_and_cast_are_not_added_to_the_photos_own(keys):
    def parts(stops, **more):
        errors = {f"sensor.{key}_error_ev": stops for key in ("exposure", "warmth", "tint")}
        (members,) = make(keys | MOUNT | errors | more)
        return decode_rgb(members["rgb.png"])[parts_mask(members)].mean(axis=0)

    fitted = "uniform(-1.01, -0.99, nominal=-1)"
    assert parts(fitted, tuned_on="cell.frames.yaml") == pytest.approx(plain := parts(0), abs=2)
    assert parts(fitted)[1] < plain[1] - 10


@pytest.mark.slow
def test_a_photos_name_stays_out_of_the_set_and_need_not_be_utf_8(keys, tmp_path):
    save_image(tmp_path / "a.png", PHOTO).rename(tmp_path / os.fsdecode(b"secret\xfc.png"))
    (members,) = make(keys | {"backgrounds": tmp_path})
    assert not any(b"secret" in member for member in members.values())


@pytest.mark.slow
def test_the_photo_shows_through_a_streak_as_long_as_the_part_was_elsewhere(keys, tmp_path):
    """Two photos of one mean colour light the scene alike, so their images differ by what shows."""
    stripes = np.full((2, 96, 128, 3), 60, np.uint8)
    stripes[0, ::2], stripes[1, 1::2] = 180, 180
    stripes[:, ::4] = 120  # the rows by which a photo is metered
    keys = keys | MOUNT | {"scene": "conveyor", "layout.count": 1, "sensor.enabled": False}
    keys |= {"belt.speed_m_s": 12, "camera.exposure_ms": 12, "camera.readout_ms": 0}
    keys |= {"belt.width": 10, "belt.strays": 0, "camera.elevation_deg": None}
    made = [
        make(keys | {"backgrounds": save_image(tmp_path / f"{index}.png", photo)})[0]
        for index, photo in enumerate(stripes)
    ]
    first, second = (srgb_to_linear(decode_rgb(m["rgb.png"])[..., 1] / 255) for m in made)
    photos = srgb_to_linear(stripes[..., 1] / 255)
    mask = parts_mask(made[0])
    row = max(range(1, 96, 2), key=lambda y: mask[y].sum())
    shows = (first - second)[row] / (photos[0] - photos[1])[row]
    streak_px = 64 / np.tan(np.radians(25)) * 12 * 0.012 / 0.6
    assert mask[row].sum() < streak_px / 2
    # Shadows take a little more.
    assert shows[mask[row]].mean() == pytest.approx(1 - mask[row].sum() / streak_px, abs=0.15)
    assert np.abs(np.diff(shows)).max() < 0.1


def test_unset_keys_follow_the_frames_and_the_stored_config_gives_the_same(keys, tmp_path):
    config = load_run_config(keys | MOUNT | {"camera.mount.jitter_m": 0.01})
    camera = config.camera
    assert (camera.width, camera.height, config.views, config.clutter.enabled) == (
        128,
        96,
        1,
        False,
    )
    assert (*camera.mount.jitter_deg.stated(), *camera.mount.jitter_m.stated()) == (0, 0.01)
    (tmp_path / "config.yaml").write_text(config_yaml(config), "utf-8")
    assert deciding_keys(load_run_config({"config": tmp_path / "config.yaml"})) == deciding_keys(
        config
    )
    video = write_video(tmp_path / "cell.mp4", 5)
    config = load_run_config(keys | {"backgrounds": video, "camera.height": 24})
    assert (config.camera.width, config.views) == (32, 4)
    assert len(set(prepare_run_assets(config).backgrounds)) == 5


def test_a_set_goes_on_only_with_the_same_frames_which_workers_get_from_the_cache(keys, tmp_path):
    def prepared(backgrounds):
        config = load_run_config(keys | {"backgrounds": backgrounds})
        assets = prepare_run_assets(config)
        return config, assets, SceneDrawer(config, AssetLibrary(assets))

    first = prepared(keys["backgrounds"])
    moved = shutil.copytree(keys["backgrounds"], tmp_path / "moved")
    require_same_recipe(tmp_path, describe_set(*first), describe_set(*prepared(moved)))
    save_image(moved / "leer ä.png", PHOTO[::-1])
    with pytest.raises(SimrealError, match="backgrounds"):
        require_same_recipe(tmp_path, describe_set(*first), describe_set(*prepared(moved)))
    shipment = Shipment(*first[:2])
    cached = {path.name for path in used_entries() if path.parent.name == "backgrounds"}
    shipped = {file.name.rpartition("/")[2] for file in shipment.files}
    assert cached and cached <= shipped and "leer ä.png" not in shipped
    assert shipment.on_node(tmp_path)[1].backgrounds == first[1].backgrounds


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backgrounds": "nowhere"}, "no such file or folder"),
        ({"backgrounds": "memory://cell/a.mp4"}, "on this machine"),
        ({"clutter.enabled": True}, "clutter.enabled=false"),
        ({"scene": "shelf"}, "random shelf"),
        ({"scene": "bin_pick", **MOUNT}, r"Set layout\.klt, layout\.bin or layout\.bin_size_m\."),
        ({"scene": "bin_pick", "layout.bin_turn_deg": 5}, r"layout\.bin_turn_deg=0"),
        ({"camera.width": 100, "camera.height": 100}, r"leer ä\.png is 128 x 96, another shape"),
    ],
)
def test_what_cannot_line_up_is_refused(keys, change, message):
    with pytest.raises(SimrealError, match=message):
        prepare_run_assets(load_run_config(keys | change))


def test_packed_layers_get_no_separators_which_would_be_invisible(keys):
    keys = keys | MOUNT | {"scene": "bin_pick", "layout.klt": 3147, "layout.packing": "layers"}
    assert set(load_run_config(keys).layout.separators.stated()) == {False}


def test_the_photos_count_as_learnt_and_come_from_no_test_split(keys, tmp_path):
    save_image(tmp_path / "train" / "a.png", PHOTO)
    save_image(tmp_path / "test" / "a.png", PHOTO // 2)
    config = load_run_config(keys | {"backgrounds": tmp_path})
    assets = prepare_run_assets(config)
    manifest = describe_set(config, assets, SceneDrawer(config, AssetLibrary(assets)))
    learnt = FingerprintSet(photo.fingerprint for photo in manifest.tuned_on)
    assert (learnt.find(PHOTO), learnt.find(PHOTO // 2)) == (0, None)


def test_grey_photos_suggest_a_mono_sensor(keys, tmp_path):
    said, grey = [], save_image(tmp_path / "grey.png", PHOTO[..., 0])
    with collected(said):
        prepare_run_assets(load_run_config(keys | {"backgrounds": grey}))
    assert any("sensor.color=mono" in line for line in said)
