"""What the rounds of an adaptation record, and what they ask of a method."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.section import Factor
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.engine.config import RunConfig
from simreal_gen.evaluation.detections import Detections
from simreal_gen.pipelines.adapt.ranges import typed
from simreal_gen.training.data.scales import Pyramid


class Detect(Protocol):
    """The model as it is now."""

    @property
    def pyramid(self) -> Pyramid: ...

    def __call__(self, rgb: Array) -> Detections:
        """As `predict` finds them."""

    def detect_at_scale(self, rgb: Array, scale: float) -> Detections:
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


# MERGED `method=curriculum`: all ranges follow a schedule.
_STRONGEST = 10


class Curriculum(Method):
    """Scales `strength`, and that of each factor that has its own."""

    def __init__(self, config: RunConfig, schedule: Sequence[float], rounds: int) -> None:
        times = np.linspace(0, 1, rounds), np.linspace(0, 1, len(schedule))
        self._shares = np.interp(*times, schedule).tolist()
        self._strengths = {"strength": config.strength} | {
            f"{name}.strength": factor.strength
            for name, factor in config
            if isinstance(factor, Factor) and factor.strength is not None
        }
        strongest = max(self._strengths.values())
        if not 0 < strongest * max(schedule) <= _STRONGEST:
            raise SimrealError(
                f"curriculum.schedule scales a strength of {strongest:g} by up to "
                f"{max(schedule):g}. The product must be above 0, and at most {_STRONGEST}."
            )

    def plan(self, history: History) -> Round:
        share = self._shares[len(history.rounds)]
        changes = {key: round(value * share, 4) for key, value in self._strengths.items()}
        return Round(changes=changes, moves=[f"strength {changes['strength']:.2f}"])
