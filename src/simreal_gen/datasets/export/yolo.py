"""Ultralytics' YOLO: `images/<split>/`, `labels/<split>/` and `data.yaml`."""

from typing import Any

import cv2
import numpy as np
import yaml
from scipy.spatial import KDTree

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.stream import (
    Conversion,
    Part,
    PartChoice,
    Split,
    image_member,
    image_name,
)
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.manifest import Manifest
from simreal_gen.datasets.shards.reader import Sample


# MERGED Masks as polygons along the edges of their pixels, so that filling gives the mask back.
def outlines(mask: Array) -> list[Array]:
    """int (N, 2) corners for each piece of a bool (H, W) mask. Holes are joined to their piece."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return []
    # OpenCV walks through the centres of border pixels. At twice the size each is at one corner.
    crop = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    doubled = np.ascontiguousarray(crop.repeat(2, axis=0).repeat(2, axis=1), np.uint8)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour.reshape(-1, 2) + 1) // 2 + (columns[0], rows[0]) for contour in contours]
    rings = [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)] for ring in rings]
    parents = tree.reshape(-1, 4)[:, 3]
    return [
        bridged([rings[outer], *(rings[hole] for hole in np.flatnonzero(parents == outer))])
        for outer in np.flatnonzero(parents < 0)
    ]


def bridged(rings: list[Array]) -> Array:
    """One ring that goes out to each other ring and back the same way, which adds no area."""
    whole, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        distances, nearest = KDTree(whole).query(ring)
        there = int(np.argmin(distances))
        here = np.asarray(nearest)[there]
        whole = np.vstack([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return whole


class YoloWriter:
    def __init__(self, out: Destination, manifest: Manifest, choice: PartChoice) -> None:
        self._out, self._choice = out, choice
        self._names = dict(sorted(manifest.class_names.items()))
        self._places = {obj_id: place for place, obj_id in enumerate(self._names)}

    def convert(self, sample: Sample, split: Split) -> Conversion:
        parts, *size = self._choice.parts(sample)
        lines = []
        for part in parts:
            numbers = (f"{value:.6g}" for value in (_points(part) / size).ravel().tolist())
            lines.append(f"{self._places[part.obj_id]} {' '.join(numbers)}\n")
        self._out.write(f"labels/{split}/{sample.key}.txt", "".join(lines).encode())
        self._out.write(f"images/{split}/{image_name(sample)}", sample.read(image_member(sample)))
        return Conversion([part.obj_id for part in parts])

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        """Images share no file."""

    def finish(self, splits: list[Split]) -> None:
        """Without `path`, Ultralytics looks beside the file, so the folder can be moved."""
        content = {
            "train": f"images/{splits[0]}",
            "val": f"images/{splits[-1]}",  # which Ultralytics cannot do without
            "nc": len(self._names),
            "names": dict(enumerate(self._names.values())),
        }
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        self._out.write("data.yaml", text.encode())


def _points(part: Part) -> Array:
    """A polygon's corners, or a box's centre and size. A line has room for one polygon."""
    if part.mask is not None:
        return bridged(outlines(decode_rle(part.mask)))
    corner, size = np.reshape(part.box, (2, 2))
    return np.array([corner + size / 2, size])
