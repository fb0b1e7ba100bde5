"""One pass over the frames, which keeps their measurements and not their pixels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from simreal_gen.calibration.blur import edge_profile
from simreal_gen.calibration.board import Board, BoardView
from simreal_gen.calibration.depth import DepthReading, read_depth
from simreal_gen.calibration.jpeg import jpeg_quality
from simreal_gen.calibration.noise_measures import StillPair, flat_noise, is_still, measure_pair
from simreal_gen.calibration.scene import part_colors
from simreal_gen.calibration.tones import Tones, measure_tones
from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.picks import evenly_spaced
from simreal_gen.datasets.fingerprints import fingerprint
from simreal_gen.datasets.image_set import ImageItem, ImageSet
from simreal_gen.datasets.manifest import TunedPhoto
from simreal_gen.datasets.real.photos import is_16_bit_grey, load_depth_m
from simreal_gen.randomizers.camera_config import MAX_SIDE

MIN_SIDE = 48


@dataclass(frozen=True, eq=False)
class Frames:
    """The colour frames to measure, all of one size, and the depth frames."""

    images: ImageSet
    size: tuple[int, int]
    depths: Sequence[Callable[[], Array]]


@dataclass(eq=False)
class Survey:
    photos: list[TunedPhoto] = field(default_factory=list)
    mono: bool = True
    qualities: list[int] = field(default_factory=list)
    profiles: list[Array] = field(default_factory=list)
    flat_noise: list[Array] = field(default_factory=list)
    still_pairs: list[StillPair] = field(default_factory=list)
    tones: list[Tones] = field(default_factory=list)
    boards: list[BoardView] = field(default_factory=list)
    depths: list[DepthReading] = field(default_factory=list)
    colors: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))


def choose_frames(images: ImageSet, most: int) -> Frames:
    """Up to `most` evenly spaced frames of the commonest size."""
    loose = [item for item in images if _is_depth_file(images, item)]
    items = [item for item in images if item not in loose] if loose else images.items
    if not items:
        raise SimrealError(f"{images.path} holds only depth frames. Add the colour frames.")
    notes = list(images.notes)
    # Viewers save depth in false colours beside each frame.
    if others := [item for item in items if not _named_depth(images, item)]:
        if pictures := len(items) - len(others):
            notes.append(f"Left out {pictures} image(s) with `depth` in the name and not 16 bits.")
        items = others
    size, count = Counter((item.width, item.height) for item in items).most_common(1)[0]
    if min(size) < MIN_SIDE or max(size) > MAX_SIDE:
        raise SimrealError(
            f"The frames in {images.path} are {size[0]} x {size[1]} pixels, but each side must be "
            f"from {MIN_SIDE} to {MAX_SIDE}. Give frames as the detector will see them."
        )
    if odd := len(items) - count:
        notes.append(f"Left out {odd} frame(s) that are not {size[0]} x {size[1]} pixels.")
    if count > most:
        notes.append(f"Took {most} of {count} frames, evenly spaced. max_frames= takes more.")
    items = [item for item in items if (item.width, item.height) == size]
    chosen = replace(images, items=items, notes=notes).spread(most)
    depths = [item.load_depth for item in chosen if item.load_depth]
    for index in evenly_spaced(len(loose), most):
        depths.append(partial(load_depth_m, Path(str(images.path), loose[index].name)))
    return Frames(chosen, size, depths)


def _named_depth(images: ImageSet, item: ImageItem) -> bool:
    """In a plain folder, with `depth` in its name or its subfolder's."""
    return images.layout == "images" and "depth" in item.name.lower()


def _is_depth_file(images: ImageSet, item: ImageItem) -> bool:
    path = Path(str(images.path), item.name)
    return _named_depth(images, item) and path.is_file() and is_16_bit_grey(path)


def survey(frames: Frames, board: Board | None, track: Callable[..., Iterable]) -> Survey:
    """`track(sequence, label)` may show progress."""
    found, previous = Survey(), None
    for item in track(frames.images.items, "Measuring frames"):
        rgb = item.load()
        found.photos.append(TunedPhoto(name=item.storable_name, fingerprint=fingerprint(rgb)))
        found.mono &= bool((rgb[::4, ::4] == rgb[::4, ::4, :1]).all())
        found.qualities.append(jpeg_quality(rgb))
        found.flat_noise.append(flat_noise(rgb))
        if (profile := edge_profile(rgb)) is not None:
            found.profiles.append(profile)
        if previous is not None and is_still(rgb, previous):
            found.still_pairs.append(measure_pair(rgb, previous))
        if board and (view := board.find(rgb)):
            if not (found.boards and _same_place(view, found.boards[-1])):
                found.boards.append(view)
        else:  # A board in view misleads a meter.
            found.tones.append(measure_tones(rgb))
        for obj_id, color in part_colors(item, rgb):
            found.colors[obj_id].append(color)
        previous = rgb
    if frames.depths:
        depths = (load() for load in track(frames.depths, "Measuring depth"))
        readings = (read_depth(depth) for depth in depths if depth.shape[::-1] == frames.size)
        found.depths = [reading for reading in readings if reading]
    return found


def _same_place(view: BoardView, other: BoardView) -> bool:
    """Copies of one view would make the lens seem better known than it is."""
    here, there = view.in_image, other.in_image
    return here.shape == there.shape and bool(np.abs(here - there).max() < 1)
