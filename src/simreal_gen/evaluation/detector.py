"""All that evaluation knows of a detector: its classes, and a call from image to detections."""

from collections.abc import Mapping
from typing import Any, Protocol

from tqdm import tqdm

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.items import ImageSet
from simreal_gen.evaluation.detections import Detections


class Detector(Protocol):
    @property
    def classes(self) -> Mapping[int, str]: ...

    @property
    def info(self) -> Mapping[str, Any]:
        """As in `model.json`."""

    def __call__(self, rgb: Array) -> Detections: ...


def detect_all(detector: Detector, images: ImageSet, label: str) -> list[Detections]:
    """Shows progress under `label` on a terminal."""
    return [detector(item.load()) for item in tqdm(images.items, label, leave=False, disable=None)]
