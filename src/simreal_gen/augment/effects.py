"""Sensor effects from other packages."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.draw import Draw, Streams
from simreal_gen.core.plugins import Loaded, Plugin
from simreal_gen.generators.backend import checked_light, described
from simreal_gen.scene.frame import Frame


class Effect(Plugin):
    """Changes the values of pixels. It must not move them, as the labels stay."""

    enabled: bool = Field(True, description="False leaves this effect out.")

    def change_light(self, light: Array, frame: Frame, draw: Draw) -> Array:
        """Before the sensor: float32 (3, H, W) of linear RGB, not yet exposed, to the same."""
        return light

    def change_image(self, image: Array, frame: Frame, draw: Draw) -> Array:
        """After the sensor and `augment`: uint8 (H, W, 3), or (H, W) if mono, to the same."""
        return image


class ViewEffects:
    """The effects on one view. Each has one stream, which its two methods share."""

    def __init__(self, effects: list[Loaded[Effect]], streams: Streams, view: int) -> None:
        self._effects = [(each, streams.draw(each.name, each.plugin, view)) for each in effects]

    def on_light(self, frame: Frame) -> Frame:
        for effect, draw in self._effects:
            light = effect.call("change_light", frame.radiance, frame, draw)
            light = checked_light(effect, "change_light", light, frame.radiance.shape)
            frame = replace(frame, radiance=light)
        return frame

    def on_image(self, image: Array, frame: Frame) -> Array:
        for effect, draw in self._effects:
            changed = effect.call("change_image", image, frame, draw)
            if described(changed) != described(image):
                problem = f"must return {described(image)}, not {described(changed)}"
                raise effect.fault("change_image", problem)
            image = np.ascontiguousarray(changed)
        return image
