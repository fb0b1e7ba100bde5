"""Reads "CVAT for images": one XML file for a job, a task or a project."""

import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.text import head_of
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import (
    dragged_box,
    flag,
    number,
    read_xml,
    reading,
    text_of,
    whole,
)
from simreal_gen.datasets.real.finder import ImageFinder, labelled_size
from simreal_gen.datasets.real.items import ImageSet, Rle, Size
from simreal_gen.datasets.real.shapes import (
    Drawing,
    Shape,
    ellipse,
    envelope,
    merge_shapes,
    named_set,
    polygon,
    rotated_box,
    skipped_notes,
    with_flags,
)
from simreal_gen.datasets.real.splits import TEST, Purpose, in_order, only_a_test_split, split_rank

_EXPECTED = "the boxes, polygons, ellipses or masks of CVAT for images"


def is_cvat(file: Path) -> bool:
    if file.name.lower() == "annotations.xml" and file.is_file() and not head_of(file):
        return True  # a failed export
    is_xml = file.suffix.lower() == ".xml"
    return is_xml and bool(re.search(r"(?i)<annotations[\s>]", head_of(file, 4096)))


def read_cvat(
    path: Path, file: Path, notes: list[str], labels: bool | None, purpose: Purpose
) -> ImageSet:
    tree, here = read_xml(file), file.absolute().parent
    images = tree.findall("image")
    if not images:
        kind = "is CVAT for video" if tree.find("track") is not None else "lists no images"
        raise SimrealError(f"{file} {kind}. Export the task as `CVAT for images`, with its images.")
    subsets = in_order(sorted({image.get("subset", "") for image in images}), split_rank, purpose)
    if purpose == "learn" and path.is_dir() and split_rank(subsets[0]) == TEST:
        raise only_a_test_split(file)
    subsets = [name for name in subsets if split_rank(name) == split_rank(subsets[0])]
    chosen = [image for image in images if image.get("subset", "") in subsets]
    if len(chosen) < len(images):
        notes.append(f"Took the subset {', '.join(subsets)}; export another by itself to score it.")
    folder, split = here / "images", split_rank(subsets[0])
    finders = {name: ImageFinder(here, [folder / name, folder, here], path) for name in subsets}
    drawings: list[Drawing] = []
    skipped: Counter[str] = Counter()
    for image in chosen:
        with reading(f"{file}, image {image.get('name')!r:.100}", _EXPECTED):
            source = finders[image.get("subset", "")].find(image.attrib["name"], file, split)
            size, upright = labelled_size(source, image.get("width"), image.get("height"))
            shapes, origin = _shapes(image, size, skipped), f"image {image.get('id')} of {file}"
            drawings.append(Drawing(source, size, upright, shapes, origin=origin))
    notes += skipped_notes(skipped)
    declared = tree.iterfind("meta/*/labels/label")
    names = [text_of(label, "name") for label in declared if not text_of(label, "parent")]
    return named_set(path, here, "cvat", drawings, filter(None, names), labels, notes)


def _shapes(image: Element, size: Size, skipped: Counter[str]) -> list[Shape]:
    """Return an image's shapes. Grouped ones with one label are merged, as in CVAT's COCO."""
    groups = defaultdict(list)
    for position, element in enumerate(image):
        if flag(element.get("outside")):  # a track that has left the image
            continue
        if shape := _shape(element, size):
            attributes = {one.get("name", ""): one.text for one in element.iterfind("attribute")}
            shape = with_flags(shape, attributes)
            group = whole(element.get("group_id") or 0)
            groups[(group, shape.name) if group else position].append(shape)
        else:
            skipped[element.tag] += 1
    return [merge_shapes(pieces) for pieces in groups.values()]


def _shape(element: Element, size: Size) -> Shape | None:
    if element.tag not in ("box", "polygon", "ellipse", "mask", "cuboid"):
        return None
    fields = element.attrib
    name, degrees = fields["label"].strip(), number(fields.get("rotation") or 0)
    if element.tag == "box":
        x0, y0, x1, y1 = (number(fields[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        return Shape(name, rotated_box(dragged_box([x0, y0, x1 - x0, y1 - y0]), degrees, pivot=0.5))
    if element.tag == "cuboid":
        corners = [f"{row}{side}{face}" for row in "tb" for side in "lr" for face in "12"]
        points = [[number(fields[axis + corner]) for axis in "xy"] for corner in corners]
        return Shape(name, envelope(np.array(points)))
    if element.tag == "polygon":
        pairs = (pair.split(",") for pair in fields["points"].split(";") if pair.strip())
        return polygon(name, [(number(x), number(y)) for x, y in pairs], size)
    if element.tag == "ellipse":
        x, y, *radii = (number(fields[key]) for key in ("cx", "cy", "rx", "ry"))
        return ellipse(name, (x, y), radii, degrees, size)
    left, top, width, height = (whole(fields[key]) for key in ("left", "top", "width", "height"))
    runs = [whole(run) for run in fields["rle"].split(",")]
    if not (0 < width <= 2 * size[0] and 0 < height <= 2 * size[1]):
        raise ValueError(f"a mask of {width} x {height} pixels does not fit its image")
    if sum(runs) != width * height or min(runs) < 0:
        raise ValueError(f"a mask's run lengths do not add up to {width} x {height} pixels")
    return Shape(
        name, [left, top, width, height], partial(_decode_mask, runs, left, top, width, size)
    )


def _decode_mask(runs: list[int], left: int, top: int, width: int, size: Size) -> Rle:
    """Decode CVAT's runs, which go row by row through the mask's own box, zeros first."""
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, width)
    return masks.paste(patch, left, top, *size)
