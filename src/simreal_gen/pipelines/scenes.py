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
# Sets and stored configs list every key. Those without `clutter.covers` had this `tabletop`.
_SPARSE_TABLETOP = {"layout": {"kind": "table"}}
_STORED_KEYS = {"clutter.strength", "clutter.foreign", "layout.tilt_deg", "camera.close_up"}


def preset_keys(name: str) -> dict[str, Any]:
    if name == CUSTOM:
        return {}
    return read_config_file(Path(__file__).with_name("presets") / f"{name}.yaml")


def with_scene(given: Sequence[Layer], sparse: bool = False) -> list[Layer]:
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
    sparse = name == "tabletop" and (sparse or _stored_without_covers([*own, *given]))
    return [
        Layer(_SPARSE_TABLETOP if sparse else preset_keys(name), PRESET_ORIGIN),
        *own,
        *lower,
        top._replace(keys={**top.keys, "scene": name}),
    ]


def _stored_without_covers(layers: Sequence[Layer]) -> bool:
    listed = {key for layer in layers for key in _dotted(layer.keys)}
    return listed >= _STORED_KEYS and "clutter.covers" not in listed


def _dotted(keys: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in keys.items():
        yield f"{prefix}{key}"
        if isinstance(value, Mapping) and not prefix:
            yield from _dotted(value, f"{key}.")
