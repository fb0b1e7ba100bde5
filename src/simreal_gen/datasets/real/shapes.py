"""Shapes as labelling tools draw them, and sets whose classes have names but no ids."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.images import is_image
from simreal_gen.core.walk import natural_order, walk_files
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.bit_depth import Photo
from simreal_gen.datasets.real.items import (
    ImageItem,
    ImageSet,
    Layout,
    Rle,
    clip_boxes,
    make_labels,
)
from simreal_gen.datasets.real.photos import number_images

Size = tuple[int, int]  # width, height


class Shape(NamedTuple):
    name: str
    box: list[float]  # x, y, width, height
    mask: Callable[[], Rle] | None = None
    ignore: bool = False


class Drawing(NamedTuple):
    """One image and what was drawn on it."""

    source: Path
    size: Size
    upright: bool
    shapes: list[Shape]


def turned(points: Array, pivot: Any, degrees: float) -> Array:
    """Points (N, 2), turned clockwise as the screen shows them."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot


def envelope(points: Array) -> list[float]:
    return [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]


def turned_box(box: list[float], degrees: float, pivot: float) -> list[float]:
    """The upright box around a turned one. `pivot` is 0 for its corner, 0.5 for its centre."""
    if not degrees:
        return box
    start, size = np.reshape(box, (2, 2))
    corners = start + size * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return envelope(turned(corners, start + pivot * size, degrees))


def polygon(name: str, points: Any, size: Size) -> Shape:
    """`points` are (N, 2), in pixels."""
    outline = np.asarray(points, np.float64)
    if outline.ndim != 2 or outline.shape[1] != 2:
        raise ValueError("a polygon's points are not pairs of x and y")
    fill = partial(masks.from_polygons, [outline.ravel().tolist()], *size)
    return Shape(name, envelope(outline), fill)


def ellipse(name: str, centre: Any, radii: Any, degrees: float, size: Size) -> Shape:
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre
    return polygon(name, turned(points, centre, degrees), size)


def joined(pieces: Sequence[Shape]) -> Shape:
    """One part that was drawn in pieces."""
    boxes = np.array([piece.box for piece in pieces])
    box = envelope(np.vstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))
    fills = [piece.mask for piece in pieces if piece.mask]
    return Shape(pieces[0].name, box, partial(_union, fills) if fills else None)


def _union(fills: list[Callable[[], Rle]]) -> Rle:
    return masks.union(_filled(fills))


def _filled(fills: list[Any]) -> list[Rle]:
    return [fill() for fill in fills]


def _composed(name: str) -> str:
    """macOS may spell an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def named_set(
    path: Path,
    root: Path,
    layout: Layout,
    drawings: Sequence[Drawing],
    names: Iterable[str],
    labels: bool | None,
    notes: list[str],
) -> ImageSet:
    """Class ids count from 0: through `names`, then through the other names, sorted."""
    drawings = sorted(drawings, key=lambda drawing: natural_order(drawing.source))
    shapes = [shape for drawing in drawings for shape in drawing.shapes]
    classes = dict(
        enumerate(dict.fromkeys(map(_composed, [*names, *sorted({s.name for s in shapes})])))
    )
    ids = {name: obj_id for obj_id, name in classes.items()}
    with_masks = bool(shapes) and all(shape.mask for shape in shapes)
    labelled = labels or (labels is None and shapes)
    items = []
    for image_id, drawing in zip(_image_ids(path, root, drawings), drawings, strict=True):
        load = Photo(drawing.source, drawing.upright)
        found = _labels(drawing, ids, with_masks) if labelled else ()
        items.append(ImageItem(0, image_id, drawing.source.name, *drawing.size, load, *found))
    return ImageSet(path, layout, items, classes, notes=notes)


def _image_ids(path: Path, root: Path, drawings: Sequence[Drawing]) -> list[int]:
    """Those that the folder's images have as plain photos, which is how `predict` reads them."""
    sources = [Path(os.path.abspath(drawing.source)) for drawing in drawings]
    for folder in (path, root):
        images = list(filter(is_image, walk_files(Path(os.path.abspath(folder)))))
        ids = dict(zip(images, number_images(images), strict=True))
        if len(ids.keys() & sources) == len(sources):
            return [ids[source] for source in sources]
    return number_images(sources)


def _labels(drawing: Drawing, ids: dict[str, int], with_masks: bool) -> tuple[Any, ...]:
    stored = np.reshape([shape.box for shape in drawing.shapes], (-1, 4))
    labels = make_labels(
        clip_boxes(stored, *drawing.size),
        [ids[_composed(shape.name)] for shape in drawing.shapes],
        stored_boxes=stored,
        ignore=[shape.ignore for shape in drawing.shapes],
    )
    kept = np.flatnonzero(labels.boxes[:, 2:].min(axis=1) > 0)
    fills = [drawing.shapes[index].mask for index in kept]
    return labels.select(kept), partial(_filled, fills) if with_masks else None
