"""The keys and the result of `export`."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from simreal_gen.core.section import Count, Section
from simreal_gen.core.storage import Location, locate
from simreal_gen.datasets.split import HOLDOUT_EVERY

_LABEL_KEYS = ("data", "holdout_every", "boxes", "masks", "min_visible")
_KEYS = {
    "coco": _LABEL_KEYS,
    "yolo": _LABEL_KEYS,
    "bop": ("data", "holdout_every", "shards"),
    "onnx": ("model", "min_score", "max_detections"),
}


class ExportConfig(Section):
    format: Literal["coco", "yolo", "bop", "onnx"] = Field(
        description="What to write: coco, yolo or bop for a set; onnx for a detector."
    )
    data: str | None = Field(None, description="A folder or URL that `run` wrote.")
    model: str | None = Field(None, description="For onnx: a folder that `train` wrote.")
    out: str | None = Field(
        None,
        description="A new or empty folder or URL; for onnx also FILE.onnx. Default: out/<format>.",
    )
    holdout_every: Count = Field(
        HOLDOUT_EVERY, ge=0, description="One scene in this many is for validation; 0 for none."
    )
    boxes: Literal["amodal", "visible"] = Field(
        "amodal",
        description="For coco and yolo: `amodal` boxes around the whole part, or `visible` ones "
        "around its visible pixels.",
    )
    masks: Literal["rle", "polygons", "none"] | None = Field(
        None,
        description="For coco and yolo: the form of visible masks. Default: rle for coco if the "
        "set has masks, else none. For yolo, polygons take the place of boxes.",
    )
    min_visible: float = Field(
        0.1,
        ge=0,
        le=1,
        description="For coco and yolo: parts with a smaller visible fraction get no label.",
    )
    shards: bool = Field(
        False,
        description="For bop: write only key_to_shard.json, by default beside the shards, which "
        "are in BOP's WebDataset layout already. A set with lens distortion or a rolling shutter "
        "needs out=, and is copied there.",
    )
    min_score: float = Field(0.02, gt=0, le=1, description="For onnx: the lowest score to return.")
    max_detections: Count = Field(
        300, ge=1, le=10_000, description="For onnx: the most detections in an image."
    )

    @model_validator(mode="after")
    def _fit_the_format(self) -> Self:
        source, *others = _KEYS[self.format]
        if getattr(self, source) is None:
            raise ValueError(f"format={self.format} needs {source}=DIR")
        for key in sorted(self.changed_keys().keys() - {"format", "out", source, *others}):
            raise ValueError(f"{key}= does not go with format={self.format}. Leave it out")
        if self.holdout_every == 1:
            raise ValueError("holdout_every=1 leaves nothing to train on; use 2 or more, or 0")
        if self.format == "yolo" and self.masks == "rle":
            raise ValueError("YOLO has no run lengths: use masks=polygons")
        return self

    def changed_keys(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    @property
    def place(self) -> Location:
        return locate(self.out or (self.shards and self.data) or f"out/{self.format}")


@dataclass(frozen=True)
class ExportResult:
    """`out` is the folder, or the file if there is only one. Counts are by split."""

    out: Location
    summary: str
    images: dict[str, int] = field(default_factory=dict)
    instances: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([f"{self.out} holds {self.summary}.", *(f"Note: {n}" for n in self.notes)])
