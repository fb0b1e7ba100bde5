"""Versions of the presets, so that they can change while stored configs and sets stay as they are.

To change a preset, keep its file as `presets/earlier/NAME.N.yaml`, where N is `LATEST`, and raise
`LATEST`. Raise the package's version too, as whenever the same keys give other images.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from simreal_gen.core.config import build_config, flatten
from simreal_gen.core.section import Count, Section
from simreal_gen.pipelines.plugin_config import Layer

LATEST = 3
KEY = "defaults_version"
_PRESETS = Path(__file__).with_name("presets")
# Versions 1 and 2 were not stored. But a run stores every key, so these mark a file as its work,
_ALWAYS_STORED = {"clutter.strength", "clutter.foreign", "layout.tilt_deg", "camera.close_up"}
# and this one came with version 2.
_SINCE_2 = "clutter.covers"
# Until version 3, `calibrate` wrote these and neither a scene nor a version.
_ALWAYS_FITTED = {"tuned_on", "camera"}


class Versioned(Section):
    defaults_version: Count = Field(
        LATEST,
        ge=1,
        description="Which version of the presets to start from. A set or a stored config keeps "
        "its own.",
    )

    @field_validator(KEY)
    @classmethod
    def _known(cls, version: int) -> int:
        if version > LATEST:
            raise ValueError(f"this simreal-gen knows 1 to {LATEST}; upgrade it")
        return version


def preset_file(name: str, version: int) -> Path:
    earlier = (_PRESETS / "earlier" / f"{name}.{last}.yaml" for last in range(version, LATEST))
    return next((path for path in earlier if path.exists()), _PRESETS / f"{name}.yaml")


def version_of_keys(layers: Sequence[Layer], usual: int) -> int:
    """The stated one; else that of a file that was written without one; else `usual`."""
    for layer in reversed(layers):
        if KEY in layer.keys:
            return _checked(layer.keys[KEY], layer.origin)
    listed = {key for layer in layers for key in _dotted(layer.keys)}
    if listed >= _ALWAYS_STORED:
        return 2 if _SINCE_2 in listed else 1
    files = (layer.keys for layer in layers if layer.origin)
    if any(keys.keys() >= _ALWAYS_FITTED and "scene" not in keys for keys in files):
        return min(usual, 2)
    return usual


def is_calibrated(layer: Layer) -> bool:
    """Whether these are the keys of a file from `calibrate`, and not a set's copy of them."""
    is_stored = set(_dotted(layer.keys)) >= _ALWAYS_STORED
    return bool(layer.origin) and layer.keys.keys() >= _ALWAYS_FITTED and not is_stored


def _checked(version: Any, origin: str) -> int:
    return build_config(Versioned, flatten(Versioned, {KEY: version}, origin)).defaults_version


def _dotted(keys: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in keys.items():
        yield f"{prefix}{key}"
        if isinstance(value, Mapping) and not prefix:
            yield from _dotted(value, f"{key}.")
