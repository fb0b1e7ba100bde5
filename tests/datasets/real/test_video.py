"""Videos written by OpenCV, and a mock of a live camera. No real camera is opened."""

import gc
import pickle
import sys
import tempfile

import cv2
import numpy as np
import pytest

from simreal_gen.core.config.load import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.real.image_set import open_image_set
from simreal_gen.pipelines.predict import PredictConfig


def colour(number):
    return 20 + 9 * number, 120, 30


def write_video(path, frames=24, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, (64, 48))
    for number in range(frames):
        writer.write(np.full((48, 64, 3), colour(number)[::-1], np.uint8))
    writer.release()
    return path


def number_shown(item):
    rgb = item.load()
    assert rgb.shape == (item.height, item.width, 3) == (48, 64, 3)
    assert rgb[24, 32, 1:].tolist() == pytest.approx((120, 30), abs=8)
    return round((rgb[..., 0].mean() - 19) / 9)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mp4v"), ("Zelle ä: %03d.AVI", "MJPG")])
def test_every_frame_comes_back_in_any_order(tmp_path, name, codec):
    path = write_video(tmp_path / f"plain{name[-4:].lower()}", codec=codec).rename(tmp_path / name)
    video = open_image_set(path, None)
    assert video.layout == "video" and not video.is_labelled and not video.notes
    assert [number_shown(item) for item in video] == [i.image_id for i in video] == [*range(24)]
    assert [number_shown(video[i]) for i in (17, 3, 3, 23, 0)] == [17, 3, 3, 23, 0]
    assert number_shown(pickle.loads(pickle.dumps(video[13]))) == 13


def test_a_limit_spreads_over_the_whole_video(tmp_path):
    video = open_image_set(write_video(tmp_path / "a.mp4", 21), False, max_frames=3)
    assert [number_shown(item) for item in video] == [0, 10, 20]
    assert "3 of the 21 frames" in video.notes[0]


def test_a_cut_video_gives_what_is_left_and_says_so(tmp_path):
    path = write_video(tmp_path / "a.avi", codec="MJPG")
    data = path.read_bytes()
    path.write_bytes(data[: (data.index(b"movi") + len(data)) // 2])
    video = open_image_set(path, False)
    assert 5 < len(video) < 20 and "should have 24 frames" in video.notes[0]
    assert number_shown(video[4]) == 4


@pytest.mark.parametrize("content", [b"", b"no video" * 100])
def test_a_damaged_video_is_refused_without_noise(tmp_path, capfd, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(SimrealError, match=r"Cannot read the video .*a\.mp4"):
        open_image_set(tmp_path / "a.mp4", False)
    assert "OpenCV" not in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems have no such names")
def test_a_name_that_would_crash_opencv_is_refused(tmp_path):
    with pytest.raises(SimrealError, match="not UTF-8"):
        open_image_set(write_video(tmp_path / "a.mp4").rename(tmp_path / "caf\udce9.mp4"), False)


def test_a_video_has_no_labels_and_its_folder_points_to_it(tmp_path):
    with pytest.raises(SimrealError, match="no labels"):
        open_image_set(write_video(tmp_path / "a.mp4"), True)
    with pytest.raises(SimrealError, match="name the file itself"):
        open_image_set(tmp_path, False)


@pytest.fixture
def camera(monkeypatch, tmp_path):
    class Camera:
        opened, frames, released = (), 100, 0

        def __init__(self, source, *api):
            Camera.opened += (source,)
            self.number = -1

        def isOpened(self):
            return self.frames > 0

        def grab(self):
            self.number += 1
            return self.number < self.frames

        def read(self):
            return self.grab(), np.full((48, 64, 3), colour(self.number % 25)[::-1], np.uint8)

        def release(self):
            Camera.released += 1

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return Camera


@pytest.mark.parametrize(("name", "source"), [("0", 0), ("/dev/video2", "/dev/video2")])
def test_a_camera_settles_is_released_and_leaves_no_files(camera, tmp_path, name, source):
    frames = open_image_set(name, False, max_frames=4)
    assert camera.opened == (source,) and camera.released == 1
    assert [number_shown(item) for item in frames] == [10, 11, 12, 13]
    del frames
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("frames", "words"), [(0, "no camera"), (12, "after 2 of 30 frames")])
def test_a_missing_or_unplugged_camera_is_an_error(camera, frames, words):
    camera.frames = frames
    with pytest.raises(SimrealError, match=words):
        open_image_set("1", False)
    assert camera.released == 1


def test_folders_and_urls_never_reach_opencv(camera, tmp_path):
    (tmp_path / "0").mkdir()
    cv2.imwrite("0/a.png", np.zeros((4, 4), np.uint8))
    assert open_image_set("0", False).layout == "images"
    for name in ("memory://cell/a.mp4", "missing.mp4", "2024"):
        with pytest.raises(SimrealError):
            open_image_set(name, False)
    assert not camera.opened


def test_predict_takes_a_camera_index_as_a_number():
    assert load_config(PredictConfig, {"model": "m", "out": "o", "images": 0}).images == "0"
