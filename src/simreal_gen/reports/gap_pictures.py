"""The pictures of the gap report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.real.items import ImageItem, ImageSet, Labels
from simreal_gen.evaluation.crops import cut_square, resize, square_around
from simreal_gen.evaluation.distribution import Cutout, Neighbours
from simreal_gen.evaluation.failures import Case
from simreal_gen.evaluation.interface.projection import silhouettes
from simreal_gen.evaluation.interface.suite import Interface
from simreal_gen.reports.overlays import class_color, draw_boxes, draw_masks
from simreal_gen.reports.page import image_uri

_WIDE_PX, _CASE_PX = 560, 200
_EXAMPLES = 4
LABEL_COLOR, FOUND_COLOR = (60, 230, 120), (255, 70, 190)


@dataclass(frozen=True, eq=False)
class GapPictures:
    interface: Interface
    synthetic: ImageSet
    cases: dict[str, list[Case]]
    neighbours: dict[str, list[Neighbours]]

    def render(self) -> dict[str, Any]:
        """Each picture as a `data:` URI with its caption's parts."""
        interface = self.interface
        return {
            "real": _examples(interface.real, interface.real_parts),
            "synthetic": _examples(self.synthetic, interface.synthetic_parts),
            "projections": [
                self._projection(item)
                for item in interface.real.spread(_EXAMPLES)
                if interface.shapes
            ],
            "cases": {
                kind: [self._case(case) for case in some] for kind, some in self.cases.items()
            },
            "neighbours": {
                kind: [_row(pair) for pair in pairs] for kind, pairs in self.neighbours.items()
            },
        }

    def _projection(self, item: ImageItem) -> dict[str, str]:
        rgb = item.load()
        for obj_id, mask in silhouettes(item, self.interface.shapes):
            rgb = draw_masks(rgb, [mask], [class_color(obj_id)])
        return _wide(rgb, item, item.labels, plain=True)

    def _case(self, case: Case) -> dict[str, Any]:
        item = self.interface.real[case.image]
        pairs = (case.part_box, LABEL_COLOR), (case.found_box, FOUND_COLOR)
        boxes = np.array([box for box, _ in pairs if box is not None])
        low, high = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
        left, top, side = square = square_around(np.array([*low, *np.maximum(high - low, 32)]), 0.7)
        shown = (boxes - (left, top, 0, 0)) * _CASE_PX / side
        colors = [color for box, color in pairs if box is not None]
        crop = draw_boxes(cut_square(item.load(), square, _CASE_PX), shown, colors=colors)
        return {"uri": image_uri(crop), "name": item.name, "case": case}


def _examples(images: ImageSet, parts: list[Labels] | None) -> list[dict[str, str]]:
    picks = np.unique(np.linspace(0, len(images) - 1, _EXAMPLES).round().astype(int))
    return [_wide(images[i].load(), images[i], parts[i] if parts else None) for i in picks]


def _wide(rgb: Array, item: ImageItem, truth: Labels | None, plain: bool = False) -> dict[str, str]:
    scale = _WIDE_PX / max(item.width, item.height)
    small = resize(rgb, max(round(item.width * scale), 1), max(round(item.height * scale), 1))
    if truth is not None:
        truth = truth.select(~truth.ignore)
        colors = [(255, 255, 255) if plain else class_color(i) for i in truth.obj_ids.tolist()]
        small = draw_boxes(small, truth.boxes * scale, colors=colors, thickness=1 if plain else 2)
    return {"uri": image_uri(small, 80), "name": item.name}


def _row(pair: Neighbours) -> dict[str, Any]:
    def picture(crop: Cutout) -> dict[str, Any]:
        return {"uri": image_uri(crop.pixels), "name": crop.image, "obj_id": crop.obj_id}

    nearest = zip(pair.synthetic, pair.similarities, strict=True)
    return {
        "real": picture(pair.real),
        "synthetic": [picture(one) | {"similarity": s} for one, s in nearest],
    }
