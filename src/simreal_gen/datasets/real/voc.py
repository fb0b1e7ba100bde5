"""Pascal VOC: an XML file for each image, beside it or in `Annotations/`."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import image_size, is_image
from simreal_gen.core.text import head_of, read_text
from simreal_gen.core.walk import children, folded, walk_files
from simreal_gen.datasets.real.fields import box, flag, number, reading
from simreal_gen.datasets.real.finder import ImageFinder, before_upload, labelled_size
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.real.shapes import Drawing, Shape, Size, named_set, polygon, turned_box
from simreal_gen.datasets.real.splits import (
    Purpose,
    first_split,
    folder_rank,
    in_order,
    split_note,
    split_rank,
)
from simreal_gen.datasets.real.xml_files import read_xml, required, text_of

_EXPECTED = "Pascal VOC's objects, each with a name and a bndbox of xmin, ymin, xmax and ymax"
_OWN_FOLDERS = ("annotations", "jpegimages", "images")


def _child(folder: Path, name: str) -> Path | None:
    return next((child for child in children(folder) if child.name.lower() == name), None)


def _is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.parent.parent.name.lower() == "imagesets"


def _root(path: Path) -> Path:
    path = Path(os.path.abspath(path))
    if _is_list(path):
        return path.parents[2]
    folder = path if path.is_dir() else path.parent
    is_inside = folder.name.lower() in _OWN_FOLDERS and _child(folder.parent, "annotations")
    return folder.parent if is_inside else folder


def find_voc_files(path: Path) -> list[Path]:
    """The label files that a folder, one such file, or a list in `ImageSets/` stands for."""
    path, root = Path(os.path.abspath(path)), _root(path)
    if path.is_file() and not _is_list(path):
        found = [path]
    else:
        found = walk_files(root if root == path else _child(root, "annotations") or root)
    files = [file for file in found if file.suffix.lower() == ".xml"]
    marked = {f.parent for f in files if re.search(r"(?i)<annotation[\s>]", head_of(f, 4096))}
    # By folder, so that a file that a failed save left empty is reported, not passed over.
    return [file for file in files if file.parent in marked]


def read_voc(path: Path, files: list[Path], labels: bool | None, purpose: Purpose) -> ImageSet:
    root = _root(path)
    notes: list[str] = []
    documents = {file: read_xml(file) for file in files}
    documents = {file: tree for file, tree in documents.items() if tree.tag == "annotation"}
    if not documents:
        raise SimrealError(f"{files[0]}: expected {_EXPECTED}, inside <annotation>.")
    names = {
        text_of(part, "name") for tree in documents.values() for part in tree.iterfind("object")
    }
    pictures = _Pictures(root)
    chosen, listed = _split(path, root, list(documents), purpose, notes)
    drawings = [_drawing(file, documents[file], pictures) for file in chosen]
    if path.is_dir() or listed:
        # Tools write no file for an image without parts.
        taken = {drawing.source for drawing in drawings}
        folders = {source.parent for source in taken}
        labelled = {before_upload(file.stem) for file in documents.keys() - set(chosen)}
        bare = [
            Drawing(image, image_size(image), True, [])
            for image in pictures.images
            if image.parent in folders and image not in taken
            if (
                folded(image.stem) in listed
                if listed
                else before_upload(image.stem) not in labelled
            )
        ]
        if bare:
            notes.append(f"{len(bare)} images have no label file and count as showing no parts.")
        drawings += bare
    return named_set(path, root, "voc", drawings, sorted(names - {""}), labels, notes)


def _split(
    path: Path, root: Path, files: list[Path], purpose: Purpose, notes: list[str]
) -> tuple[list[Path], set[str]]:
    """The files of the split that comes first, and the stems that its list has, if it has one."""
    count = len(files)
    files = first_split(files, lambda file: folder_rank(file, root), purpose, lambda f: f.parent)
    if len(files) < count:
        notes.append(split_note(files[0].parent))
    lists = [path] if _is_list(path.absolute()) else _lists(files[0]) if path.is_dir() else []
    for file in in_order(lists, lambda file: split_rank(file.stem), purpose):
        lines = (line.strip().replace("\\", "/") for line in read_text(file).splitlines())
        stems = {folded(line.rpartition("/")[2]) for line in lines if line}
        if chosen := [label for label in files if folded(label.stem) in stems]:
            if path.is_dir():
                first_split([file], lambda file: split_rank(file.stem), purpose)
            if len(lists) > 1:
                notes.append(f"Took the images of {file}; name another list for another split.")
            return chosen, stems
    if lists == [path]:
        raise SimrealError(f"{path} names no image that has a label file below {root}.")
    if lists:
        notes.append(f"No list in {lists[0].parent} names a labelled image, so all are taken.")
    return files, set()


def _lists(label: Path) -> list[Path]:
    """The splits in `ImageSets/Main`, without those for one class, such as `cat_val.txt`."""
    home = next((up.parent for up in label.parents[:3] if up.name.lower() == "annotations"), None)
    sets = home and _child(home, "imagesets")
    main = sets and _child(sets, "main")
    found = [f for f in (children(main) if main else []) if _is_list(f) and "_" not in f.stem]
    return sorted(found, key=lambda file: split_rank(file.stem))


class _Pictures:
    """A label file's own name counts before its `filename`, which goes stale on renaming."""

    def __init__(self, root: Path) -> None:
        self.finder = ImageFinder(root, [])
        self.images: list[Path] = []
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in filter(is_image, walk_files(root)):
            if not {"SegmentationClass", "SegmentationObject"} & set(image.parts):
                self.images.append(image)
                self.by_stem[folded(image.stem)].append(image)

    def find(self, file: Path, written: str) -> Path:
        name = folded(written.replace("\\", "/").rpartition("/")[2])

        def nearness(image: Path) -> tuple[int, bool, bool]:
            shared = len(Path(os.path.commonpath([image, file])).parts)
            return shared, image.parent.name == file.parent.name, folded(image.name) == name

        if matches := self.by_stem.get(folded(file.stem)):
            return max(matches, key=nearness)
        return self.finder.find(written or f"{file.stem}.jpg", file)


def _drawing(file: Path, tree: Element, pictures: _Pictures) -> Drawing:
    source = pictures.find(file, text_of(tree, "filename"))
    with reading(file, "a size with width and height"):
        size, upright = labelled_size(
            source, text_of(tree, "size/width"), text_of(tree, "size/height")
        )
    database, shapes = text_of(tree, "source/database"), []
    for position, part in enumerate(tree.iterfind("object"), 1):
        with reading(f"{file}, object {position}", _EXPECTED):
            shapes.append(_shape(part, size, database))
    return Drawing(source, size, upright, shapes)


def _shape(part: Element, size: Size, database: str) -> Shape:
    """VOC itself names the first and last pixel from 1. Roboflow adds 1 to each edge.

    CVAT, Label Studio and LabelImg write the edges as they are.
    """
    is_original = bool(re.search(r"VOC ?20[01][0-9]", database))
    first, last = (1, 0) if is_original else (1, 1) if database == "roboflow.com" else (0, 0)
    name = required(part, "name")
    x0, y0, x1, y1 = (
        number(required(part, f"bndbox/{a}{b}")) for b in ("min", "max") for a in "xy"
    )
    xywh = box([x0 - first, y0 - first, x1 - last - x0 + first, y1 - last - y0 + first])
    for attribute in part.iterfind("attributes/attribute"):  # CVAT's
        if text_of(attribute, "name") == "rotation":
            with suppress(ValueError):  # A user's own attribute of that name may hold any text.
                xywh = turned_box(xywh, number(text_of(attribute, "value")), pivot=0.5)
    values = [number(v.text) for v in part.iterfind("polygon/*") if re.fullmatch(r"[xy]\d+", v.tag)]
    mask = polygon(name, np.reshape(values, (-1, 2)) - first, size).mask if values else None
    return Shape(name, xywh, mask, flag(text_of(part, "difficult")))
