"""The keys of `gap`."""

import os
from typing import Self

from pydantic import Field, model_validator

from simreal_gen.core.section import Count
from simreal_gen.evaluation.protocol import Protocol
from simreal_gen.training.settings import Device, Training


class GapConfig(Protocol):
    data: str = Field(description="A folder or URL that `run` wrote.")
    real: str = Field(description="The real photos: any set that `eval` reads, or a plain folder.")
    out: str = Field("out/gap", description="The folder for report.html and report.json.")
    model: str | None = Field(
        None, description="A folder that `train` wrote. By default one is trained in <out>/model."
    )
    detector: bool = Field(True, description="If false, no model is trained or scored.")
    features: str | None = Field(
        "facebook/dinov2-small",
        description="The feature model: DINOv2 on the Hugging Face hub, or its .safetensors file. "
        "null leaves out the feature distances.",
    )
    real_images: Count = Field(500, ge=1, description="The most photos to score, evenly spaced.")
    synthetic_images: Count = Field(200, ge=1, description="The most held-out images to score.")
    feature_images: Count = Field(
        60,
        ge=4,
        le=500,
        description="How many real and how many synthetic images to compare, with 3 real and 6 "
        "synthetic crops for each.",
    )
    seed: Count = Field(0, ge=0, lt=2**32, description="The seed of the crops and the bootstrap.")
    device: Device = "auto"
    train: Training = Training.model_validate({})

    @model_validator(mode="after")
    def _no_idle_keys(self) -> Self:
        if self.model and not self.detector:
            raise ValueError("model= and detector=false contradict each other; drop one")
        if self.train.model_fields_set and (self.model or not self.detector):
            raise ValueError("train. keys have no effect with model= or detector=false; drop them")
        return self

    @property
    def model_folder(self) -> str | None:
        return (self.model or os.path.join(self.out, "model")) if self.detector else None
