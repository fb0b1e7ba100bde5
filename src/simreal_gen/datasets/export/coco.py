"""Writes COCO's format: `images/<split>/` and `annotations/instances_<split>.json`."""

import json
import shutil
from collections import Counter
from typing import Any

import orjson

from simreal_gen.datasets.export.stream import (
    Conversion,
    ExportJob,
    PartAnnotation,
    Split,
    copy_image,
)
from simreal_gen.datasets.real.masks import compress, to_polygons
from simreal_gen.datasets.shards.codecs import decode_rle
from simreal_gen.datasets.shards.manifest import Manifest
from simreal_gen.datasets.shards.reader import Sample


def coco_categories(manifest: Manifest) -> list[dict[str, Any]]:
    classes = sorted(manifest.class_names.items())
    return [{"id": obj_id, "name": name, "supercategory": "part"} for obj_id, name in classes]


class CocoWriter:
    """Collects `images` and `annotations` in scratch files, so that memory does not grow."""

    def __init__(self, job: ExportJob) -> None:
        self._out, self._manifest, self._options = job.out, job.manifest, job.options
        self._lengths: Counter[str] = Counter()  # by scratch file

    def convert(self, sample: Sample, split: Split) -> Conversion:
        parts, width, height = self._options.parts(sample)
        name = copy_image(sample, self._out, split)
        image_id = 1 + sample.scene_id * self._manifest.views + sample.view
        image = {"id": image_id, "file_name": name, "width": width, "height": height}
        entries = [{"image_id": image_id, **self._entry(part)} for part in parts]
        return Conversion([part.obj_id for part in parts], (image, entries))

    def _entry(self, part: PartAnnotation) -> dict[str, Any]:
        entry = {
            "category_id": part.obj_id,
            "bbox": part.box,
            "area": part.info["px_count_visib"],
            "iscrowd": 0,
            "visib_fract": part.info["visib_fract"],
        }
        if part.mask is None:
            return entry | {"segmentation": []}
        if self._options.masks == "rle":
            return entry | {"segmentation": compress(part.mask)}
        rings = to_polygons(decode_rle(part.mask))
        return entry | {"segmentation": [ring.ravel().tolist() for ring in rings]}

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        image, entries = record
        self._extend(f"{split}-images", [image])
        numbered = enumerate(entries, self._lengths[f"{split}-annotations"] + 1)
        self._extend(f"{split}-annotations", [{"id": i, **entry} for i, entry in numbered])

    def _extend(self, name: str, rows: list[dict[str, Any]]) -> None:
        text = b"".join(b",\n" + orjson.dumps(row) for row in rows)
        self._out.append(name, text if self._lengths[name] else text.removeprefix(b","))
        self._lengths[name] += len(rows)

    def finish(self, splits: list[Split]) -> list[str]:
        head = {
            "info": {
                "description": "Synthetic images from simreal-gen",
                "version": self._manifest.generator_version,
            },
            "licenses": [],
            "categories": coco_categories(self._manifest),
        }
        for split in splits:
            name = f"instances_{split}.json"
            with open(self._out.scratch / name, "wb") as file:
                # In ASCII, as pycocotools opens the file in the locale's encoding.
                file.write(json.dumps(head).removesuffix("}").encode())
                for table in ("images", "annotations"):
                    file.write(f',\n"{table}": ['.encode())
                    with open(self._out.scratch / f"{split}-{table}", "rb") as rows:
                        shutil.copyfileobj(rows, file)
                    file.write(b"\n]")
                file.write(b"}\n")
            self._out.adopt(name, folder="annotations/")
        return []
