"""Labelled synthetic images from CAD files. This module and `plugins` are the public API.

Each command is a function that takes the same keys:

    simreal_gen.run(scene="bin_pick", n=100, camera={"width": 320, "height": 240})

Names load on first use, so importing this module is quick and needs no extra. Type checkers and
editors read `__init__.pyi`, which `python -m simreal_gen.cli.reference` writes.
"""

from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.pipelines.commands import PUBLIC_NAMES as _MODULES
from simreal_gen.pipelines.commands import import_with_extras as _import

__all__ = ["SimrealError"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(_import(_MODULES[name]), name)
    if name == "__version__":
        from importlib.metadata import version

        return version("simreal-gen")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
