"""Measures the frames in one pass, with a cache that lets a stopped calibration resume."""

import io
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.assets.store import Arrays, content_key, read_arrays
from simreal_gen.calibration.depth import DepthReading, read_depth
from simreal_gen.calibration.image_statistics import (
    ImageStats,
    PartStats,
    SetStats,
    measure_parts,
    measure_stats,
)
from simreal_gen.calibration.jpeg import jpeg_quality
from simreal_gen.calibration.lens import Board, BoardView
from simreal_gen.calibration.noise import StillPair, is_still, measure_pair
from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.cache import cache_root
from simreal_gen.core.storage.files import write_atomically, writing
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.real.image_set import ImageItem, ImageSet, make_labels
from simreal_gen.datasets.real.photos import Photo, is_deep_file, load_depth_m
from simreal_gen.datasets.shards.manifest import TunedPhoto
from simreal_gen.evaluation.detections import ImageDetector
from simreal_gen.randomizers.camera.config import MAX_SIDE

_CACHE_VERSION = 1

_MIN_SIDE = 48
_SURE_SCORE, _POSSIBLE_SCORE = 0.4, 0.3


class BudgetExceeded(Exception):
    """Raised when `budget_s` has run out. Finished measurements stay valid."""


class MeasurementCache:
    """The cached measurements for one `out`, and the time budget for making new ones.

    Entries are keyed by the content of their input, so resuming needs no lock and compares no keys.
    """

    def __init__(self, out: Path, budget_s: float | None) -> None:
        name = content_key(_CACHE_VERSION, os.path.abspath(out))[:20]
        self.folder = cache_root() / "calibrate" / name
        self._end = time.monotonic() + (budget_s or math.inf)
        self.made = self.reused = 0
        self.ran_out = False
        self._seen: set[Path] = set()  # Equal frames share an entry.

    def get_or_measure(self, key: str, make: Callable[[], Arrays]) -> Arrays:
        """Return the cached entry, or else `make()`. Any budget allows one new entry."""
        path = self.folder / f"{key[:40]}.npz"
        if (arrays := read_arrays(path)) is not None:
            self.reused += path not in self._seen
            self._seen.add(path)
            return arrays
        if self.made and time.monotonic() >= self._end:
            self.ran_out = True
            raise BudgetExceeded
        arrays, packed = {k: np.asarray(v) for k, v in make().items()}, io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        self.write(path.name, packed.getvalue())
        self.made += 1
        self._seen.add(path)
        return arrays

    def write(self, name: str, content: bytes) -> Path:
        with writing(path := self.folder / name):
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        return path

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def record_of(kind: Any, arrays: Arrays) -> Any:
    """Build the named tuple `kind` from a cache entry, or return None if it lacks the fields."""
    return kind(*map(arrays.get, kind._fields)) if kind._fields[0] in arrays else None


@dataclass(frozen=True, eq=False)
class Frames:
    """The colour frames to measure, all of one size, and the depth frames."""

    images: ImageSet
    size: tuple[int, int]
    depths: Sequence[Callable[[], Array]]


@dataclass(eq=False)
class Survey:
    """The measurements of all frames, without their pixels."""

    photos: list[TunedPhoto] = field(default_factory=list)  # as many as there was time for
    mono: bool = True
    qualities: list[int] = field(default_factory=list)
    stats: list[ImageStats] = field(default_factory=list)
    cell_stats: list[ImageStats] = field(default_factory=list)  # A board in view misleads a meter.
    parts: list[PartStats] = field(default_factory=list)
    # Frames of the cell, each with the boxes of all that may be a part.
    boxed: list[tuple[ImageItem, Array]] = field(default_factory=list)
    still_pairs: list[StillPair] = field(default_factory=list)
    boards: list[BoardView] = field(default_factory=list)
    depths: list[DepthReading] = field(default_factory=list)

    @property
    def cell(self) -> SetStats:
        return SetStats(self.cell_stats, self.parts)


class Finder(NamedTuple):
    """A detector, whose confident boxes stand in for labels."""

    detect: ImageDetector
    identity: str


def choose_frames(images: ImageSet, most: int) -> Frames:
    """Choose up to `most` evenly spaced frames of the commonest size."""
    items, loose, notes = images.items, images.depth_files, list(images.notes)
    named_depth = images.layout == "images" and all("depth" in i.name.lower() for i in items)
    if named_depth and isinstance(items[0].load, Photo) and is_deep_file(items[0].load.path):
        raise SimrealError(f"{images.path} holds only depth frames. Add the colour frames.")
    size, count = Counter((item.width, item.height) for item in items).most_common(1)[0]
    if min(size) < _MIN_SIDE or max(size) > MAX_SIDE:
        raise SimrealError(
            f"The frames in {images.path} are {size[0]} x {size[1]} pixels, but each side must be "
            f"from {_MIN_SIDE} to {MAX_SIDE}. Give frames as the detector will see them."
        )
    if odd := len(items) - count:
        notes.append(f"Left out {odd} frame(s) that are not {size[0]} x {size[1]} pixels.")
    if count > most:
        notes.append(f"Took {most} of {count} frames, evenly spaced. max_frames= takes more.")
    items = [item for item in items if (item.width, item.height) == size]
    chosen = replace(images, items=items, notes=notes).spread(most)
    depths = [item.load_depth for item in chosen if item.load_depth]
    for index in evenly_spaced(len(loose), most):
        depths.append(partial(load_depth_m, loose[index]))
    return Frames(chosen, size, depths)


def survey(
    frames: Frames,
    board: Board | None,
    finder: Finder | None,
    cache: MeasurementCache,
    track: Callable[..., Iterable],
) -> Survey:
    """Measure as many frames as the budget allows. `track(sequence, label)` shows progress."""
    found, previous, previous_key = Survey(), None, None
    tools = board and board.name, finder and finder.identity
    with suppress(BudgetExceeded):
        for item in track(frames.images.items, "Measuring frames"):
            rgb = item.load()
            key = content_key(rgb)
            measure = partial(_measure, rgb, previous, board, finder)
            _add(
                found,
                item,
                rgb,
                cache.get_or_measure(content_key(key, previous_key, tools), measure),
            )
            previous, previous_key = rgb, key
        for load in track(frames.depths, "Measuring depth") if frames.depths else ():
            if (depth := load()).shape[::-1] == frames.size:
                entry = cache.get_or_measure(content_key(depth), partial(_measure_depth, depth))
                if reading := record_of(DepthReading, entry):
                    found.depths.append(reading)
    return found


def _measure(
    rgb: Array, previous: Array | None, board: Board | None, finder: Finder | None
) -> Arrays:
    entry = {"quality": np.array(jpeg_quality(rgb)), **measure_stats(rgb)._asdict()}
    if previous is not None and is_still(rgb, previous):
        entry |= measure_pair(rgb, previous)._asdict()
    if board and (view := board.find(rgb)):
        entry |= view._asdict()
    if finder:
        detections = finder.detect(rgb)
        sure = detections.select(detections.scores >= _SURE_SCORE)
        possible = detections.boxes[detections.scores >= _POSSIBLE_SCORE]
        entry |= {"boxes": sure.boxes, "obj_ids": sure.obj_ids, "possible": possible}
    return entry


def _measure_depth(depth_m: Array) -> Arrays:
    return reading._asdict() if (reading := read_depth(depth_m)) else {}


def _add(found: Survey, item: ImageItem, rgb: Array, entry: Arrays) -> None:
    found.photos.append(TunedPhoto(fingerprint=fingerprint(rgb)))
    found.mono &= bool((rgb[::4, ::4] == rgb[::4, ::4, :1]).all())
    found.qualities.append(int(entry["quality"]))
    found.stats.append(record_of(ImageStats, entry))
    if pair := record_of(StillPair, entry):
        found.still_pairs.append(pair)
    if not (view := record_of(BoardView, entry)):
        found.cell_stats.append(found.stats[-1])
    elif not (found.boards and _same_place(view, found.boards[-1])):
        found.boards.append(view)
    if "boxes" in entry:
        item = replace(item, labels=make_labels(entry["boxes"], entry["obj_ids"]))
    if item.labels is not None:
        found.parts.append(measure_parts(item, rgb))
        if not view:
            found.boxed.append((item, entry.get("possible", item.labels.boxes)))


def _same_place(view: BoardView, other: BoardView) -> bool:
    """Return whether two board views are copies, which would understate the lens's error."""
    here, there = view.in_image, other.in_image
    return here.shape == there.shape and bool(np.abs(here - there).max() < 1)
