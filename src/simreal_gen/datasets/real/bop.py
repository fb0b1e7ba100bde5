"""BOP's scene folders, given as the data set's root, a split or one scene."""

import os
import re
from pathlib import Path

from tqdm import tqdm

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.text import read_json
from simreal_gen.core.walk import children
from simreal_gen.datasets.real.bop_scene import Sensor, find_sensors, read_scene, sensor_name
from simreal_gen.datasets.real.fields import reading, whole
from simreal_gen.datasets.real.items import ImageItem, ImageSet
from simreal_gen.datasets.real.splits import Purpose, first_split, split_rank


def _is_scene(folder: Path) -> bool:
    return folder.is_dir() and bool(find_sensors(folder))


def _scenes(split: Path) -> list[Path]:
    return [folder for folder in children(split) if _is_scene(folder)]


def _splits(root: Path) -> list[Path]:
    """Photos go before renders, and BOP scores T-LESS and HB on the Primesense's."""
    return sorted(
        filter(_scenes, children(root)),
        key=lambda f: (bool(re.search("pbr|synt|render", f.name)), "primesense" not in f.name),
    )


def is_bop(path: Path) -> bool:
    if sensor_name(path) and path.is_file():
        return _is_scene(path.parent)
    return path.is_dir() and (_is_scene(path) or bool(_scenes(path) or _splits(path)))


def read_bop(path: Path, labels: bool | None, purpose: Purpose = "score") -> ImageSet:
    """`labels`: True needs them, False skips them, None takes them if they are there."""
    path, notes = Path(os.path.abspath(path)), []
    if _is_scene(path):
        split, scenes = path.parent, [path]
    elif path.is_file():  # a sensor's file, which chooses that sensor in the whole split
        split, scenes = path.parent.parent, _scenes(path.parent.parent)
    elif scenes := _scenes(path):
        split = path
    else:
        splits = _splits(path)
        split, *_ = first_split(splits, lambda folder: split_rank(folder.name), purpose)
        scenes = _scenes(split)
        if splits[1:]:
            notes.append(f"Took the split {split.name}; name another folder for another split.")
    sensors = _choose_sensors(scenes, sensor_name(path), notes)
    unlabelled = [sensor for sensor in sensors if not sensor.is_labelled]
    if labels and unlabelled:
        raise _no_labels(unlabelled[0], split)
    if labels is None and unlabelled:
        notes.append(str(_no_labels(unlabelled[0], split)))
    labelled = labels is not False and not unlabelled
    ids = [int(s.scene.name) for s in sensors if re.fullmatch("[0-9]{1,15}", s.scene.name)]
    ids = ids if len(set(ids)) == len(sensors) else list(range(len(sensors)))
    targets = _target_images(split)
    if scenes != [path]:
        notes += _missing_scenes(split, sensors, sorted(set(targets or ()) - set(ids)))
    items: list[ImageItem] = []
    progress = tqdm(sensors, "Reading", unit="scene", disable=None, delay=2, leave=False)
    for sensor, scene_id in zip(progress, ids, strict=True):
        wanted = None if targets is None else targets.get(scene_id, set())
        items += read_scene(sensor, scene_id, labelled, wanted, notes)
    if not items:
        raise SimrealError(" ".join([f"{path} has BOP scene folders but no images.", *notes[:3]]))
    folders = [f for f in children(split.parent) if re.fullmatch("models(_.+)?", f.name)]
    models = next(filter(Path.is_dir, folders), None)
    return ImageSet(path, "bop", items, _classes(models, items), models, list(dict.fromkeys(notes)))


def _choose_sensors(scenes: list[Path], name: str | None, notes: list[str]) -> list[Sensor]:
    """In each scene the sensor of that name if it is there, or without a name the best."""
    found = [find_sensors(scene) for scene in scenes]
    if name:
        return [sensor for sensors in found for sensor in sensors if sensor.name == name]
    for best, *others in found:
        if others:
            notes.append(
                f"Took the sensor {best.name or 'without a name'}, not "
                f"{listing(other.name for other in others)}. For another, name its file in any "
                f"scene, such as {others[0].table('camera').name}."
            )
    return [sensors[0] for sensors in found]


def _missing_scenes(split: Path, sensors: list[Sensor], absent_targets: list[int]) -> list[str]:
    numbered = {f for f in children(split) if f.name.isdecimal() and f.is_dir()}
    names = sorted(folder.name for folder in numbered - {sensor.scene for sensor in sensors})
    notes = []
    if names:
        notes.append(f"Left out scenes that lack images or scene_*.json: {listing(names)}.")
    if absent_targets:
        notes.append(f"BOP's target list has more scenes: {listing(map(str, absent_targets))}.")
    return notes


def _no_labels(sensor: Sensor, split: Path) -> SimrealError:
    others = [s for s in children(split.parent) if s.name.startswith("val") and s != split]
    where = f"real={others[0]}" if others else "its folder is usually named val"
    return SimrealError(
        f"{sensor.scene} has no {sensor.table('gt').name}, so it cannot be scored. BOP keeps some "
        f"test labels private (ITODD's and HB's, for example): use the validation split ({where})."
    )


def _target_images(split: Path) -> dict[int, set[int]] | None:
    """By scene. BOP's detection task scores the listed images, and every part in them."""
    kind = "test" if split.name.startswith("test") else split.name.partition("_")[0]
    for year in (19, 24):
        if (file := split.parent / f"{kind}_targets_bop{year}.json").is_file():
            images: dict[int, set[int]] = {}
            with reading(file, "a list of {scene_id, im_id}"):
                for target in read_json(file):
                    images.setdefault(whole(target["scene_id"]), set()).add(whole(target["im_id"]))
            return images
    return None


def _classes(models: Path | None, items: list[ImageItem]) -> dict[int, str]:
    files = children(models) if models else []
    named = (re.fullmatch(r"obj_([0-9]+)\.(ply|glb)", file.name) for file in files)
    ids = {int(match[1]) for match in named if match}
    ids.update(int(i) for item in items if item.labels is not None for i in item.labels.obj_ids)
    return {obj_id: f"obj_{obj_id:06d}" for obj_id in sorted(ids)}
