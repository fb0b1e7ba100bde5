"""`method=curriculum`: all ranges follow a schedule."""

from collections.abc import Sequence

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.section import Factor
from simreal_gen.pipelines.adaptation.method import History, Method, Round
from simreal_gen.pipelines.run_config import RunConfig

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
