"""One camera as each vendor stores it, and each vendor's lens against its own formula."""

import io
import json
import pickle
import struct
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.calibration_files.read import read_calibration
from simreal_gen.scene.camera import Intrinsics

TERMS = (-0.06, 0.07, 0.0005, -0.0003, -0.02)
CAMERA = Intrinsics(1280, 720, 900.5, 880.0, 650.5, 350.25, TERMS)
PINHOLE = replace(CAMERA, distortion=(0.0,) * 5)
NAMED = dict(zip(("k1", "k2", "p1", "p2", "k3"), TERMS, strict=True))
SIZE = {"width": 1280, "height": 720}
FOCAL = {"fx": 900.5, "fy": 880.0}
PLAIN = {**SIZE, **FOCAL, "cx": 650.5, "cy": 350.25}
K = CAMERA.matrix
FROM_ONE = K + np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]])
MATLAB = {
    "ImageSize": [720, 1280],
    "RadialDistortion": [-0.06, 0.07, -0.02],
    "TangentialDistortion": [0.0005, -0.0003],
    "EstimateTangentialDistortion": True,
    "NumRadialDistortionCoefficients": 3,
    "ReprojectionErrors": [0.1, 0.2, 0.1, 0.3],
}
REALSENSE = {**SIZE, **FOCAL, "ppx": 650.5, "ppy": 350.25, "coeffs": TERMS}
KALIBR = {
    "camera_model": "pinhole",
    "intrinsics": [900.5, 880.0, 650.5, 350.25],
    "distortion_model": "radtan",
    "distortion_coeffs": list(TERMS),
    "resolution": [1280, 720],
    "T_cam_imu": np.eye(4).tolist(),
    "cam_overlaps": [1],
}
NERFSTUDIO = {"w": 1280, "h": 720, "fl_x": 900.5, "fl_y": 880, "cx": 651, "cy": 350.75, **NAMED}
RAYS = np.array([[0.6, 0.35, 1], [-0.5, 0.1, 1], [0.05, -0.3, 1]])


def stream(name, width, height, ppx, ppy):
    return f"""
 Intrinsic of "{name}" / {width}x{height} / {{YUYV/RGB8}}
  Width:      \t{width}
  Height:     \t{height}
  PPX:        \t{ppx}
  PPY:        \t{ppy}
  Fx:         \t900.5
  Fy:         \t880
  Distortion: \tInverse Brown Conrady
  Coeffs:     \t-0.06  \t0.07  \t0.0005  \t-0.0003  \t-0.02
  FOV (deg):  \t70.8 x 44.5
"""


def ini(**sections):
    lines = ([f"[{name}]", *(f"{k}={v}" for k, v in s.items())] for name, s in sections.items())
    return "\n".join(map("\n".join, lines))


LISTING = "Device info:\n    Name : D455\nIntrinsic Parameters:\n" + "".join(
    stream(*each)
    for each in [
        ("Depth", 1280, 720, 640, 360),
        ("Color", 640, 480, 320, 240),
        ("Color", 1280, 720, 650.5, 350.25),
    ]
)
FILES = {
    "rs-enumerate-devices": LISTING,
    "pyrealsense2": REALSENSE | {"model": "distortion.inverse_brown_conrady"},
    "pyrealsense2 by number": {"intrinsics": REALSENSE | {"model": 4}, "depth_scale": 0.001},
    "pyrealsense2 printed": "[ 1280x720  p[650.5 350.25]  f[900.5 880]  Brown Conrady "
    "[-0.06 0.07 0.0005 -0.0003 -0.02] ]",
    "Zivid": yaml.dump(
        {
            "__version__": {"serializer": 1, "data": 1},
            "CameraIntrinsics": {
                "CameraMatrix": {"CX": 650.5, "CY": 350.25, "FX": 900.5, "FY": 880},
                "Distortion": {name.upper(): term for name, term in NAMED.items()},
            },
        }
    ),
    "Kalibr": yaml.dump({"cam0": KALIBR}),
    "COLMAP": "# CAMERA_ID, MODEL, WIDTH, HEIGHT, PARAMS[]\n"
    "1 FULL_OPENCV 1280 720 900.5 880 651 350.75 -0.06 0.07 0.0005 -0.0003 -0.02 0 0 0\n",
    "MATLAB": MATLAB | {"K": FROM_ONE.tolist(), "Skew": 0},
    "MATLAB before 2022": MATLAB | {"IntrinsicMatrix": FROM_ONE.T.tolist()},
    "MATLAB's properties": MATLAB
    | {"FocalLength": [900.5, 880], "PrincipalPoint": [651.5, 351.25]},
    "Bouguet": "% Focal length:\nfc = [ 900.5 ; 880.0 ];\ncc = [ 650.5 ; 350.25 ];\n"
    "alpha_c = 0.0;\nkc = [ -0.06 ; 0.07 ; 0.0005 ; -0.0003 ; -0.02 ];\n"
    "kc_error = [ 0.1 ; 0.1 ; 0.1 ; 0.1 ; 0 ];\nnx = 1280;\nny = 720;\n"
    "est_dist = [ 1 ; 1 ; 1 ; 1 ; 1 ];\t% flags\nomc_1 = [ NaN ; NaN ; NaN ];\n",
    "nerfstudio": NERFSTUDIO | {"camera_model": "OPENCV", "frames": [{"file_path": "a.png"}]},
    "nerfstudio by frame": {"camera_model": "OPENCV", "frames": [NERFSTUDIO] * 3},
    "Orbbec": {
        "depth_intrinsic": PLAIN | {"fx": 500},
        "depth_distortion": {"k1": 0.4},
        "rgb_intrinsic": PLAIN,
        "rgb_distortion": NAMED | {"k4": 0, "k5": 0, "k6": 0},
        "transform": {"rot": np.eye(3).ravel().tolist()},
    },
    "Orbbec's viewer": ini(ColorIntrinsic=PLAIN, ColorDistortion=NAMED, DepthIntrinsic=PLAIN),
    "ROS's ost.txt": "# oST version 5.0 parameters\n\n[image]\n\nwidth\n1280\n\nheight\n720\n\n"
    "[narrow_stereo]\n\ncamera matrix\n900.5 0 650.5\n0 880 350.25\n0 0 1\n\n"
    "distortion\n-0.06 0.07 0.0005 -0.0003 -0.02\n",
    "ORB-SLAM": "%YAML:1.0\nCamera.type: PinHole\nCamera.RGB: 1\n"
    + yaml.dump({f"Camera.{name}": value for name, value in (PLAIN | NAMED).items()}),
    "split terms": PLAIN | {"radial": [-0.06, 0.07, -0.02], "tangential": [0.0005, -0.0003]},
    "nested terms": PLAIN | {"distortion": {"type": "radtan", "parameters": TERMS}},
    "with notes": PLAIN
    | {"K": K.tolist(), "dist": [TERMS], "new_camera_matrix": (K / 2).tolist(), "roi": [1, 2, 3, 4]}
    | {"model": "D435", "focal_length": 8, "lens": "Computar 8mm", "working_distance": 0.8}
    | {"board": {"width": 9, "height": 6}, "rotation": [0.5] * 4, "binning": 1},
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("calibrations") / "camera"

    def read(content, name=None, size=(1280, 720)):
        if callable(content):
            with path.open("wb") as file:
                content(file)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return read_calibration(str(path), size, name)

    return read


@pytest.mark.parametrize("vendor", FILES)
def test_each_vendors_file_gives_the_same_camera(read, vendor):
    assert read(FILES[vendor]) == CAMERA


@pytest.mark.parametrize(
    "content",
    [
        {**SIZE, "intrinsic_matrix": K.T.ravel().tolist()},
        {"K": FROM_ONE.tolist(), "ImageSize": [720, 1280]},
        {"K": K.tolist(), "ImageSize": [1280, 720]},
        {"rectified.0." + k: v for k, v in (REALSENSE | {"coeffs": 0, "width": 0}).items()}
        | {"rectified.1." + k: str(v) for k, v in REALSENSE.items() if k != "coeffs"}
        | {"baseline": "-50", "intrinsic_left.x.x": "0.5"},
        K.tolist(),
        str(K),
        "900,5;0;650,5\n0;880;350,25\n0;0;1\n",
        ";900.5;0;650.5\n;0;880;350.25\n;0;0;1\n",
        "// left camera\n" + json.dumps(PLAIN),
        "[900.5, 0, 650.5; 0, 880, 350.25; 0, 0, 1]",
        lambda file: np.savetxt(file, K, header="K"),
        lambda file: np.savetxt(file, K, "%g", ","),
        lambda file: np.savetxt(file, np.block([[K, np.zeros((3, 1))], [0, 0, 0, 1]])),
        lambda file: np.save(file, K),
    ],
    ids=range(14),
)
def test_forms_of_a_matrix(read, content):
    assert read(content) == PINHOLE


@pytest.mark.parametrize(
    "save",
    [
        lambda file: np.savez(file, mtx=K, dist=[TERMS], rvecs=np.array([[1], [1, 2]], object)),
        lambda file: savemat(file, {"params": MATLAB | {"IntrinsicMatrix": FROM_ONE.T}}),
        lambda file: savemat(file, {"fc": [900.5, 880], "cc": K[:2, 2], "kc": TERMS, "KK": K}),
        lambda file: file.write(
            struct.pack("<QIIQQ12d", 1, 1, 6, 1280, 720, 900.5, 880, 651, 350.75, *TERMS, 0, 0, 0)
        ),
    ],
    ids=["npz", "MATLAB", "Bouguet", "COLMAP"],
)
def test_binary_files(read, save):
    assert read(save) == CAMERA


@pytest.mark.parametrize(
    "save",
    [
        lambda file: pickle.dump(K, file),
        lambda file: np.save(file, np.array({"K": K})),
        lambda file: np.savez(file, K=K, dist=np.array(TERMS, object)),
    ],
)
def test_pickles_are_refused(read, save):
    with pytest.raises(SimrealError, match="pickle"):
        read(save)


def test_damage_anywhere_in_a_mat_file_is_noticed(read):
    saved = io.BytesIO()
    savemat(saved, {"params": MATLAB | {"K": FROM_ONE}}, do_compression=True)
    data = saved.getvalue()
    for at in range(140, len(data) - 4):
        with pytest.raises(SimrealError, match="cannot be read"):
            read(lambda file, at=at: file.write(data[:at] + data[at + 2 :]))


@pytest.mark.parametrize(
    ("model", "focal", "terms"),
    [
        ("SIMPLE_PINHOLE", [900], []),
        ("PINHOLE", [900, 880], []),
        ("SIMPLE_RADIAL", [900], [-0.1]),
        ("RADIAL", [900], [-0.1, 0.03]),
        ("SIMPLE_FISHEYE", [900], []),
        ("FISHEYE", [900, 880], []),
        ("SIMPLE_RADIAL_FISHEYE", [900], [-0.1]),
        ("RADIAL_FISHEYE", [900], [-0.1, 0.03]),
        ("OPENCV_FISHEYE", [900, 880], [-0.1, 0.03, -0.02, 0.01]),
    ],
)
def test_colmaps_radial_models_project_as_its_formula(read, model, focal, terms):
    camera = read(" ".join(map(str, [7, model, 1280, 720, *focal, 650, 350, *terms])))
    radius = np.linalg.norm(RAYS[:, :2], axis=1, keepdims=True)
    bent = np.arctan(radius) if "FISHEYE" in model else radius
    bent = bent * np.polyval([*terms[::-1], 1], bent**2)
    from_corner = RAYS[:, :2] * bent / radius * focal + (650, 350)
    assert camera.project(RAYS) == pytest.approx(from_corner - 0.5, abs=1e-3)


@pytest.mark.parametrize(
    "model", ["Modified Brown Conrady", "RS2_DISTORTION_INVERSE_BROWN_CONRADY"]
)
def test_realsenses_variants_project_as_its_sdk_does(read, model):
    (k1, k2, p1, p2, k3), s = TERMS, (RAYS[:, :2] ** 2).sum(axis=1)
    x, y = RAYS[:, :2].T * np.polyval([k3, k2, k1, 1], s)
    u = x + 2 * p1 * x * y + p2 * (s + 2 * x * x)
    v = y + 2 * p2 * x * y + p1 * (s + 2 * y * y)
    expected = np.column_stack([u, v, np.ones(3)]) @ K[:2].T
    assert read(REALSENSE | {"model": model}).project(RAYS) == pytest.approx(expected, abs=0.02)


def test_fisheyes_by_each_name(read):
    terms = [-0.01, 0.04, -0.03, 0.007]
    named = dict(zip(("k1", "k2", "k3", "k4"), terms, strict=True))
    for content in (
        REALSENSE | {"model": "Kannala Brandt4", "coeffs": [*terms, 0]},
        {"cam0": KALIBR | {"distortion_model": "equidistant", "distortion_coeffs": terms}},
        NERFSTUDIO | {"camera_model": "OPENCV_FISHEYE", "p1": 0, "p2": 0, **named},
        PLAIN | {"lens": "fisheye", "D": terms},
    ):
        assert read(content) == replace(CAMERA, distortion=tuple(terms), model="fisheye")


def test_azure_kinects_colour_camera_is_in_shares_of_the_sensor(read):
    values = [0.5, 0.51, 0.47, 0.63, 0.5, -2.4, 1.3, 0.4, -2.3, 1.2, 0, 0, -0.0001, 0.0006]
    model = "CALIBRATION_LensDistortionModelBrownConrady"
    camera = {"Intrinsics": {"ModelParameters": values, "ModelType": model}}
    cameras = [
        camera
        | {"Location": f"CALIBRATION_CameraLocation{at}", "SensorWidth": w, "SensorHeight": h}
        for at, w, h in [("D0", 1024, 1024), ("PV0", 4096, 3072)]
    ]
    terms = (0.5, -2.4, 0.0006, -0.0001, 1.3, 0.4, -2.3, 1.2)
    expected = Intrinsics(4096, 3072, 0.47 * 4096, 0.63 * 3072, 2047.5, 0.51 * 3072 - 0.5, terms)
    assert read({"CalibrationInformation": {"Cameras": cameras}}) == expected


def test_zeds_sections_give_the_size_and_the_finer_terms(read):
    lens = {**FOCAL, "cx": 650.5, "cy": 350.25, **NAMED}
    finer = {"k1": 1.4, "k2": 2.6, "p1": 0.001, "p2": 0.002, "k3": 0.1, "k4": 1.3, "k5": 2, "k6": 1}
    text = ini(LEFT_CAM_HD=lens, RIGHT_CAM_HD=lens, LEFT_CAM_2K=lens, RIGHT_DISTO=finer)
    assert read(text, "left") == read(text, "LEFT_CAM_HD", (None, None)) == CAMERA
    assert read(text, "right") == replace(CAMERA, distortion=tuple(finer.values()))


@pytest.mark.parametrize(
    "more",
    [
        {"frame_width": 1280, "frame_height": 720},
        {"DIM": [1280, 720]},
        {"im_size": [1280, 720]},
        {"img_shape": [720, 1280, 3]},
        SIZE | {"per_view": [0.2, 0.3, 0.2, 0.4, 0.3], "alpha": 1, "model": "Basler ace"},
    ],
)
def test_a_script_may_name_the_size_its_own_way_and_save_more(read, more):
    assert read({"mtx": K.tolist(), "dist": TERMS} | more, None, (640, 360)) == CAMERA


def test_an_oak_has_a_camera_in_each_socket(read):
    lens = SIZE | {"intrinsicMatrix": K.tolist(), "distortionCoeff": [*TERMS, *[0] * 9]}
    lens |= {"cameraType": 0, "lensPosition": 120, "specHfovDeg": 68.8}
    fisheye = lens | {"cameraType": 1, "distortionCoeff": [*TERMS[:4], *[0] * 10]}
    device = {"cameraData": [[2, lens | {"cameraType": 3}], [0, lens], [1, fisheye]]}
    assert read(device, "CAM_A") == CAMERA
    assert read(device, "CAM_B") == replace(CAMERA, distortion=TERMS[:4], model="fisheye")
    with pytest.raises(SimrealError, match="lens model '3'"):
        read(device, "CAM_C")


def test_of_several_cameras_one_must_be_named(read):
    chain = {"cam0": KALIBR | {"intrinsics": [700, 700, 640, 360]}, "cam1": KALIBR}
    assert read(chain, "cam1") == CAMERA
    assert read(LISTING, "color 1280x720", (320, 180)) == CAMERA
    assert read(LISTING, "depth").cx == 640
    for content, name, message in [
        (chain, None, "2 cameras.*calibration_name.*'cam0 1280x720', 'cam1 1280x720'"),
        (chain, "cam2", "no camera 'cam2'"),
        (LISTING, None, "'Color 640x480', 'Color 1280x720'"),
        (LISTING + stream("Color", 1280, 720, 600, 300), "color 1280x720", "2 cameras"),
        ({"0": PLAIN, "1": PLAIN | {"fx": 800}}, None, "2 cameras"),
        ({"K_left": K.tolist(), "K_right": FROM_ONE.tolist()}, None, "'left', 'right'"),
    ]:
        with pytest.raises(SimrealError, match=message):
            read(content, name, (None, None))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"lens_distortion": [0.1, 0.2]}, "'lens_distortion' could change"),
        ({"Verzeichnung": TERMS}, "'Verzeichnung' could change"),
        ({"optics": {"k1": 0.1}}, "'optics.k1' could change"),
        ({"distortion": {"a": 0.1}}, "'distortion.a' could change"),
        ({"kappa": -500}, "'kappa'"),
        ({"k1": -0.1, "p": [0.01, 0.02]}, "'p' could change"),
        ({"k1": -0.1, "t1": 0.01}, "'t1' could change"),
        ({"lens_params": [2.1, -1.1, 0.01, 0, 0, 1, 2, 3]}, "'lens_params' could change"),
        ({"distortion_estimate": TERMS}, "'distortion_estimate' could change"),
        ({"alpha": 0.6}, "'alpha' could change"),
        ({"rotation": 180}, "'rotation' could change"),
        ({"alpha_c": 0.01}, "'alpha_c'"),
        ({"flip_horizontal": True}, "'flip_horizontal'"),
        ({"binning": 2}, "'binning'"),
        ({"roi": {"x": 10, "y": 10, "w": 100, "h": 100}}, "'roi.x'"),
        ({"roi": [10, 10, 100, 100]}, "'roi' must have"),
        ({"skew": 2}, "skew"),
        ({"s1": 0.01}, "thin-prism"),
        ({"tauX": 0.01}, "tilt"),
        ({"model": "ftheta"}, "'ftheta' is not supported"),
        ({"camera_model": "omni", "intrinsics": [1.2, 900, 880, 650, 350]}, "'omni' is not"),
        ({"camera_type": "kb8"}, "'kb8' is not"),
        ({"model": "EUCM", "params": [900, 880, 650, 350, 0.6, 1]}, "'EUCM' is not"),
        ({"model": "OPENCV", "params": [900, 880]}, "OPENCV has the parameters fx"),
        ({"model": "fisheye", "distortion_model": "radtan"}, "different lens models"),
        ({"model": "none", "coeffs": TERMS}, "model is none"),
        ({"model": "inverse_brown_conrady", "coeffs": [0.3, 0, 0.01, 0, 0]}, "from OpenCV's"),
        ({"camera_model": "pinhole", "D": TERMS[:4]}, "four terms"),
        ({"k1": 0.1, "k2": 0.1, "k3": 0.1, "k4": 0.1}, "k4 without k5"),
        ({"D": TERMS, "k1": 0.2}, "'D' gives k1 as -0.06, and 'k1' as 0.2"),
        ({"K": (K * [[2], [2], [1]]).tolist()}, "'fx' gives fx as 900.5, and 'K' as 1801"),
    ],
)
def test_what_could_change_a_ray_is_refused_by_name(read, more, message):
    with pytest.raises(SimrealError, match=f"camera: .*{message}"):
        read(PLAIN | more)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    content=st.sampled_from(list(FILES.values())),
    start=st.integers(0, 2000),
    length=st.sampled_from([0, 1, 3, 30, 10**6]),
    insert=st.text('0123456789e.-:,[]{}=;" \n', max_size=4),
)
def test_a_damaged_file_gives_a_camera_or_a_message(read, content, start, length, insert):
    text = content if isinstance(content, str) else json.dumps(content)
    start %= len(text)
    try:
        camera = read(text[:start] + insert + text[start + length :])
    except SimrealError as error:
        assert "camera" in str(error).split()[0]
    else:
        assert np.isfinite([*camera.matrix.ravel(), *camera.distortion]).all() and camera.fx > 0
