"""EXIF rotation, which some labelling tools follow and others do not."""

from simreal_gen.core.storage.images import exif_orientation, opened
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.datasets.real.photos import Photo

_CHECKED = 200  # photos


def orientation(photo: Photo) -> int:
    """Return a file's `exif_orientation`."""
    with opened(photo.path) as image:
        return exif_orientation(image)


def rotation_notes(images: ImageSet) -> list[str]:
    """Return a note on the photos that are loaded turned, as their labels may not be."""
    loads = [item.load for item in images.spread(_CHECKED)]
    turned = sum(isinstance(one, Photo) and one.upright and orientation(one) > 1 for one in loads)
    sample = " sampled" * (len(loads) < len(images))
    note = (
        f"{turned} of {len(loads)}{sample} photos are turned by their EXIF orientation. If the "
        "labelling tool showed them unturned, remove that tag."
    )
    return [note] if turned else []
