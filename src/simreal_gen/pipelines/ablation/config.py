"""The keys of `ablate`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from simreal_gen.core.section import Count
from simreal_gen.pipelines.studies.config import StudyConfig

FactorName = Literal[
    "layout", "physics", "clutter", "materials", "lighting", "camera", "sensor", "augment"
]
Kind = Literal["factors", "strength", "real_counts"]
USUAL_FACTORS: tuple[FactorName, ...] = ("lighting", "materials", "clutter", "sensor", "augment")
# They add arms or leave some out, so a study may be continued with other values.
FREE_KEYS = ("factors", "strengths", "real_counts", "real_only", "seeds")


class AblateConfig(StudyConfig):
    factors: tuple[FactorName, ...] | None = Field(
        None,
        min_length=1,
        description="The factors to turn off, one at a time. With `strengths`, the only ones to "
        f"sweep. Default: {', '.join(USUAL_FACTORS)}.",
    )
    strengths: tuple[Annotated[float, Field(ge=0, le=10)], ...] | None = Field(
        None,
        min_length=1,
        description="Compare these values of `strength`, as in [0,0.5,1,2], rather than turn "
        "factors off.",
    )
    real_counts: tuple[Annotated[Count, Field(ge=0)], ...] | None = Field(
        None,
        min_length=1,
        description="Compare trainings with these numbers of photos from `real_train`, as in "
        "[0,10,60].",
    )
    real_only: tuple[Literal["backbone", "init"], ...] = Field(
        ("backbone",),
        description="With `real_counts`, where trainings on the photos alone start: from the "
        "pretrained `backbone`, from the model in `train.init`, or [] for no such training.",
    )
    seeds: Count = Field(
        3,
        ge=1,
        le=100,
        description="How many times to train each setting, each time on other scenes.",
    )

    @property
    def kind(self) -> Kind:
        return "real_counts" if self.real_counts else "strength" if self.strengths else "factors"

    @model_validator(mode="after")
    def _one_kind_of_study(self) -> Self:
        if not self.real_counts:
            if "real_only" in self.model_fields_set:
                raise ValueError("real_only has no effect without real_counts=[...]")
            return self
        if self.factors or self.strengths:
            raise ValueError("real_counts is a study of its own; drop factors= and strengths=")
        if not (self.real_train and self.real):
            raise ValueError(
                "real_counts needs real_train=PATH to learn from, and other photos in real=PATH "
                "to score on"
            )
        if not any(self.real_counts):
            raise ValueError("real_counts needs a count above 0, as in [0,10,60]")
        if self.train.real_count:
            raise ValueError("real_counts sets train.real_count for each arm; drop that key")
        if self.train.real_share == 1:
            raise ValueError("train.real_share=1 leaves no generated image to mix; lower it")
        if "init" in self.real_only and not self.train.init:
            raise ValueError("real_only=init needs the model in train.init=DIR")
        return self
