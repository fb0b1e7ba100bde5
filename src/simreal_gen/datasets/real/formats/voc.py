"""Reads Pascal VOC: an XML file for each image, beside it or in `Annotations/`."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import head_of
from simreal_gen.datasets.real.fields import number, read_xml, reading, required, text_of
from simreal_gen.datasets.real.finder import labelled_size
from simreal_gen.datasets.real.items import ImageSet, Size
from simreal_gen.datasets.real.shapes import (
    Drawing,
    Shape,
    merge_shapes,
    named_set,
    polygon,
    rotated_box,
    with_flags,
)
from simreal_gen.datasets.real.sidecars import Sidecars, find_sidecars
from simreal_gen.datasets.real.splits import Purpose

_EXPECTED = "Pascal VOC's objects, each with a name and a bndbox of xmin, ymin, xmax and ymax"


def find_voc_files(path: Path) -> list[Path]:
    """Find the label files for a folder, one label file, or a list in `ImageSets/`."""
    files = find_sidecars(path, ".xml")
    marked = {f.parent for f in files if re.search(r"(?i)<annotation[\s>]", head_of(f, 4096))}
    # By folder, so that a file that a failed save left empty is reported, not passed over.
    return [file for file in files if file.parent in marked]


def read_voc(path: Path, files: list[Path], labels: bool | None, purpose: Purpose) -> ImageSet:
    documents = {file: read_xml(file) for file in files}
    documents = {file: tree for file, tree in documents.items() if tree.tag == "annotation"}
    if not documents:
        raise SimrealError(f"{files[0]}: expected {_EXPECTED}, inside <annotation>.")
    names = {text_of(part, "name") for tree in documents.values() for part in _objects(tree)}
    sidecars = Sidecars(path, list(documents), purpose)
    drawn = sidecars.with_unlabelled_images(
        _drawing(f, documents[f], sidecars) for f in sidecars.files
    )
    classes = sorted(names - {""})
    return named_set(path, sidecars.root, "voc", drawn, classes, labels, sidecars.notes)


def _objects(tree: Element) -> list[Element]:
    """Return the <object> elements, also those that a converter wrapped in <objects>."""
    return [*tree.iterfind("object"), *tree.iterfind("objects/object")]


def _drawing(file: Path, tree: Element, sidecars: Sidecars) -> Drawing:
    folder = text_of(tree, "path").replace("\\", "/").rpartition("/")[0] or text_of(tree, "folder")
    source = sidecars.image(file, text_of(tree, "filename"), folder)
    with reading(file, "a size with width and height"):
        stated = text_of(tree, "size/width"), text_of(tree, "size/height")
        size, upright = labelled_size(source, *stated)
    shapes, offsets = [], _offsets(tree)
    for position, part in enumerate(_objects(tree), 1):
        with reading(f"{file}, object {position}", _EXPECTED):
            shapes.append(_shape(part, size, *offsets))
    return Drawing(source, size, upright, shapes, origin=file)


def _offsets(tree: Element) -> tuple[int, int]:
    """Return what the file's writer added to a box's first and last edges.

    VOC itself and supervision name the first and last pixel from 1. Roboflow adds 1 to each edge.
    CVAT, Label Studio and LabelImg write the edges as they are.
    """
    database = text_of(tree, "source/database")
    is_supervision = (database, text_of(tree, "folder")) == ("roboflow.ai", "VOC")
    if is_supervision or re.search(r"VOC ?20[01][0-9]", database):
        return 1, 0
    return (1, 1) if database in ("roboflow.com", "roboflow.ai") else (0, 0)


def _shape(part: Element, size: Size, first: int, last: int) -> Shape:
    name = required(part, "name")
    if part.find("robndbox") is not None:  # roLabelImg's
        keys = "cx", "cy", "w", "h", "angle"
        x, y, width, height, angle = (number(required(part, f"robndbox/{key}")) for key in keys)
        xywh = rotated_box([x - width / 2, y - height / 2, width, height], np.degrees(angle), 0.5)
    else:
        ends = [[number(required(part, f"bndbox/{a}{b}")) for a in "xy"] for b in ("min", "max")]
        low, high = np.sort(ends, axis=0) - [[first], [last]]
        xywh = [*low, *(high - low)]
    attributes = {  # CVAT's
        text_of(one, "name"): text_of(one, "value") for one in part.iterfind("attributes/attribute")
    }
    with suppress(KeyError, ValueError):  # A user's own attribute of that name may hold any text.
        xywh = rotated_box(xywh, number(attributes["rotation"]), pivot=0.5)
    rings = (
        [number(value.text) for value in ring if re.fullmatch(r"[xy]\d+", value.tag)]
        for ring in part.iterfind("polygon")
    )
    pieces = [polygon(name, np.reshape(ring, (-1, 2)) - first, size) for ring in rings if ring]
    shape = Shape(name, xywh, merge_shapes(pieces).mask if pieces else None)
    return with_flags(shape, attributes | {child.tag: child.text for child in part})
