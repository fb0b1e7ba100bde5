"""Makes textures from frames of the cell, by painting over their parts.

A detector that has seen the cell's own things and patterns mistakes fewer of them for parts.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from simreal_gen.calibration.findings import Finding
from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import list_folder
from simreal_gen.core.storage.files import write_atomically, writing
from simreal_gen.core.storage.outputs import checksum, checksum_mark, require_replaceable
from simreal_gen.core.storage.walk import is_os_junk
from simreal_gen.datasets.real.image_set import ImageItem, ImageLabels
from simreal_gen.evaluation.gap.distribution import plain_parts

_WORKING_PX = 256
_BIN_WIDTHS = np.array([16, 8, 8])  # of L, a and b
_BINS = tuple(256 // _BIN_WIDTHS)
_MIN_SHARE = 1e-5  # of pixels; a rarer colour than this is as likely in a part as outside
_SAFETY = 0.9  # of the weakest boxed part's score

_TOPIC = "Textures of the cell"
_MAX_FRAMES, _LONGEST_PX = 60, 1024
_MAX_BOXED, _MAX_PAINTED = 0.6, 0.9  # of a frame; a fuller one shows little else
_MARGIN = 0.1  # of a box, which may be drawn too tight
_PATCHES, _FURTHEST = 40, 0.25  # tries to fill a frame's holes, and their shift in image heights


def find_lookalikes(pictures: Sequence[Array], labels: Sequence[ImageLabels]) -> list[Array]:
    """Return a bool mask (H, W) for each frame, of where a part without a box may be.

    This is histogram backprojection (Swain and Ballard, 1991), at the threshold that would find
    every boxed part in good view. If parts look like their surroundings, much of a frame is masked.
    """
    height, width = pictures[0].shape[:2]
    scale = min(_WORKING_PX / max(height, width), 1)
    colors = np.array([_color_bins(rgb, scale) for rgb in pictures])
    boxed = np.array([box_mask(scale * t.boxes, colors.shape[1:]) for t in labels])
    outside = _histogram(colors[~boxed])
    clear = [truth.select(plain_parts(truth)) for truth in labels]
    suspect = np.zeros(colors.shape, bool)
    for obj_id in np.unique(np.concatenate([truth.obj_ids for truth in clear])):
        boxes = [scale * truth.boxes[truth.obj_ids == obj_id] for truth in clear]
        suspect |= _like_class(colors, boxed, outside, boxes)
    return [cv2.resize(255 * mask.view(np.uint8), (width, height)) > 0 for mask in suspect]


def box_mask(boxes: Array, shape: Sequence[int], growth: float = 0) -> Array:
    """Return a mask of the boxes (N, 4), each side moved out by `growth` times its length."""
    mask = np.zeros(shape, bool)
    for corner, sides in boxes.reshape(-1, 2, 2):
        low, high = corner - growth * sides, corner + (1 + growth) * sides
        x0, y0, x1, y1 = np.r_[np.floor(low), np.ceil(high)].clip(0).astype(int)
        mask[y0:y1, x0:x1] = True
    return mask


def _like_class(colors: Array, boxed: Array, outside: Array, boxes: Sequence[Array]) -> Array:
    shape, sides = colors.shape[1:], np.concatenate(boxes)[:, 2:]
    middles = np.array([box_mask(own, shape, -0.25) for own in boxes])
    inside = _histogram(colors[middles])
    chance = (inside / (inside + outside + _MIN_SHARE)).astype(np.float32)
    window = max(round(np.median(sides.min(axis=1)) / 3), 1)
    scores = np.array([cv2.blur(chance[frame], (window, window)) for frame in colors])
    peaks = [
        score[box_mask(box, shape)].max(initial=0)
        for score, own in zip(scores, boxes, strict=True)
        for box in own
    ]
    hits = (scores >= _SAFETY * min(peaks)) & ~boxed
    reach = np.ones((2 * round(np.median(sides.max(axis=1)) / 2) + 1,) * 2, np.uint8)
    return np.array([cv2.dilate(frame.view(np.uint8), reach) for frame in hits]) > 0


def _color_bins(rgb: Array, scale: float) -> Array:
    small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2Lab) // _BIN_WIDTHS
    return np.ravel_multi_index(tuple(lab.transpose(2, 0, 1)), _BINS).astype(np.int16)


def _histogram(bins: Array) -> Array:
    counts = np.bincount(bins, minlength=np.prod(_BINS)).reshape(_BINS)
    return gaussian_filter(counts / max(len(bins), 1), 0.6).ravel()


def cut_textures(
    frames: Sequence[tuple[ImageItem, Array]], classes: Mapping[str, int | None]
) -> tuple[Finding, list[bytes]]:
    """Make JPEG files from labelled frames of one size and the boxes (N, 4) of their parts.

    `classes` has the labels' id, if there is one, for each class that a frame might show.
    """
    # A frame with no box is more often unlabelled, or too hard for the model, than empty.
    if not (frames := [frame for frame in frames if len(frame[1])]):
        return _no_textures("They need frames with parts that are labelled, or that model= finds.")
    shrunk = [_shrunk(*frames[index]) for index in evenly_spaced(len(frames), _MAX_FRAMES)]
    pictures, labels, boxes = zip(*shrunk, strict=True)
    seen = {obj_id for truth in labels for obj_id in truth.obj_ids[plain_parts(truth)].tolist()}
    if unseen := [name for name, obj_id in classes.items() if obj_id not in seen]:
        return _no_textures(
            f"No frame has a box around {listing(unseen)} in good view, so such a part could not "
            "be told from the cell. Give photos of the empty cell as cell_textures=."
        )
    kept, holes = [], []
    for rgb, own, suspect in zip(pictures, boxes, find_lookalikes(pictures, labels), strict=True):
        hole = suspect | box_mask(own, suspect.shape, _MARGIN)
        if box_mask(own, hole.shape).mean() <= _MAX_BOXED and hole.mean() <= _MAX_PAINTED:
            kept.append(rgb)
            holes.append(hole)
    if not kept:
        return _no_textures(
            f"They need frames in which parts cover under {100 * _MAX_BOXED:.0f} %, and differ in "
            "colour from the cell. Give photos of the empty cell as cell_textures=."
        )
    rng = np.random.default_rng(0)
    filled = (_filled(index, kept, holes, rng) for index in range(len(kept)))
    files = [cv2.imencode(".jpg", rgb[..., ::-1])[1].tobytes() for rgb in filled]
    text = (
        f"{len(files)} frame(s), with the {100 * np.mean(holes):.0f} % that show parts, or "
        "anything of their colours, painted over. They go on the ground and on clutter, so sets "
        "will show pieces of your photos. They are in the .textures folder beside the config."
    )
    return Finding(_TOPIC, text, has_files=True), files


def _no_textures(reason: str) -> tuple[Finding, list[bytes]]:
    return Finding(_TOPIC, reason), []


def _shrunk(item: ImageItem, boxes: Array) -> tuple[Array, ImageLabels, Array]:
    """Return the frame, its labels and the boxes, scaled down to a texture's size."""
    assert item.labels is not None
    rgb = item.load()
    if (scale := min(_LONGEST_PX / max(rgb.shape), 1)) < 1:
        rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return rgb, replace(item.labels, boxes=scale * item.labels.boxes), scale * boxes


def _filled(
    index: int, pictures: Sequence[Array], holes: Sequence[Array], rng: np.random.Generator
) -> Array:
    """Fill a frame's holes from shifted frames, since parts may lie in the same spot in all."""
    rgb, left = pictures[index].copy(), holes[index].copy()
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


def own_textures(folder: Path) -> list[Path]:
    """List the textures that an earlier call wrote. Anything else in that folder is refused."""
    if not folder.is_dir():
        require_replaceable(folder)
    names = [name for name in list_folder(folder) if not (name[0] == "." or is_os_junk(name))]
    for name in names:
        match = re.fullmatch(r"cell-(\w{12})\.jpg", name)
        require_replaceable(folder / name, checksum_mark(match[1] if match else None))
    return [folder / name for name in names]


def write_textures(folder: Path, files: Sequence[bytes]) -> None:
    """Replace the textures of an earlier call."""
    named = {folder / f"cell-{checksum(content, 12)}.jpg": content for content in files}
    with writing(folder):
        earlier = own_textures(folder)
        folder.mkdir(exist_ok=True)
        for path, content in named.items():
            write_atomically(path, content)
        for path in set(earlier) - named.keys():
            path.unlink()
