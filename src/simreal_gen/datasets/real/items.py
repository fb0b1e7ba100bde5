"""The types that every layout is read into: images that load on demand, and their labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from simreal_gen.core.arrays import Array, evenly_spaced
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location
from simreal_gen.scene.camera import Intrinsics

Rle = dict[str, Any]  # COCO run lengths: {"size": [H, W], "counts": list or string}
Size = tuple[int, int]  # width, height
Layout = Literal[
    "bop", "coco", "yolo", "voc", "cvat", "label-studio", "labelme", "shards", "images", "video"
]

MIN_VISIBLE = 0.1  # BOP: finding or missing a part that shows less does not count


@dataclass(frozen=True, eq=False)
class ImageLabels:
    """The parts in one image. Boxes are x, y, width, height from the image's top-left corner."""

    boxes: Array  # float64 (N, 4), clipped to the image; amodal where the layout has both kinds
    obj_ids: Array  # int64 (N,)
    areas: Array  # float64 (N,): visible pixels where known, else the box's; sorts parts by size
    ignore: Array  # bool (N,): under `MIN_VISIBLE`, or marked as a crowd or to be ignored
    crowd: Array  # bool (N,): COCO's regions that may absorb any number of detections
    stored_boxes: Array | None = None  # float64 (N, 4), before clipping: shows a wrong format
    visible_boxes: Array | None = None  # float64 (N, 4)
    visib_fract: Array | None = None  # float64 (N,)
    camera_from_model: Array | None = None  # float64 (N, 4, 4), mm

    def __len__(self) -> int:
        return len(self.obj_ids)

    def select(self, which: Array) -> "ImageLabels":
        """Return the instances picked by a boolean mask or by indices."""
        return replace(self, **{k: v[which] for k, v in vars(self).items() if v is not None})


def make_labels(boxes: Any, obj_ids: Any, **known: Any) -> ImageLabels:
    """Build labels from lists. Fields not in `known` follow from the boxes and visibility."""
    boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
    given = {name: np.asarray(value) for name, value in known.items() if value is not None}
    nothing = np.zeros(len(boxes), bool)
    crowd = given.pop("crowd", nothing).astype(bool)
    ignore = given.pop("ignore", nothing).astype(bool) | crowd
    if "visib_fract" in given:
        ignore |= given["visib_fract"] < MIN_VISIBLE
    areas = given.pop("areas", boxes[:, 2] * boxes[:, 3]).astype(np.float64)
    return ImageLabels(boxes, np.asarray(obj_ids, np.int64), areas, ignore, crowd, **given)


def clip_boxes(boxes: Any, width: int, height: int) -> Array:
    """Clip x, y, width, height boxes to the image. One outside it keeps no area."""
    boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
    low = np.clip(boxes[:, :2], 0, (width, height))
    cut = (low - boxes[:, :2]) + np.maximum(boxes[:, :2] + boxes[:, 2:] - (width, height), 0)
    inside = (boxes[:, :2] < (width, height)) & (boxes[:, 2:] > cut)
    return np.hstack([low, np.where(inside, boxes[:, 2:] - cut, 0)])


@dataclass(frozen=True, eq=False)
class ImageItem:
    """One image. `scene_id` and `image_id` name it in `detections.json`."""

    scene_id: int
    image_id: int
    name: str  # for people: a path inside the set, or a shard's key
    width: int
    height: int
    load: Callable[[], Array]  # uint8 (H, W, 3) RGB; grey images repeat their channel
    labels: ImageLabels | None = None
    load_masks: Callable[[], list[Rle]] | None = None  # visible masks, in the labels' order
    intrinsics: Intrinsics | None = None
    load_depth: Callable[[], Array] | None = None  # float32 (H, W): z in metres; 0 for no reading
    text_id: str | None = None  # its id in a COCO file whose ids are no numbers
    targets: dict[int, int] | None = None  # how many poses of each class BOP's list asks for

    @property
    def key(self) -> tuple[int, int]:
        return self.scene_id, self.image_id

    def depth_arguments(self) -> tuple[Any, ...]:
        """Load what a model takes after the image, to give poses. Empty without depth or camera."""
        if not (self.load_depth and (camera := self.intrinsics)):
            return ()
        return self.depth_mm(), camera.matrix, camera.distortion, camera.model

    def depth_mm(self) -> Array:
        """Load the depth that is registered to the image."""
        assert self.load_depth is not None
        depth_m = self.load_depth()
        if depth_m.shape != (self.height, self.width):
            raise SimrealError(
                f"The depth of {self.name} is not {self.width} x {self.height} pixels, as the "
                "image is. Register it to the image."
            )
        return depth_m * np.float32(1000)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images in a fixed order. Either all carry labels or none does."""

    path: Location
    layout: Layout
    items: Sequence[ImageItem]
    classes: dict[int, str] = field(default_factory=dict)
    models: Location | None = None  # the set's own `obj_NNNNNN.ply`, in mm
    notes: Sequence[str] = ()  # what the reader chose or left out
    depth_files: Sequence[Path] = ()  # in mm, found beside the photos but not paired with them

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[ImageItem]:
        return iter(self.items)

    def __getitem__(self, index: int) -> ImageItem:
        return self.items[index]

    @property
    def is_labelled(self) -> bool:
        return all(item.labels is not None for item in self.items)

    @property
    def labels(self) -> list[ImageLabels]:
        """The labels of each image. Empty if the set has none."""
        return [item.labels for item in self.items if item.labels is not None]

    @property
    def has_masks(self) -> bool:
        return all(item.load_masks is not None for item in self.items)

    @property
    def has_depth(self) -> bool:
        return all(item.load_depth is not None for item in self.items)

    @property
    def has_amodal_boxes(self) -> bool:
        """Whether the layout defines its boxes as amodal. Most do not say how they were drawn."""
        return self.layout in ("bop", "shards")

    @property
    def ids_are_indices(self) -> bool:
        """Whether class ids are only indices into a list of names, from 0."""
        return self.layout in ("yolo", "voc", "cvat", "label-studio", "labelme")

    def spread(self, count: int) -> "ImageSet":
        """Return a set of at most `count` evenly spaced images."""
        if len(self) <= count:
            return self
        picks = evenly_spaced(len(self), count)
        return replace(self, items=[self.items[index] for index in picks])
