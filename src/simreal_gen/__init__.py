"""Labelled synthetic images from CAD files. This module and `plugins` are the public API.

Each command is a function that takes the same keys:

    simreal_gen.run(scene="bin_pick", n=100, camera={"width": 320, "height": 240})

Names load on first use, so importing this module is quick and needs no extra.
"""

from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.pipelines.commands import COMMANDS as _COMMANDS

# Public names that are not commands, with their modules.
_OTHERS = {
    "ShardLoader": "simreal_gen.datasets.loader",
    "SampleStream": "simreal_gen.pipelines.stream",
}

__all__ = ["SimrealError"]
__all__ += [*_COMMANDS, *_OTHERS]


def __getattr__(name: str) -> Any:
    from simreal_gen.pipelines.commands import command_function, import_with_extras

    if name in _COMMANDS:
        return command_function(name)
    if name in _OTHERS:
        return getattr(import_with_extras(_OTHERS[name]), name)
    if name == "__version__":
        from importlib.metadata import version

        return version("simreal-gen")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
