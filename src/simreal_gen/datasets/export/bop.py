"""BOP's scene folders: `train_pbr/<scene>/`, `val/<scene>/` and `models/`."""

from collections import defaultdict
from typing import Any

import numpy as np
import orjson

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, list_folder
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.undistort import BopView, Undistorter
from simreal_gen.datasets.export.views import Split, image_member
from simreal_gen.datasets.images import encode_png
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.datasets.reader import Sample
from simreal_gen.datasets.real.bop import parse_camera
from simreal_gen.datasets.rle import decode_rle

_FOLDERS = {"train": "train_pbr", "val": "val"}


class BopWriter:
    def __init__(self, out: Destination, manifest: Manifest, models: Location) -> None:
        self._out, self._undistorter = out, Undistorter(models)
        self._scene = ""
        self._tables: dict[str, dict[str, Any]] = defaultdict(dict)
        self._first_camera: dict[str, Any] = {}
        self.undistorted = 0
        names = [name for name, size in list_folder(models).items() if size is not None]
        needed = ["models_info.json", *(f"obj_{entry.id:06d}.ply" for entry in manifest.classes)]
        if lost := [name for name in needed if name not in names]:
            raise SimrealError(
                f"{models / lost[0]} is missing. Remove what is left of models/, and run the "
                "command that made the set again."
            )
        for name in names:
            out.write(f"models/{name}", (models / name).read_bytes())

    def convert(self, sample: Sample, split: Split) -> tuple[list[int], Any]:
        camera, poses = sample.json("camera"), sample.json("gt")
        lens = parse_camera(camera, camera["width"], camera["height"])
        bent = lens is not None and not lens.is_pinhole
        view = self._undistorter.view(sample, lens) if lens and bent else _as_stored(sample)
        scene, stem = _scene_folder(sample, split), f"{sample.view:06d}"
        for member, data in view.images.items():
            kind, suffix = member.split(".")
            self._out.write(f"{scene}/{kind}/{stem}.{suffix}", data)
        for kind, masks in view.masks.items():
            for index, rle in enumerate(masks):
                png = encode_png(decode_rle(rle) * np.uint8(255))
                self._out.write(f"{scene}/{kind}/{stem}_{index:06d}.png", png)
        pinhole = {key: value for key, value in camera.items() if not key.startswith("cam_dist")}
        tables = {"camera": pinhole, "gt": poses, "gt_info": view.infos}
        return [pose["obj_id"] for pose in poses], (tables, bent)

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        tables, bent = record
        if (scene := _scene_folder(sample, split)) != self._scene:
            self._end_scene()
            self._scene = scene
        for name, content in tables.items():
            self._tables[name][str(sample.view)] = content
        self._first_camera = self._first_camera or tables["camera"]
        self.undistorted += bent

    def _end_scene(self) -> None:
        for name, table in self._tables.items():
            self._out.write(f"{self._scene}/scene_{name}.json", orjson.dumps(table) + b"\n")
        self._tables.clear()

    def finish(self, splits: list[Split]) -> None:
        """BOP's tools want one camera for the set, though each image has its own."""
        self._end_scene()
        fx, _, cx, _, fy, cy, *_ = self._first_camera["cam_K"]
        camera = {key: self._first_camera[key] for key in ("width", "height", "depth_scale")}
        camera |= {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
        self._out.write("camera.json", orjson.dumps(camera, option=orjson.OPT_INDENT_2) + b"\n")


def _scene_folder(sample: Sample, split: Split) -> str:
    return f"{_FOLDERS[split]}/{sample.scene_id:06d}"


def _as_stored(sample: Sample) -> BopView:
    members = [m for m in (image_member(sample), "depth.png") if m in sample.spans]
    kinds = [kind for kind in ("mask", "mask_visib") if f"{kind}.json" in sample.spans]
    masks = {kind: list(sample.json(kind).values()) for kind in kinds}
    return BopView({m: sample.read(m) for m in members}, masks, sample.json("gt_info"))
