"""Ultralytics' YOLO: `images/<split>/`, `labels/<split>/` and `data.yaml`."""

from typing import Any

import numpy as np
import yaml

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.outlines import bridged, outlines
from simreal_gen.datasets.export.stream import Conversion
from simreal_gen.datasets.export.views import Part, PartChoice, Split, image_member, image_name
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.rle import decode_rle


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
