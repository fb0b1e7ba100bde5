"""The command: labels, its files, bad input, and the way of its frames into a model."""

import json
import os

import cv2
import numpy as np
import pytest

import simreal_gen
from simreal_gen import SimrealError, calibrate
from simreal_gen.assets.library import AssetLibrary, prepare_assets
from simreal_gen.calibration import survey
from simreal_gen.calibration.image_statistics import measure_stats
from simreal_gen.calibration.scene import fit_scene
from simreal_gen.calibration.survey import MeasurementCache
from simreal_gen.core.config.distributions import Constant
from simreal_gen.core.config.draw import Streams
from simreal_gen.core.storage.images import load_rgb
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.real.image_set import make_labels, open_image_set
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.datasets.shards.format import sample_key, shard_name
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest, read_manifest, write_manifest
from simreal_gen.datasets.shards.writer import write_shard
from simreal_gen.engine.config import config_yaml, load_run_config
from simreal_gen.engine.output.folder import require_same_recipe
from simreal_gen.pipelines.run import describe_set
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer
from simreal_gen.randomizers.compose import SceneDrawer
from simreal_gen.scene.camera import look_at
from tests.calibration import shots
from tests.evaluation import plates


def grainy(folder, count=2, size=(96, 128)):
    rng = np.random.default_rng(0)
    ramps = (np.linspace(30 + 20 * i, 220, size[1])[:, None] for i in range(count))
    return shots.save(folder, [rng.normal(r, 2, (*size, 3)).astype(np.uint8) for r in ramps])


def manifest_of(keys):
    config = load_run_config({"scene": "tabletop", "n": 1} | keys)
    assets = prepare_assets(config)
    return describe_set(config, assets, SceneDrawer(config, AssetLibrary(assets)))


@pytest.mark.slow
def test_a_labelled_set_gives_its_camera_depth_and_cell(tmp_path):
    frames, samples = shots.cell_frames(), {}
    for take, frame in enumerate(frames):
        shot = shots.shoot(frame, take, depth={"baseline_m": 0.06, "noise_px": 0.1})
        samples[sample_key(take, 0)] = encode_sample(
            frame.camera,
            frame.labels.parts,
            shot.rgb,
            shot.depth_m,
            {},
            ("rgb", "depth", "masks"),
            "png",
        )
    (folder := tmp_path / "set").mkdir()
    ids = sorted({part.obj_id for frame in frames for part in frame.labels.parts})
    classes = [ClassEntry(id=i, name=f"<b>part {i}") for i in ids]
    shards = [write_shard(folder / shard_name(0), samples)]
    sizes = {"n": 9, "views": 1, "shard_size": 9}
    write_manifest(folder, Manifest(generator_version="t", classes=classes, shards=shards, **sizes))
    result = calibrate(real=folder, out=tmp_path / "fit.yaml")
    keys = result.keys
    assert keys["sensor.depth.noise_px"].nominal == pytest.approx(0.1, rel=0.2)
    assert keys["sensor.depth.baseline_m"].nominal == pytest.approx(0.06, rel=0.15)
    assert keys["layout.count"].low <= 8 <= keys["layout.count"].high
    angles, distances = [], []
    for frame in frames:
        middle = np.mean([part.camera_from_model[:3, 3] for part in frame.labels.parts], axis=0)
        distances.append(np.linalg.norm(middle))
        angles.append(np.arcsin(-frame.camera.world_from_camera[2, :3] @ middle / distances[-1]))
    assert keys["camera.elevation_deg"].nominal == pytest.approx(
        np.degrees(np.median(angles)), abs=5
    )
    assert keys["camera.distance_m"].nominal == pytest.approx(np.median(distances), rel=0.1)
    assert "of itself on average" in result.undetermined["Occlusion"]
    page = result.report.read_text()
    assert "&lt;b&gt;part" in page and "<b>part" not in page and "http" not in page
    for scene in ("bin_pick", "tabletop", "conveyor", "shelf"):
        load_run_config({"config": result.out, "scene": scene, "n": 1})
    made = simreal_gen.sample(config=result.out, scene="tabletop", key="0_0")
    focal_px = json.loads(made.members["camera.json"])["cam_K"][0]
    assert focal_px == pytest.approx(frames[0].camera.intrinsics.fx, rel=0.021)
    boxes_only = [make_labels(t.boxes, t.obj_ids) for t in open_image_set(folder, True).labels]
    span = fit_scene(boxes_only, (320, 240))[1].keys["camera.part_span"]
    assert span.low < shots.CELL["camera.part_span"] < span.high


@pytest.mark.parametrize("upright", [True, False])
def test_poses_give_the_view(upright):
    rng = np.random.default_rng(0)
    eye = 800 * np.array([np.cos(np.radians(30)), 0, np.sin(np.radians(30))])
    poses = np.tile(np.eye(4), (8, 1, 1))
    poses[:, :2, 3] = [(x, y) for x in (-90, -30, 30, 90) for y in (-60, 60)]
    if not upright:
        poses[:, :3, :3] = [cv2.Rodrigues(rng.normal(0, 2, 3))[0] for _ in poses]
    poses = np.linalg.inv(look_at(eye, np.zeros(3), np.radians(20))) @ poses
    labels = make_labels(np.full((8, 4), 10), range(8), camera_from_model=poses)
    keys = {k: v for found in fit_scene([labels], (640, 480)) for k, v in found.keys.items()}
    assert keys["camera.elevation_deg"].nominal == pytest.approx(30)
    assert keys["camera.distance_m"].nominal == pytest.approx(0.8, abs=0.01)
    assert keys["layout.count"].nominal == 8
    assert ("layout.pose" in keys) == upright
    assert not upright or keys["camera.roll_deg"].nominal == pytest.approx(20)


def test_mostly_empty_frames_still_give_scenes_with_parts():
    labels = [make_labels([], [])] * 29 + [make_labels(np.full((3, 4), 10), range(3))]
    count = fit_scene(labels, (640, 480))[0].keys["layout.count"]
    assert (count.low, count.nominal, count.high) == (0, 3, 4)


def test_bop_depth_and_class_colours_are_read(tmp_path):
    scene = tmp_path / "bop/test/000001"
    rgb = np.full((64, 80, 3), 120, np.uint8)
    rgb[10:30, 20:50] = 200, 40, 16
    shots.save(scene / "rgb", [rgb])
    shots.save(scene / "depth", [np.full((64, 80), 5000, np.uint16)])
    files = {
        "camera": {"cam_K": [90, 0, 40, 0, 90, 32, 0, 0, 1], "depth_scale": 0.1},
        "gt": [{"obj_id": 3}],
        "gt_info": [{"bbox_obj": [20, 10, 30, 20]}],
    }
    for name, entry in files.items():
        (scene / f"scene_{name}.json").write_text(json.dumps({"0": entry}))
    assert open_image_set(scene, None)[0].load_depth() == pytest.approx(0.5)
    result = calibrate(real=scene, out=tmp_path / "fit.yaml")
    assert result.class_colors == {"obj_000003": "#c82810"}
    assert {"Depth noise", "Depth holes", "Viewing angle", "Noise"} <= result.undetermined.keys()


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_frames_leave_the_defaults(tmp_path, level):
    folder = shots.save(tmp_path / "blank", [np.full((64, 64, 3), level, np.uint8)] * 2)
    result = calibrate(real=folder, out=tmp_path / "fit.yaml")
    assert {"Lens", "Noise", "Blur", "Depth"} <= result.undetermined.keys()
    assert ("sensor.color" in result.keys) == (level == 128)
    config = load_run_config({"config": result.out, "scene": "bin_pick", "n": 1})
    usual = load_run_config({"scene": "bin_pick", "n": 1})
    assert config.sensor.shot_noise == usual.sensor.shot_noise
    assert (config.sensor.blur_px, config.camera.width) == (usual.sensor.blur_px, 64)


def test_it_replaces_its_own_files_and_no_others(tmp_path):
    keys = {"real": grainy(tmp_path / "photos"), "out": tmp_path / "new/my fit.yaml"}
    first = calibrate(**keys).out.read_bytes()
    assert calibrate(**keys).out.read_bytes() == first
    for name in ("yaml", "camera.yaml", "frames.yaml", "html"):
        file = tmp_path / f"new/my fit.{name}"
        file.write_bytes(mine := first + b"seed: 1\n")
        with pytest.raises(SimrealError, match="Move it, or choose another out="):
            calibrate(**keys)
        assert file.read_bytes() == mine
        file.unlink()


def test_the_budget_and_the_commonest_size_choose_the_frames(tmp_path):
    grainy(tmp_path / "photos/a", 5)
    grainy(tmp_path / "photos/b", 1, (64, 64))
    result = calibrate(real=tmp_path / "photos", out=tmp_path / "fit.yaml", max_frames=3)
    assert "Left out 1 frame(s) that are not 128 x 96" in result.summary
    photos = manifest_of({"config": result.out}).tuned_on
    taken = [load_rgb(tmp_path / f"photos/a/{number}.png") for number in (0, 2, 4)]
    assert [photo.fingerprint for photo in photos] == list(map(fingerprint, taken))


def test_pictures_of_depth_are_not_taken_for_colour_frames(tmp_path):
    grainy(tmp_path / "photos/depth_camera/color")
    keys = {"real": tmp_path / "photos", "out": tmp_path / "fit.yaml"}
    assert "Fitted to 2 frame(s)" in calibrate(**keys).summary
    keys["real"] /= "depth_camera"
    alone = calibrate(**keys).keys
    shots.save(keys["real"] / "Depth", [np.full((96, 128, 3), (0, 90, 200), np.uint8)] * 3)
    result = calibrate(**keys)
    assert result.keys == alone and "Skipped Depth/0.png" in result.summary


def test_a_frames_name_need_not_be_utf_8(tmp_path):
    folder = grainy(tmp_path / "photos", 1)
    rgb = load_rgb(folder / "0.png")
    (folder / "0.png").rename(folder / os.fsdecode(b"gr\xfcn.png"))
    result = calibrate(real=folder, out=tmp_path / "fit.yaml")
    write_manifest(tmp_path, manifest_of({"config": result.out}))
    assert read_manifest(tmp_path).tuned_on[0].fingerprint == fingerprint(rgb)


def test_a_video_is_measured(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 10, (128, 96))
    for file in sorted(grainy(tmp_path / "photos", 4).iterdir()):
        video.write(cv2.imread(str(file)))
    video.release()
    filmed, stills = (
        calibrate(real=tmp_path / name, out=tmp_path / "fit.yaml") for name in ("a.avi", "photos")
    )
    assert filmed.keys["sensor.shot_noise"] == stills.keys["sensor.shot_noise"]
    assert "JPEG" in filmed.undetermined


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"board": "9"}, "as in 9x6"),
        ({"board": "2x6"}, "from 3 to 50"),
        ({"board": "9x6"}, "shows in 0 different view"),
        ({"charuco": "4x4_50"}, "needs board="),
        ({"board": "9x6", "charuco": "9x9"}, "expected one of .*5x5_100"),
        ({"board": "20x20", "charuco": "4x4_50"}, "too few markers"),
        ({"out": "fit.json"}, r"ends in \.yaml"),
        ({"objects": "cad"}, "a key of `run`, which needs scene="),
        ({"max_frame": 3}, "Did you mean max_frames"),
        ({"budget_s": 0}, "greater than 0"),
        ({"scene": "tabletop", "objects": "absent"}, "absent"),
        ({"scene": "tabletop", "sensor.enabled": False}, "leave both enabled"),
        ({"scene": "tabletop", "backgrounds": "photos"}, "Give it to `run`"),
        ({"real": "absent"}, "does not exist"),
        ({"real": "tiny"}, "each side must be from 48"),
        ({"real": "broken"}, "cannot read this image"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    grainy(tmp_path / "photos")
    grainy(tmp_path / "tiny", size=(20, 20))
    file = grainy(tmp_path / "broken") / "1.png"
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(SimrealError, match=message):
        calibrate(**{"real": "photos"} | keys)
    assert not (tmp_path / "out").exists()


def test_a_set_cannot_lose_or_change_its_frames(tmp_path):
    result = calibrate(real=grainy(tmp_path / "photos"), out=tmp_path / "fit.yaml")
    begun = manifest_of({"config": result.out})
    with pytest.raises(SimrealError, match="content of tuned_on"):
        require_same_recipe(tmp_path, begun, manifest_of({"config": result.out, "tuned_on": None}))
    for path, message in ((tmp_path / "gone.yaml", "no such file"), (result.out, "no frames")):
        with pytest.raises(SimrealError, match=message):
            manifest_of({"tuned_on": path})


@pytest.mark.slow
def test_a_model_is_not_scored_on_the_frames_that_its_set_was_fitted_to(tmp_path):
    pytest.importorskip("torch")
    from tests.training.shapes import write_backbone, write_shapes

    real = write_shapes(tmp_path / "real", n=2, parts=2)
    result = calibrate(real=real, out=tmp_path / "fit.yaml")
    data = write_shapes(tmp_path / "data")
    photos = manifest_of({"config": result.out}).tuned_on
    write_manifest(data, read_manifest(data).model_copy(update={"tuned_on": photos}))
    tiny = {"backbone": write_backbone(tmp_path), "steps": 1, "batch_size": 2, "crop_size": 96}
    model = simreal_gen.train(data=data, out=tmp_path / "model", workers=0, device="cpu", **tiny)
    assert model.info["tuned_on"] == [{"fingerprint": p.fingerprint} for p in photos]
    with pytest.raises(SimrealError, match="2 of the 2 photos"):
        simreal_gen.eval(model=model.out, real=real, out=tmp_path / "scores")
    with pytest.raises(SimrealError, match="`calibrate` fitted"):
        simreal_gen.gap(data=data, real=real, out=tmp_path / "gap", features=None)
    assert not (tmp_path / "gap").exists()
    others = write_shapes(tmp_path / "others", n=2, parts=1, radii=(40, 50))
    simreal_gen.eval(model=model.out, real=others, out=tmp_path / "scores")


def test_a_budget_gives_a_usable_config_and_the_next_call_goes_on(tmp_path, monkeypatch):
    keys = {"real": grainy(tmp_path / "photos"), "out": tmp_path / "fit.yaml"}
    whole = calibrate(**keys).out.read_bytes()
    measured = []
    monkeypatch.setattr(
        survey, "measure_stats", lambda rgb: measured.append(1) or measure_stats(rgb)
    )
    first = calibrate(**keys, budget_s=1e-9)
    assert not first.complete and "budget_s ended after 1 frame(s)" in first.summary
    assert len(manifest_of({"config": first.out}).tuned_on) == 1
    second = calibrate(**keys, budget_s=1e-9)
    assert second.complete and second.out.read_bytes() == whole and len(measured) == 2
    assert not MeasurementCache(first.out, None).folder.exists()


def test_a_damaged_measurement_is_made_again(tmp_path):
    cache = MeasurementCache(tmp_path / "fit.yaml", None)
    cache.get_or_measure("a", lambda: {"x": 1})
    assert cache.get_or_measure("a", lambda: {"x": 2})["x"] == 1
    (cache.folder / "a.npz").write_bytes(b"PK")
    assert cache.get_or_measure("a", lambda: {"x": 3})["x"] == 3
    cache.discard()


def test_of_a_root_the_test_split_is_not_measured(tmp_path):
    made, out = plates.shoot(5, 0), tmp_path / "fit.yaml"
    root = plates.write_bop(tmp_path / "root", made[:3], "test")
    with pytest.raises(SimrealError, match="only a test split"):
        calibrate(real=root, out=out)
    calibrate(real=plates.write_bop(root, made[3:], "train"), out=out)
    measured = [photo.fingerprint for photo in manifest_of({"config": out}).tuned_on]
    assert measured == [fingerprint(shot.rgb) for shot in made[3:]]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A config with a lens, a distance and streaks, and a photo of its camera."""
    root = plates.write_bop(tmp_path_factory.mktemp("fitted"), plates.shoot(4, 0), "train")
    result = calibrate(real=root / "train", out=root / "fit.yaml")
    assert result.keys.keys() >= {
        "camera.focal_scale",
        "camera.distance_m",
        "sensor.motion_blur_px",
    }
    return result, next(root.rglob("000000.png"))


def test_streaks_that_a_belt_makes_are_not_added_again(fitted, tmp_path):
    def streaks(**keys):
        config = load_run_config({"config": fitted[0].out, "n": 1} | keys)
        (stored := tmp_path / "config.yaml").write_text(config_yaml(config))
        assert load_run_config({"config": stored}).sensor == config.sensor
        return config.sensor.motion_blur_px

    assert streaks(scene="conveyor") == Constant(0)
    assert streaks(scene="tabletop") == fitted[0].keys["sensor.motion_blur_px"]
    assert streaks(scene="conveyor", sensor={"motion_blur_px": "uniform(1, 3)"}).high == 3


def test_on_backgrounds_a_calibrated_camera_stays_where_the_photo_was_taken(fitted):
    keys = {"config": fitted[0].out, "scene": "bin_pick", "n": 1, "backgrounds": fitted[1]}
    keys |= {"camera.mount.position_m": [0, 0, 1], "layout.bin_size_m": [0.3, 0.2, 0.1]}
    drawer = IntrinsicsDrawer(load_run_config(keys).camera)
    for scene in range(5):
        lens = drawer.draw(Streams(0, scene, 1.0).draw("camera", load_run_config(keys).camera))
        assert (lens.fx, lens.cx, lens.cy) == (plates.FOCAL, plates.K[2], plates.K[5])


@pytest.mark.slow
def test_a_fit_to_a_belt_has_no_streaks_and_no_pieces_of_photos(fitted, tmp_path):
    real = fitted[0].out.with_name("train")
    result = calibrate(real=real, scene="conveyor", renders=2, out=tmp_path / "belt.yaml")
    assert "sensor.blur_px" in result.keys and "sensor.motion_blur_px" not in result.keys
    assert not (tmp_path / "belt.textures").exists()


def test_only_an_earlier_calls_measurements_count_as_reused(tmp_path):
    for reused in (0, 1):
        cache = MeasurementCache(tmp_path / "cell.yaml", None)
        for _ in range(2):
            cache.get_or_measure("frame", lambda: {"level": np.ones(1)})
        assert cache.reused == reused
