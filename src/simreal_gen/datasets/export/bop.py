"""BOP's scene folders: `train_pbr/<scene>/`, `val/<scene>/`, the models and the target lists."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location, copy_file, list_folder
from simreal_gen.core.storage.files import writing
from simreal_gen.datasets.export.destination import Destination
from simreal_gen.datasets.export.stream import Conversion, Split, image_member
from simreal_gen.datasets.export.undistort import BopView, Undistorter
from simreal_gen.datasets.real.formats.bop_labels import parse_camera
from simreal_gen.datasets.real.items import MIN_VISIBLE
from simreal_gen.datasets.shards.codecs import decode_rle, encode_png
from simreal_gen.datasets.shards.format import shard_name
from simreal_gen.datasets.shards.ground_truth import GroundTruth, is_skewed, read_ground_truth
from simreal_gen.datasets.shards.manifest import Manifest
from simreal_gen.datasets.shards.reader import Sample, ShardError, read_shard
from simreal_gen.datasets.shards.table import END_OF_ARCHIVE
from simreal_gen.datasets.shards.verify import model_faults
from simreal_gen.datasets.shards.writer import pack_sample
from simreal_gen.scene.camera import Intrinsics


# MERGED Samples as BOP's tools take them: through a pinhole, with a pose that fits each mask.
class Converted(NamedTuple):
    truth: GroundTruth
    view: BopView
    is_undistorted: bool

    @property
    def obj_ids(self) -> list[int]:
        return [pose["obj_id"] for pose in self.truth.poses]


def has_parts(sample: Sample) -> bool:
    """bop_toolkit's readers fail on an image without instances, so it is kept from them."""
    return sample.spans["gt.json"][1] > len(b"[]")


def convert(sample: Sample, undistorter: Undistorter) -> Converted:
    truth = read_ground_truth(sample)
    if lens := _distorting_lens(truth):
        view = undistorter.view(sample, lens, truth)
    else:
        members = [m for m in (image_member(sample), "depth.png") if m in sample.spans]
        kinds = [kind for kind in ("mask", "mask_visib") if f"{kind}.json" in sample.spans]
        masks = {kind: list(sample.json(kind).values()) for kind in kinds}
        view = BopView({member: sample.read(member) for member in members}, masks)
    pinhole = {key: value for key, value in truth.camera.items() if not key.startswith("cam_dist")}
    return Converted(truth._replace(camera=pinhole), view, lens is not None)


def _distorting_lens(truth: GroundTruth) -> Intrinsics | None:
    lens = parse_camera(truth.camera, truth.camera["width"], truth.camera["height"])
    return None if lens is None or lens.is_pinhole else lens


def unsupported_effect(samples: Iterable[Sample]) -> str | None:
    """What would put these samples' stored poses off their masks in BOP's tools, if anything."""
    for truth in map(read_ground_truth, samples):
        if _distorting_lens(truth):
            return "lens distortion"
        if any(is_skewed(truth.camera, pose) for pose in truth.poses):
            return "a rolling shutter"
    return None


def copy_models(models: Location, manifest: Manifest, out: Destination) -> None:
    """Twice, as BOP's scripts take pose errors on `models_eval/`."""
    names = [name for name, size in list_folder(models).items() if size is not None]
    for name, fault in model_faults(models.parent, manifest).items():
        raise SimrealError(f"{models / name}: {fault}. Run the command that made the set again.")
    for name in names:
        data = (models / name).read_bytes()
        for folder in ("models", "models_eval"):
            out.write(f"{folder}/{name}", data)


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


# MERGED A copy of a set's shards, for sets whose own shards BOP's loaders would misread.
# MERGED BOP's `key_to_shard.json`, which tells its WebDataset loaders where each image is.
NAME = "key_to_shard.json"


def write_key_to_shard(folder: Location, manifest: Manifest, out: Location) -> int:
    """List the images that have parts, and count them. Only the shards' tables are read."""
    sizes = list_folder(folder)
    for entry in manifest.shards:
        if sizes.get(entry.name) != entry.size_bytes:
            raise ShardError(folder / entry.name, "missing, or not of the manifest's size")
    if (out / NAME).exists() and not _is_ours(out / NAME, manifest):
        raise SimrealError(
            f"{out / NAME} exists and is not of this set. Move it, or choose another out=."
        )
    with writing(Path(tempfile.gettempdir())), tempfile.NamedTemporaryFile("w") as file:
        count = 0
        file.write("{")
        for entry in sorted(manifest.shards, key=lambda entry: entry.index):
            for sample in filter(has_parts, read_shard(folder / entry.name, entry.count)):
                file.write(f'{"," if count else ""}\n"{sample.key}": {entry.index}')
                count += 1
        file.write("\n}\n")
        file.flush()
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
        copy_file(Path(file.name), out / NAME)
    return count


def _is_ours(path: Location, manifest: Manifest) -> bool:
    """Whether it holds nothing but our own entries, as it does after the set has grown."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        for line in iter(lambda: file.readline(100), b""):
            if match := re.fullmatch(rb'"(\d+)_(\d+)": (\d+),?\n', line):
                scene, view, shard = map(int, match.groups())
                if (scene * manifest.views + view) // manifest.shard_size != shard:
                    return False
            elif line not in (b"{\n", b"}\n"):
                return False
    return True


class BopShardWriter:
    """Each sample keeps its key and its shard's name."""

    def __init__(self, out: Destination, manifest: Manifest, data: Location) -> None:
        self._out, self._manifest, self._data = out, manifest, data
        self._undistorter, self._shard = Undistorter(data / "models"), ""
        copy_models(data / "models", manifest, out)

    def convert(self, sample: Sample, split: Split) -> Conversion | None:
        if not has_parts(sample):
            return None
        converted = convert(sample, self._undistorter)
        tables: dict[str, Any] = dict(
            zip(("camera", "gt", "gt_info"), converted.truth, strict=True)
        )
        tables |= {kind: dict(enumerate(masks)) for kind, masks in converted.view.masks.items()}
        members = {
            f"{name}.json": orjson.dumps(table, option=orjson.OPT_NON_STR_KEYS)
            for name, table in tables.items()
        }
        members |= converted.view.images | {"params.json": sample.read("params.json")}
        return Conversion(
            converted.obj_ids, pack_sample(sample.key, members), converted.is_undistorted
        )

    def add(self, sample: Sample, split: Split, record: Any) -> None:
        number = sample.scene_id * self._manifest.views + sample.view
        if (shard := shard_name(number // self._manifest.shard_size)) != self._shard:
            self._end_shard()
            self._shard = shard
        self._out.append(shard, record)

    def _end_shard(self) -> None:
        if self._shard:
            self._out.append(self._shard, END_OF_ARCHIVE)
            self._out.adopt(self._shard, self._out.scratch / self._shard)

    def finish(self, splits: list[Split]) -> None:
        self._end_shard()
        write_key_to_shard(self._data, self._manifest, self._out.root)
