"""Sets of drawn shapes in the shard format, and a small backbone that needs no download."""

import json
import shutil

import cv2
import numpy as np
import timm
import torch
from safetensors.torch import save_file

from simreal_gen.datasets.shards.codecs import encode_rle
from simreal_gen.datasets.shards.encode import encode_sample
from simreal_gen.datasets.shards.format import sample_key, shard_name
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest, write_manifest
from simreal_gen.datasets.shards.writer import write_shard
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.frame import NO_BOX, PartLabel

BY_HEART = {"steps": 160, "batch_size": 4, "crop_size": 128, "masks": True, "augment": False}
CLASSES = {2: "disc", 5: "plate"}
COLOURS = {2: (220, 40, 40), 5: (40, 60, 220)}
DEPTH_STEPS = (1, 256, 65535)
FOCAL_PX, DISTANCE_M = 200.0, 0.5
_BORDER = 256


def write_shapes(
    folder, n=8, views=2, shard_size=8, size=(160, 128), parts=3, radii=(12, 26), **options
):
    """Later shapes hide earlier ones, and some reach out of the image."""
    folder.mkdir(parents=True)
    outputs = options.get("outputs", ("rgb", "depth", "masks"))
    shards = []
    for index, start in enumerate(range(0, n, shard_size)):
        samples = {
            sample_key(*divmod(number, views)): _sample(number, size, parts, radii, outputs)
            for number in range(start, min(start + shard_size, n))
        }
        shards.append(write_shard(folder / shard_name(index), samples))
    classes = [ClassEntry(id=i, name=name) for i, name in options.get("classes", CLASSES).items()]
    manifest = Manifest(
        generator_version="test",
        n=n,
        views=views,
        shard_size=shard_size,
        outputs=outputs,
        classes=classes,
        shards=shards,
    )
    write_manifest(folder, manifest)
    return folder


def write_backbone(folder):
    torch.manual_seed(0)
    path = folder / "test_resnet.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), path)
    return path


def _sample(number, size, parts, radii, outputs):
    rng = np.random.default_rng(number)
    width, height = size
    intrinsics = Intrinsics(width, height, FOCAL_PX, FOCAL_PX, width / 2 - 3, height / 2 + 2)
    rgb = np.repeat(rng.integers(100, 140, (height, width, 1), np.uint8), 3, axis=2)
    ids = np.zeros((height, width), int)
    inside = np.s_[_BORDER:-_BORDER, _BORDER:-_BORDER]
    drawn = []
    for index in range(parts):
        obj_id = list(CLASSES)[(number + index) % 2]
        centre = rng.integers(6, (width - 6, height - 6))
        whole = _silhouette(obj_id, centre + _BORDER, rng.integers(*radii, 2), size)
        ids[whole[inside]], rgb[whole[inside]] = index + 1, COLOURS[obj_id]
        pose = np.eye(4)
        pose[:3, 3] = DISTANCE_M * np.linalg.inv(intrinsics.matrix) @ (*centre, 1)
        drawn.append((obj_id, pose, whole))
    labels = []
    for index, (obj_id, pose, whole) in enumerate(drawn):
        x, y, *sides = cv2.boundingRect(whole.view(np.uint8))
        visible = ids == index + 1
        boxes = (
            (x - _BORDER, y - _BORDER, *sides),
            cv2.boundingRect(visible.view(np.uint8)) if visible.any() else NO_BOX,
        )
        counts = int(whole.sum()), int(visible.sum())
        runs = [np.array(encode_rle(mask)["counts"]) for mask in (whole[inside], visible)]
        labels.append(PartLabel(index, obj_id, pose, *boxes, *counts, (), *runs))
    depth_m = np.full((height, width), DISTANCE_M, np.float32)
    depth_m[0, :3] = np.array(DEPTH_STEPS) * 1e-4
    return encode_sample(Camera(intrinsics, np.eye(4)), labels, rgb, depth_m, {}, outputs, "png")


def _silhouette(obj_id, centre, radii, size):
    canvas = np.zeros((size[1] + 2 * _BORDER, size[0] + 2 * _BORDER), np.uint8)
    if obj_id == 2:
        cv2.ellipse(canvas, centre.tolist(), radii.tolist(), 0, 0, 360, 1, cv2.FILLED)
    else:
        cv2.rectangle(canvas, (centre - radii).tolist(), (centre + radii).tolist(), 1, cv2.FILLED)
    return canvas.view(bool)


def with_info(model, folder, **changes):
    """A copy of a model, with those changes to its `model.json`."""
    shutil.copytree(model, folder)
    info = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(info | changes))
    return folder
