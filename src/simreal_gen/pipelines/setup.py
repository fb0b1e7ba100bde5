"""The `setup` command: make a back end ready to run."""

import sys
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from simreal_gen.core.config import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.section import Section
from simreal_gen.generators.renderer import BuiltinBackend, RenderConfig


class SetupConfig(Section):
    backend: BuiltinBackend = Field(description="The back end: trace, blenderproc or replicator.")
    python: str | None = Field(
        None, description="A Python 3.11 to build BlenderProc's environment from. Default: found."
    )


@dataclass(frozen=True)
class SetupResult:
    backend: str
    python: str | None  # of the back end's own environment, if it has one
    built: bool  # False if there was nothing to do

    def __str__(self) -> str:
        state = "is set up" if self.built else "is ready, with nothing to install"
        where = f", and runs on {self.python}" if self.python else ""
        return (
            f"backend={self.backend} {state}{where}.\n"
            f"Check it with: simreal-gen doctor backend={self.backend}"
        )


def setup(**keys: Any) -> SetupResult:
    """Build the back end's environment in the cache. It can be interrupted and run again."""
    config = load_config(SetupConfig, keys)
    if config.backend == "replicator":
        from simreal_gen.generators.replicator.renderer import INSTALL_STEPS

        raise SimrealError(
            f"setup does not install Isaac Sim, as its licence needs your consent. {INSTALL_STEPS}"
        )
    if config.backend == "trace":
        from simreal_gen.generators.frames import preflight

        if config.python:
            raise SimrealError("python: only backend=blenderproc takes it. Leave the key out.")
        preflight("trace", RenderConfig())
        return SetupResult("trace", None, built=False)
    from simreal_gen.generators.blenderproc import install

    built = install.install(config.python, lambda line: print(line, file=sys.stderr, flush=True))
    return SetupResult("blenderproc", str(install.python_path()), built)
