"""Which image of a labelled set a file of detections means, by its name or by its id."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import IMAGE_SUFFIXES
from simreal_gen.core.walk import folded
from simreal_gen.datasets.real.bit_depth import Photo
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.evaluation.detections import ImageKey


def as_path(name: str) -> PurePosixPath:
    return PurePosixPath(folded(name).replace("\\", "/"))


def stem_of(path: PurePosixPath) -> str:
    return path.stem if path.suffix in IMAGE_SUFFIXES else path.name


def unpadded(stem: str) -> str:
    """Ultralytics turns a stem of digits into a number, which loses its zeros."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def pair_by_id(keys: Collection[ImageKey], images: ImageSet) -> dict[ImageKey, int]:
    """The index of the image that has each key, where there is one."""
    places = {item.key: index for index, item in enumerate(images)}
    scenes, found_scenes = {key[0] for key in places}, {key[0] for key in keys}
    # Outside BOP there are no scenes, so a file and a set need not agree on a number for none.
    if len(scenes) == len(found_scenes) == 1 and 0 in scenes | found_scenes:
        places = {(min(found_scenes), image_id): index for (_, image_id), index in places.items()}
    return {key: places[key] for key in keys if key in places}


def pair_by_name(names: Collection[str], images: ImageSet, source: object) -> dict[str, int]:
    """The index of the image that each path, name or stem stands for, where there is one.

    Paths are compared from their end. Where `val/a.png` is among them, `train/b.png` is not the
    set's `val/b.png`.
    """
    paths = [
        as_path(os.path.abspath(item.load.path) if isinstance(item.load, Photo) else item.name)
        for item in images
    ]
    by_stem: dict[str, list[int]] = defaultdict(list)
    for index, path in enumerate(paths):
        by_stem[unpadded(stem_of(path))].append(index)
    fits: dict[str, dict[int, tuple[int, bool]]] = defaultdict(dict)
    deepest: dict[PurePosixPath, int] = defaultdict(int)  # for each folder of the set
    for name in names:
        given = as_path(name)
        for index in by_stem.get(unpadded(stem_of(given)), ()):
            path = paths[index]
            if stem_of(path) == stem_of(given) or given.name == unpadded(stem_of(path)):
                depth = _shared_folders(given, path)
                fits[name][index] = depth, path.name == given.name
                deepest[path.parent] = max(deepest[path.parent], depth)
    claims: dict[int, dict[str, tuple[int, bool]]] = defaultdict(dict)
    for name, fit in fits.items():
        if fit := {i: f for i, f in fit.items() if f[0] == deepest[paths[i].parent]}:
            index, *twins = (i for i in fit if fit[i] == max(fit.values()))
            if twins:
                raise SimrealError(
                    f"{source} has {name!r:.100}, which {images[index].name} and "
                    f"{images[twins[0]].name} of {images.path} both fit. Rename one, or predict "
                    "on the folder above both."
                )
            claims[index][name] = fit[index]
    pairs = {}
    for index, claim in claims.items():
        name, *others = (n for n in claim if claim[n] == max(claim.values()))
        if others:
            raise SimrealError(
                f"{source} has {name!r:.100} and {others[0]!r:.100}, which both fit "
                f"{images[index].name} of {images.path}. Predict on the set's own images."
            )
        pairs[name] = index
    return pairs


def _shared_folders(first: PurePosixPath, second: PurePosixPath) -> int:
    pairs = list(zip(first.parts[-2::-1], second.parts[-2::-1], strict=False))
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), len(pairs))
