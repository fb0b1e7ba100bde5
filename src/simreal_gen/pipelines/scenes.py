"""What `scene=` names: a preset, or a user's YAML file of the same kind."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simreal_gen.core.config import read_config_file
from simreal_gen.core.errors import SimrealError
from simreal_gen.pipelines.defaults import KEY, LATEST, preset_file, version_of_keys
from simreal_gen.pipelines.plugin_config import Layer, last_value

PRESETS = ("bin_pick", "tabletop", "conveyor", "shelf")
_NAMES = ", ".join(PRESETS)
# The `scene` of a stored config whose file started from no preset.
CUSTOM = "custom"
PRESET_ORIGIN = "the preset: "


def preset_keys(name: str, version: int = LATEST) -> dict[str, Any]:
    return {} if name == CUSTOM else read_config_file(preset_file(name, version))


def with_scene(given: Sequence[Layer], usual_version: int = LATEST) -> list[Layer]:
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
    version = version_of_keys([*own, *given], usual_version)
    return [
        Layer(preset_keys(name, version), PRESET_ORIGIN),
        *own,
        *lower,
        top._replace(keys={**top.keys, "scene": name, KEY: version}),
    ]
