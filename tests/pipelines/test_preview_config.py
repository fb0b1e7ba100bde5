"""`preview` of a config: its images, what it reuses, and its advice."""

import base64
import re
import sys
from collections import Counter
from contextlib import closing

import cv2
import numpy as np
import pytest
import trimesh
import yaml

import simreal_gen
from simreal_gen.core.config.distributions import parse_distribution
from simreal_gen.core.errors import SceneError
from simreal_gen.datasets.shards.reader import read_samples, unpack_samples
from simreal_gen.engine.backgrounds import prepare_run_assets
from simreal_gen.engine.config import load_run_config
from simreal_gen.engine.reuse import entries
from simreal_gen.engine.samples import SampleMaker
from simreal_gen.generators.trace.backend import TraceBackend
from simreal_gen.randomizers.layout.arrange import Arranger
from tests.evaluation.plates import save_json
from tests.pipelines import runs

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache of previews, beside the usual one of kernels and assets."""
    monkeypatch.setattr(entries, "cache_root", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "previews"


@pytest.fixture
def keys(tmp_path):
    parts = runs.write_parts(tmp_path / "cad")
    listed = [{"file": str(file), "color": "#d08020"} for file in sorted(parts.iterdir())]
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump({"objects": listed}))
    return runs.small_keys(tmp_path / "parts.yaml") | {"layout.count": 5}


@pytest.fixture
def calls(monkeypatch):
    """Counts how often the physics and the renderer run."""
    counts = Counter()
    for owner, name in ((Arranger, "arrange"), (TraceBackend, "render")):

        def counted(*arguments, name=name, method=getattr(owner, name)):  # noqa: B008
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, counted)
    return counts


def made(keys, scenes=1, reuse=False):
    config = load_run_config(keys)
    with closing(SampleMaker(config, prepare_run_assets(config), reuse)) as maker:
        return b"".join(maker.make(scene, [0])[1] for scene in range(scenes))


def pictures(page, alt):
    found = re.findall(rf'<img src="data:image/\w+;base64,([^"]*)" alt="{alt}', page)
    return list(map(base64.b64decode, found))


def test_the_images_are_those_of_run_without_ray_or_a_set(reference, tmp_path):
    stored = [sample for sample in read_samples(reference) if sample.view == 0][:2]
    script = f"""import sys, simreal_gen
simreal_gen.preview(config={str(reference / "config.yaml")!r}, n=2)
assert not {{"ray", "torch"}} & set(sys.modules)"""
    (here := tmp_path / "here").mkdir()
    runs.finish([sys.executable, "-c", script], cwd=here)
    assert [path.name for path in here.rglob("*")] == ["out", "preview.html"]
    page = (here / "out/preview.html").read_text()
    assert pictures(page, "Image") == [sample.read("rgb.jpg") for sample in stored]
    assert "cône &lt;b&gt;" in page and "cône <b>" not in page

    # An axis starts at the projected origin of its part.
    origins = np.array(re.findall(r'<line x1="([-\d.]+)" y1="([-\d.]+)"', page), float)
    shown = zip(stored[0].json("gt"), stored[0].json("gt_info"), strict=True)
    pose = next(pose for pose, info in shown if info["visib_fract"] > 0.5)
    point = np.reshape(stored[0].json("camera")["cam_K"], (3, 3)) @ pose["cam_t_m2c"]
    assert np.abs(origins - 0.5 - point[:2] / point[2]).max(axis=1).min() < 0.1


def test_a_crop_has_the_pixels_of_the_photo(keys, tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (1000, 1200, 3), np.uint8)
    (tmp_path / "real").mkdir()
    cv2.imwrite(str(tmp_path / "real/a.png"), photo)
    result = simreal_gen.preview(**keys | {"n": 1}, real=tmp_path / "real", out=tmp_path)
    page = result.out.read_text()
    place = re.findall(r'class="cut" x="(\d+)" y="(\d+)" width="(\d+)" height="(\d+)"', page)[-1]
    x, y, width, height = map(int, place)
    crop = cv2.imdecode(np.frombuffer(pictures(page, '"')[-1], np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(crop, photo[y : y + height, x : x + width])
    assert (result.advice["camera.width"], result.advice["camera.height"]) == ("1200", "1000")


def test_a_change_repeats_only_the_stages_that_depend_on_it(keys, calls, tmp_path, monkeypatch):
    def repeats(changes):
        expected = made(keys | changes)
        calls.clear()
        assert made(keys | changes, reuse=True) == expected, changes
        return set(calls)

    assert repeats({}) == {"arrange", "render"}
    assert repeats({"sensor.blur_px": 2, "augment.gain": 0.5}) == set()
    for key in ("lighting.strength", "materials.strength", "camera.strength"):
        assert repeats({key: 0.3}) == {"render"}
    assert repeats({"render.samples": 2}) == {"render"}
    for change in ({"seed": 1}, {"strength": 0.5}, {"physics.friction": 1}, {"clutter.count": 2}):
        assert repeats(change) == {"arrange", "render"}

    listed = tmp_path / "parts.yaml"
    listed.write_text(listed.read_text().replace("#d08020", "#2080d0"))
    assert repeats({}) == {"render"}
    trimesh.creation.box((50, 30, 20)).export(tmp_path / "cad/m6.v2.stl")
    assert repeats({}) == {"arrange", "render"}
    monkeypatch.setattr(entries, "_code_key", lambda: "other code")
    assert repeats({}) == {"arrange", "render"}


def test_a_camera_that_sees_no_part_gets_a_warning(keys, tmp_path, caplog):
    keys |= {"n": 1, "out": tmp_path / "page.html"}
    simreal_gen.preview(**keys)
    assert "no part is" not in caplog.text
    simreal_gen.preview(**keys, camera={"mount": {"position_m": [0, 0, 1], "target_m": [3, 0, 0]}})
    assert "no part is 10% visible" in caplog.text


def test_a_failed_attempt_is_not_simulated_again(keys, calls, monkeypatch):
    arrange = Arranger.arrange

    def failing_at_first(self, streams):
        arrangement = arrange(self, streams)
        if calls["arrange"] == 1:
            raise SceneError("still moving")
        return arrangement

    monkeypatch.setattr(Arranger, "arrange", failing_at_first)
    first = made(keys, reuse=True)
    assert made(keys, reuse=True) == first and calls["arrange"] == 2
    assert unpack_samples(first)[0].json("params")["attempt"] == 1


def test_damaged_entries_are_made_again(keys, cache):
    first = made(keys, reuse=True)
    for entry in cache.rglob("*.npz"):
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 1
        entry.write_bytes(content)
    assert made(keys, reuse=True) == first


def test_the_cache_keeps_to_its_limit(cache, monkeypatch):
    monkeypatch.setattr(entries, "LIMIT_BYTES", 35_000)
    for number in range(6):
        entries.write_entry(entries.entry_path("kind", number), {"a": np.zeros(10_000, np.uint8)})
    assert len(list(cache.rglob("*.npz"))) == 3


def test_a_rig_shows_each_camera_and_gets_advice_for_one(keys, tmp_path):
    rig = {"left": {}, "top": {"width": 128, "height": 96, "sensor": {"exposure_error_ev": 0}}}
    keys |= {"cameras": rig, "frames": 3, "views": 1, "n": 2}
    file = tmp_path / "cell.yaml"
    file.write_text(yaml.safe_dump(keys))
    config = load_run_config(keys)
    with closing(SampleMaker(config, prepare_run_assets(config))) as maker:
        whole = unpack_samples(maker.make(0, range(6))[1])
    (tmp_path / "real").mkdir()
    cv2.imwrite(str(tmp_path / "real/a.png"), whole[1].rgb()[..., ::-1] // 3)
    own = {"config": file, "n": 1, "real": tmp_path / "real", "out": tmp_path}
    result = simreal_gen.preview(**own)
    page = result.out.read_text()
    shown = pictures(page, "Image 0")
    assert shown == [whole[view].read("rgb.jpg") for view in (1, 5, 0, 4)]
    assert "000000_000005 · camera top · frame 2" in page
    key = "cameras.top.sensor.exposure_error_ev"
    assert float(result.advice[key]) < -1.5
    assert all(name.startswith("cameras.top.") for name in result.advice)
    closer = simreal_gen.preview(**own, **{key: result.advice[key]})
    assert abs(float(closer.advice.get(key, result.advice[key])) - float(result.advice[key])) < 0.7
    assert simreal_gen.preview(**own, real_camera="left").advice["cameras.left.width"] == "128"
    with pytest.raises(simreal_gen.SimrealError, match="are left"):
        simreal_gen.preview(**own, real_camera="right")


def write_photos(folder, keys):
    """Save other scenes of a config as a COCO set with visible boxes."""
    folder.mkdir()
    images, boxes = [], []
    for number, sample in enumerate(unpack_samples(made(keys | {"seed": 7}, scenes=4))):
        name = f"{number}.{sample.rgb_member}"
        (folder / name).write_bytes(sample.read(sample.rgb_member))
        size = {key: sample.json("camera")[key] for key in ("width", "height")}
        images.append({"id": number, "file_name": name, **size})
        for pose, info in zip(sample.json("gt"), sample.json("gt_info"), strict=True):
            if info["visib_fract"] > 0.1:
                box = {"category_id": pose["obj_id"], "bbox": info["bbox_visib"]}
                boxes.append({"id": len(boxes) + 1, "image_id": number, **box})
    classes = [{"id": 1, "name": "cône <b>"}, {"id": 2, "name": "m6.v2"}]
    content = {"images": images, "annotations": boxes, "categories": classes}
    save_json(folder / "annotations.json", content)
    return folder


# A cell whose look is known, so that only the camera can differ.
CELL = {
    "camera.width": 320,
    "camera.height": 240,
    "camera.distance_m": 0.5,
    "camera.fov_deg": 50,
    "camera.elevation_deg": 80,
    "layout.count": 8,
    "layout.mix": "mixed",
    "layout.bin_size_m": [0.3, 0.2, 0.06],
    "layout.bin_style": "tub",
    "clutter.enabled": False,
    "materials.strength": 0,
    "lighting.strength": 0,
}
# Each key's planted value, and how near the advice must come to it.
PLANTED = [
    {"sensor.exposure_error_ev": (-1.2, 0.4), "sensor.warmth_error_ev": (0.6, 0.25)},
    {"sensor.shot_noise": (3e-3, 2e-3), "sensor.tint_error_ev": (0.25, 0.12)},
    {"sensor.blur_px": (1.6, 0.4), "sensor.saturation": (0.5, 0.2)},
    {"camera.distance_m": (0.33, 0.06)},
    {"sensor.exposure": (0.3, 0.1)},
]


@pytest.mark.parametrize("planted", [{}, *PLANTED], ids=" ".join)
def test_pasting_the_advice_closes_a_planted_difference(keys, tmp_path, planted):
    cell, file = keys | CELL, tmp_path / "cell.yaml"
    if "sensor.exposure" in planted:
        cell |= {"sensor.exposure": 0.8, "sensor.bit_depth": 12, "image_format": "png"}
    one_camera = {"sensor.strength": 0, "augment.strength": 0}
    one_camera |= {key: value for key, (value, _) in planted.items()}
    real = write_photos(tmp_path / "real", cell | one_camera)
    file.write_text(yaml.safe_dump(cell))
    first = simreal_gen.preview(config=file, real=real, out=tmp_path)
    assert set(first.advice) >= set(planted) and (planted or not first.advice)
    for key, (value, tolerance) in planted.items():
        middle = parse_distribution(first.advice[key]).sample(0.5, 1, -10, 10)
        assert middle == pytest.approx(value, abs=tolerance), key
    lines = "\n".join(str(first).splitlines()[1:-1])
    kept = {key: value for key, value in cell.items() if key not in first.advice}
    file.write_text(yaml.safe_dump(kept) + lines)
    assert not set(planted) & set(simreal_gen.preview(config=file, real=real, out=tmp_path).advice)
