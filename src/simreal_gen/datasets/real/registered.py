"""Pairs photos with their depth images and their camera, where the layout itself does not."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.walk import children
from simreal_gen.datasets.real.fields import number, reading
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.real.photos import Photo, load_depth_m
from simreal_gen.scene.calibration_files.read import read_calibration, resized
from simreal_gen.scene.calibration_files.syntax import read_document
from simreal_gen.scene.camera import Intrinsics

_CAMERA_NAME = "camera.json"
_DEPTH_SUFFIXES = (".png", ".tif", ".tiff")
_COLOR = re.compile(r"rgb|colou?r|image|img")


def with_depth(images: ImageSet, calibration: Path | None) -> ImageSet:
    """Pair the photos with their depth, under that camera or a `camera.json` that lies near."""
    if calibration:
        return _paired(images, _depth_files(images), calibration)
    if files := _depth_files(images):
        nearby = (folder / _CAMERA_NAME for folder in next(iter(files)).absolute().parents[:3])
        if camera := next(filter(Path.is_file, nearby), None):
            try:
                return _paired(images, files, camera)
            except SimrealError as error:
                return replace(images, notes=[*images.notes, f"The depth is not used. {error}"])
        if images.layout not in ("images", "bop"):  # Those readers look for depth themselves.
            return replace(images, depth_files=_in_mm(list(dict.fromkeys(files.values()))))
    return images


def _in_mm(files: list[Path]) -> list[Path]:
    """Return the depth images, or none if they are a viewer's coloured pictures of depth."""
    with suppress(SimrealError):
        load_depth_m(files[0])
        return files
    return []


def lacks_camera(images: ImageSet) -> bool:
    """Return whether there is depth that cannot be used for want of a camera."""
    return any(item.load_depth and not item.intrinsics for item in images) or bool(
        _depth_files(images)
    )


def _depth_files(images: ImageSet) -> dict[Path, Path]:
    """Return the depth image of each photo that has one and is not yet paired with it."""

    @cache
    def by_stem(folder: Path) -> dict[str, Path]:
        files = children(folder) if folder.is_dir() else []
        return {f.stem.lower(): f for f in files if f.suffix.lower() in _DEPTH_SUFFIXES}

    found = {}
    for photo in (i.load.path for i in images if isinstance(i.load, Photo) and not i.load_depth):
        if depth := _depth_file(photo.absolute(), by_stem):
            found[photo] = depth
    return found


def _depth_file(photo: Path, by_stem: Callable[[Path], dict[str, Path]]) -> Path | None:
    stem, folder = photo.stem.lower(), photo.parent
    renamed = [f"{stem[: word.start()]}depth{stem[word.end() :]}" for word in _COLOR.finditer(stem)]
    stems = stem, _COLOR.sub("depth", stem), *renamed, f"{stem}_depth"
    for place in (folder, folder / "depth", folder.parent / "depth"):  # the nearest first
        for name in stems if place is not folder else (s for s in stems if s != stem):
            if (file := by_stem(place).get(name)) and file != photo:
                return file
    return None


def _paired(images: ImageSet, files: dict[Path, Path], calibration: Path) -> ImageSet:
    # A depth image is registered to one camera's photo, and the names do not say to which.
    claims, notes = Counter(files.values()), list(images.notes)
    if shared := next((file for file, count in claims.items() if count > 1), None):
        first, second, *_ = (photo for photo, file in files.items() if file == shared)
        notes.append(
            f"Depth that matches the names of several photos is not used: {shared} may be that of "
            f"{first} or {second}. Give only the folder of the photos that it is registered to."
        )
    files = {photo: file for photo, file in files.items() if claims[file] == 1}
    camera_of, scale_mm, items = cache(partial(_camera, calibration)), _scale_mm(calibration), []
    for item in images:
        file = files.get(item.load.path) if isinstance(item.load, Photo) else None
        depth = partial(load_depth_m, file, scale_mm) if file else item.load_depth
        items.append(replace(item, intrinsics=camera_of(item.width, item.height), load_depth=depth))
    used = set(files.values())
    loose = [file for file in images.depth_files if file.absolute() not in used]
    if files:
        notes.append(
            f"{len(files)} of {len(images)} photos have depth. Their camera is {calibration}."
        )
    return replace(images, items=items, depth_files=loose, notes=notes)


def _camera(calibration: Path, width: int, height: int) -> Intrinsics:
    camera = read_calibration(str(calibration), (width, height))
    if abs(camera.height * width / camera.width - height) > 1:
        raise SimrealError(
            f"{calibration} is for {camera.width} x {camera.height} pixels, but a photo has "
            f"{width} x {height}. Give the calibration for that shape."
        )
    return resized(camera, width, height)


def _scale_mm(calibration: Path) -> float:
    """Return BOP's `depth_scale`, the mm of one step of depth."""
    content = read_document(str(calibration))
    with reading(calibration, "a positive number for depth_scale"):
        scale = number(float(content.get("depth_scale", 1))) if isinstance(content, dict) else 1
        if scale <= 0:
            raise ValueError(f"depth_scale is {scale:g}")
    # RealSense's tools write the same key in metres, and no camera has steps as fine as that.
    return scale * 1000 if scale < 0.005 else scale
