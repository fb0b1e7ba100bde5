"""The keys of `ablate`, and the settings that they ask to compare."""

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
_DEFAULT_FACTORS: tuple[FactorName, ...] = ("lighting", "materials", "clutter", "sensor", "augment")
# These keys only add or drop arms, so a study may be resumed with other values of them.
FREE_KEYS = ("factors", "strengths", "real_counts", "real_only", "seeds")
_AS_GIVEN = "as-given"
HYBRID = "hybrid"
_NETWORK_KEYS = {"arch", "backbone", "masks", "refine", "boxes", "crop_size"}
# The series of `real_counts`, with name and label: mixed in, and each value of `real_only`.
_SERIES = {
    HYBRID: (HYBRID, "{} mixed in"),
    "backbone": ("real-only", "{} alone"),
    "init": ("real-tuned", "{} alone, from train.init"),
}


class AblateConfig(StudyConfig):
    factors: tuple[FactorName, ...] | None = Field(
        None,
        min_length=1,
        description="The factors to turn off, one at a time. With `strengths`, the only ones to "
        f"sweep. Default: {', '.join(_DEFAULT_FACTORS)}.",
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


@dataclass(frozen=True)
class AblationSetting:
    """One variant of the config, as changes to the keys of `run` and `train`."""

    name: str  # the prefix of its folders' names
    label: str
    run: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    x: float | None = None  # its strength, or its number of photos
    series: str | None = None

    def arm(self, config: AblateConfig, repeat: int) -> Arm:
        """Return this setting's training for one repeat. All settings use that repeat's seeds."""
        suffix = f"-seed{config.seed + repeat}"
        return Arm(
            self.name + suffix,
            self.run | {"seed": config.seed + repeat},
            self.train | {"seed": config.train.seed + repeat},
            (self.name if self.run else _AS_GIVEN) + suffix,
        )


def settings_of(config: AblateConfig) -> list[AblationSetting]:
    """Return the settings to compare, starting with the baseline."""
    if config.kind == "real_counts":
        return _real_counts(config)
    photos = {"real_train": config.real_train} if config.real_train else {}
    return (_strengths if config.kind == "strength" else _factors)(config, photos)


def _factors(config: AblateConfig, photos: dict[str, Any]) -> list[AblationSetting]:
    settings = [AblationSetting(_AS_GIVEN, "all factors", train=photos)]
    for name in dict.fromkeys(config.factors or _DEFAULT_FACTORS):
        factor = getattr(config, name)
        enabled = getattr(factor, "enabled", None)
        changes: dict[str, Any]
        if enabled:
            label, changes = f"no {name}", {f"{name}.enabled": False}
        elif enabled is None and factor.strength_or(config.strength):
            label, changes = f"fixed {name}", {f"{name}.strength": 0}
        elif config.factors:
            raise SimrealError(f"factors: {name} is off already. Leave it out, or turn it on.")
        else:
            continue
        settings.append(AblationSetting(f"no-{name}", label, changes, photos))
    if len(settings) == 1:
        raise SimrealError("All the default factors are off already. Name others in factors=[...].")
    return settings


def _strengths(config: AblateConfig, photos: dict[str, Any]) -> list[AblationSetting]:
    factors = sorted(set(config.factors or ()))
    if idle := [name for name in factors if not getattr(getattr(config, name), "enabled", True)]:
        raise SimrealError(f"factors: {idle[0]} is off, so its strength does nothing. Turn it on.")
    own = {getattr(config, name).strength_or(config.strength) for name in factors}
    own = own or {config.strength}
    given = own.pop() if len(own) == 1 else None
    keys = [f"{name}.strength" for name in factors] or ["strength"]
    label = "as given" if given is None else f"strength {given:g}"
    settings = [AblationSetting(_AS_GIVEN, label, train=photos, x=given)]
    for value in sorted(set(config.strengths or ()) - {given}):
        name = "-".join([*factors, "strength", repr(abs(value))])
        settings.append(
            AblationSetting(name, f"strength {value:g}", dict.fromkeys(keys, value), photos, value)
        )
    if len(settings) == 1:
        raise SimrealError("strengths has only the config's own. Add others, as in [0,0.5,1,2].")
    return settings


def _real_counts(config: AblateConfig) -> list[AblationSetting]:
    from simreal_gen.training.plan import resolve

    # A training that leaves `init` out must still build the same detector.
    detector = resolve(load_config(Training, config.train_keys()), {})
    from_backbone = detector.model_dump(include=_NETWORK_KEYS) | {"init": None}
    settings = [AblationSetting(f"{HYBRID}-0", "no photo", x=0, series=HYBRID)]
    for count in sorted(set(config.real_counts or ()) - {0}):
        for kind in dict.fromkeys((HYBRID, *config.real_only)):
            series, label = _SERIES[kind]
            keys: dict[str, Any] = {"real_train": config.real_train, "real_count": count}
            keys |= {} if kind == HYBRID else {"real_share": 1}
            keys |= from_backbone if kind == "backbone" else {}
            label = label.format(counted(count, "photo"))
            settings.append(AblationSetting(f"{series}-{count}", label, {}, keys, count, series))
    return settings
