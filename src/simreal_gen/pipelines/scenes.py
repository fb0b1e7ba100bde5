"""What `scene=` names: a preset, or a user's YAML file of the same kind."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simreal_gen.core.config import Layer, last_value, read_config_file
from simreal_gen.core.errors import SimrealError

PRESETS = ("bin_pick", "tabletop", "conveyor", "shelf")
_NAMES = ", ".join(PRESETS)
# The `scene` of a stored config whose file started from no preset.
CUSTOM = "custom"


def preset_keys(name: str) -> dict[str, Any]:
    path = Path(__file__).with_name("presets") / f"{name}.yaml"
    return {} if name == CUSTOM else read_config_file(path)


def with_scene(given: Sequence[Layer]) -> list[Layer]:
    """Put the preset and the scene's file under the given layers.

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
    preset = Layer(preset_keys(name), "the preset: ", is_preset=True)
    return [preset, *own, *lower, top._replace(keys={**top.keys, "scene": name})]
