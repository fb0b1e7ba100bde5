"""Turns labelled photos into training examples, and mixes them with generated ones."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from simreal_gen.core.arrays import Array, nested_spread
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing
from simreal_gen.core.storage.cache import ByteLru
from simreal_gen.datasets.real.fingerprints import fingerprint
from simreal_gen.datasets.real.image_set import ImageSet, open_image_set
from simreal_gen.datasets.real.masks import to_pixels
from simreal_gen.datasets.shards.manifest import TunedPhoto
from simreal_gen.evaluation.classes import match_classes
from simreal_gen.evaluation.protocol import protocol_labels, require_shared_classes
from simreal_gen.training.data.windows import Example
from simreal_gen.training.settings import Training

_MAX_PHOTOS = 10_000  # each leaves 0.2 kB in model.json
_CACHE_BYTES = 256 * 2**20
_CORE = 0.5  # the relative radius of the middle of an ellipse


def chosen_photos(settings: Training) -> ImageSet:
    """Return the set in `real_train`, or `real_count` of its photos."""
    assert settings.real_train
    images = open_image_set(settings.real_train, labels=True, purpose="learn")
    if not (count := settings.real_count):
        return images
    if count > len(images):
        raise SimrealError(
            f"real_count={count}, but real_train={images.path} has {len(images)} photo(s)."
        )
    return replace(images, items=[images[i] for i in nested_spread(len(images), count)])


class RealPhotos:
    """The photos of `real_train` as examples in the model's classes, all checked on opening."""

    def __init__(
        self, settings: Training, classes: dict[int, str], images: ImageSet | None = None
    ) -> None:
        """Open `images`, by default `chosen_photos(settings)`."""
        self._images = images = images or chosen_photos(settings)
        if len(images) > _MAX_PHOTOS:
            raise SimrealError(
                f"real_train={images.path} has {len(images):,} photos, and the most is "
                f"{_MAX_PHOTOS:,}. Take fewer with real_count=N."
            )
        match = match_classes(classes, images.classes, images.ids_are_indices, settings.class_map)
        require_shared_classes(match, images)
        places = {match.ids[own]: i for i, own in enumerate(sorted(classes)) if own in match.ids}
        if len(places) < len(match.ids):
            raise SimrealError(
                "class_map gives several of the model's classes one real class, so a labelled "
                "part has no class to be learnt as. Pair them one to one."
            )
        is_rcnn = settings.arch == "mask_rcnn"
        if settings.masks and not images.has_masks and (is_rcnn or settings.real_share == 1):
            cause = "arch=mask_rcnn" if is_rcnn else "masks=true at real_share=1"
            raise SimrealError(
                f"real_train={settings.real_train} has no masks, which {cause} needs. Use "
                "arch=compact with masks=false, or with real_share under 1."
            )
        self._places, self._truth = places, protocol_labels(images, settings.boxes)
        self._unlabelled = tuple(sorted(set(range(len(classes))) - set(places.values())))
        self._cache: ByteLru[Example] = ByteLru(_CACHE_BYTES)

        digest, photos, sizes = hashlib.sha256(repr(self._unlabelled).encode()), [], []
        for index in range(len(images)):
            one = self[index]
            for array in (one.rgb, one.ids, one.boxes, one.labels, one.visib_fract):
                digest.update(array.tobytes())
            photos.append(TunedPhoto(fingerprint=fingerprint(one.rgb)))
            boxes = one.boxes[one.visib_fract >= settings.min_visible]
            sizes += (boxes[:, 2:] - boxes[:, :2]).max(axis=1).clip(1).tolist()
        if not sizes:
            raise SimrealError(
                f"real_train={images.path} shows no part with min_visible={settings.min_visible}."
            )
        self.sha256, self.photos, self.sizes_px = digest.hexdigest(), tuple(photos), np.array(sizes)

        self.notes = [*images.notes, *match.guess_notes()]
        used = {i for truth in self._truth for i in truth.obj_ids.tolist()}
        if names := [match.real[i] for i in match.only_real if i in used]:
            self.notes.append(f"Only the photos have {listing(names)}: learnt as background.")
        if names := [classes[i] for i in match.only_own]:
            self.notes.append(f"The photos have no class for {listing(names)}.")

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Example:
        return self._cache.get(str(index), lambda: self._example(index))

    def _example(self, index: int) -> Example:
        item, truth = self._images[index], self._truth[index]
        known = np.isin(truth.obj_ids, list(self._places)) & (truth.boxes[:, 2:] > 0).all(axis=1)
        truth, rgb = truth.select(known), item.load()
        height, width = rgb.shape[:2]
        shown = _corners(truth.boxes if truth.visible_boxes is None else truth.visible_boxes)
        if item.load_masks:
            masks = [mask for mask, keep in zip(item.load_masks(), known, strict=True) if keep]
            ids = np.zeros((height, width), np.uint16)
            for place in np.lexsort((-truth.areas, ~truth.ignore)):
                if (mask := to_pixels(masks[place])).shape != ids.shape:
                    raise SimrealError(
                        f"real_train={self._images.path}: a mask of {item.name} has another size "
                        "than the photo. Export the labels again."
                    )
                ids[mask] = place + 1
        else:
            ids = ids_from_boxes(shown, truth.ignore, height, width)
        return Example(
            rgb,
            ids,
            with_cut_sides(_corners(truth.boxes), width, height),
            np.array([self._places[i] for i in truth.obj_ids.tolist()], np.int64),
            np.where(truth.ignore, 0.0, 1.0 if truth.visib_fract is None else truth.visib_fract),
            has_masks=item.load_masks is not None,
            unlabelled=self._unlabelled,
        )


def _corners(boxes: Array) -> Array:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).astype(np.float32)


def with_cut_sides(boxes: Array, width: int, height: int, margin_px: float = 0) -> Array:
    """Move the sides on the border beyond it: there the picture ends, not the part."""
    beyond = np.array([-1, -1, width + 1, height + 1], np.float32)
    return np.where((beyond - boxes) * (-1, -1, 1, 1) <= 1 + margin_px, beyond, boxes)


def ids_from_boxes(boxes: Array, ignore: Array, height: int, width: int) -> Array:
    """Guess a uint16 (H, W) instance map from (N, 4) box corners.

    A part takes the ellipse in its box, since a box's corners seldom show it. Smaller parts lie
    in front, and every part's middle in front of all rims. An ignored one takes its whole box.
    """
    ids = np.zeros((height, width), np.uint16)
    sides = boxes[:, 2:] - boxes[:, :2]
    order = [i for i in np.argsort(-sides.prod(axis=1), kind="stable") if sides[i].min() > 0]
    for ignored, reach in ((True, math.inf), (False, 1.0), (False, _CORE)):
        for index in (i for i in order if ignore[i] == ignored):
            x0, y0 = np.floor(boxes[index, :2]).clip(0).astype(int)
            x1, y1 = np.ceil(boxes[index, 2:]).clip(0, (width, height)).astype(int)
            x = (np.arange(x0, x1) + 0.5 - boxes[index, 0]) / sides[index, 0] * 2 - 1
            y = (np.arange(y0, y1) + 0.5 - boxes[index, 1]) / sides[index, 1] * 2 - 1
            ids[y0:y1, x0:x1][np.hypot(x, y[:, None]) <= reach] = index + 1
    return ids


@dataclass(frozen=True)
class MixedExamples:
    """Mixes photos evenly into a rank's examples, using each once before any comes again."""

    synthetic: Callable[[int], Example]
    real: RealPhotos
    share: float
    seed: int
    rank: int = 0
    ranks: int = 1

    def __call__(self, position: int) -> Example:
        before = math.floor(position * self.share)
        if math.floor((position + 1) * self.share) == before:
            return self.synthetic(position - before)
        epoch, place = divmod(before * self.ranks + self.rank, len(self.real))
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.real))
        return self.real[int(order[place])]
