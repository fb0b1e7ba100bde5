"""Sets of flat panels that face the camera, drawn through OpenCV's own lens models."""

import cv2
import numpy as np
import orjson
import trimesh

from simreal_gen.datasets.shards.codecs import encode_png
from simreal_gen.datasets.shards.format import sample_key, shard_name
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest, write_manifest
from simreal_gen.datasets.shards.writer import write_shard
from tests.evaluation.plates import run_lengths

WIDTH, HEIGHT, VIEWS = 160, 120, 2
K = np.array([[150, 0, 81.3], [0, 155, 58.2], [0, 0, 1]])
NAMES = {2: "no", 5: "Mütter | <b>", 9: "0123"}  # none may change on its way through YAML
SIZES_MM = {2: (110, 80), 5: (70, 70), 9: (30, 24)}
PINHOLE = ("opencv", (0.0,) * 5)


def rays_of(lens):
    """For the image and a margin of 40 pixels."""
    pixels = np.stack(np.meshgrid(np.arange(-40, WIDTH + 40), np.arange(-40, HEIGHT + 40)), -1)
    points, distortion = pixels.reshape(-1, 1, 2).astype(float), np.array(lens[1])
    undistort = cv2.fisheye.undistortPoints if lens[0] == "fisheye" else cv2.undistortPoints
    return undistort(points, K, distortion).reshape(pixels.shape)


def _box(mask, margin=0):
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask, np.uint8))
    return [x - margin, y - margin, width, height] if width else [-1] * 4


def _places(number):
    """From far to near. One panel is hidden, one has a hole, one is cut by the image's edge."""
    x, y = np.random.default_rng(number).uniform(-15, 15, 2).tolist()
    panels = [(9, x, y, 420), (2, x, y, 400), (9, x + 9, y, 380), (5, x - 60, y + 40, 350)]
    panels += [(5, 190 + x, y - 60, 360), (9, x - 120, y - 80, 390)]
    return [] if number == 3 else panels * (1 + (number == 7))


def members(number, rays, lens):
    inside = np.s_[40:-40, 40:-40]
    ids, depth = np.full((HEIGHT, WIDTH), -1), np.full((HEIGHT, WIDTH), 5000, np.uint16)
    panels, shapes = _places(number), []
    for index, (obj_id, x, y, z) in enumerate(panels):
        shapes.append((np.abs(rays * z - (x, y)) < np.divide(SIZES_MM[obj_id], 2)).all(axis=-1))
        ids[shapes[-1][inside]], depth[shapes[-1][inside]] = index, 10 * z
    visible = [ids == index for index in range(len(panels))]
    camera = {"cam_K": K.ravel(), "width": WIDTH, "height": HEIGHT, "depth_scale": 0.1}
    tables = {
        "camera": camera | {"cam_dist_model": lens[0], "cam_dist": lens[1]},
        "gt": [{"obj_id": i, "cam_R_m2c": np.eye(3).ravel(), "cam_t_m2c": t} for i, *t in panels],
        "gt_info": [
            {"bbox_obj": _box(whole, 40), "bbox_visib": _box(seen), "px_count_all": whole.sum()}
            | {"px_count_visib": seen.sum(), "visib_fract": seen.sum() / whole.sum()}
            for whole, seen in zip(shapes, visible, strict=True)
        ],
        "mask": {str(k): run_lengths(shape[inside]) for k, shape in enumerate(shapes)},
        "mask_visib": {str(k): run_lengths(mask) for k, mask in enumerate(visible)},
        "params": {"seed": 0, "lamps": [{"colour": "warm"} if number % 2 else 3000]},
    }
    option = orjson.OPT_SERIALIZE_NUMPY
    encoded = {f"{name}.json": orjson.dumps(table, option=option) for name, table in tables.items()}
    rgb = ((ids[..., None] + 1) * (19, 11, 5)).astype(np.uint8)
    return encoded | {"rgb.png": encode_png(rgb), "depth.png": encode_png(depth)}


def write_set(folder, n=8, shard_size=3, lens=PINHOLE, outputs=("rgb", "depth", "masks")):
    """Scenes straddle the shards. Scene 1 is held out, and one of its images shows no part."""
    (folder / "models").mkdir(parents=True, exist_ok=True)
    rays, shards = rays_of(lens), []
    for first in range(0, n, shard_size):
        samples = {
            sample_key(*divmod(number, VIEWS)): {
                name: data
                for name, data in members(number, rays, lens).items()
                if "masks" in outputs or not name.startswith("mask")
            }
            for number in range(first, min(first + shard_size, n))
        }
        shards.append(write_shard(folder / shard_name(len(shards)), samples))
    manifest = Manifest(
        generator_version="0",
        n=n,
        views=VIEWS,
        shard_size=shard_size,
        outputs=outputs,
        classes=tuple(ClassEntry(id=obj_id, name=name) for obj_id, name in NAMES.items()),
        assets={"objects/`nut`.stl": "ab" * 32},
        config={"image_format": "png"},
        shards=tuple(shards),
    )
    write_manifest(folder, manifest)
    (folder / "models/models_info.json").write_bytes(b"{}")
    for obj_id, size in SIZES_MM.items():
        ply = trimesh.creation.box((*size, 0.01)).export(file_type="ply")
        (folder / f"models/obj_{obj_id:06d}.ply").write_bytes(ply)
    return folder
