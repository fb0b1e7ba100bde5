"""BOP's scene folders: `train_pbr/<scene>/`, `val/<scene>/`, the models and the target lists."""

import json
from collections import Counter
from typing import Any

import numpy as np
import orjson

from simreal_gen.core.storage import Location
from simreal_gen.datasets.export.bop_views import Converted, convert, copy_models, has_parts
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.stream import Conversion
from simreal_gen.datasets.export.undistort import Undistorter
from simreal_gen.datasets.export.views import Split, image_member
from simreal_gen.datasets.ground_truth import GroundTruth
from simreal_gen.datasets.images import encode_png
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.real.items import MIN_VISIBLE
from simreal_gen.datasets.rle import decode_rle

_FOLDERS = {"train": "train_pbr", "val": "val"}
_PART_TARGETS, _IMAGE_TARGETS = "test_targets_bop19.json", "test_targets_bop24.json"


class BopWriter:
    def __init__(self, out: Destination, manifest: Manifest, data: Location) -> None:
        self._out, self._undistorter = out, Undistorter(data / "models")
        self._categories = [
            {"id": obj_id, "name": name, "supercategory": "part"}
            for obj_id, name in sorted(manifest.class_names.items())
        ]
        self._scene, self._before_target = "", b"[\n"
        self._views: dict[str, GroundTruth] = {}
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []
        self._first_camera: dict[str, Any] = {}
        copy_models(data / "models", manifest, out)

    def convert(self, sample: Sample, split: Split) -> Conversion | None:
        if not has_parts(sample):
            return None
        converted = convert(sample, self._undistorter)
        scene, stem = _scene_folder(sample, split), f"{sample.view:06d}"
        for member, data in converted.view.images.items():
            kind, suffix = member.split(".")
            self._out.write(f"{scene}/{kind}/{stem}.{suffix}", data)
        for kind, masks in converted.view.masks.items():
            for index, rle in enumerate(masks):
                png = encode_png(decode_rle(rle) * np.uint8(255))
                self._out.write(f"{scene}/{kind}/{stem}_{index:06d}.png", png)
        record = converted.truth, _annotations(converted, sample.view)
        return Conversion(converted.obj_ids, record, converted.is_undistorted)

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        truth, annotations = record
        if (scene := _scene_folder(sample, split)) != self._scene:
            self._end_scene()
            self._scene = scene
        self._views[str(sample.view)] = truth
        name = image_member(sample).replace(".", f"/{sample.view:06d}.")
        size = {key: truth.camera[key] for key in ("width", "height")}
        self._images.append({"id": sample.view, "file_name": name, **size})
        self._annotations += annotations
        self._first_camera = self._first_camera or truth.camera
        if split == "val":
            self._add_targets({"scene_id": sample.scene_id, "im_id": sample.view}, truth)

    def _add_targets(self, image: dict[str, int], truth: GroundTruth) -> None:
        """An image whose parts are all hidden is listed too, as detections in it are false."""
        parts = zip(truth.poses, truth.infos, strict=True)
        counts = Counter(p["obj_id"] for p, info in parts if info["visib_fract"] >= MIN_VISIBLE)
        rows = [
            image | {"obj_id": obj_id, "inst_count": count}
            for obj_id, count in sorted(counts.items()) or [(truth.poses[0]["obj_id"], 0)]
        ]
        for name, added in ((_PART_TARGETS, rows), (_IMAGE_TARGETS, [image])):
            self._out.append(name, self._before_target + b",\n".join(map(orjson.dumps, added)))
        self._before_target = b",\n"

    def _end_scene(self) -> None:
        if not self._views:
            return
        tables: dict[str, Any] = {
            name: {view: truth[column] for view, truth in self._views.items()}
            for column, name in enumerate(("camera", "gt", "gt_info"))
        }
        tables["gt_coco"] = {
            "info": {"description": "Synthetic images from simreal-gen"},
            "licenses": [],
            "categories": self._categories,
            "images": self._images,
            "annotations": [{"id": i, **entry} for i, entry in enumerate(self._annotations, 1)],
        }
        for name, table in tables.items():
            # In ASCII, as bop_toolkit opens the files in the locale's encoding.
            text = json.dumps(table, separators=(",", ":")) + "\n"
            self._out.write(f"{self._scene}/scene_{name}.json", text.encode())
        self._views, self._images, self._annotations = {}, [], []

    def finish(self, splits: list[Split]) -> None:
        """BOP's tools want one camera for the set, though each image has its own."""
        self._end_scene()
        for name in (_PART_TARGETS, _IMAGE_TARGETS) if "val" in splits else ():
            self._out.append(name, b"\n]\n")
            self._out.adopt(name, self._out.scratch / name)
        fx, _, cx, _, fy, cy, *_ = self._first_camera["cam_K"]
        camera = {key: self._first_camera[key] for key in ("width", "height", "depth_scale")}
        camera |= {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
        self._out.write("camera.json", orjson.dumps(camera, option=orjson.OPT_INDENT_2) + b"\n")


def _scene_folder(sample: Sample, split: Split) -> str:
    return f"{_FOLDERS[split]}/{sample.scene_id:06d}"


def _annotations(converted: Converted, image_id: int) -> list[dict[str, Any]]:
    """For `scene_gt_coco.json`, which has no wholly hidden parts."""
    camera, poses, infos = converted.truth
    masks = converted.view.masks.get("mask_visib")
    return [
        {
            "image_id": image_id,
            "category_id": pose["obj_id"],
            "bbox": info["bbox_in_image"],
            "area": info["px_count_visib"],
            "iscrowd": 0,
            "ignore": info["visib_fract"] < MIN_VISIBLE,
            "segmentation": masks[index] if masks else [],
            "width": camera["width"],
            "height": camera["height"],
        }
        for index, (pose, info) in enumerate(zip(poses, infos, strict=True))
        if info["px_count_visib"]
    ]
