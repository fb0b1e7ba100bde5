"""The `setup` command: make a back end ready to run."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Section
from simreal_gen.generators.registry import BuiltinName, builtin_backend


class SetupConfig(Section):
    backend: BuiltinName = Field(description="The back end: trace, blenderproc or replicator.")
    python: str | None = Field(
        None,
        description="A Python 3.11 to build BlenderProc's environment from. Default: one is "
        "searched for.",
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
    backend = builtin_backend(config.backend)
    installation = backend.call("setup", config.python)
    if backend.plugin.always_installed:  # so only its kernels are left to compile
        from simreal_gen.generators.frames import preflight

        preflight(backend)
    return SetupResult(config.backend, *installation)
