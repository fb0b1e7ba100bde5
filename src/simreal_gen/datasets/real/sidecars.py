"""Pairs images with per-image label files, as Pascal VOC and LabelMe have, and picks a split."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.images import IMAGE_SUFFIXES, image_size, is_image
from simreal_gen.core.storage.text import read_text
from simreal_gen.core.storage.walk import children, folded, follow, walk_files
from simreal_gen.datasets.real.finder import ImageFinder, before_upload, shared_tail
from simreal_gen.datasets.real.namesakes import IMAGE_FOLDERS, Namesakes, best, require_one_folder
from simreal_gen.datasets.real.photos import photos_among
from simreal_gen.datasets.real.shapes import Drawing
from simreal_gen.datasets.real.splits import (
    OTHER,
    TEST,
    Purpose,
    are_other_splits,
    first_split,
    folder_rank,
    in_order,
    only_a_test_split,
    split_note,
    split_rank,
)

_LABEL_FOLDERS = ("annotations", "labels")
_OWN_FOLDERS = (*_LABEL_FOLDERS, *IMAGE_FOLDERS)


def _is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.is_file()


def _label_folders(root: Path) -> list[Path]:
    return [folder for name in _LABEL_FOLDERS if (folder := follow(root, name))]


def set_root(path: Path) -> Path:
    """Return the folder that holds both the images and the label files."""
    path = Path(os.path.abspath(path))
    for folder in path.parents[:2] if _is_list(path) else ():
        if folder.name.lower() == "imagesets":
            return folder.parent
    folder = path if path.is_dir() else path.parent
    is_inside = folder.name.lower() in _OWN_FOLDERS and _label_folders(folder.parent)
    return folder.parent if is_inside else folder


def find_sidecars(path: Path, suffix: str) -> list[Path]:
    """Return the label files for a folder, one label file, or a list of a split's images."""
    path, root = Path(os.path.abspath(path)), set_root(path)
    if path.is_file() and not _is_list(path):
        places = [path]
    elif path.is_dir() and path != root:
        places = list(dict.fromkeys([path, *_label_folders(root)]))
    else:
        places = [root]
    return [file for place in places for file in walk_files(place) if file.suffix.lower() == suffix]


class Sidecars:
    """The label files of the split to take, and the images that belong to them."""

    def __init__(self, path: Path, files: Sequence[Path], purpose: Purpose) -> None:
        self.root, self.notes = set_root(path), list[str]()
        self._path, self._all = Path(os.path.abspath(path)), files
        self._finder = ImageFinder(self.root, [])
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        images = list(filter(is_image, walk_files(self.root)))
        self._namesakes = Namesakes(images, self.root)
        for image in images:
            if not {"SegmentationClass", "SegmentationObject"} & set(image.parts):
                self._by_stem[folded(image.stem)].append(image)
        self.files = first_split(files, self._rank, purpose, lambda file: file.parent)
        if len(self.files) < len(files):
            self.notes.append(split_note(self.files[0].parent))
        self._listed = self._apply_split_list(purpose)

    def _rank(self, file: Path) -> int:
        return folder_rank(file, self.root)

    def _apply_split_list(self, purpose: Purpose) -> set[str]:
        """Keep the files of the first split list that names any, and return that list's stems."""
        path = self._path
        lists = [path] if _is_list(path) else self._lists() if path.is_dir() else []
        for file in in_order(lists, lambda file: split_rank(file.stem), purpose):
            stems = {self._stem(line) for line in read_text(file).splitlines() if line.strip()}
            if chosen := [label for label in self.files if folded(label.stem) in stems]:
                if purpose == "learn" and file != path and split_rank(file.stem) == TEST:
                    raise only_a_test_split(file)
                if file != path and (lists[1:] or len(chosen) < len(self.files)):
                    self.notes.append(f"Took the images of {file}; name another list for others.")
                self.files = chosen
                if gone := stems - self._by_stem.keys() - {folded(label.stem) for label in chosen}:
                    self.notes.append(f"{file} lists {listing(sorted(gone), 3)}: no such image.")
                return stems
        if lists == [path]:
            raise SimrealError(f"{path} names no image that has a label file below {self.root}.")
        if lists:
            self.notes.append(
                f"No list in {lists[0].parent} names a labelled image, so all are taken."
            )
        return set()

    def _lists(self) -> list[Path]:
        """Find the split lists: in `ImageSets/` but not per class, or else named like splits."""
        above = self.files[0].parents[:3]
        home = next((up.parent for up in above if up.name.lower() == "annotations"), self.root)
        for name in ("imagesets/main", "imagesets", "imagesets/segmentation"):
            files = children(folder) if (folder := follow(home, name)) else []
            if found := [file for file in files if _is_list(file) and "_" not in file.stem]:
                return found
        return [
            file
            for file in children(home)
            if split_rank(file.stem) != OTHER and folded(file.stem) not in self._by_stem
            if _is_list(file)
        ]

    def _stem(self, line: str) -> str:
        """Return the image's stem from a list's line: a stem, name or path, then maybe more."""
        for text in (line.strip(), line.split()[0]):
            name = PurePosixPath(folded(text).replace("\\", "/"))
            stem = name.stem if name.suffix in IMAGE_SUFFIXES else name.name
            if stem in self._by_stem:
                break
        return stem

    def own_images(self, file: Path, written: str, folder: str = "") -> list[Path]:
        """Find the images named like the label file that fit it best.

        The name `written` in it and the `folder` that it states may be stale, so its own place
        counts first.
        """
        rank = self._rank(file)
        stems = folded(file.stem), folded(Path(file.stem).stem) if is_image(Path(file.stem)) else ""
        images = (image for stem in stems for image in self._by_stem.get(stem, ()))
        fitting = [image for image in images if not are_other_splits(rank, self._rank(image))]
        if len(fitting) < 2:
            return fitting
        stated = Path(os.path.abspath(file.parent / written.replace("\\", "/")))
        if stated in fitting:
            return [stated]
        own = file.parts[:-1]
        told = PurePosixPath(folder or written.replace("\\", "/").rpartition("/")[0]).parts
        nearness = (
            lambda image: shared_tail(image.parts[::-1], own[::-1]),  # from the root
            lambda image: len(set(own).intersection(image.parts)),
            lambda image: shared_tail(image.parts[:-1], told),
            lambda image: shared_tail(image.parts[:-1], own),
        )
        nearest = best(fitting, *nearness)
        named = [image for image in fitting if folded(image.name) == folded(stated.name)]
        if named and set(named).isdisjoint(nearest):  # as with masks among the label files
            nearest = best(fitting, lambda i: i in named or self._namesakes.is_photo(i), *nearness)
        return self._namesakes.likeliest(nearest, stated.name)

    def image(self, file: Path, written: str, folder: str = "") -> Path:
        """Find the image named like the label file, or else the one that it names."""
        if found := self.own_images(file, written, folder):
            require_one_folder(file, found)
            return found[0]
        self._finder.folders = [file.parent]
        return self._finder.find(written or file.stem, file, self._rank(file))

    def with_unlabelled_images(self, drawings: Iterable[Drawing]) -> list[Drawing]:
        """Add the photos that have no label file, as tools write none for one without parts."""
        drawings = list(drawings)
        if not (self._path.is_dir() or self._listed):
            return drawings
        taken = {drawing.source for drawing in drawings}
        folders = {source.parent for source in taken}
        others = {before_upload(file.stem) for file in set(self._all) - set(self.files)}
        near = [i for images in self._by_stem.values() for i in images if i.parent in folders]
        unlabelled = [
            Drawing(image, image_size(image), True, [])
            for image in (photos_among(near, self.root) if set(near) - taken else ())
            if image not in taken
            if (
                folded(image.stem) in self._listed
                if self._listed
                else before_upload(image.stem) not in others
            )
        ]
        if unlabelled:
            self.notes.append(
                f"{len(unlabelled)} images have no label file and count as showing no parts."
            )
        return drawings + unlabelled
