"""COCO: `images/<split>/` and `annotations/instances_<split>.json`."""

import json
import shutil
from collections import Counter
from contextlib import ExitStack
from typing import Any, BinaryIO

import orjson

from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.stream import (
    Conversion,
    Part,
    PartChoice,
    Split,
    image_member,
    image_name,
)
from simreal_gen.datasets.export.yolo import outlines
from simreal_gen.datasets.real.masks import compress
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.manifest import Manifest
from simreal_gen.datasets.shards.reader import Sample


class CocoWriter:
    """The two long lists grow in scratch files, which `files` closes."""

    def __init__(
        self, out: Destination, manifest: Manifest, choice: PartChoice, files: ExitStack
    ) -> None:
        self._out, self._manifest, self._choice, self._files = out, manifest, choice, files
        self._lists: dict[str, BinaryIO] = {}
        self._ids: Counter[Split] = Counter()

    def convert(self, sample: Sample, split: Split) -> Conversion:
        parts, width, height = self._choice.parts(sample)
        name = image_name(sample)
        self._out.write(f"images/{split}/{name}", sample.read(image_member(sample)))
        image_id = 1 + sample.scene_id * self._manifest.views + sample.view
        image = {"id": image_id, "file_name": name, "width": width, "height": height}
        entries = [{"image_id": image_id, **self._entry(part)} for part in parts]
        return Conversion([part.obj_id for part in parts], (image, entries))

    def _entry(self, part: Part) -> dict[str, Any]:
        entry = {
            "category_id": part.obj_id,
            "bbox": part.box,
            "area": part.info["px_count_visib"],
            "iscrowd": 0,
            "visib_fract": part.info["visib_fract"],
        }
        if part.mask is None:
            return entry | {"segmentation": []}
        if self._choice.masks == "rle":
            return entry | {"segmentation": compress(part.mask)}
        return entry | {
            "segmentation": [r.ravel().tolist() for r in outlines(decode_rle(part.mask))]
        }

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        image, entries = record
        self._append(f"{split}-images", image)
        for entry in entries:
            self._ids[split] += 1
            self._append(f"{split}-annotations", {"id": self._ids[split], **entry})

    def _list(self, name: str) -> BinaryIO:
        if name not in self._lists:
            self._lists[name] = self._files.enter_context((self._out.scratch / name).open("w+b"))
        return self._lists[name]

    def _append(self, name: str, row: dict[str, Any]) -> None:
        file = self._list(name)
        file.write((b",\n" if file.tell() else b"\n") + orjson.dumps(row))

    def finish(self, splits: list[Split]) -> None:
        classes = sorted(self._manifest.class_names.items())
        head = {
            "info": {
                "description": "Synthetic images from simreal-gen",
                "version": self._manifest.generator_version,
            },
            "licenses": [],
            "categories": [{"id": i, "name": name, "supercategory": "part"} for i, name in classes],
        }
        for split in splits:
            name = f"instances_{split}.json"
            with open(self._out.scratch / name, "wb") as file:
                # In ASCII, as pycocotools opens the file in the locale's encoding.
                file.write(json.dumps(head).removesuffix("}").encode())
                for table in ("images", "annotations"):
                    file.write(f',\n"{table}": ['.encode())
                    (rows := self._list(f"{split}-{table}")).seek(0)
                    shutil.copyfileobj(rows, file)
                    file.write(b"\n]")
                file.write(b"}\n")
            self._out.adopt(f"annotations/{name}", self._out.scratch / name)
