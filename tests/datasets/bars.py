"""Slanted bars, some cut by the border or hidden, as shards of version 0.1.0 and as a BOP set."""

import json

import cv2
import numpy as np

from simreal_gen.datasets.shards.codecs import encode_png
from simreal_gen.datasets.shards.format import sample_key, shard_name
from simreal_gen.datasets.shards.manifest import ClassEntry, Manifest, write_manifest
from simreal_gen.datasets.shards.writer import write_shard
from tests.evaluation.plates import run_lengths, save_image, save_json

WIDTH, HEIGHT, MARGIN = 96, 64, 40
CAMERA = {"cam_K": [90, 0, 48, 0, 90, 32, 0, 0, 1], "depth_scale": 1.0}
RGB = np.full((HEIGHT, WIDTH, 3), 90, np.uint8)
# Class, ends and thickness, from far to near: cut and occluded, hidden, whole, nearly outside, cut.
_BARS = [
    (1, (-25, 0), (30, 50), 5),
    (2, (55, 25), (60, 30), 2),
    (2, (15, 38), (70, 24), 17),
    (1, (94, 30), (130, 55), 3),
    (2, (50, 52), (90, 90), 5),
]


def box(mask, margin=0):
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask, np.uint8))
    return [x - margin, y - margin, width, height] if width else [-1] * 4


def _draw():
    whole = np.zeros((len(_BARS), HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN), np.uint8)
    for canvas, (_, start, end, thickness) in zip(whole, _BARS, strict=True):
        cv2.line(canvas, np.add(start, MARGIN), np.add(end, MARGIN), 1, thickness)
    amodal = whole[:, MARGIN:-MARGIN, MARGIN:-MARGIN] > 0
    return whole, amodal, [mask & ~amodal[k + 1 :].any(axis=0) for k, mask in enumerate(amodal)]


WHOLE, AMODAL, VISIBLE = _draw()
POSES = [
    {"obj_id": bar[0], "cam_R_m2c": np.eye(3).ravel().tolist(), "cam_t_m2c": [k, 0, 500]}
    for k, bar in enumerate(_BARS)
]
SHARES = [seen.sum() / whole.sum() for seen, whole in zip(VISIBLE, WHOLE, strict=True)]
SHOWN, COUNTED = [0, 2, 3, 4], [0, 2, 4]
assert [k for k, share in enumerate(SHARES) if share] == SHOWN and SHARES[3] < 0.1


def infos(ours):
    """As simreal-gen 0.1.0 stores them, or as bop_toolkit's calc_gt_info.py does."""
    entries = []
    for k, seen in enumerate(VISIBLE):
        boxes = {"bbox_obj": box(WHOLE[k], MARGIN), "bbox_visib": box(seen)}
        entry = {"px_count_all": int(WHOLE[k].sum()), "px_count_visib": int(seen.sum())}
        if ours:
            nearer = range(k + 1, len(AMODAL))
            entry["occluded_by"] = [j for j in nearer if (AMODAL[k] & VISIBLE[j]).any()]
        else:
            boxes = {
                key: [x, y, w - 1, h - 1] if seen.any() else [-1] * 4
                for key, (x, y, w, h) in boxes.items()
            }
        entries.append(entry | boxes | {"visib_fract": SHARES[k]})
    return entries


def coco_annotations():
    """What bop_toolkit's calc_gt_coco.py makes of image 0."""
    return [
        {"id": place, "image_id": 0, "category_id": POSES[k]["obj_id"], "iscrowd": 0}
        | {"bbox": box(AMODAL[k]), "area": int(VISIBLE[k].sum()), "ignore": k not in COUNTED}
        | {"segmentation": run_lengths(VISIBLE[k]), "width": WIDTH, "height": HEIGHT}
        for place, k in enumerate(SHOWN, 1)
    ]


def write_scene(scene, sensor="", ours=False, images=None, camera=CAMERA):
    """With one image, and every kind of label."""
    save_image(scene / (images or f"rgb{sensor}") / "000000.png", RGB)
    for kind, masks in (("mask", AMODAL), ("mask_visib", VISIBLE)):
        for k, mask in enumerate(masks):
            save_image(scene / f"{kind}{sensor}/000000_{k:06d}.png", mask * np.uint8(255))
    for name, entry in (("camera", camera), ("gt", POSES), ("gt_info", infos(ours))):
        save_json(scene / f"scene_{name}{sensor}.json", {0: entry})
    coco = {"images": [{"id": 0}], "annotations": coco_annotations()}
    save_json(scene / f"scene_gt_coco{sensor}.json", coco)
    return scene


def write_set(folder, masks=True):
    """Two scenes of one view. The second is held out."""
    tables = {
        "camera": CAMERA | {"width": WIDTH, "height": HEIGHT, "cam_dist": [0] * 5},
        "gt": POSES,
        "gt_info": infos(ours=True),
    }
    for kind, listed in (("mask", AMODAL), ("mask_visib", VISIBLE)) if masks else ():
        tables[kind] = dict(enumerate(map(run_lengths, listed)))
    members = {f"{name}.json": json.dumps(table).encode() for name, table in tables.items()}
    return write_samples(folder, [members | {"rgb.png": encode_png(RGB)}] * 2, (1, 2), masks)


def write_samples(folder, samples, obj_ids, masks=True):
    """A set with one view a scene, whose models are empty files."""
    (folder / "models").mkdir(parents=True)
    for name in ("models_info.json", *(f"obj_{obj_id:06d}.ply" for obj_id in obj_ids)):
        (folder / "models" / name).touch()
    keyed = {sample_key(scene, 0): members for scene, members in enumerate(samples)}
    manifest = Manifest(
        generator_version="0.1.0",
        n=len(samples),
        views=1,
        shard_size=len(samples),
        outputs=("rgb", "masks") if masks else ("rgb",),
        classes=tuple(ClassEntry(id=obj_id, name=f"obj_{obj_id:06d}") for obj_id in obj_ids),
        shards=(write_shard(folder / shard_name(0), keyed),),
    )
    write_manifest(folder, manifest)
    return folder
