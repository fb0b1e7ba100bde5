"""Calibrations as OpenCV writes them and as ROS prints them."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from simreal_gen.core.config.draw import Draw
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.camera.config import CameraConfig
from simreal_gen.randomizers.camera.intrinsics import IntrinsicsDrawer, calibrated_camera
from simreal_gen.scene.calibration_files.read import read_calibration
from simreal_gen.scene.camera import Intrinsics
from tests.messages import collected

CAMERA = Intrinsics(1280, 720, 900.5, 880.0, 650.5, 350.25, (-0.1, 0.02, 1e-05, -0.002, 0.0))
RATIONAL = replace(CAMERA, distortion=(2.1, 0.6, 0.001, 0.002, 0.01, 2.4, 1.2, 0.1))
FISHEYE = replace(CAMERA, distortion=(-0.005, 0.04, -0.04, 0.007), model="fisheye")
K = "900.5, 0.0, 650.5, 0.0, 880.0, 350.25, 0.0, 0.0, 1.0"
D = "-0.1, 0.02, 1e-05, -0.002, 0.0"
ROS_FILE = f"""\
image_width: 1280
image_height: 720
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [{K}]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [{D}]
projection_matrix:
  rows: 3
  cols: 4
  data: [870, 0, 655, 0, 0, 866, 349, 0, 0, 0, 1, 0]
"""
ROS1_ECHO = f"""\
header:
  seq: 7
  stamp:
    secs: 1718500617
    nsecs:  44867328
  frame_id: "camera"
height: 720
width: 1280
distortion_model: "plumb_bob"
D: [{D}]
K: [{K}]
P: [870.0, 0.0, 655.0, 0.0, 0.0, 866.0, 349.0, 0.0, 0.0, 0.0, 1.0, 0.0]
binning_x: 0
binning_y: 0
roi:
  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
  do_rectify: False
---
"""
ROS2_ECHO = yaml.safe_dump({k.lower(): v for k, v in yaml.safe_load(ROS1_ECHO[:-4]).items()})
SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrations")

    def read(text, name="caméra 1.txt", encoding="utf-8", size=(None, None), camera=None):
        (folder / name).write_text(text, encoding)
        return read_calibration(str(folder / name), size, camera)

    return read


def by_opencv(camera, suffix, flagged=True):
    """With the keys of OpenCV's sample program."""
    file = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    file.write("calibration_time", "Wed Jun 30 04:05:17 2021")
    file.write("image_width", camera.width)
    file.write("image_height", camera.height)
    file.writeComment("flags: +fix_k4")
    if flagged:
        file.write("fisheye_model", int(camera.model == "fisheye"))
    file.write("camera_matrix", camera.matrix)
    file.write("distortion_coefficients", np.array(camera.distortion, float)[:, None])
    file.write("image_points", np.ones((3, 4, 2), np.float32))
    return file.releaseAndGetString()


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
@pytest.mark.parametrize("camera", [CAMERA, RATIONAL, FISHEYE])
def test_what_opencv_writes(read, camera, suffix):
    assert read(by_opencv(camera, suffix), f"out{suffix}") == camera


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        ROS_FILE,
        f"%YAML:1.0\n{ROS_FILE}",
        f"%YAML:1.0\n---\n{ROS_FILE}".replace("matrix:", "matrix: !!opencv-matrix"),
        f"\n# From the left camera\n{ROS_FILE}".replace("\n", "\r\n"),
        ROS1_ECHO * 3 + ROS1_ECHO[:-70],
        ROS1_ECHO.replace("[", "(").replace("]", ")"),
        f"{ROS2_ECHO}---\n" * 2,
        ROS1_ECHO.replace(f"[{D}]", f"array('d', [{D}])"),
        ROS1_ECHO.replace(f"[{D}]", f"[{D}, 0, 0, 0]"),
        f"cameraResolution: [1280, 720]\ncameraMatrix: [{K}]\ndistCoeffs: [[{D}]]",
    ],
    ids=range(10),
)
def test_forms_of_one_camera(read, text, encoding):
    assert read(text, encoding=encoding) == CAMERA


def test_ros_names_of_lens_models(read):
    text = ROS1_ECHO.replace("plumb_bob", "{}").replace(D, "{}")
    assert read(text.format("rational_polynomial", str(RATIONAL.distortion)[1:-1])) == RATIONAL
    assert read(text.format("equidistant", "-0.005, 0.04, -0.04, 0.007, 0.0")) == FISHEYE
    assert read(text.format("", "")).is_pinhole
    assert not read(text.format("equidistant", "0, 0, 0, 0")).is_pinhole


def test_a_binned_region_shows_a_point_where_the_sensor_does(read):
    message = yaml.safe_load(ROS2_ECHO) | {"binning_x": 2, "binning_y": 2}
    message["roi"] = {"x_offset": 100, "y_offset": 40, "width": 640, "height": 480}
    camera, point = read(yaml.safe_dump(message)), np.array([[-0.2, -0.1, 1]])
    assert (camera.width, camera.height) == (320, 240)
    expected = (CAMERA.project(point) - (100, 40) + 0.5) / 2 - 0.5
    assert camera.project(point) == pytest.approx(expected, abs=1e-3)


def test_the_rectified_image_has_the_projection_matrix_and_no_distortion(read):
    for text in ROS_FILE, ROS1_ECHO, ROS2_ECHO:
        assert read(text, camera="rectified") == Intrinsics(1280, 720, 870, 866, 655, 349)
    binned = read(ROS1_ECHO.replace("binning_y: 0", "binning_y: 2"), camera="rectified")
    assert binned == Intrinsics(1280, 360, 870, 433, 655, 174.25)


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_opencvs_stereo_pair_in_base64(read, suffix):
    flags = cv2.FILE_STORAGE_WRITE_BASE64 | cv2.FILE_STORAGE_MEMORY
    file = cv2.FileStorage(suffix, flags)
    for number, camera in enumerate([CAMERA, RATIONAL], 1):
        file.write(f"M{number}", camera.matrix)
        file.write(f"D{number}", np.array([camera.distortion]))
        file.write(f"P{number}", np.eye(3, 4))
    text = file.releaseAndGetString()
    assert [read(text, size=(1280, 720), camera=name) for name in "12"] == [CAMERA, RATIONAL]


def test_a_file_without_a_size_takes_the_keys(read):
    assert read(f"K: [{K}]\nD: [{D}]", size=(1280, 720)) == CAMERA


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
ENTITIES = '<!ENTITY a0 "1">' + "".join(
    f'<!ENTITY a{n} "{f"&a{n - 1};" * 10}">' for n in range(1, 12)
)
BAD = {
    "counting aliases": f"%YAML:1.0\n{LAUGHS}K: *a11",
    "OpenCV cannot": f"<!DOCTYPE x [{ENTITIES}]><opencv_storage><K>&a11;</K></opencv_storage>",
    "only OpenCV's is read": "<a>" * 300_000,
    "32 levels": '{"a":' * 100 + "1" + "}" * 100,
    "OpenCV cannot read it, line": by_opencv(CAMERA, ".xml")[:300],
    "image_width appears twice": by_opencv(CAMERA, ".yml") + "image_width: 640\n",
    "line 9: not valid YAML": "%YAML:1.0\n---\n" + ROS_FILE[: ROS_FILE.index("880")],
    "cut short": ROS_FILE[: ROS_FILE.index("distortion_coefficients")],
    "equidistant or plumb_bob": by_opencv(FISHEYE, ".yml", flagged=False),
    "no bare matrix as it holds 'n/a'": K.replace("880.0", "n/a"),
    "not calibrated": ROS1_ECHO.replace(K, "0, " * 9),
    "'double_sphere' is not supported": ROS_FILE.replace("plumb_bob", "double_sphere"),
    "only the terms k1 to k4": ROS_FILE.replace("plumb_bob", "fisheye").replace(D, "1," * 5),
    "'xi' could change the rays": ROS_FILE + "xi: 1.2",
    "must be 9 .*finite": ROS_FILE.replace("880.0", ".nan"),
    "roi": ROS1_ECHO.replace("  width: 0", "  width: 2000"),
    "no 'fx'": "",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_with_the_cause(read, message):
    with pytest.raises(SimrealError, match=f"caméra 1.txt.*{message}"):
        read(BAD[message])


def drawer(tmp_path, camera, **keys):
    (tmp_path / "lens.xml").write_text(by_opencv(camera, ".xml"))
    return IntrinsicsDrawer(CameraConfig(calibration=str(tmp_path / "lens.xml"), **keys))


def test_a_fisheye_stays_one_when_drawn_and_resized(tmp_path):
    assert drawer(tmp_path, FISHEYE).draw(Draw("a", strength=0)) == FISHEYE
    drawn = drawer(tmp_path, FISHEYE, width=320, k1=0.01, distortion_scale=0.5).draw(Draw("a"))
    assert (drawn.model, drawn.height) == ("fisheye", 180)
    assert drawn.distortion == pytest.approx((0.0075, 0.02, -0.02, 0.0035))


@pytest.mark.parametrize(
    ("size", "window"), [((320, 240), np.s_[:, 160:1120]), ((640, 180), np.s_[180:540])]
)
def test_another_shape_shows_the_middle_with_square_pixels(tmp_path, size, window):
    camera, warnings = drawer(tmp_path, CAMERA, width=size[0], height=size[1]).nominal, []
    point, (rows, columns) = np.array([[0.31, -0.12, 1.0]]), np.mgrid[:720, :1280]
    column, row = CAMERA.project(point)[0]
    spot = np.exp(-((columns - column) ** 2 + (rows - row) ** 2) / 200)
    moments = cv2.moments(cv2.resize(spot[window], size, interpolation=cv2.INTER_AREA))
    centre = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    assert camera.project(point)[0] == pytest.approx(centre, abs=0.01)
    for height in size[1], round(size[0] * 9 / 16):
        keys = {"calibration": str(tmp_path / "lens.xml"), "width": size[0], "height": height}
        with collected(warnings):
            calibrated_camera(CameraConfig(**keys))
    assert len(warnings) == 1 and "another shape" in warnings[0]


def test_a_turned_shape_is_refused(tmp_path):
    with pytest.raises(SimrealError, match="shape is turned"):
        drawer(tmp_path, CAMERA, width=720, height=1280)


@pytest.mark.parametrize("size", [(640, 360), (640, 480), (1920, 1080), (720, 1280)])
def test_a_matrix_for_another_size_is_refused_until_the_size_is_stated(tmp_path, read, size):
    stale, message = replace(CAMERA, width=size[0], height=size[1]), "principal.*1302 x 702"
    with pytest.raises(SimrealError, match=message):
        drawer(tmp_path, stale)
    with pytest.raises(SimrealError, match=message):
        read(K, size=size)
    assert drawer(tmp_path, stale, calibration_size=(1280, 720)).nominal == CAMERA


@pytest.mark.parametrize(
    ("change", "doubt"), [({"width": 960}, "principal point"), ({"fy": 1200.0}, "not square")]
)
def test_an_odd_matrix_is_used_with_a_warning_until_its_size_is_stated(tmp_path, change, doubt):
    odd, path, warnings = replace(CAMERA, **change), str(tmp_path / "lens.xml"), []
    assert drawer(tmp_path, odd).nominal == odd
    for size in None, (odd.width, odd.height):
        with collected(warnings):
            calibrated_camera(CameraConfig(calibration=path, calibration_size=size))
    assert len(warnings) == 1 and doubt in warnings[0]


def test_a_fisheye_may_have_black_corners_but_no_early_fold(tmp_path):
    wide = replace(FISHEYE, fx=250.0, fy=250.0)
    assert drawer(tmp_path, wide).nominal == wide
    with pytest.raises(SimrealError, match="folds back"):
        drawer(tmp_path, replace(wide, distortion=(-0.9, 0, 0, 0)))
    with pytest.raises(SimrealError, match="no tangential"):
        drawer(tmp_path, wide, p1=0.01)


@SEEDED
@given(
    size=st.tuples(st.integers(16, 4000), st.integers(16, 4000)),
    focal=st.floats(0.2, 5),
    terms=st.lists(st.floats(-3, 3), min_size=8, max_size=8),
    count=st.sampled_from([4, 5, 8]),
    suffix=st.sampled_from([".yml", ".xml", ".json"]),
)
def test_any_camera_comes_back_from_opencvs_file(read, size, focal, terms, count, suffix):
    (width, height), model = size, "fisheye" if count == 4 else "opencv"
    pinhole = focal * max(size), focal * max(size) + 1, width * 0.49, height * 0.52
    terms = terms[: 5 if count == 8 and not any(terms[5:]) else count]
    camera = Intrinsics(width, height, *pinhole, tuple(terms), model)
    assert read(by_opencv(camera, suffix)) == camera


SIZE = {"width": 1280, "height": 720}
BOP = json.dumps({"cam_K": CAMERA.matrix.tolist(), "cam_dist": [0.1] * 4, **SIZE})
TEXTS = [ROS_FILE, ROS1_ECHO, ROS2_ECHO, BOP, by_opencv(FISHEYE, ".xml"), by_opencv(CAMERA, ".yml")]


@settings(SEEDED, max_examples=200)
@given(
    text=st.sampled_from(TEXTS),
    start=st.integers(0, 800),
    length=st.sampled_from([0, 1, 3, 30, 10**6]),
    insert=st.text("0123456789e.-:,[]{}<>/&*!? \n", max_size=4),
)
def test_a_damaged_file_gives_a_camera_or_a_message(read, text, start, length, insert):
    start %= len(text)
    try:
        camera = read(text[:start] + insert + text[start + length :])
    except SimrealError as error:
        assert "caméra 1.txt" in str(error)
    else:
        assert min(camera.fx, camera.fy, camera.width, camera.height) > 0
        assert np.isfinite([*camera.matrix.ravel(), *camera.distortion]).all()
