"""The `clutter` factor: unlabelled things, and what shape and size each one has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from simreal_gen.assets.collision import Solid
from simreal_gen.assets.part import Part
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Choice, Constant, Distribution, LogUniform, Uniform
from simreal_gen.core.draw import Draw
from simreal_gen.core.section import Factor, ranged
from simreal_gen.randomizers.arrangement import Placed

Form = Literal["plain", "stretched", "flat", "long"]
_FORMS: tuple[Form, ...] = ("plain",) * 3 + ("stretched",) * 4 + ("flat",) * 2 + ("long",)


def _count(default: Distribution, description: str, high: int) -> Distribution:
    return ranged(default, description, low=0, high=high, integer=True)


class Clutter(Factor):
    """Unlabelled objects between, around and on the parts."""

    enabled: bool = Field(True, description="If false, scenes have only parts, bin and ground.")
    count: Distribution = _count(
        Uniform(15, 65),
        "The number of things between and around the parts; half as many around a bin.",
        500,
    )
    background: Distribution = _count(
        Uniform(15, 40), "The number of larger things further out, which low views see.", 500
    )
    sheets: Distribution = _count(
        Uniform(0, 10), "The number of sheets, mats and boards that lie under everything else.", 50
    )
    occluders: Distribution = _count(
        Choice([0, 1, 2, 3], weights=[4, 3, 2, 1]),
        "The number of things laid across the parts on a table.",
        50,
    )
    covers: Distribution = ranged(
        Constant(0),
        "The number of things of any shape put on top of parts on a table.",
        low=0,
        high=50,
        integer=True,
        record_default=False,
    )
    neighbours: Distribution = ranged(
        Constant(0),
        "The number of things that stand right beside parts on a table, for each part.",
        low=0,
        high=10,
        record_default=False,
    )
    foreign: Distribution = _count(
        Choice([0, 1, 2, 4], weights=[13, 4, 2, 1]),
        "The number of things dropped into a bin with the parts.",
        50,
    )
    size: Distribution = ranged(
        LogUniform(0.35, 2.5, nominal=1),
        "A built-in shape's size, as a multiple of the parts' diameter.",
        low=0.02,
        high=20,
    )
    distractor_share: Distribution = ranged(
        Uniform(0.3, 0.8),
        "The share of things that come from `distractors`, if given, at about their true size.",
        low=0,
        high=1,
    )


@dataclass(frozen=True, eq=False)
class Thing:
    """A piece of clutter that has no place yet."""

    part: Part
    scale: Array  # (3,)
    solid: Solid  # with the scale in it
    down: Array  # (3,): the side that it rests on

    def placed(self, rotation: Array, position_m: Array) -> Placed:
        pose, (x, y, z) = self.solid.world_from_model(rotation, position_m), self.scale.tolist()
        return Placed("clutter", self.part.name, self.part.mesh, pose, scale=(x, y, z))


@dataclass(frozen=True)
class Stock:
    """Draws things from the user's distractors and the built-in shapes."""

    config: Clutter
    distractors: Sequence[Part]
    shapes: Sequence[Part]
    hull_of: Callable[[Part], Solid]
    distractor_share: float

    def draw(self, item: Draw, size_m: float, largest_m: float, form: Form | None = None) -> Thing:
        """A thing to lie beside parts of a size. A distractor over `largest_m` gives way."""
        if form is None and self.distractors and item.quantile("own") < self.distractor_share:
            part = self.distractors[int(item.quantile("distractor") * len(self.distractors))]
            if part.diameter_m <= largest_m:
                return self._distractor(part, item)
        part = self.shapes[int(item.quantile("shape") * len(self.shapes))]
        hull = self.hull_of(part)
        side = int(item.quantile("side") * len(hull.downs))
        form = form or _FORMS[int(item.quantile("form") * len(_FORMS))]
        stretch = _stretch(form, hull.downs[side], item)
        extent = np.ptp(part.mesh.bounds, axis=0)
        diameter_m = min(item.value(self.config, "size") * size_m, largest_m)
        scale = stretch * (diameter_m * np.linalg.norm(extent) / np.linalg.norm(extent * stretch))
        return _thing(part, hull, scale / part.diameter_m, side, item)

    def _distractor(self, part: Part, item: Draw) -> Thing:
        hull = self.hull_of(part)
        side = int(item.quantile("side") * len(hull.downs))
        # Household things mostly stand as they were modelled, if they can.
        if item.quantile("upright") < 0.5 and hull.downs[:, 2].min() < -0.95:
            side = int(hull.downs[:, 2].argmin())
        return _thing(part, hull, np.full(3, 0.75 + 0.4 * item.quantile("scale")), side, item)


def _stretch(form: Form, down: Array, item: Draw) -> Array:
    stretch = 2 ** np.array([2 * item.quantile(axis) - 1 for axis in "xyz"])
    vertical, thinning = np.abs(down).argmax(), 0.05 + 0.15 * item.quantile("thinning")
    if form in ("flat", "long"):
        stretch[vertical] = thinning
    if form == "long":
        stretch[vertical - 1] = thinning * (1 + 2 * item.quantile("width"))
    return np.ones(3) if form == "plain" else stretch


def _thing(part: Part, hull: Solid, scale: Array, side: int, item: Draw) -> Thing:
    item.note("name", part.name)
    item.note("scale", scale.round(5))
    solid = hull.stretched(scale)
    return Thing(part, scale, solid, solid.downs[side])
