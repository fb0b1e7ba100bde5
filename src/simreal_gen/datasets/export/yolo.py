"""Writes Ultralytics' YOLO format: `images/<split>/`, `labels/<split>/` and `data.yaml`."""

from typing import Any

import numpy as np
import yaml

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.export.stream import (
    Conversion,
    ExportJob,
    PartAnnotation,
    Split,
    copy_image,
)
from simreal_gen.datasets.real.masks import join_rings, to_polygons
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.reader import Sample


class YoloWriter:
    def __init__(self, job: ExportJob) -> None:
        self._out, self._options = job.out, job.options
        self._names = dict(sorted(job.manifest.class_names.items()))
        self._indices = {obj_id: index for index, obj_id in enumerate(self._names)}

    def convert(self, sample: Sample, split: Split) -> Conversion:
        parts, *size = self._options.parts(sample)
        lines = []
        for part in parts:
            numbers = (f"{value:.6g}" for value in (_points(part) / size).ravel().tolist())
            lines.append(f"{self._indices[part.obj_id]} {' '.join(numbers)}\n")
        self._out.write(f"labels/{split}/{sample.key}.txt", "".join(lines).encode())
        copy_image(sample, self._out, split)
        return Conversion([part.obj_id for part in parts])

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        """Do nothing, as images share no file."""

    def finish(self, splits: list[Split]) -> list[str]:
        """Write `data.yaml`. It has no `path`, so that the folder can be moved."""
        content = {
            "train": f"images/{splits[0]}",
            "val": f"images/{splits[-1]}",  # which Ultralytics cannot do without
            "nc": len(self._names),
            "names": dict(enumerate(self._names.values())),
        }
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        self._out.write("data.yaml", text.encode())
        note = "There is one split, so data.yaml names it as both train and val."
        return [] if splits[1:] else [note]


def _points(part: PartAnnotation) -> Array:
    """Return a polygon's corners, or a box's centre and size. A line holds only one polygon."""
    if part.mask is not None:
        return join_rings(to_polygons(decode_rle(part.mask)))
    corner, size = np.reshape(part.box, (2, 2))
    return np.array([corner + size / 2, size])
