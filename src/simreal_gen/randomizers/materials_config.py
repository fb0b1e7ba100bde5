"""The keys of the materials factor."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, field_validator

from simreal_gen.core.distributions import (
    Choice,
    Constant,
    Distribution,
    LogUniform,
    Normal,
    Uniform,
)
from simreal_gen.core.section import Bounds, Factor, ranged
from simreal_gen.core.text import parse_yaml
from simreal_gen.randomizers.finishes import FINISHES, PART_COLOR, usual_spelling

_NAMES = tuple(FINISHES)


class Materials(Factor):
    """What things are made of, and how worn they are."""

    parts: Distribution | None = ranged(
        None,
        "The material of all parts. Unset: a mesh's own colours, or else metals and plastics.",
        options=_NAMES,
    )
    classes: dict[str, Distribution] = Field(
        default_factory=dict,
        description="Materials by class name or id, as in {bolt: zinc}. They win over `parts`.",
    )
    colors: dict[str, tuple[Distribution, ...]] = Field(
        default_factory=dict,
        description="The mean colour by class name or id, as linear red, green and blue from 0 to "
        "1, each a number or a range: {bolt: [0.6, 0.1, 0.1]}. A mesh keeps its pattern.",
    )
    bin: Distribution | None = ranged(
        None, "The bin's material. Unset: plastics, cardboard and metal.", options=_NAMES
    )
    ground: Distribution | None = ranged(
        None, "The material of the floor or table. Unset: from plain to busy.", options=_NAMES
    )
    clutter: Distribution | None = ranged(
        None,
        "The material of each piece of clutter. Unset: all kinds, at times a part's.",
        options=(*_NAMES, PART_COLOR),
    )
    mismatch: Distribution = ranged(
        Choice([False, True], [12, 1]),
        "Whether a part draws its own material, rather than share its class's in this scene.",
        options=(False, True),
    )
    posters: Distribution = ranged(
        Constant(False),
        "Whether the ground or a sheet bears a bold print, where its material is unset.",
        options=(False, True),
        record_default=False,
    )
    lookalikes: Distribution = ranged(
        Constant(False),
        "Whether a piece of clutter looks like a part's material, where its own is unset. "
        "About one in eight does anyway.",
        options=(False, True),
        record_default=False,
    )
    brightness: Distribution = ranged(
        LogUniform(0.7, 1.4, nominal=1), "Scales a material's colour.", low=0.05, high=20
    )
    tint: Distribution = ranged(
        Uniform(0, 0.15, nominal=0),
        "Shifts a colour towards a random hue: the largest relative change of a channel.",
        low=0,
        high=2,
    )
    dirt: Distribution = ranged(
        Normal(0.05, 0.2, nominal=0), "How fully dirt covers where it lies.", low=0, high=1
    )
    scratches: Distribution = ranged(Normal(0, 0.15), "How clearly scratches show.", low=0, high=1)
    roughness_scale: Distribution = ranged(
        Constant(1),
        "Scales the roughness of non-metals: less gives smaller highlights.",
        low=0.05,
        high=5,
        record_default=False,
    )
    specular_scale: Distribution = ranged(
        Constant(1),
        "Scales the sheen of non-metals: less gives purer colours.",
        low=0,
        high=2,
        record_default=False,
    )
    texture_scale: Distribution = ranged(
        LogUniform(0.5, 2, nominal=1),
        "Scales textures, whose size otherwise follows the parts'.",
        low=0.01,
        high=100,
    )

    @field_validator("parts", "bin", "ground", "clutter", mode="before")
    @classmethod
    def _spelled(cls, value: Any) -> Any:
        return usual_spelling(value) if isinstance(value, str) else value

    @field_validator("classes", mode="before")
    @classmethod
    def _ids_as_text(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return {str(key): cls._spelled(material) for key, material in value.items()}

    @field_validator("classes")
    @classmethod
    def _known(cls, value: dict[str, Distribution]) -> dict[str, Distribution]:
        for material in value.values():
            Bounds(options=_NAMES).check(material)
        return value

    @field_validator("colors", mode="before")
    @classmethod
    def _lists_by_text(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        colors = {
            str(key): parse_yaml(rgb, "materials.colors") if isinstance(rgb, str) else rgb
            for key, rgb in value.items()
        }
        for key, rgb in colors.items():
            if not isinstance(rgb, list | tuple) or len(rgb) != 3:
                raise ValueError(f"{key} needs red, green and blue, as in [0.6, 0.1, 0.1]")
        return colors

    @field_validator("colors")
    @classmethod
    def _shares(cls, value: dict[str, tuple[Distribution, ...]]) -> Any:
        for channels in value.values():
            for channel in channels:
                Bounds(0, 1).check(channel)
        return value
