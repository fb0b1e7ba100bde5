"""One pose, saved in the ways that users' tools save it."""

import json
import pickle

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.calibration_files.poses import Pose, pose_matrix

KEY = "camera.mount.world_from_camera"
RVEC, T = np.array([2.7, 0.9, -0.3]), np.array([0.52, -0.11, 0.93])
R = cv2.Rodrigues(RVEC)[0]
M = np.vstack([np.c_[R, T], [0, 0, 0, 1]])
MM = np.vstack([np.c_[R, 1000 * T], [0, 0, 0, 1]])
ANGLE = np.linalg.norm(RVEC)
XYZW = [*(np.sin(ANGLE / 2) * RVEC / ANGLE).tolist(), float(np.cos(ANGLE / 2))]
RPY = [np.arctan2(R[2, 1], R[2, 2]), -np.arcsin(R[2, 0]), np.arctan2(R[1, 0], R[0, 0])]
XYZ, QUATERNION = (dict(zip("xyzw", each, strict=False)) for each in (T.tolist(), XYZW))
FLAT = XYZ | {f"q{name}": value for name, value in QUATERNION.items()}


def joined(*numbers, by=" "):
    return by.join(f"{number:.8f}" for number in numbers)


def storage(path, **values):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, value in values.items():
        file.write(name, value)
    file.release()


def launch_py(**options):
    arguments = "".join(f'    "--{name}",\n    "{value}",\n' for name, value in options.items())
    return (
        '""" EYE-TO-HAND: link_0 -> optical """\nNode(executable="static_transform_publisher", '
        f'arguments=[\n    "--frame-id", "link_0",\n{arguments}    # "--z",\n    # "7",\n])'
    )


TEXTS = {
    "printed.txt": str(M),
    "rows.txt": "\n".join(joined(*row) for row in M[:3]),
    "german.csv": "\r\n".join(joined(*row, by=";").replace(".", ",") for row in M),
    "pandas.csv": "0,1,2,3\n" + "\n".join(joined(*row, by=",") for row in M),
    "result.txt": "Hand-eye result:\n" + "\n".join(joined(*row) for row in M),
    "matlab.m": "T = [" + ";\n".join(joined(*row) for row in M) + "];",
    "bare.json": json.dumps(M.tolist()),
    "named.json": json.dumps({"rms": 0.3, "T_base_cam": M.ravel().tolist()}),
    "both.json": json.dumps(
        {"camera_from_world": np.linalg.inv(M).tolist(), "world_from_camera": M.tolist()}
    ),
    "twice.json": json.dumps({"matrix": M.tolist(), "rvec": RVEC.tolist(), "tvec": T.tolist()}),
    "mm.json": json.dumps({"R": R.tolist(), "translation_mm": (1000 * T).tolist()}),
    "unit.yaml": yaml.safe_dump({"unit": "mm", "pose": MM.tolist()}),
    "wxyz.yaml": yaml.safe_dump({"position": XYZ, "quaternion_wxyz": [XYZW[3], *XYZW[:3]]}),
    "angles.yaml": yaml.safe_dump({"xyz": T.tolist(), "rpy_deg": np.degrees(RPY).tolist()}),
    "table.csv": f"{','.join(FLAT)}\n{joined(*FLAT.values(), by=',')}\n",
    "sheet.csv": f"{';'.join(FLAT).upper()};\n{joined(*FLAT.values(), by=';').replace('.', ',')};",
    "titled.csv": "sep=,\nHand-eye 2,,,\n,,,\n" + "\n".join(joined(*row, by=",") for row in M),
    "titled_row.csv": f"Cell 4\n\n{';'.join(FLAT)}\n{joined(*FLAT.values(), by=';')}",
    "pasted.txt": str(M).replace("-", "\N{MINUS SIGN}"),
    "zivid.yaml": yaml.safe_dump(
        {"__version__": {"serializer": 1, "data": 1}, "FloatMatrix": {"Data": MM.tolist()}}
    ),
    "easy_handeye.yaml": yaml.safe_dump(
        {"parameters": {"eye_on_hand": False, "robot_base_frame": "base"}, "transformation": FLAT}
    ),
    "easy_handeye2.calib": yaml.safe_dump(
        {
            "parameters": {"calibration_type": "eye_on_base"},
            "transform": {"translation": XYZ, "rotation": QUATERNION},
        }
    ),
    "moveit.launch": '<launch>\n<!-- xyz="1 2 3" rpy="1 2 3" -->\n<node pkg="tf2_ros" type='
    f'"static_transform_publisher"\n args="{joined(*T, *XYZW)} link_0 optical" />\n</launch>',
    "ypr.launch": '<launch><node pkg="tf" type="static_transform_publisher" '
    f'args="{joined(*T, *RPY[::-1])} base optical 100"/></launch>',
    "moveit.launch.py": launch_py(**FLAT),
    "rpy.launch.py": launch_py(**XYZ, roll=RPY[0], pitch=RPY[1], yaw=RPY[2]),
}
WRITERS = {
    "numpy.txt": lambda path: np.savetxt(path, M, header="base from camera"),
    "numpy.csv": lambda path: np.savetxt(path, M, delimiter=","),
    "pose.npy": lambda path: np.save(path, M.astype(np.float32)),
    "pose.npz": lambda path: np.savez(path, R_cam2gripper=R, t_cam2gripper=T[:, None]),
    "views.npz": lambda path: np.savez(path, rvecs=[RVEC[:, None]], tvecs=[T[:, None]]),
    "pnp.yml": lambda path: storage(path, camera_matrix=np.eye(3) * 9, rvec=RVEC, tvec=T),
    "stereo.xml": lambda path: storage(path, R=R, T=T, R1=np.eye(3), Q=np.diag([1.0, 1, 0, 9])),
    "old_zivid.yaml": lambda path: storage(path, PoseState=MM),
} | {name: lambda path, text=text: path.write_text(text) for name, text in TEXTS.items()}


def read(value, **keys):
    return pose_matrix(TypeAdapter(Pose).validate_python(value), KEY, **keys)


@pytest.mark.parametrize("name", WRITERS)
def test_each_tools_file_gives_the_pose(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read(str(tmp_path / name)) == pytest.approx(M, abs=1e-6)


@pytest.mark.parametrize(
    "value",
    [M, M[:3].tolist(), M.ravel().tolist(), joined(*M.flat, by=","), {"rvec": RVEC, "tvec": T}],
)
def test_a_pose_can_be_written_out(value):
    assert read(value) == pytest.approx(M, abs=1e-6)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.tuples(*[st.floats(-3, 3)] * 3))
def test_three_digits_give_an_exact_rotation_nearby(rvec):
    exact = cv2.Rodrigues(np.array(rvec))[0]
    turn = read(np.c_[exact, T].round(3))[:3, :3]
    assert turn.T @ turn == pytest.approx(np.eye(3), abs=1e-12)
    assert turn == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (M.T, "transposed"),
        (M[:3].T, "row by row"),
        (M * [1.02, 1, 1, 1], "no rotation"),
        (M * [-1, 1, 1, 1], "mirror"),
        (M + np.diag([0, 0, 0, 1]), "last row"),
        (M * np.nan, "no pose"),
        (R, "no pose"),
        ([*T, *XYZW], "do not tell their order"),
        ({"translation": T, "quaternion": XYZW}, "quaternion_xyzw or quaternion_wxyz"),
        ({"translation": T, "quaternion_xyzw": [1, 1, 0, 0]}, "length 1.41"),
        ({"translation": T, "rotation": RVEC}, "rotation vector or angles"),
        ({"tvec": T, "rvec": np.degrees(RVEC)}, "radians"),
        ({"matrix": M, "unit": "ft"}, "'ft' is not one of"),
    ],
)
def test_what_is_no_pose_is_refused_in_a_key_and_in_a_file(tmp_path, value, message):
    with pytest.raises(ValidationError, match=message):
        read(value)
    (tmp_path / "a.json").write_text(json.dumps(value, default=np.ndarray.tolist))
    with pytest.raises(SimrealError, match=rf"{KEY}=.*a\.json: .*{message}"):
        read(str(tmp_path / "a.json"))


def test_millimetres_need_their_unit():
    with pytest.raises(SimrealError, match=r"1071 m long.*camera\.mount\.pose_unit=mm"):
        read(MM)
    assert read(MM, unit="mm") == pytest.approx(M)


def test_one_of_several_poses_is_chosen_by_name(tmp_path):
    path = tmp_path / "cell.json"
    path.write_text(json.dumps({"left": np.eye(4).tolist(), "right": M.tolist()}))
    with pytest.raises(SimrealError, match=r"mount\.pose_name to one of 'left', 'right'"):
        read(str(path))
    with pytest.raises(SimrealError, match="no pose 'top'"):
        read(str(path), name="top")
    assert read(str(path), name="right") == pytest.approx(M)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (yaml.safe_dump({"eye_on_hand": True, "transformation": FLAT}).encode(), "flange"),
        (json.dumps({"eye_on_hand": True, "transformation": FLAT}).encode(), "flange"),
        (json.dumps({"camera_from_world": M.tolist()}).encode(), r"as camera\.mount\.camera_from"),
        (TEXTS["moveit.launch"].encode() * 2, "several transforms"),
        (pickle.dumps(M), "pickle"),
        (b"", "no pose"),
    ],
)
def test_a_file_of_another_meaning_is_refused(tmp_path, content, message):
    (tmp_path / "pose").write_bytes(content)
    with pytest.raises(SimrealError, match=message):
        read(str(tmp_path / "pose"))
