"""What the benchmarks share: the real data, the machine's description, tables and results."""

import json
import os
import platform
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from simreal_gen.core.machine import usable_cores

RESULTS_FORMAT_VERSION = 1


def real_data(name: str) -> Path:
    """A folder under `SIMREAL_DATA`. Exits with a message if it is not there."""
    root = os.environ.get("SIMREAL_DATA")
    if not root or not Path(root, name).exists():
        sys.exit(f"This benchmark needs real data: set SIMREAL_DATA to a folder that has {name}/.")
    return Path(root, name).resolve()


def machine() -> dict[str, Any]:
    """What a figure depends on. The load shows whether something else was running."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return {
        "cpu": fields.get("model name", platform.machine()),
        "simd": [flag for flag in ("avx2", "avx512f") if flag in fields.get("flags", "").split()],
        "cores": usable_cores(),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        **{name: version(name) for name in ("simreal-gen", "numba", "embreex", "mujoco", "ray")},
    }


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown that also lines up as plain text."""
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def write_results(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"format_version": RESULTS_FORMAT_VERSION, **results}
    path.write_text(json.dumps(content, indent=2) + "\n")
