"""The `doctor` command: run the conformance suite on this machine."""

from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import Field
from tqdm import tqdm

from simreal_gen.core.config import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.section import Section
from simreal_gen.generators.renderer import Backend, RenderConfig

if TYPE_CHECKING:
    from simreal_gen.generators.conformance.suite import Outcome


class DoctorConfig(Section):
    backend: Backend = Field("trace", description="The back end to check.")
    render: RenderConfig = RenderConfig()


@dataclass(frozen=True)
class DoctorResult:
    backend: str
    outcomes: tuple["Outcome", ...]

    def __str__(self) -> str:
        passed = sum(outcome.passed for outcome in self.outcomes)
        verdict = f"backend={self.backend} passes {passed} of {len(self.outcomes)} checks."
        return "\n".join([verdict, *map(str, self.outcomes)])


def doctor(**keys: Any) -> DoctorResult:
    """Render small scenes with known answers. Raises `SimrealError` unless all come out right."""
    config = load_config(DoctorConfig, keys)
    from simreal_gen.generators.conformance.suite import CHECKS, run_check
    from simreal_gen.generators.frames import FrameMaker

    with closing(FrameMaker(config.backend, config.render)) as maker:
        checks = tqdm(CHECKS, unit="check", leave=False, disable=None)
        result = DoctorResult(config.backend, tuple(run_check(check, maker) for check in checks))
    if not all(outcome.passed for outcome in result.outcomes):
        raise SimrealError(
            f"{result}\nIts images would not match the labels or the other back ends in what "
            "failed. Check the renderer's version, and that render.samples is not set low."
        )
    return result
