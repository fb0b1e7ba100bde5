import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest

import simreal_gen
from simreal_gen.augment.depth.config import DepthSensor
from simreal_gen.augment.sensor.model import SensorConfig
from simreal_gen.core.config.distributions import parse_distribution
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.loading.index import ShardIndex
from simreal_gen.evaluation.detections import Detections
from simreal_gen.pipelines.gap import GapConfig, GapResult, GapStudy, write_report
from simreal_gen.pipelines.results import GapReport
from tests.evaluation import plates
from tests.evaluation.plates import ColorDetector, PoseDetector, shoot

DETECTOR = ColorDetector()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return plates.write_shards(tmp_path_factory.mktemp("data"), shoot(40, 1))


@pytest.fixture
def report(data, tmp_path):
    def run(real, detector=DETECTOR, data=data, **keys):
        config = GapConfig(data=str(data), real=str(real), out=str(tmp_path / "out"), **keys)
        return write_report(GapStudy(config), detector, plates.thumbnails).report

    return run


@pytest.fixture
def shots():
    return shoot(12, 2)


def alarms(report):
    checks = report["interface"].items()
    return {name: c["status"] for name, c in checks if c["status"] in ("fault", "warning")}


def advised(report):
    return [key for advice in report["advice"] for key in advice["keys"]]


def test_the_headline_counts_a_labelled_class_that_the_detector_lacks(report, tmp_path, shots):
    real = plates.write_coco(tmp_path / "real", shots)
    file = next(real.rglob("*.json"))
    content = json.loads(file.read_text())
    content["categories"].append({"id": 9, "name": "spring"})
    content["annotations"].append(content["annotations"][0] | {"id": 999, "category_id": 9})
    plates.save_json(file, content)
    result = report(real)
    scores = result["performance"]["real"]
    assert (scores["ap"], scores["ap_all_classes"]) == pytest.approx((1, 3 / 4))
    assert result["headline"].startswith("Real AP 75.0 on 12 photos. On only")
    assert "all labelled classes<b>75.0</b>" in (tmp_path / "out/report.html").read_text()


def write_photos(folder, shots):
    for index, shot in enumerate(shots):
        plates.save_image(folder / f"{index}.png", shot.rgb)
    return folder


@pytest.mark.parametrize("write", [plates.write_bop, plates.write_coco, plates.write_yolo])
def test_a_clean_set_raises_no_alarm(report, tmp_path, shots, write):
    result = report(write(tmp_path / "real", shots))
    assert alarms(result) == {} and result["advice"] == []
    unchecked = {name for name, c in result["interface"].items() if c["status"] != "ok"}
    assert unchecked == (set() if write is plates.write_bop else {"intrinsics", "projection"})
    performance = result["performance"]
    assert (performance["real"]["ap"], performance["verdict"]) == (1, "small_gap")
    assert performance["synthetic"]["images"] == 20  # every second scene is held out
    assert result["distribution"]["crops"]["distance"] < result["distribution"]["crops"]["floor"]
    assert json.loads((tmp_path / "out/report.json").read_text()) == result
    assert result.keys() == GapReport.__required_keys__


@pytest.mark.parametrize(
    ("write", "detector"),
    [(plates.write_bop, DETECTOR), (plates.write_coco, None), (write_photos, DETECTOR)],
)
def test_swapped_channels_are_named(report, tmp_path, shots, write, detector):
    for shot in shots:
        shot.rgb = shot.rgb[..., ::-1]
    result = report(write(tmp_path / "real", shots), detector)
    assert alarms(result) == {"channel_order": "fault"}
    assert "Swapped channels" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("scale", "unit", "named"),
    [(1000, "m", "1000 times too large"), (0.1, "mm", "10 times too small")],
)
def test_a_wrong_unit_is_named(report, tmp_path, shots, scale, unit, named):
    data = plates.write_shards(tmp_path / "data", shoot(12, 1), model_scale=scale, unit=unit)
    result = report(plates.write_bop(tmp_path / "real", shots), data=data)
    assert alarms(result) == {"projection": "fault"} and advised(result) == ["unit"]
    assert re.match(f"Wrong unit.*{named}", result["interface"]["projection"]["finding"])
    assert ("unit=mm," if unit == "m" else "unit=cm,") in result["advice"][0]["change"]


def test_poses_in_metres_are_blamed_on_the_poses(report, tmp_path, shots):
    for shot in shots:
        shot.places_mm = (np.array(shot.places_mm) / 1000).tolist()
    result = report(plates.write_bop(tmp_path / "real", shots), None)
    assert (
        alarms(result) == {"projection": "fault"} and "cam_t_m2c" in result["advice"][0]["change"]
    )


@pytest.mark.parametrize("write", [plates.write_bop, plates.write_coco])
@pytest.mark.parametrize("shift", [1, -1])
def test_shifted_class_ids_are_named_and_not_scored_as_zero(report, tmp_path, shots, write, shift):
    for shot in shots:
        shot.ids = [obj_id + shift for obj_id in shot.ids]
    result = report(write(tmp_path / "real", shots))
    assert alarms(result) == {"classes": "fault"} and result["performance"]["real"]["ap"] == 1
    assert f"Shifted class ids (by {shift:+d})" in result["interface"]["classes"]["finding"]
    assert result["summary"].startswith("Fix the interface first (classes)")


@pytest.mark.parametrize(
    ("write", "detector", "convert", "named"),
    [
        (plates.write_coco, DETECTOR, lambda x, y, w, h: [x, y, x + w, y + h], "two corners"),
        (plates.write_coco, None, lambda x, y, w, h: [x, y, x + w, y + h], "two corners"),
        (plates.write_bop, None, lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], "a centre"),
        (plates.write_yolo, DETECTOR, lambda x, y, w, h: [x - w / 2, y - h / 2, w, h], "a corner"),
        (
            plates.write_coco,
            None,
            lambda x, y, w, h: [x / 192, y / 128, w / 192, h / 128],
            "fractions",
        ),
    ],
)
def test_a_wrong_box_convention_is_named(report, tmp_path, shots, write, detector, convert, named):
    for shot in shots:
        shot.boxes = [convert(*box) for box in shot.boxes]
    result = report(write(tmp_path / "real", shots), detector)
    assert alarms(result) == {"box_convention": "fault"}
    assert f"the labels hold {named}" in result["interface"]["box_convention"]["finding"]


@pytest.mark.parametrize(
    ("write", "detector"), [(plates.write_bop, None), (plates.write_coco, DETECTOR)]
)
def test_boxes_around_visible_pixels_lead_to_the_training_key(report, tmp_path, write, detector):
    shots = shoot(30, 2)
    for index, shot in enumerate(shots):
        shot.boxes[index % 3][2] *= 0.55
    result = report(write(tmp_path / "real", shots), detector)
    assert alarms(result) == {"box_convention": "warning"} and advised(result)[0] == "boxes"


def test_poses_show_shifted_class_ids_without_a_detector(report, tmp_path, shots):
    for shot in shots:
        shot.ids = [obj_id + 1 for obj_id in shot.ids]
    result = report(plates.write_bop(tmp_path / "real", shots), None)
    assert alarms(result) == {"classes": "fault"}
    assert result["class_map"] == {"1": 2, "2": 3, "3": 4}


def test_parts_that_appear_smaller_lead_to_the_camera_distance(report, tmp_path):
    result = report(plates.write_coco(tmp_path / "real", shoot(12, 2, distance_mm=(600, 750))))
    assert alarms(result) == {"object_scale": "fault"} and advised(result) == ["camera.distance_m"]
    assert result["interface"]["object_scale"]["values"]["ratio"] == pytest.approx(1 / 3, rel=0.1)
    distance_m = parse_distribution(result["advice"][0]["values"]["camera.distance_m"])
    assert 0.6 < distance_m.nominal < 0.75 < distance_m.high


def test_a_noisier_camera_leads_to_the_noise_key(report, tmp_path):
    result = report(plates.write_coco(tmp_path / "real", shoot(12, 2, noise=6)))
    changes = {advice["keys"][0]: advice["change"] for advice in result["advice"]}
    assert changes["sensor.shot_noise"] == "Allow more noise."
    values = {key: value for each in result["advice"] for key, value in each["values"].items()}
    usual, wider = SensorConfig().shot_noise, parse_distribution(values["sensor.shot_noise"])
    assert wider.low < 2 * usual.low and wider.high > usual.high
    assert wider.nominal > 3 * usual.nominal


def test_grey_photos_lead_to_the_mono_sensor(report, tmp_path, shots):
    for shot in shots:
        shot.rgb = shot.rgb[..., 1]
    result = report(write_photos(tmp_path / "real", shots), None)
    assert result["advice"][0]["values"] == {"sensor.color": "mono"}
    assert "sensor.saturation" not in advised(result)


def test_dark_photos_lead_to_the_exposure_and_not_to_the_tone_curve(report, tmp_path):
    shots = shoot(12, 2)
    for shot in shots:
        shot.rgb = shot.rgb // 4
    keys = advised(report(write_photos(tmp_path / "real", shots), None))
    assert "sensor.exposure_error_ev" in keys and "sensor.contrast" not in keys


def test_unrelated_classes_give_no_score_rather_than_zero(report, tmp_path, shots):
    for shot in shots:
        shot.ids, shot.rgb = [7] * 4, np.full_like(shot.rgb, (120, 100, 90))
    result = report(plates.write_coco(tmp_path / "real", shots, {7: "gear"}))
    assert alarms(result) == {"classes": "fault"} and result["performance"]["real"] is None


@pytest.mark.parametrize("detector", [DETECTOR, None])
def test_unlabelled_photos_still_get_the_distribution_gap(report, tmp_path, shots, detector):
    result = report(write_photos(tmp_path / "real", shots), detector)
    distribution, page = result["distribution"], (tmp_path / "out/report.html").read_text()
    assert result["headline"] == "No real score." and alarms(result) == {}
    assert distribution["images"]["real_count"] == 12 and "noise" in distribution["statistics"]
    assert distribution["crops_from"] == ("detections" if detector else None)
    assert bool(distribution["crops"]) == ("come from detections" in page) == bool(detector)


class Blind(ColorDetector):
    def __call__(self, rgb):
        return Detections.empty()


def test_a_detector_that_finds_nothing_gets_a_normal_report(report, tmp_path, shots):
    result = report(plates.write_bop(tmp_path / "real", shots), Blind())
    assert result["performance"]["gap"]["ap"] == result["performance"]["real"]["ap"] == 0
    assert result["performance"]["verdict"] == "poor_on_both" and advised(result)[0] == "steps"
    assert result["failures"]["types"]["missed"] == {"count": 48, "ap_cost": 1, "ap50_cost": 1}


@pytest.mark.parametrize("write", [plates.write_bop, write_photos])
@pytest.mark.parametrize("detector", [DETECTOR, Blind()])
def test_one_photo_and_one_scene_give_a_report(report, tmp_path, write, detector):
    data = plates.write_shards(tmp_path / "data", shoot(1, 1))
    result = report(write(tmp_path / "real", shoot(1, 2)), detector, data)
    assert result["performance"]["synthetic"] is None and result["distribution"]["images"] is None


def test_a_limit_on_photos_is_stated(report, tmp_path, shots):
    result = report(plates.write_bop(tmp_path / "real", shots), real_images=5)
    assert result["performance"]["real"]["images"] == 5 and "5 of 12 photos" in result["notes"][0]
    assert "Note: Used 5 of 12 photos" in str(GapResult(tmp_path, result))


def test_training_images_do_not_pass_for_held_out_once_moved(report, data, tmp_path, shots):
    detector = ColorDetector()
    detector.info["data"] |= {"holdout_every": 0, "sha256": ShardIndex(data, "all").identity}
    result = report(plates.write_bop(tmp_path / "real", shots[:2]), detector)
    assert result["performance"]["synthetic"] is None and "every scene" in result["notes"][0]


def test_a_model_of_other_parts_is_refused(report, tmp_path, shots):
    with pytest.raises(SimrealError, match=r"classes \(gear\) are not those"):
        report(plates.write_bop(tmp_path / "real", shots), ColorDetector({1: "gear"}))


@pytest.mark.parametrize("name", ["report.html", "report.json"])
def test_a_file_in_the_way_stops_it_before_any_training(data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SimrealError, match="Move it"):
        simreal_gen.gap(data=data, real=data, out=tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


PROBE = """<script>addEventListener("load", () => {
  const top = (id) => document.getElementById(id).getBoundingClientRect().top;
  const seen = {
    pictures: document.images.length,
    broken: [...document.images].filter((image) => !image.naturalWidth).length,
    fetched: performance.getEntriesByType("resource").length,
    injected: document.querySelectorAll("marquee, [onerror]").length,
    overflow: document.documentElement.scrollWidth - innerWidth,
    tops: ["real-score", "interface", "advice", "performance", "failures", "distribution"].map(top),
    score: document.querySelector("#real-score b").innerText,
    text: document.body.innerText,
  };
  document.body.textContent = encodeURIComponent(JSON.stringify(seen));
});</script>"""


@pytest.mark.slow
def test_the_page_renders_in_a_browser_and_keeps_names_as_text(report, tmp_path, shots):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("needs Chromium on PATH")
    names = {1: "</td><marquee>{{ 7 * 7 }}", 2: '"><img src=x onerror=alert(1)>', 3: "Ø&amp;" * 40}
    stem = "'\"><marquee onerror=x>"
    shots[0].ids[0] = 2
    shots[1].rgb[shots[1].mask(0)] = 0
    data = plates.write_shards(tmp_path / "data", shoot(16, 1), names)
    real = plates.write_coco(tmp_path / "real", shots, names, stem=stem)
    result = report(real, ColorDetector(names), data)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert not re.search(r"""<script|url\(|(src|href)="(?!data:|#)""", page)
    (tmp_path / "probe.html").write_text(
        page.replace("</body>", PROBE + "</body>"), encoding="utf-8"
    )
    flags = "--headless --disable-gpu --disable-background-networking --disable-component-update"
    command = [browser, *flags.split(), "--no-first-run", "--window-size=900,900", "--dump-dom"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=180,
        check=True,
    )
    seen = json.loads(unquote(re.search("<body>(.*)</body>", done.stdout)[1]))
    assert seen["pictures"] > 20 and seen["overflow"] <= 0
    assert (seen["broken"], seen["fetched"], seen["injected"]) == (0, 0, 0)
    assert seen["tops"] == sorted(seen["tops"])
    assert seen["score"] == f"{100 * result['performance']['real']['ap']:.1f}"
    for text in (
        *names.values(),
        stem,
        "Worst cases: missed",
        "Worst cases: wrong class",
        "Cap: 100",
    ):
        assert text in seen["text"]


@pytest.mark.slow
def test_gap_trains_a_model_once_and_eval_gives_the_same_real_score(tmp_path, shots):
    from tests.training.shapes import write_backbone

    data = plates.write_shards(tmp_path / "data", shoot(12, 1))
    real = plates.write_yolo(tmp_path / "real", shots[:4])
    sizes = {"steps": 80, "batch_size": 4, "crop_size": 96, "workers": 0}
    keys = {"data": data, "real": real, "out": tmp_path / "gap", "features": None, "device": "cpu"}
    first = simreal_gen.gap(**keys, train={"backbone": write_backbone(tmp_path), **sizes})
    again = simreal_gen.gap(**keys, model=tmp_path / "gap/model")
    assert again.report == first.report and str(first).startswith("Real AP")
    scored = simreal_gen.eval(model=tmp_path / "gap/model", real=real, out=tmp_path / "eval")
    rescored = simreal_gen.eval(
        detections=scored.out / "detections.json", real=real, out=scored.out
    )
    assert 0 < first.report["performance"]["real"]["ap"] == scored.ap == rescored.ap


@pytest.fixture(scope="module")
def data_with_depth(tmp_path_factory):
    return plates.write_shards(tmp_path_factory.mktemp("depth"), shoot(40, 1), depth=True)


def test_like_depth_gives_no_pose_gap_and_no_advice(report, tmp_path, shots, data_with_depth):
    real = plates.add_depth_and_models(
        plates.write_bop(tmp_path / "real", shots, masks=True), shots
    )
    result = report(real, PoseDetector(), data_with_depth)
    assert result["poses"]["real"]["ar"] > 0.95 and abs(result["poses"]["gap"]["ar"]) < 0.03
    assert result["advice"] == [] and "Pose AR" in result["headline"]
    assert {"holes", "part_holes", "noise", "edge_holes"} <= result["depth"]["statistics"].keys()
    assert report(real, PoseDetector(), data_with_depth, depth=False)["poses"] is None


def test_a_worse_depth_camera_shows_in_poses_and_advice(report, tmp_path, shots, data_with_depth):
    real = plates.write_bop(tmp_path / "real", shots, masks=True)
    plates.add_depth_and_models(real, shots, noise_mm=1.5, shadow_px=6, offset_mm=12)
    result = report(real, PoseDetector(), data_with_depth)
    low, high = result["poses"]["gap"]["ar_interval"]
    assert (
        0.15 < low < result["poses"]["gap"]["ar"] < high
        and "poses are clearly" in result["summary"]
    )
    changes = [advice["change"] for advice in result["advice"]]
    assert changes == ["Simulate more depth noise.", "Simulate wider depth shadows."]
    values = result["advice"][0]["values"] | result["advice"][1]["values"]
    sensor = DepthSensor.model_validate({key.split(".")[2]: v for key, v in values.items()})
    # A shadow of 6 px, between 0.24 and 0.41 m, at a focal length of 200 px.
    assert sensor.baseline_m.nominal == pytest.approx(6 / 200 / (1 / 0.24 - 1 / 0.412), rel=0.25)
    page = (tmp_path / "out/report.html").read_text()
    assert 'id="poses"' in page and "sensor.depth.projector_side=right" in page
    assert "has none to compare" in report(real, PoseDetector())["notes"][-1]
