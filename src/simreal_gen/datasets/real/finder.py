"""Finds the image file that a label file means, and the size at which it was labelled."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import IMAGE_SUFFIXES, image_size, is_image
from simreal_gen.core.storage.walk import folded, walk_files
from simreal_gen.datasets.real.fields import whole
from simreal_gen.datasets.real.items import Size
from simreal_gen.datasets.real.namesakes import Namesakes, best
from simreal_gen.datasets.real.splits import OTHER, are_other_splits, folder_rank, split_rank

_Index = tuple[Callable[[str], str], dict[str, list[Path]]]  # a spelling, and the files by it
# Eight digits alone are more likely a date, and files of other days must not be taken for it.
_UPLOAD_MARK = re.compile(r"^((?!20[0-9]{2}[01][0-9][0-3][0-9])[0-9a-f]{8}(-|__))+")


def is_upload(name: str) -> bool:
    """Return whether a file name starts with the hash that Label Studio gives uploads."""
    return bool(_UPLOAD_MARK.match(name))


def before_upload(name: str) -> str:
    """Normalise a file name so that it equals that of Label Studio's copy.

    `8f3a01bc-Bin_2.jpg` and `Bin (2).jpg` give the same result.
    """
    name = _UPLOAD_MARK.sub("", folded(unquote(name)))
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _as_path(written: str) -> str:
    """Return the file path in a path or URL, including Label Studio's `?d=` form."""
    if "?d=" in written:
        written = unquote(written.partition("?d=")[2])
    elif "://" in written:
        written = unquote(written.partition("://")[2].partition("?")[0])
    return written.replace("\\", "/")


class ImageFinder:
    """Finds the images that a label file names.

    Labelling tools write paths of the machine they ran on, so it falls back on a path's tail.
    """

    def __init__(self, root: Path, folders: Sequence[Path], named: Path | None = None) -> None:
        """Search `folders` first, then below `root`, or below `named` if that has no images."""
        self.root, self.folders, self._named = Path(os.path.abspath(root)), folders, named

    @cached_property
    def _images(self) -> list[Path]:
        images = list(filter(is_image, walk_files(self.root)))
        if not images and self._named and self._named.is_dir():
            self.root = Path(os.path.commonpath([self.root, os.path.abspath(self._named)]))
            images = list(filter(is_image, walk_files(self.root)))
        return images

    @cached_property
    def _namesakes(self) -> Namesakes:
        return Namesakes(self._images, self.root)

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folded(image.parent.name) for image in self._images}

    @cached_property
    def _indexes(self) -> list[_Index]:
        indexes: list[_Index] = [(folded, defaultdict(list)), (before_upload, defaultdict(list))]
        for spelling, index in indexes:
            for path in self._images:
                index[spelling(path.name)].append(path)
        return indexes

    def find(self, written: str, label_file: Path, split: int = OTHER) -> Path:
        """Return the one image that `written` means, or raise.

        Images in another split than `split`, or in a sibling of the written folder, do not match.
        """
        relative = _as_path(written)
        for folder in self.folders:
            if is_image(folder / relative) and os.path.isfile(folder / relative):
                return Path(os.path.abspath(folder / relative))
        # CVAT names a video's frames without their suffix.
        suffixes = ("",) if is_image(Path(relative)) else ("", *IMAGE_SUFFIXES)
        *above, name = folded(relative).split("/")
        found = (
            [match for suffix in suffixes for match in index.get(spelling(name + suffix), ())]
            for spelling, index in self._indexes
        )
        matches = next(filter(None, found), [])
        if is_upload(name):  # another upload of that name is another image
            matches = [m for m in matches if name in folded(m.name) or not is_upload(m.name)]
        ranks = {match: folder_rank(match, self.root) for match in matches}
        matches = [match for match in matches if not are_other_splits(split, ranks[match])]
        if above and above[-1] in self._folder_names:
            matches = [match for match in matches if above[-1] in map(folded, match.parent.parts)]
        for depth in range(1, len(above) + 1):
            ending = "/" + "/".join(above[-depth:])
            nearer = [m for m in matches if folded(m.parent.as_posix()).endswith(ending)]
            matches = nearer or matches
        if len(matches) > 1 and len(suffixes) > 1:
            places = [Path(os.path.abspath(folder / relative)).parent for folder in self.folders]
            inside = ([m for m in matches if m.parent == place] for place in places)
            matches = next(filter(None, inside), matches)
        own = split_rank(f"{label_file.parent.name}/{label_file.name}")
        if len(matches) > 1 and own != OTHER:
            matches = [match for match in matches if ranks[match] == own] or matches
        if len(matches := best(matches, self._namesakes.is_photo)) == 1:
            return matches[0]
        if matches:
            problem = f"both {matches[0]} and {matches[1]} match it. Write its folder too"
        elif is_image(Path(relative)) or not Path(relative).suffix:
            problem = f"it is not below {self.root}. Put the images there, or export with images"
        else:
            problem = f"no image below {self.root} has that name. Check it, or convert it to PNG"
        raise SimrealError(f"{label_file} lists the image {written!r:.300}, but {problem}.")


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the names that two paths share, from the innermost outwards."""
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((depth for depth, (a, b) in enumerate(pairs) if folded(a) != folded(b)), len(pairs))


def labelled_size(source: Path, width: Any, height: Any) -> tuple[Size, bool]:
    """Return the size that the labels refer to, and whether they follow the EXIF rotation.

    `width` and `height` are as a label file states them: maybe missing or 0.
    """
    size = image_size(source)
    stated = whole(width or 0) or size[0], whole(height or 0) or size[1]
    if stated != size and stated != image_size(source, upright=False):
        raise SimrealError(
            f"{source} is {size[0]} x {size[1]} pixels, but was labelled at {stated[0]} x "
            f"{stated[1]}. Use the images that were labelled, or export the labels again."
        )
    return stated, stated == size


def short_names(sources: Sequence[Path]) -> list[str]:
    """Return the files' paths relative to the folder that they share."""
    top = os.path.commonpath([source.parent for source in sources])
    return [source.relative_to(top).as_posix() for source in sources]


def refuse_duplicates(entries: Iterable[tuple[Path, object]]) -> None:
    """Raise if an image is labelled twice, as each entry would miss the other's parts.

    Each entry is an image and what labels it.
    """
    seen: dict[Path, object] = {}
    for source, origin in entries:
        if source in seen:
            raise SimrealError(
                f"{source} is labelled twice: by {seen[source]} and by {origin}. Remove one, or "
                "add the image that it means."
            )
        seen[source] = origin
