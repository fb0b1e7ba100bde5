"""Frames of the cell with their parts painted over, as textures for generated scenes.

A detector that has seen the cell's own things and patterns mistakes fewer of them for parts.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from simreal_gen.calibration.findings import Finding
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import write_atomically, writing
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.core.walk import is_litter
from simreal_gen.datasets.image_set import ImageItem

TOPIC = "Textures of the cell"
_MOST_FRAMES, _LONGEST_PX = 60, 1024
_MOST_COVERED = 0.6  # of a frame; a fuller one shows little else, and may hide parts with no box
_PATCHES, _FURTHEST = 40, 0.25  # tries to fill a frame's holes, and their shift in image heights
_MOST_BYTES = 2**23


def cut_textures(frames: Sequence[tuple[ImageItem, Array]]) -> tuple[Finding, list[bytes]]:
    """JPEG files, from frames of one size and the boxes (N, 4) of their parts."""
    # A frame with no box is more often unlabelled, or too hard for the model, than empty.
    if not (frames := [frame for frame in frames if len(frame[1])]):
        return Finding(
            TOPIC, "They need frames with parts that are labelled, or that model= finds."
        ), []
    pictures, holes = [], []
    for place in evenly_spaced(len(frames), _MOST_FRAMES):
        rgb, hole = _shrunk(frames[place][0].load(), frames[place][1])
        if hole.mean() <= _MOST_COVERED:
            pictures.append(rgb)
            holes.append(hole)
    if not pictures:
        text = f"They need frames in which parts cover under {100 * _MOST_COVERED:.0f} %."
        return Finding(TOPIC, text), []
    rng = np.random.default_rng(0)
    filled = (_filled(place, pictures, holes, rng) for place in range(len(pictures)))
    files = [cv2.imencode(".jpg", rgb[..., ::-1])[1].tobytes() for rgb in filled]
    text = (
        f"{len(files)} frame(s), with the {100 * np.mean(holes):.0f} % that show parts painted "
        "over. They go on the ground and on clutter. Before `run`, look through the .textures "
        "folder beside the config, and delete the files that still show a part."
    )
    return Finding(TOPIC, text, has_files=True), files


def _shrunk(rgb: Array, boxes: Array) -> tuple[Array, Array]:
    """The frame at a texture's size, and where it shows parts."""
    if (scale := min(_LONGEST_PX / max(rgb.shape), 1)) < 1:
        rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    hole = np.zeros(rgb.shape[:2], bool)
    for corner, sides in scale * boxes.reshape(-1, 2, 2):
        x0, y0, x1, y1 = np.r_[np.floor(corner), np.ceil(corner + sides)].clip(0).astype(int)
        hole[y0:y1, x0:x1] = True
    return rgb, hole


def _filled(
    place: int, pictures: Sequence[Array], holes: Sequence[Array], rng: np.random.Generator
) -> Array:
    """From shifted frames, as parts may lie in the same spot in all."""
    rgb, left = pictures[place].copy(), holes[place].copy()
    rgb[left] = rgb[~left].mean(axis=0)
    reach = round(_FURTHEST * len(rgb))
    for _ in range(_PATCHES):
        if not left.any():
            break
        other, shift = int(rng.integers(len(pictures))), rng.integers(-reach, reach + 1, 2).tolist()
        usable = left & ~np.roll(holes[other], shift, (0, 1))
        rgb[usable] = np.roll(pictures[other], shift, (0, 1))[usable]
        left &= ~usable
    return rgb


def _name(content: bytes) -> str:
    return f"cell-{hashlib.sha256(content).hexdigest()[:12]}.jpg"


def own_textures(folder: Path) -> list[Path]:
    """Those that an earlier call wrote. Anything else in that place is the user's, and refused."""
    if not os.path.lexists(folder):
        return []
    with writing(folder):
        inside = folder.iterdir() if folder.is_dir() else [folder]
        paths = [path for path in inside if not (path.name[0] == "." or is_litter(path.name))]
        for path in paths:
            is_small = path.is_file() and path.stat().st_size <= _MOST_BYTES
            if not is_small or path.name != _name(path.read_bytes()):
                raise SimrealError(
                    f"{path} exists, and is not as `calibrate` left it. Move it, or change out=."
                )
    return paths


def write_textures(folder: Path, files: Sequence[bytes]) -> None:
    """In place of those of an earlier call."""
    named, earlier = {folder / _name(content): content for content in files}, own_textures(folder)
    with writing(folder):
        folder.mkdir(exist_ok=True)
        for path, content in named.items():
            write_atomically(path, content)
        for path in set(earlier) - named.keys():
            path.unlink()
