"""Reads YOLO sets: a text file for each image, with a box or a polygon on each line."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.images import is_image
from simreal_gen.core.storage.text import head_of, read_text
from simreal_gen.core.storage.walk import children, folded, natural_order, walk_files
from simreal_gen.datasets.real.fields import reading
from simreal_gen.datasets.real.finder import before_upload, is_upload
from simreal_gen.datasets.real.formats.yolo_labels import (
    SPLIT_KEYS,
    YoloMetadata,
    YoloRow,
    find_data_yaml,
    has_rows,
    is_yaml,
    outlines_only,
    read_data_yaml,
    read_metadata,
    read_rows,
)
from simreal_gen.datasets.real.items import ImageItem, ImageSet
from simreal_gen.datasets.real.namesakes import Namesakes, require_one_folder
from simreal_gen.datasets.real.photos import number_images, photo_item, photos_among
from simreal_gen.datasets.real.shapes import Shape, polygon, with_labels
from simreal_gen.datasets.real.splits import (
    Purpose,
    first_split,
    folder_rank,
    only_a_test_split,
    split_note,
    split_rank,
)

_BESIDE_IMAGES = (".txt", ".json", ".xml", ".npy")
Pairs = list[tuple[Path, Path | None]]  # each image with its label file


def _split_images(
    file: Path, content: dict[str, Any], split: str, stay_inside: bool
) -> tuple[list[Path], list[Path]]:
    """Return the folders or lists that a `data.yaml` names for a split, and their images.

    With `stay_inside`, only the folder of `file` counts: a copied set still names its original.
    """
    here, entries = Path(os.path.abspath(file.parent)), content[split]
    within = here if stay_inside else None
    images: set[Path] = set()
    with reading(f"{file}, {split}", "a folder, a text file of image paths, or a list of these"):
        root = os.path.expanduser((content.get("path") or ".").replace("\\", "/"))
        roots = (_locate(".", [base / root], within) for base in (here, here / "datasets"))
        bases = [next(filter(None, roots), here)]
        entries = entries if isinstance(entries, list) else [entries]
        located = {entry: _locate(entry, bases, within) for entry in entries}
    places = [place for place in located.values() if place]
    if places and (absent := [entry for entry, place in located.items() if not place]):
        raise SimrealError(f"{file}: {absent[0]!r} of its {split} is not there. Correct the path.")
    for place in places:
        listed = walk_files(place) if place.is_dir() else _listed_images(place, bases, within)
        images.update(filter(is_image, listed))
    return places, sorted(images, key=natural_order)


def _locate(written: str, bases: list[Path], within: Path | None, least: int = 2) -> Path | None:
    """Find a written path, or else a tail of it, below one of `bases`.

    Tools write paths of the machine they ran on, and Roboflow a stray `../`.
    """
    parts = PurePosixPath(written.replace("\\", "/")).parts
    # A tail has at least two names, since a folder's alone, such as `images`, may be any split's.
    starts = range(max(len(parts) - least + 1, 2 if parts[:1] == ("..",) else 1))
    for start in starts:
        for base in bases:
            place = Path(os.path.abspath(base.joinpath(*parts[start:])))
            if (within is None or place.is_relative_to(within)) and os.path.exists(place):
                return place
    return None


def _listed_images(file: Path, bases: list[Path], within: Path | None) -> list[Path]:
    """Return the images that a text file lists, or [] if none of them exists."""
    if is_image(file):
        return [file]
    lines = filter(None, map(str.strip, read_text(file).splitlines()))
    places = {line: _locate(line, [file.parent, *bases], within, least=1) for line in lines}
    found = [place for place in places.values() if place and is_image(place)]
    if found and (absent := [line for line, place in places.items() if not place]):
        raise SimrealError(
            f"{file} lists {len(absent)} images that are not there, such as {absent[0]!r}. "
            "Put them back, or take them off the list."
        )
    return sorted(set(found), key=natural_order)


class YoloSplit(NamedTuple):
    pairs: Pairs
    notes: list[str]
    is_stated: bool = True  # by a YAML file or a list, so that each of its images counts


def find_yolo_split(path: Path, purpose: Purpose) -> YoloSplit | None:
    """Find the labelled split of a folder, a `data.yaml` or a list of images."""
    root = _root(path)
    if path.is_file() and not is_yaml(path):
        is_list = path.suffix.lower() == ".txt"
        pairs = _pairs(_listed_images(root / path.name, [], None)) if is_list else []
        return YoloSplit(pairs, []) if pairs else None
    file = path if path.is_file() else find_data_yaml(path)
    if file and (split := _stated_split(file, read_data_yaml(file), file == path, purpose)):
        return split
    if not (pairs := _pairs(list(filter(is_image, walk_files(root))))):
        return None
    lists = {  # Darknet's
        SPLIT_KEYS[rank]: child.name
        for child in children(root)
        if child.suffix.lower() == ".txt" and child.stem.isalpha()
        if (rank := split_rank(child.stem)) in SPLIT_KEYS
    }
    split = _stated_split(root / "its lists", lists, False, purpose)
    return split or _split_by_folders(root, pairs, purpose)


def _root(path: Path) -> Path:
    return Path(os.path.abspath(path if path.is_dir() else path.parent))


def _stated_split(
    file: Path, content: dict[str, Any], is_given: bool, purpose: Purpose
) -> YoloSplit | None:
    """Return the first split in `content` that suits the purpose and has labels.

    For scoring, `train` counts only if the user named the file. Otherwise subfolders' names go
    first.
    """
    order = ["train", "val"] if purpose == "learn" else ["test", "val", *["train"] * is_given]
    stated = [split for split in order if content.get(split)]
    places, held = list[Path](), list[Path]()
    if purpose == "learn" and content.get("test"):
        places, held = _split_images(file, content, "test", stay_inside=not is_given)
    for split in stated:
        _, images = _split_images(file, content, split, stay_inside=not is_given)
        apart = set(images).difference(held) or set(images)
        if pairs := _pairs([image for image in images if image in apart]):
            place = f"{split} split of {file.name}, in {pairs[0][0].parent}"
            notes = [f"Took the {place}; name a folder for another."]
            if passed := stated[: stated.index(split)]:
                notes.append(f"Found no images with label files at its {', '.join(passed)}.")
            return YoloSplit(pairs, notes)
    if held:
        raise only_a_test_split(places[0])
    if stated and is_given:
        raise SimrealError(
            f"{file}: found no images with label files at its {', '.join(stated)}. Correct these "
            "or `path`, or name the folder of the images."
        )
    return None


def _split_by_folders(root: Path, pairs: Pairs, purpose: Purpose) -> YoloSplit:
    labelled = (image for image, label in pairs if label)
    first, *_ = first_split(labelled, lambda f: folder_rank(f, root), purpose, lambda f: f.parent)
    rank = folder_rank(first, root)
    chosen = [(image, label) for image, label in pairs if folder_rank(image, root) == rank]
    return YoloSplit(chosen, [split_note(first.parent)] * (len(chosen) < len(pairs)), False)


def _images_folder(image: Path) -> Path:
    return next((up for up in image.parents if up.name.lower() == "images"), image.parent)


def _pairs(files: list[Path]) -> Pairs:
    """Pair each image with its label file. Return [] if the images have no YOLO labels."""
    listings: dict[Path, dict[str, Path]] = {}
    uploads: dict[Path, dict[str, Path]] = {}
    places: dict[Path, list[Path]] = {}

    def entry(folder: Path, name: str) -> Path | None:
        if folder not in listings:
            listings[folder] = {folded(child.name): child for child in children(folder)}
        return listings[folder].get(folded(name))

    def named(folder: Path, name: str) -> Path | None:
        """Find a label file, also under the name of Label Studio's copy of the image."""
        if (found := entry(folder, name)) is None and folder not in uploads:
            copies = [f for f in listings[folder].values() if is_upload(f.name)]
            counts = Counter(before_upload(copy.name) for copy in copies)
            uploads[folder] = {n: c for c in copies if counts[n := before_upload(c.name)] == 1}
        return found or (None if is_upload(name) else uploads[folder].get(before_upload(name)))

    def label_folders(image: Path) -> list[Path]:
        """List where to look: Ultralytics' place, the image's folder, then other `labels/`."""
        here, images = image.parent, _images_folder(image)
        tails = (
            (images.parent, here.relative_to(images)),
            (here, ""),
            (here.parent, here.name),
        )
        found = [labels / tail for top, tail in tails if (labels := entry(top, "labels"))]
        return [*found[:1], here, *found[1:]]

    def label_file(image: Path) -> Path | None:
        if image.parent not in places:
            places[image.parent] = label_folders(image)
        names = f"{image.stem}.txt", f"{image.name}.txt"
        found = (named(folder, name) for name in names for folder in places[image.parent])
        return next(filter(None, found), None)

    pairs = [(image, label_file(image)) for image in files]
    texts = [label for _, label in pairs if label]
    is_yolo = any(map(has_rows, texts)) or any(_is_blank_or_apart(*pair) for pair in pairs)
    return pairs if is_yolo else []


def _is_blank_or_apart(image: Path, label: Path | None) -> bool:
    """Return whether a text file is blank or outside its image's folder.

    Such a file is taken for a label, and not for a caption or a pose.
    """
    return label is not None and (label.parent != image.parent or not head_of(label, 99).strip())


def read_yolo(path: Path, split: YoloSplit, labels: bool | None) -> ImageSet:
    root, notes = _root(path), list(split.notes)
    pairs = _settle_claims(root, split.pairs, labels, notes)
    files = dict(pairs)
    ids = dict(zip(files, number_images(list(files)), strict=True))
    metadata = _find_metadata(path, pairs)
    if labels is False:
        if not split.is_stated:
            is_photo = Namesakes(list(files), root).is_photo
            pairs = _keep(root, pairs, lambda image: bool(files[image]) or is_photo(image), notes)
        items = [photo_item(image, root, ids[image]) for image, _ in pairs]
        return ImageSet(path, "yolo", items, metadata.names(()), notes=notes)
    notes += _orphan_notes(pairs)
    images = list(files) if split.is_stated else _labelled_photos(root, pairs, notes)
    if unlabelled := sum(files[image] is None for image in images):
        notes.append(f"{unlabelled} images have no label file and count as showing no parts.")
    rows = [row for file in dict.fromkeys(files.values()) if file for row in read_rows(file)]
    rows = outlines_only(rows, metadata.keypoint_values, notes)
    classes = _classes(metadata, rows)
    by_file: dict[Path | None, list[YoloRow]] = defaultdict(list)
    for row in rows:
        by_file[row.file].append(row)
    items = [photo_item(image, root, ids[image]) for image in images]
    drawn = [
        [_shape(row, item) for row in by_file[files[image]]]
        for image, item in zip(images, items, strict=True)
    ]
    items = with_labels(items, drawn, {str(obj_id): obj_id for obj_id in classes}, notes)
    return ImageSet(path, "yolo", items, classes, notes=notes)


def _settle_claims(root: Path, pairs: Pairs, labels: bool | None, notes: list[str]) -> Pairs:
    """Give a label file that several images claim to its photo, and drop depth and masks."""
    claims: dict[Path, list[Path]] = defaultdict(list)
    for image, label in pairs:
        if label:
            claims[label].append(image)
    namesakes, losers = Namesakes([image for image, _ in pairs], root), set[Path]()
    for label, rivals in claims.items():
        if rivals[1:]:
            owners = namesakes.likeliest(rivals)
            losers.update(image for image in rivals if image not in owners)
            if labels is not False:
                require_one_folder(label, owners)
    if not losers:
        return pairs
    lost = {(image.parent, image.suffix) for image in losers}
    sure = {image for image, label in pairs if label and (image.parent, image.suffix) not in lost}
    pairs = _keep(root, pairs, lambda image: image in sure or namesakes.is_photo(image), notes)
    if labels is not False and (left := [image for image, _ in pairs if image in losers]):
        names = listing((os.path.relpath(image, root) for image in left), 3)
        notes.append(f"Skipped {names}: the label file of that name is another photo's.")
        return [(image, label) for image, label in pairs if image not in losers]
    return [(image, None if image in losers else label) for image, label in pairs]


def _keep(root: Path, pairs: Pairs, is_photo: Callable[[Path], bool], notes: list[str]) -> Pairs:
    if left := [image for image, _ in pairs if not is_photo(image)]:
        names = listing((os.path.relpath(image, root) for image in left), 3)
        notes.append(f"Skipped {names}: masks or depth images, not photos.")
    return [(image, label) for image, label in pairs if is_photo(image)]


def _find_metadata(path: Path, pairs: Pairs) -> YoloMetadata:
    """Read the class names and keypoints from the given YAML file, or from a file near the set."""
    root, beside = _root(path), next((image, label) for image, label in pairs if label)
    top = Path(os.path.commonpath(beside))
    folders = [root, top, root / "labels", *(file.parent for file in beside), *root.parents[:2]]
    return read_metadata(path if path.is_file() and is_yaml(path) else None, folders)


def _labelled_photos(root: Path, pairs: Pairs, notes: list[str]) -> list[Path]:
    """Return the photos, without masks and without folders that nobody labelled."""
    folders = {_images_folder(image) for image, label in pairs if label}
    near = [image for image, _ in pairs if _images_folder(image) in folders]
    kept = {image for image, label in pairs if label}
    kept.update(photos_among(near, root) if len(near) > len(kept) else ())
    if left := [image.relative_to(root).as_posix() for image, _ in pairs if image not in kept]:
        notes.append(f"Left out {listing(left, 3)}: no photos, or in a folder without labels.")
    return [image for image, _ in pairs if image in kept]


def _orphan_notes(pairs: Pairs) -> list[str]:
    """Return a note on label files whose image is gone. An unreadable image is an error."""

    def inside(folders: Iterable[Path]) -> list[Path]:
        return [file for folder in dict.fromkeys(folders) for file in children(folder)]

    taken = {label for _, label in pairs if label}
    rest = [f for f in inside(label.parent for label in taken) if f.suffix.lower() == ".txt"]
    if not (rest := sorted(set(rest) - taken)):
        return []
    others: dict[str, list[Path]] = defaultdict(list)
    for file in inside(image.parent for image, _ in pairs):
        if file.suffix and file.suffix.lower() not in _BESIDE_IMAGES:
            others[before_upload(file.stem)].append(file)
    orphans = []
    for label in rest:
        twins = others[before_upload(label.stem)]
        if not any(map(is_image, twins)) and has_rows(label):
            if twins:
                raise SimrealError(
                    f"{label} labels {twins[0]}, which is not read. Convert it to PNG."
                )
            orphans.append(label.name)
    return [f"Left out {listing(orphans, 3)}: no image has that name."] if orphans else []


def _classes(metadata: YoloMetadata, rows: list[YoloRow]) -> dict[int, str]:
    used = sorted({row.obj_id for row in rows})
    classes = metadata.names(used) or {obj_id: str(obj_id) for obj_id in used}
    if row := next((row for row in rows if row.obj_id not in classes), None):
        raise SimrealError(
            f"{row.place}: class {row.obj_id} is not among the {len(classes)} names of "
            f"{metadata.file}. YOLO counts classes from 0: correct the id or the names."
        )
    return classes


def _shape(row: YoloRow, item: ImageItem) -> Shape:
    size = item.width, item.height
    points = np.reshape(row.values, (-1, 2)) * size
    if len(points) > 2:
        return polygon(str(row.obj_id), points, size)
    return Shape(str(row.obj_id), [*(points[0] - points[1] / 2), *points[1]])
