"""Reads the frames of a video file or a live camera as unlabelled images, through OpenCV."""

import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import head_of
from simreal_gen.datasets.real.items import ImageItem, ImageSet

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
CAMERA_FRAMES = 30  # taken from a camera unless a limit is given
_SETTLING_FRAMES = 10  # dropped while automatic exposure and white balance find their values
_CAMERA = re.compile(r"[0-9]{1,2}|/dev/video[0-9]{1,3}")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def is_camera(path: Path) -> bool:
    """Return whether a path is a camera, such as 0 or /dev/video0, and no file or folder."""
    return bool(_CAMERA.fullmatch(str(path))) and not (path.is_dir() or path.is_file())


def read_video(path: Path, max_frames: int | None = None) -> ImageSet:
    """Read all frames, or `max_frames` evenly spaced ones. An image's id is its frame number.

    Headers misstate the number of frames, so all are decoded once, unless only one is wanted.
    """
    with _quiet():
        capture = _open_file(path)
        try:
            stated = capture.get(cv2.CAP_PROP_FRAME_COUNT)
            found, first = capture.read()
            count = int(found)
            while found and max_frames != 1 and capture.grab():
                count += 1
        finally:
            capture.release()
    if not count:
        raise _unreadable(path)
    notes = []
    if max_frames != 1 and stated > 1.1 * count + 2:
        notes.append(f"{path} should have {stated:.0f} frames, but only {count} can be decoded.")
    numbers = evenly_spaced(count, max_frames or count)
    if len(numbers) < count:
        notes.append(f"Took {len(numbers)} of the {count} frames of {path}, evenly spaced.")
    player, (height, width) = _Player(path), first.shape[:2]
    items = [_item(number, width, height, player) for number in numbers]
    return ImageSet(path, "video", items, notes=notes)


def read_camera(path: Path, max_frames: int | None = None) -> ImageSet:
    """Capture consecutive frames now. They are kept in a temporary folder, not in memory."""
    name, count = str(path), max_frames or CAMERA_FRAMES
    spool, items = _Spool(), []
    with _quiet():
        device: Any = (int(name),) if name.isdigit() else (name, cv2.CAP_V4L2)
        capture = cv2.VideoCapture(*device)
        try:
            if not capture.isOpened():
                raise SimrealError(
                    f"{name} is no file or folder, and no camera that can be opened. Check the "
                    "path, or that the camera is plugged in, free, and yours to use."
                )
            for _ in range(_SETTLING_FRAMES):
                capture.grab()
            for number in range(count):
                found, bgr = capture.read()
                if not found:
                    raise SimrealError(
                        f"Camera {name} stopped after {number} of {count} frames. Check its cable."
                    )
                spool.keep(number, _to_rgb(bgr))
                items.append(_item(number, bgr.shape[1], bgr.shape[0], spool))
        finally:
            capture.release()
    return ImageSet(path, "video", items, notes=[f"Took {count} frames from camera {name}."])


def _item(number: int, width: int, height: int, source: "_Player | _Spool") -> ImageItem:
    return ImageItem(0, number, f"frame {number}", width, height, partial(source.frame, number))


class _Player:
    """Decodes a video's frames on demand. It never seeks, which is inexact in many files."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path.absolute(), threading.Lock()
        self._capture: Any = None
        self._grabbed, self._pid = -1, os.getpid()

    def __reduce__(self) -> tuple[type["_Player"], tuple[Path]]:
        return _Player, (self._path,)

    def frame(self, number: int) -> Array:
        with self._lock, _quiet():
            if self._capture is None or number < self._grabbed or self._pid != os.getpid():
                self._capture, self._grabbed, self._pid = _open_file(self._path), -1, os.getpid()
            while self._grabbed < number and self._capture.grab():
                self._grabbed += 1
            bgr = self._capture.retrieve()[1] if self._grabbed == number else None
        if bgr is None:
            raise SimrealError(f"Cannot read frame {number} of {self._path}. Replace the file.")
        return _to_rgb(bgr)


class _Spool:
    """Captured frames on disk, for as long as an image refers to them."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="simreal-gen-camera-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def keep(self, number: int, rgb: Array) -> None:
        try:
            np.save(self._folder / f"{number}.npy", rgb)
        except OSError as error:
            raise SimrealError(
                f"The camera's frames do not fit in {self._folder.parent} ({error}). Take fewer, "
                "or set TMPDIR to a larger disk."
            ) from None

    def frame(self, number: int) -> Array:
        return np.asarray(np.load(self._folder / f"{number}.npy"))


def _open_file(path: Path) -> Any:
    """Open a video by its absolute path, so that FFmpeg takes no part of it for a protocol."""
    if not head_of(path, 4096):
        raise _unreadable(path)
    name = str(path.absolute())
    if (shown := name.encode(errors="replace").decode()) != name:  # OpenCV would crash
        raise SimrealError(f"The path of the video {shown} is not UTF-8. Rename it.")
    capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
    if not capture.isOpened():
        raise _unreadable(path)
    return capture


def _unreadable(path: Path) -> SimrealError:
    return SimrealError(
        f"Cannot read the video {path}: it is damaged, or OpenCV lacks its codec. Convert it to "
        "H.264, or save its frames as images."
    )


def _to_rgb(bgr: Array) -> Array:
    return cv2.cvtColor(bgr, cv2.COLOR_GRAY2RGB if bgr.ndim == 2 else cv2.COLOR_BGR2RGB)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the logs of OpenCV and FFmpeg, which repeat what the errors here say."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    before = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(before)
