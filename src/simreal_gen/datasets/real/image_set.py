"""Opens any set of images, real or generated, by looking at what the folder holds."""

import os
from dataclasses import replace
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage import AnyPath, Location, StorePath, locate
from simreal_gen.core.storage.images import is_image
from simreal_gen.core.storage.walk import walk_files
from simreal_gen.datasets.real.formats.bop import is_bop, read_bop
from simreal_gen.datasets.real.formats.coco import find_coco_file, read_coco
from simreal_gen.datasets.real.formats.cvat import is_cvat, read_cvat
from simreal_gen.datasets.real.formats.label_studio import is_label_studio, read_label_studio
from simreal_gen.datasets.real.formats.labelme import find_labelme_files, read_labelme
from simreal_gen.datasets.real.formats.shards import is_shards, read_shards
from simreal_gen.datasets.real.formats.video import is_camera, is_video, read_camera, read_video
from simreal_gen.datasets.real.formats.voc import find_voc_files, read_voc
from simreal_gen.datasets.real.formats.yolo import find_yolo_split, read_yolo
from simreal_gen.datasets.real.items import ImageItem, ImageLabels, ImageSet, make_labels
from simreal_gen.datasets.real.orientation import rotation_notes
from simreal_gen.datasets.real.photos import read_photos, with_one_bit_depth
from simreal_gen.datasets.real.registered import with_depth
from simreal_gen.datasets.real.splits import Purpose, label_file, photos_to_learn
from simreal_gen.datasets.shards.format import UNFINISHED_EXPORT_NAME

__all__ = ["ImageItem", "ImageLabels", "ImageSet", "make_labels", "open_image_set"]

_LABEL_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".txt", ".csv")
_UNSPLIT_LAYOUTS = ("images", "coco", "label-studio")  # one list may hold every split's folder
_LAYOUTS = (
    "BOP scene folders with scene_gt.json; a COCO, CVAT or Label Studio file; a YOLO, Pascal VOC "
    "or LabelMe file for each image, with its name; or shards"
)


def open_image_set(
    path: AnyPath,
    labels: bool | None,
    max_frames: int | None = None,
    purpose: Purpose = "score",
    calibration: Path | None = None,
) -> ImageSet:
    """Read shards, a labelled set in any known layout, images, a video or a live camera.

    With `labels=True` a set without labels is an error, with False they are not read, and with
    None they are read where they exist. Ids of images are the same either way. `max_frames`
    limits a video or a camera, and no other source. Of a root with splits, the `purpose` "score"
    takes the test split first, and "learn" takes the training split and never the test split.
    `calibration` is a file with the camera of all images, in place of their own.
    """
    images = _read(locate(path).expanduser(), labels, max_frames, purpose)
    if purpose == "learn" and images.layout in _UNSPLIT_LAYOUTS and os.path.isdir(str(images.path)):
        images = photos_to_learn(images)
    notes = [*images.notes, *_label_notes(images)]
    images = replace(images, items=with_one_bit_depth(images.items), notes=notes)
    return with_depth(images, calibration)


def _label_notes(images: ImageSet) -> list[str]:
    """Return notes on what may make a labelling tool's labels wrong for their photos."""
    is_drawn = images.is_labelled and not images.has_amodal_boxes
    notes = rotation_notes(images) if is_drawn else []
    # These tools list an image whether or not anybody has looked at it.
    if images.layout in ("coco", "cvat") and (empty := sum(not one for one in images.labels)):
        notes.append(f"{empty} images have no labels and count as showing no parts.")
    return notes


def _read(
    path: Location, labels: bool | None, max_frames: int | None, purpose: Purpose
) -> ImageSet:
    """Read a set in the first layout that recognises it."""
    if isinstance(path, StorePath):
        if not is_shards(path):
            raise SimrealError(f"{path} holds no shards. Other sets must be in a local folder.")
        return read_shards(path, labels is not False)
    if is_video(path):
        if labels:
            raise SimrealError(f"{path} is a video, which has no labels. Give a labelled set.")
        return read_video(path, max_frames)
    if is_camera(path) and not labels:
        return read_camera(path, max_frames)
    if not path.exists():
        raise SimrealError(f"{path} does not exist. Give a folder of images or a labelled set.")
    for folder in (path, *path.absolute().parents[:3]):
        if os.path.exists(folder / UNFINISHED_EXPORT_NAME):
            raise SimrealError(f"{folder} is an unfinished export. Run its command again.")
    if is_shards(path):
        return read_shards(path, labels is not False)
    if is_bop(path):
        return read_bop(path, labels, purpose)
    if found := find_coco_file(path, purpose):
        return read_coco(path, *found, labels, purpose)
    if split := find_yolo_split(path, purpose):
        return read_yolo(path, split, labels)
    if labels is False and purpose == "score" and any(map(is_image, walk_files(path))):
        return read_photos(path)  # all of them, whichever the layouts below would pick
    if found := label_file(path, is_cvat, purpose):
        return read_cvat(path, *found, labels, purpose)
    if found := label_file(path, is_label_studio, purpose):
        return read_label_studio(path, *found, labels)
    if files := find_voc_files(path):
        return read_voc(path, files, labels, purpose)
    if files := find_labelme_files(path):
        return read_labelme(path, files, labels, purpose)
    if found := find_coco_file(path, purpose, depth=2):  # as in `val/annotations/`
        return read_coco(path, *found, labels, purpose)
    if path.is_file() and path.suffix.lower() in _LABEL_SUFFIXES:
        raise SimrealError(f"{path} is no label file that is read. Expected {_LAYOUTS}.")
    photos = read_photos(path)
    if labels:
        raise _no_labels(path)
    return photos


def _no_labels(path: Path) -> SimrealError:
    others = [file.name for file in walk_files(path) if file.suffix.lower() in _LABEL_SUFFIXES]
    hint = (
        f"{listing(others, 3)} label none of its images in these ways."
        if others
        else "If the labels lie elsewhere, name their file, or the folder above both."
    )
    return SimrealError(f"{path} has images but no labels. Expected {_LAYOUTS}. {hint}")
