"""What `scene=` names: a preset, or a user's YAML file of the same kind."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from simreal_gen.core.config import read_config_file
from simreal_gen.core.errors import SimrealError
from simreal_gen.pipelines.plugin_config import Layer, last_value

PRESETS = ("bin_pick", "tabletop", "conveyor", "shelf")
_NAMES = ", ".join(PRESETS)
# The `scene` of a stored config whose file started from no preset.
CUSTOM = "custom"
PRESET_ORIGIN = "the preset: "
_CLUTTER_BEFORE_COVERS = {
    f"clutter.{key}"
    for key in ("enabled", "count", "background", "sheets", "occluders", "foreign", "size")
}


def preset_keys(name: str) -> dict[str, Any]:
    if name == CUSTOM:
        return {}
    return read_config_file(Path(__file__).with_name("presets") / f"{name}.yaml")


def with_scene(given: Sequence[Layer]) -> list[Layer]:
    """The preset and the scene's file, under the given layers.

    `scene` becomes the preset's name, so a stored config needs the file no more.
    """
    scene = last_value(given, "scene")
    if scene is None:
        return list(given)
    scene, own = os.path.expanduser(str(scene)), []
    if scene.lower().endswith((".yaml", ".yml")):
        keys = {"out": f"out/{Path(scene).stem}"} | read_config_file(scene)
        own = [Layer(keys, f"{scene}: ", os.path.dirname(os.path.abspath(scene)))]
        name = str(keys.get("scene", CUSTOM)).lower()
        problem = f"{scene}: `scene: {name[:80]}` must name a preset to start from: {_NAMES}."
    else:
        name, problem = scene.lower(), f"scene={scene[:80]}: expected {_NAMES}, or a .yaml file."
    if name not in (*PRESETS, CUSTOM):
        raise SimrealError(problem)
    *lower, top = given
    return [
        Layer(_beneath(preset_keys(name), [*own, *given]), PRESET_ORIGIN),
        *own,
        *lower,
        top._replace(keys={**top.keys, "scene": name}),
    ]


def _beneath(preset: dict[str, Any], layers: Sequence[Layer]) -> dict[str, Any]:
    """A stored config lists every key, so one without `covers` is of a set that has none."""
    if {key for layer in layers for key in _dotted(layer.keys)} >= _CLUTTER_BEFORE_COVERS:
        preset.get("clutter", {}).pop("covers", None)
    return preset


def _dotted(keys: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in keys.items():
        yield f"{prefix}{key}"
        if isinstance(value, Mapping) and not prefix:
            yield from _dotted(value, f"{key}.")
