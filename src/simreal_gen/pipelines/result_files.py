"""The JSON results of `eval`, `gap` and the studies, which replace only their earlier versions."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import write_atomically
from simreal_gen.core.storage.outputs import (
    GENERATOR,
    RESULT_MARK,
    checksum,
    checksum_mark,
    is_replaceable,
    require_replaceable,
)
from simreal_gen.core.text import read_json

FORMAT_VERSION = 1
METRICS_NAME, DETECTIONS_NAME = "metrics.json", "detections.json"


def stamped(content: dict[str, Any]) -> dict[str, Any]:
    """With the versions in front, and only JSON's types, so it equals the file read back."""
    stamp = {"format_version": FORMAT_VERSION, "generator": GENERATOR}
    return json.loads(json.dumps(stamp | {"generator_version": version(GENERATOR)} | content))


def write_result(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps(content, indent=1, allow_nan=False) + "\n").encode())


def require_writable_result(path: Path) -> None:
    """Refuse, before any slow work, a place that is the user's or cannot be written."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise SimrealError(f"out={path.parent}: {folder} is not a folder that can be written to.")
    require_replaceable(path, RESULT_MARK)


class EvalFolder:
    """`metrics.json` records the hash of the `detections.json` written with it."""

    def __init__(self, folder: Path, source: Path | None) -> None:
        self.metrics, self.detections = folder / METRICS_NAME, folder / DETECTIONS_NAME
        require_writable_result(self.metrics)
        earlier = read_json(self.metrics) if self.metrics.exists() else {}
        written, present = earlier.get("detections_sha256"), self.detections.is_file()
        self.holds_source = bool(
            present and source and source.exists() and source.samefile(self.detections)
        )
        if not self.holds_source:
            require_replaceable(self.detections, checksum_mark(written))
        elif not is_replaceable(self.detections, checksum_mark(written)):
            written = None
        self.kept_hash = written

    def write(self, metrics: dict[str, Any], detections: bytes) -> dict[str, Any]:
        """The file that was scored stays as it is. The order leaves no orphan after a crash."""
        digest = self.kept_hash if self.holds_source else checksum(detections)
        metrics = stamped(metrics | {"detections_sha256": digest})
        if not self.holds_source:
            self.detections.unlink(missing_ok=True)
        write_result(self.metrics, metrics)
        if not self.holds_source:
            write_atomically(self.detections, detections)
        return metrics
