"""Keeps results out of the working folder of a Ray job, which Ray deletes."""

import os
from pathlib import Path

from simreal_gen.core.errors import SimrealError


def refuse_ray_working_dir(out: object) -> None:
    """Raise if `out` is a local path inside Ray's copy of a `working_dir`."""
    if isinstance(out, Path) and "working_dir_files" in Path(os.path.realpath(out)).parts:
        raise SimrealError(
            f"out={out} lies in Ray's copy of the job's working folder, which Ray deletes. "
            "Give out= as a whole path outside it, such as out=/data/results."
        )
