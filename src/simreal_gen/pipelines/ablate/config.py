"""The keys of `ablate`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import counted
from simreal_gen.pipelines.studies.config import StudyConfig
from simreal_gen.pipelines.studies.study import Arm
from simreal_gen.training.settings import Training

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


# MERGED The settings that `ablate` compares, and the arm that trains one of them with one seed.
_AS_GIVEN = "as-given"
HYBRID = "hybrid"
_NETWORK_KEYS = {"arch", "backbone", "masks", "refine", "boxes", "crop_size"}
# Series of the study of real counts.
_PHOTOS_ALONE = {
    "backbone": ("real-only", "{} alone"),
    "init": ("real-tuned", "{} alone, from train.init"),
}


@dataclass(frozen=True)
class Setting:
    name: str  # starts the names of its folders
    label: str
    run: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    x: float | None = None  # its strength, or its number of photos
    series: str | None = None

    def arm(self, config: AblateConfig, repeat: int) -> Arm:
        """All settings share a repeat's seeds, and so its scenes and its first weights."""
        suffix = f"-seed{config.seed + repeat}"
        return Arm(
            self.name + suffix,
            self.run | {"seed": config.seed + repeat},
            self.train | {"seed": config.train.seed + repeat},
            (self.name if self.run else _AS_GIVEN) + suffix,
        )


def settings_of(config: AblateConfig) -> list[Setting]:
    """The first is the baseline: the config as it is given, or without any photo."""
    if config.kind == "real_counts":
        return _real_counts(config)
    photos = {"real_train": config.real_train} if config.real_train else {}
    return (_strengths if config.kind == "strength" else _factors)(config, photos)


def _factors(config: AblateConfig, photos: dict[str, Any]) -> list[Setting]:
    settings = [Setting(_AS_GIVEN, "all factors", train=photos)]
    for name in dict.fromkeys(config.factors or USUAL_FACTORS):
        factor = getattr(config, name)
        enabled = getattr(factor, "enabled", None)
        if enabled:
            settings.append(Setting(f"no-{name}", f"no {name}", {f"{name}.enabled": False}, photos))
        elif enabled is None and factor.strength_or(config.strength):
            settings.append(Setting(f"no-{name}", f"fixed {name}", {f"{name}.strength": 0}, photos))
        elif config.factors:
            raise SimrealError(f"factors: {name} is off already. Leave it out, or turn it on.")
    if len(settings) == 1:
        raise SimrealError("All the usual factors are off already. Name others in factors=[...].")
    return settings


def _strengths(config: AblateConfig, photos: dict[str, Any]) -> list[Setting]:
    factors = sorted(set(config.factors or ()))
    if idle := [name for name in factors if not getattr(getattr(config, name), "enabled", True)]:
        raise SimrealError(f"factors: {idle[0]} is off, so its strength does nothing. Turn it on.")
    own = {getattr(config, name).strength_or(config.strength) for name in factors}
    own = own or {config.strength}
    given = own.pop() if len(own) == 1 else None
    keys = [f"{name}.strength" for name in factors] or ["strength"]
    label = "as given" if given is None else f"strength {given:g}"
    settings = [Setting(_AS_GIVEN, label, train=photos, x=given)]
    for value in sorted(set(config.strengths or ()) - {given}):
        name = "-".join([*factors, "strength", repr(abs(value))])
        settings.append(
            Setting(name, f"strength {value:g}", dict.fromkeys(keys, value), photos, value)
        )
    if len(settings) == 1:
        raise SimrealError("strengths has only the config's own. Add others, as in [0,0.5,1,2].")
    return settings


def _real_counts(config: AblateConfig) -> list[Setting]:
    from simreal_gen.training.plan import resolve

    # A training that leaves `init` out must still build the same detector.
    detector = resolve(load_config(Training, config.train_keys()), {})
    afresh = detector.model_dump(include=_NETWORK_KEYS)
    settings = [Setting(f"{HYBRID}-0", "no photo", x=0, series=HYBRID)]
    for count in sorted(set(config.real_counts or ()) - {0}):
        text = counted(count, "photo")
        mixed = {"real_train": config.real_train, "real_count": count}
        settings.append(Setting(f"{HYBRID}-{count}", f"{text} mixed in", {}, mixed, count, HYBRID))
        for start in dict.fromkeys(config.real_only):
            series, label = _PHOTOS_ALONE[start]
            keys = mixed | {"real_share": 1} | ({} if start == "init" else afresh | {"init": None})
            settings.append(
                Setting(f"{series}-{count}", label.format(text), {}, keys, count, series)
            )
    return settings
