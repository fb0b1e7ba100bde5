"""The JSON results of `eval`, `gap` and the studies, which replace only their earlier versions."""

import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

import yaml
from pydantic import BaseModel

from simreal_gen.core.config.migrations import parse_record
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.core.storage.outputs import (
    GENERATOR,
    RESULT_MARK,
    checksum,
    checksum_mark,
    config_mark,
    is_replaceable,
    require_replaceable,
    write_output,
)
from simreal_gen.core.storage.text import read_json, read_yaml
from simreal_gen.datasets.shards.manifest import TunedPhoto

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


# MERGED The fields of the JSON results that `eval` and `gap` also return. Scores run from 0 to 1.
class _Versions(TypedDict):
    format_version: int
    generator: str
    generator_version: str


class ClassMetrics(TypedDict):
    id: int
    name: str
    ap: float
    ap50: float
    instances: int


class ScoreMetrics(TypedDict):
    """COCO's scores, of boxes or of masks."""

    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    ar: float
    instances: int
    per_class: list[ClassMetrics]


class Metrics(ScoreMetrics, _Versions):
    """The content of `metrics.json`, which `docs/evaluation.md` describes."""

    images: int
    masks: ScoreMetrics | None
    ap_shared_classes: float
    protocol: dict[str, Any]
    inputs: dict[str, Any]
    class_map: dict[str, int]
    notes: list[str]
    warnings: list[str]
    detections_sha256: str | None


class GapReport(_Versions):
    """The content of `gap`'s `report.json`, which `docs/gap.md` describes."""

    headline: str
    summary: str
    inputs: dict[str, Any]
    notes: list[str]
    classes: dict[str, str]
    class_map: dict[str, int]
    interface: dict[str, dict[str, Any]]
    performance: dict[str, Any] | None
    failures: dict[str, Any] | None
    distribution: dict[str, Any]
    advice: list[dict[str, Any]]


# MERGED The YAML files that `calibrate` and the studies write. A checksum shows if one was edited.
class FrameList(BaseModel):
    """The file that `run tuned_on=` names."""

    format_version: int = FORMAT_VERSION
    frames: tuple[TunedPhoto, ...]


def read_frame_list(path: str | None) -> tuple[TunedPhoto, ...]:
    if not path:
        return ()
    if not os.path.isfile(path):
        raise SimrealError(f"tuned_on={path}: no such file. Name the one that `calibrate` wrote.")
    content = read_yaml(Path(path))
    if not isinstance(content, dict) or not content.keys() >= FrameList.model_fields.keys():
        raise SimrealError(f"tuned_on={path} lists no frames. Name a .frames.yaml of `calibrate`.")
    kind, remedy = "a list of frames", "calibrate again"
    return parse_record(
        FrameList, content, Path(path), FORMAT_VERSION, kind=kind, remedy=remedy
    ).frames


def write_yaml(
    path: Path,
    content: Mapping[str, Any],
    comments: tuple[str, ...] = (),
    command: str = "calibrate",
) -> None:
    text = "".join(f"# {line}\n" for line in comments) + yaml.safe_dump(
        {"format_version": FORMAT_VERSION, **content}, sort_keys=False, width=200
    )
    write_output(path, text.encode(), config_mark(command))
