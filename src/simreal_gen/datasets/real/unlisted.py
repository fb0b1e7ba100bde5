"""Adds the photos in a folder that its COCO file does not list, where labels go unused."""

import os
from dataclasses import replace
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.images import UNREAD_SUFFIXES, is_image
from simreal_gen.core.storage.walk import folded, walk
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.real.photos import photo_item, photos_among
from simreal_gen.datasets.real.splits import OTHER, Purpose, split_rank


def with_unlisted_photos(
    images: ImageSet, file: Path, sources: list[Path], purpose: Purpose
) -> ImageSet:
    """Add the photos that lie beside the listed `sources`, with new ids. A note names the rest.

    Those elsewhere may repeat the listed names, and a split's file omits the others on purpose.
    None are added to learn from, as the file may list just the frames that are fit for that.
    """
    found = walk(Path(os.path.abspath(str(images.path))))
    listed = {folded(str(source)) for source in sources}  # as a file system may ignore case
    files = [f for f in found.files if f.suffix.lower() not in UNREAD_SUFFIXES and is_image(f)]
    if listed.issuperset(folded(str(f)) for f in files):
        return images
    try:
        others = [f for f in photos_among(files, found.root) if folded(str(f)) not in listed]
    except SimrealError as error:
        note = f"Took only the photos that {file.name} lists. {error}"
        return replace(images, notes=[*images.notes, note])
    adds = purpose == "score" and split_rank(file.name) == OTHER
    folders = {source.parent for source in sources if adds}
    top, first = Path(os.path.commonpath(folders or [file])), images[-1].image_id + 1
    beside = (photo for photo in others if photo.parent in folders)
    items = [photo_item(photo, top, image_id) for image_id, photo in enumerate(beside, first)]
    notes = list(images.notes)
    if items:
        notes.append(f"Also took {len(items)} photos that {file.name} does not list.")
    if left := [photo for photo in others if photo.parent not in folders]:
        notes.append(
            f"Left out {len(left)} photos that {file.name} does not list: {found.names(left)}. "
            "To use them, name a folder without that file."
        )
    return replace(images, items=[*images, *items], notes=notes)
