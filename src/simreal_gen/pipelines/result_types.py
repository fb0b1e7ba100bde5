"""The fields of the JSON results that `eval` and `gap` also return. Scores run from 0 to 1."""

from typing import Any, TypedDict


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
