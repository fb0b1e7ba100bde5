"""Starts BlenderProc on the `bpy` wheel, without the launcher that downloads Blender."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any


def import_blenderproc(scratch: Path) -> Any:
    """Import it as inside Blender, but with its calls to pip turned off."""
    spec = importlib.util.find_spec("blenderproc")
    assert spec is not None and spec.loader is not None
    # Registered before it runs, so that a submodule can be patched first.
    package = sys.modules["blenderproc"] = importlib.util.module_from_spec(spec)
    from blenderproc.python.utility.SetupUtility import SetupUtility

    SetupUtility.setup = SetupUtility.setup_pip = staticmethod(lambda *args, **kwargs: None)
    os.environ["INSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT"] = "1"
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # it imports GitPython; git is not used
    # It takes its own parent folder off the path once, and its dependencies are there too.
    sys.path.append(str(Path(str(spec.origin)).parents[1]))
    spec.loader.exec_module(package)
    SetupUtility.setup_utility_paths(str(scratch))
    return package


def initialise(bproc: Any) -> None:
    """Stand in for `bproc.init()`, which fails on the wheel as it has no languages to choose."""
    import bpy
    from blenderproc.python.utility.Initializer import _Initializer

    bproc.clean_up(clean_up_camera=True)
    bpy.context.scene.render.engine = "CYCLES"
    _Initializer.set_default_parameters()


def main() -> None:
    from channel import Channel

    channel = Channel()
    importlib.import_module("bpy")  # it provides `mathutils`
    initialise(import_blenderproc(channel.folder / "tmp"))
    from cycles_worker import CyclesWorker

    channel.serve(CyclesWorker(channel.folder))


if __name__ == "__main__":
    main()
