"""The settings that `ablate` compares, and the arm that trains one of them with one seed."""

from dataclasses import dataclass, field
from typing import Any

from simreal_gen.core.config import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import counted
from simreal_gen.pipelines.ablation.config import USUAL_FACTORS, AblateConfig
from simreal_gen.pipelines.studies.study import Arm
from simreal_gen.training.settings import Training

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
