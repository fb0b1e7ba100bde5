"""What the rounds of an adaptation record, and what they ask of a method."""

from collections.abc import Sequence
from typing import Any, Protocol

from pydantic import BaseModel

from simreal_gen.core.arrays import Array
from simreal_gen.datasets.reader import Sample
from simreal_gen.evaluation.detections import Detections
from simreal_gen.pipelines.adaptation.ranges import typed
from simreal_gen.training.scales import Pyramid


class Detect(Protocol):
    """The model as it is now."""

    @property
    def pyramid(self) -> Pyramid: ...

    def __call__(self, rgb: Array) -> Detections:
        """As `predict` finds them."""

    def glance(self, rgb: Array, scale: float) -> Detections:
        """The best few in a small image, at one scale."""


class Round(BaseModel):
    changes: dict[str, Any] = {}  # dotted keys of `run` over the starting config, as JSON
    moves: list[str] = []  # how they differ from before, in words
    measured: dict[str, Any] = {}  # the method's own, as JSON
    kept: bool = True


class History(BaseModel):
    """All that a method may remember, so that it decides alike after a restart."""

    start: dict[str, Any] = {}  # measured on the model in `train.init`
    rounds: list[Round] = []

    @property
    def last_kept(self) -> Round | None:
        return next((one for one in reversed(self.rounds) if one.kept), None)


class Method:
    """A round is planned, generated, probed, trained on and judged. The last is the current one."""

    rejects = False  # whether `judge` may clear `kept`
    probed_images = 0  # how many of a round's first images are for `probe`

    def begin(self, history: History, detect: Detect) -> None:
        """Look at the model in `train.init`, before any step."""

    def plan(self, history: History) -> Round:
        """The next round."""
        raise NotImplementedError

    def scene_changes(self, one: Round, scene: int, place: int) -> dict[str, Any]:
        """For workers: the keys of the scene whose first image has this place in its round."""
        return typed(one.changes)

    def probe(self, history: History, detect: Detect, samples: Sequence[Sample]) -> None:
        """Look at those of `probed_images` that the model will learn, before it does."""

    def judge(self, history: History, detect: Detect, samples: Sequence[Sample]) -> str:
        """Look at the model after the round. Returns what to tell the user, if anything."""
        return ""
