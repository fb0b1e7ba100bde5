"""Converts labelling tools' shapes to labels, and builds sets whose classes have only names."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.images import is_image
from simreal_gen.core.storage.walk import folded, natural_order, walk_files
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import flag
from simreal_gen.datasets.real.finder import refuse_duplicates, short_names
from simreal_gen.datasets.real.items import (
    ImageItem,
    ImageSet,
    Layout,
    Rle,
    Size,
    clip_boxes,
    make_labels,
)
from simreal_gen.datasets.real.photos import Photo, number_images, photos_among


class Shape(NamedTuple):
    name: str
    box: list[float]  # x, y, width, height
    mask: Callable[[], Rle] | None = None
    ignore: bool = False
    crowd: bool = False


class Drawing(NamedTuple):
    """One image and what was drawn on it."""

    source: Path
    size: Size
    upright: bool
    shapes: list[Shape]
    load: Callable[[], Array] | None = None  # for an image that is not in `source`
    origin: object = None  # what labels it, for messages


def with_flags(shape: Shape, attributes: Mapping[str, Any]) -> Shape:
    """Set a shape's ignore and crowd flags from attributes named as in VOC or COCO."""
    raised = {name.lower() for name, value in attributes.items() if flag(value)}
    ignore, crowd = raised & {"difficult", "ignore"}, raised & {"iscrowd", "is_crowd"}
    return shape._replace(ignore=bool(ignore), crowd=bool(crowd))


def rotate(points: Array, pivot: Any, degrees: float) -> Array:
    """Rotate (N, 2) points clockwise, as the screen shows them."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot


def envelope(points: Array) -> list[float]:
    """Return the x, y, width and height of the box around (N, 2) points."""
    return [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]


def rotated_box(box: list[float], degrees: float, pivot: float) -> list[float]:
    """Return the upright box around a rotated one. `pivot` is 0 (corner) or 0.5 (centre)."""
    if not degrees:
        return box
    start, size = np.reshape(box, (2, 2))
    corners = start + size * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return envelope(rotate(corners, start + pivot * size, degrees))


def polygon(name: str, points: Any, size: Size) -> Shape:
    """Make a shape from (N, 2) corners in pixels."""
    outline = np.asarray(points, np.float64)
    if outline.ndim != 2 or outline.shape[1] != 2:
        raise ValueError("a polygon's points are not pairs of x and y")
    fill = partial(masks.from_polygons, [outline.ravel().tolist()], *size)
    return Shape(name, envelope(outline), fill)


def ellipse(name: str, centre: Any, radii: Any, degrees: float, size: Size) -> Shape:
    angles = np.linspace(0, 2 * np.pi, 256, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre
    return polygon(name, rotate(points, centre, degrees), size)


def merge_shapes(pieces: Sequence[Shape]) -> Shape:
    """Merge the pieces in which one part was drawn."""
    if len(pieces) == 1:
        return pieces[0]
    boxes = np.array([piece.box for piece in pieces])
    box = envelope(np.vstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))
    fills = [piece.mask for piece in pieces if piece.mask]
    ignore, crowd = any(piece.ignore for piece in pieces), any(piece.crowd for piece in pieces)
    return Shape(pieces[0].name, box, partial(_union, fills) if fills else None, ignore, crowd)


def _union(fills: list[Callable[[], Rle]]) -> Rle:
    return masks.union(_rasterize(fills))


def _rasterize(fills: list[Any]) -> list[Rle]:
    return [fill() for fill in fills]


def _nfc(name: str) -> str:
    """Compose accents with their letters, which macOS may store apart."""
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
    """Build a set whose class ids count from 0: through `names`, then other names, sorted."""
    drawings = sorted(drawings, key=lambda drawing: natural_order(drawing.source))
    shapes = [shape for drawing in drawings for shape in drawing.shapes]
    classes = dict(enumerate(dict.fromkeys(map(_nfc, [*names, *sorted({s.name for s in shapes})]))))
    ids = {name: obj_id for obj_id, name in classes.items()}
    spellings = Counter(map(folded, ids))
    if alike := [name for name in ids if spellings[folded(name)] > 1]:
        notes.append(f"{listing(alike)} differ only in case, and count as classes of their own.")
    refuse_duplicates((drawing.source, drawing.origin) for drawing in drawings)
    sources = [Path(os.path.abspath(drawing.source)) for drawing in drawings]
    items = [
        ImageItem(0, image_id, name, *one.size, one.load or Photo(one.source, one.upright))
        for image_id, name, one in zip(
            _image_ids(path, root, sources), short_names(sources), drawings, strict=True
        )
    ]
    if labels or (labels is None and shapes):
        items = with_labels(items, [drawing.shapes for drawing in drawings], ids, notes)
    return ImageSet(path, layout, items, classes, notes=notes)


def _image_ids(path: Path, root: Path, sources: list[Path]) -> list[int]:
    """Return the ids that the images have as plain photos, which is how `predict` reads them."""
    for folder in dict.fromkeys(Path(os.path.abspath(p)) for p in (path, root) if p.is_dir()):
        images = list(filter(is_image, walk_files(folder)))
        images = images if len(images) <= len(sources) else photos_among(images, folder)
        ids = dict(zip(images, number_images(images), strict=True))
        if len(ids.keys() & sources) == len(sources):
            return [ids[source] for source in sources]
    return number_images(sources)


def with_labels(
    items: Sequence[ImageItem],
    drawn: Sequence[Sequence[Shape]],
    ids: Mapping[str, int],
    notes: list[str],
) -> list[ImageItem]:
    """Return the items with their shapes as labels. `notes` gets what is left out."""
    result, fills, empty = [], [], []
    for item, shapes in zip(items, drawn, strict=True):
        stored = np.reshape([shape.box for shape in shapes], (-1, 4))
        labels = make_labels(
            clip_boxes(stored, item.width, item.height),
            [ids[_nfc(shape.name)] for shape in shapes],
            stored_boxes=stored,
            ignore=[shape.ignore for shape in shapes],
            crowd=[shape.crowd for shape in shapes],
        )
        kept = np.flatnonzero(labels.boxes[:, 2:].min(axis=1) > 0)
        empty += [item.name] * (len(shapes) - len(kept))
        fills.append([shapes[index].mask for index in kept.tolist()])
        result.append(replace(item, labels=labels.select(kept)))
    outlined = [fill is not None for each in fills for fill in each]
    notes += label_notes(empty, outlined)
    if not (outlined and all(outlined)):
        return result
    return [
        replace(item, load_masks=partial(_rasterize, each))
        for item, each in zip(result, fills, strict=True)
    ]


def label_notes(empty: Sequence[str], outlined: Sequence[bool]) -> list[str]:
    """Return notes on dropped boxes and unused masks. `empty` names each dropped box's image."""
    notes = []
    if empty:
        names = listing(dict.fromkeys(empty), 3)
        notes.append(f"Left out {len(empty)} boxes with no area inside their image, in {names}.")
    if any(outlined) and (boxes := len(outlined) - sum(outlined)):
        notes.append(f"{boxes} of {len(outlined)} labels are only boxes, so no mask is used.")
    return notes


def skipped_notes(skipped: Mapping[str, int]) -> list[str]:
    """Return a note on the shapes that were skipped, from their count by kind."""
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped.items()))
    return [f"Left out shapes that outline no part: {kinds}."] if skipped else []
