"""The interface of an adaptation method, its history of rounds, and `method=curriculum`."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.section import Factor
from simreal_gen.core.errors import SimrealError
from simreal_gen.datasets.shards.reader import Sample
from simreal_gen.engine.config import RunConfig
from simreal_gen.evaluation.detections import Detections
from simreal_gen.pipelines.adapt.ranges import parse_changes
from simreal_gen.training.data.scales import Pyramid

_MAX_STRENGTH = 10


class Detect(Protocol):
    """The detector with its current weights."""

    @property
    def pyramid(self) -> Pyramid: ...

    def __call__(self, rgb: Array) -> Detections:
        """Return the detections that `predict` would."""

    def detect_at_scale(self, rgb: Array, scale: float) -> Detections:
        """Return the top few detections in a small image, at a single scale."""


class Round(BaseModel):
    changes: dict[str, Any] = {}  # dotted keys of `run` over the starting config, as JSON
    moves: list[str] = []  # how they differ from before, in words
    measured: dict[str, Any] = {}  # the method's own, as JSON
    kept: bool = True


class History(BaseModel):
    """All the state of a method. It is checkpointed, so a resumed run decides the same."""

    start: dict[str, Any] = {}  # measured on the model in `train.init`
    rounds: list[Round] = []

    @property
    def last_kept(self) -> Round | None:
        return next((one for one in reversed(self.rounds) if one.kept), None)


class Method:
    """A policy that decides the ranges of each round.

    A round is planned, generated, probed, trained on and judged. The history's last is the current.
    """

    rejects = False  # whether `judge` may clear `kept`
    probed_images = 0  # how many of a round's first images are for `probe`
    judged_images = 0  # how many of a round's images, evenly spaced, are for `judge`

    def begin(self, history: History, detect: Detect) -> None:
        """Measure the model in `train.init`, before the first step."""

    def plan(self, history: History) -> Round:
        """Return the next round."""
        raise NotImplementedError

    def scene_changes(self, one: Round, scene: int, place: int) -> dict[str, Any]:
        """Return the keys of one scene. `place` is the index of its first image in the round."""
        return parse_changes(one.changes)

    def probe(self, history: History, detect: Detect, samples: Iterable[Sample]) -> None:
        """Measure the model on the round's first images, before it trains on them."""

    def judge(self, history: History, detect: Detect, samples: Iterable[Sample]) -> str:
        """Measure the model after the round, and return a message for the user, if any."""
        return ""


class Curriculum(Method):
    """A method that scales `strength`, and each factor's own strength, on a schedule."""

    def __init__(self, config: RunConfig, schedule: Sequence[float], rounds: int) -> None:
        times = np.linspace(0, 1, rounds), np.linspace(0, 1, len(schedule))
        self._shares = np.interp(*times, schedule).tolist()
        self._strengths = {"strength": config.strength} | {
            f"{name}.strength": factor.strength
            for name, factor in config
            if isinstance(factor, Factor) and factor.strength is not None
        }
        strongest = max(self._strengths.values())
        if not 0 < strongest * max(schedule) <= _MAX_STRENGTH:
            raise SimrealError(
                f"curriculum.schedule scales a strength of {strongest:g} by up to "
                f"{max(schedule):g}. The product must be above 0, and at most {_MAX_STRENGTH}."
            )

    def plan(self, history: History) -> Round:
        share = self._shares[len(history.rounds)]
        changes = {key: round(value * share, 4) for key, value in self._strengths.items()}
        return Round(changes=changes, moves=[f"strength {changes['strength']:.2f}"])
