"""BOP's scene folders, given as the data set's root, a split or one scene."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.images import image_size, is_image, read_pixels
from simreal_gen.core.text import read_json
from simreal_gen.core.walk import children
from simreal_gen.datasets.real import masks
from simreal_gen.datasets.real.fields import number, numbers, reading, whole
from simreal_gen.datasets.real.items import (
    ImageItem,
    ImageSet,
    Labels,
    Rle,
    clip_boxes,
    make_labels,
)
from simreal_gen.datasets.real.photos import load_depth_m, photo_item
from simreal_gen.datasets.real.splits import Purpose, first_split, split_rank
from simreal_gen.randomizers.calibration_names import lens_model
from simreal_gen.scene.camera import Intrinsics

_IMAGE_FOLDERS = ("rgb", "gray")
_TARGET_LISTS = ("test_targets_bop19.json", "test_targets_bop24.json")


def _is_scene(folder: Path) -> bool:
    has_images = any((folder / name).is_dir() for name in _IMAGE_FOLDERS)
    return has_images and any((folder / f"scene_{x}.json").is_file() for x in ("camera", "gt"))


def _scenes(split: Path) -> list[Path]:
    return [folder for folder in children(split) if _is_scene(folder)]


def _splits(root: Path) -> list[Path]:
    return [folder for folder in children(root) if _scenes(folder)]


def is_bop(path: Path) -> bool:
    return path.is_dir() and (_is_scene(path) or bool(_scenes(path) or _splits(path)))


def read_bop(path: Path, labels: bool | None, purpose: Purpose = "score") -> ImageSet:
    """`labels`: True needs them, False skips them, None takes them if they are there."""
    path, notes = Path(os.path.abspath(path)), []
    if _is_scene(path):
        split, scenes = path.parent, [path]
    elif scenes := _scenes(path):
        split = path
    else:
        splits = _splits(path)
        split, *_ = first_split(splits, lambda folder: split_rank(folder.name), purpose)
        scenes = _scenes(split)
        if splits[1:]:
            notes.append(f"Took the split {split.name}; name another folder for another split.")
    unlabelled = [scene for scene in scenes if not (scene / "scene_gt.json").is_file()]
    if labels and unlabelled:
        raise _no_labels(unlabelled[0], split)
    if labels is None and unlabelled:
        notes.append(str(_no_labels(unlabelled[0], split)))
    labelled = labels is not False and not unlabelled
    ids = [int(scene.name) for scene in scenes if re.fullmatch("[0-9]+", scene.name)]
    ids = ids if len(set(ids)) == len(scenes) else list(range(len(scenes)))
    targets = _target_images(split)
    items: list[ImageItem] = []
    for scene, scene_id in zip(scenes, ids, strict=True):
        items += _read_scene(scene, scene_id, split, labelled, targets, notes)
    if not items:
        raise SimrealError(f"{path} has BOP scene folders but no images to use. Check rgb/.")
    models = split.parent / "models"
    classes = _classes(models, items)
    return ImageSet(path, "bop", items, classes, models if models.is_dir() else None, notes)


def _no_labels(scene: Path, split: Path) -> SimrealError:
    others = [s for s in children(split.parent) if s.name.startswith("val") and s != split]
    where = f"real={others[0]}" if others else "its folder is usually named val"
    return SimrealError(
        f"{scene} has no scene_gt.json, so it cannot be scored. BOP keeps some test labels "
        f"private (ITODD's and HB's, for example): use the validation split ({where})."
    )


def _target_images(split: Path) -> set[tuple[int, int]] | None:
    """BOP's detection task scores the listed images of a test split, and every part in them."""
    for file in (split.parent / name for name in _TARGET_LISTS):
        if split.name.startswith("test") and file.is_file():
            with reading(file, "a list of {scene_id, im_id}"):
                return {(whole(t["scene_id"]), whole(t["im_id"])) for t in read_json(file)}
    return None


def _classes(models: Path, items: list[ImageItem]) -> dict[int, str]:
    named = (re.fullmatch(r"obj_([0-9]+)\.ply", file.name) for file in children(models))
    ids = {int(match[1]) for match in named if match}
    ids.update(int(i) for item in items if item.labels is not None for i in item.labels.obj_ids)
    return {obj_id: f"obj_{obj_id:06d}" for obj_id in sorted(ids)}


def _by_image(file: Path) -> dict[int, Any]:
    with reading(file, "an object with an entry for each image id"):
        return {whole(key): value for key, value in read_json(file).items()}


def _read_scene(
    scene: Path,
    scene_id: int,
    split: Path,
    labelled: bool,
    targets: set[tuple[int, int]] | None,
    notes: list[str],
) -> list[ImageItem]:
    folder = next(scene / name for name in _IMAGE_FOLDERS if (scene / name).is_dir())
    files, depths = _numbered_images(folder), _numbered_images(scene / "depth")
    wanted = [i for i in files if targets is None or (scene_id, i) in targets]
    if len(wanted) < len(files):
        notes.append(
            f"Scene {scene.name}: BOP's target list has {len(wanted)} of {len(files)} images."
        )
    if absent := sum(s == scene_id and i not in files for s, i in targets or ()):
        notes.append(f"Scene {scene.name}: {absent} images of BOP's target list are not there.")
    camera_file = scene / "scene_camera.json"
    cameras = _by_image(camera_file) if camera_file.is_file() else {}
    items = []
    for image_id in wanted:
        item = photo_item(files[image_id], split, image_id, scene_id)
        with reading(f"{camera_file}, image {image_id}", "cam_K with 9 numbers"):
            camera = parse_camera(cameras.get(image_id, {}), item.width, item.height)
        depth = depths.get(image_id)
        load_depth = partial(_load_depth, depth, cameras.get(image_id, {})) if depth else None
        items.append(replace(item, intrinsics=camera, load_depth=load_depth))
    return _with_labels(scene, items, notes) if labelled else items


def _numbered_images(folder: Path) -> dict[int, Path]:
    return {int(f.stem): f for f in children(folder) if is_image(f) and f.stem.isdecimal()}


def _load_depth(file: Path, camera: dict[str, Any]) -> Array:
    with reading(f"scene_camera.json, for {file}", "a number for depth_scale"):
        scale_mm = number(camera.get("depth_scale", 1))
    return load_depth_m(file, scale_mm)


def _with_labels(scene: Path, items: list[ImageItem], notes: list[str]) -> list[ImageItem]:
    info_file = scene / "scene_gt_info.json"
    if not info_file.is_file():
        raise SimrealError(
            f"{info_file} is missing, and it holds the boxes. "
            "bop_toolkit's calc_gt_info.py makes it from the poses."
        )
    poses, infos = _by_image(scene / "scene_gt.json"), _by_image(info_file)
    has_masks = (scene / "mask_visib").is_dir()
    result = []
    for item in (item for item in items if item.image_id in poses):
        where = f"{scene}: scene_gt.json and scene_gt_info.json, image {item.image_id}"
        with reading(where, "obj_id and bbox_obj for each instance"):
            size = item.width, item.height
            labels, kept = parse_instances(poses[item.image_id], infos[item.image_id], *size)
        files = [scene / "mask_visib" / f"{item.image_id:06d}_{index:06d}.png" for index in kept]
        load_masks = partial(_load_masks, files, size) if has_masks else None
        result.append(replace(item, labels=labels, load_masks=load_masks))
    if skipped := len(items) - len(result):
        notes.append(f"Scene {scene.name}: left out {skipped} images that scene_gt.json lacks.")
    return result


def _load_masks(files: list[Path], size: tuple[int, int]) -> list[Rle]:
    for file in files:
        if image_size(file) != size:
            raise SimrealError(f"{file} is not the size of its image, {size[0]} x {size[1]}.")
    return [masks.from_pixels(np.atleast_3d(read_pixels(file))[..., 0]) for file in files]


def parse_camera(camera: dict[str, Any], width: int, height: int) -> Intrinsics | None:
    if "cam_K" not in camera:
        return None
    fx, _, cx, _, fy, cy, *_ = numbers(camera["cam_K"], 9)
    if min(fx, fy) <= 0:
        raise ValueError("the focal lengths are not positive")
    distortion = tuple(number(value) for value in camera.get("cam_dist") or [0] * 5)
    try:
        model = lens_model(camera.get("cam_dist_model") or "opencv")
    except ValueError:
        return None  # With a lens that we cannot follow, the camera counts as unknown.
    count = 4 if model == "fisheye" else 8
    if any(distortion[count:]) or len(distortion) < 4:
        return None
    return Intrinsics(width, height, fx, fy, cx, cy, distortion[:count], model)


def parse_instances(poses: Any, infos: Any, width: int, height: int) -> tuple[Labels, list[int]]:
    """One image's labels, and their places in the files. Parts with an empty box are dropped."""
    if len(poses) != len(infos):
        raise ValueError(f"one lists {len(poses)} instances and the other {len(infos)}")

    def boxes(key: str) -> Array:
        return clip_boxes([numbers(info[key], 4) for info in infos], width, height)

    def column(key: str) -> list[float] | None:
        return [number(info[key]) for info in infos] if all(key in i for i in infos) else None

    labels = make_labels(
        boxes("bbox_obj"),
        [whole(pose["obj_id"]) for pose in poses],
        stored_boxes=np.reshape([numbers(info["bbox_obj"], 4) for info in infos], (-1, 4)),
        areas=column("px_count_visib"),
        visib_fract=column("visib_fract"),
        visible_boxes=boxes("bbox_visib") if all("bbox_visib" in i for i in infos) else None,
        camera_from_model=_matrices(poses) if all("cam_R_m2c" in p for p in poses) else None,
    )
    kept = np.flatnonzero(labels.boxes[:, 2:].min(axis=1) > 0)
    return labels.select(kept), kept.tolist()


def _matrices(poses: Any) -> Array:
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    for matrix, pose in zip(matrices, poses, strict=True):
        matrix[:3, :3] = np.reshape(numbers(np.ravel(pose["cam_R_m2c"]).tolist(), 9), (3, 3))
        matrix[:3, 3] = numbers(np.ravel(pose["cam_t_m2c"]).tolist(), 3)
    return matrices
