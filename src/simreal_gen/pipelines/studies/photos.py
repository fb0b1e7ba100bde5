"""A study's real photos: read, matched to the parts and kept apart, before any long work."""

import hashlib
from dataclasses import dataclass

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.fingerprints import fingerprint
from simreal_gen.datasets.image_set import ImageSet, open_image_set
from simreal_gen.datasets.manifest import TunedPhoto
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.evaluation.detector import refuse_tuned_photos
from simreal_gen.evaluation.protocol import require_shared_classes
from simreal_gen.pipelines.studies.config import StudyConfig
from simreal_gen.pipelines.yaml_files import read_frame_list


@dataclass(frozen=True, eq=False)
class Photos:
    """A labelled set, with what recognises it again."""

    images: ImageSet
    fingerprints: tuple[TunedPhoto, ...]  # one for each image, as `tuned_on` lists them
    sha256: str  # of pixels and labels, so the folder may move


def read_photos(config: StudyConfig, classes: dict[int, str]) -> tuple[Photos | None, ...]:
    """Those of `real` and of `real_train`, each None if its key is unset.

    Refuses a set that labels none of `classes`, and photos in `real` that are also in
    `real_train`, in `tuned_on`, or among those that the model in `train.init` was tuned on.
    """
    from simreal_gen.training.plan import inherited_photos

    real = learnt = None
    if config.real_train:
        images = open_image_set(config.real_train, labels=True, purpose="learn")
        learnt = _checked(config, images, classes)
    if config.real:
        images = open_image_set(config.real, labels=True).spread(config.real_images)
        real = _checked(config, images, classes)
        known = [*read_frame_list(config.tuned_on), *inherited_photos(config.train)]
        known += learnt.fingerprints if learnt else ()
        refuse_tuned_photos([photo.fingerprint for photo in known], images)
    return real, learnt


def is_held_out(place: str) -> bool:
    """Whether this is a root whose photos to score are not those that may be learnt."""
    try:
        learnable = open_image_set(place, labels=True, purpose="learn")
    except SimrealError:  # It has only a test split.
        return True
    return not np.array_equal(learnable[0].load(), open_image_set(place, labels=True)[0].load())


def _checked(config: StudyConfig, images: ImageSet, classes: dict[int, str]) -> Photos:
    match = match_classes(classes, images.classes, images.ids_are_places, config.class_map)
    require_shared_classes(match, images)
    digest, photos = hashlib.sha256(repr(sorted(match.ids.items())).encode()), []
    for item, truth in zip(images, images.labels, strict=True):
        rgb = item.load()
        photos.append(TunedPhoto(fingerprint=fingerprint(rgb)))
        for array in (rgb, truth.boxes, truth.obj_ids, truth.ignore):
            digest.update(array.tobytes())
    return Photos(images, tuple(photos), digest.hexdigest())
