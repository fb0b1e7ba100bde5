"""The JSON results of `eval`, `gap` and the studies, which replace only their earlier versions."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.files import sha256_of, write_atomically
from simreal_gen.core.text import read_json

FORMAT_VERSION = 1
METRICS_NAME, DETECTIONS_NAME = "metrics.json", "detections.json"
_GENERATOR = "simreal-gen"


def stamped(content: dict[str, Any]) -> dict[str, Any]:
    """With the versions in front, and only JSON's types, so it equals the file read back."""
    stamp = {"format_version": FORMAT_VERSION, "generator": _GENERATOR}
    return json.loads(json.dumps(stamp | {"generator_version": version(_GENERATOR)} | content))


def write_result(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (json.dumps(content, indent=1, allow_nan=False) + "\n").encode())


def earlier_result(path: Path) -> dict[str, Any]:
    """What an earlier run wrote there, if any. Raises if the place is another's or unusable."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise SimrealError(f"out={path.parent}: {folder} is not a folder that can be written to.")
    if not os.path.lexists(path):
        return {}
    try:
        content = read_json(path)
    except SimrealError:
        content = None
    if not isinstance(content, dict) or content.get("generator") != _GENERATOR:
        raise _in_the_way(path)
    return content


def _in_the_way(path: Path) -> SimrealError:
    return SimrealError(
        f"{path} exists and this command did not write it. Move it, or change out=."
    )


class EvalFolder:
    """`metrics.json` records the hash of the `detections.json` written with it."""

    def __init__(self, folder: Path, source: Path | None) -> None:
        self.metrics, self.detections = folder / METRICS_NAME, folder / DETECTIONS_NAME
        written = earlier_result(self.metrics).get("detections_sha256")
        present = self.detections.is_file()
        self.holds_source = bool(
            present and source and source.exists() and source.samefile(self.detections)
        )
        is_ours = present and sha256_of(self.detections) == written
        self.kept_hash = written if is_ours else None
        if os.path.lexists(self.detections) and not (is_ours or self.holds_source):
            raise _in_the_way(self.detections)

    def write(self, metrics: dict[str, Any], detections: bytes) -> dict[str, Any]:
        """The file that was scored stays as it is. The order leaves no orphan after a crash."""
        digest = self.kept_hash if self.holds_source else hashlib.sha256(detections).hexdigest()
        metrics = stamped(metrics | {"detections_sha256": digest})
        if not self.holds_source:
            self.detections.unlink(missing_ok=True)
        write_result(self.metrics, metrics)
        if not self.holds_source:
            write_atomically(self.detections, detections)
        return metrics
