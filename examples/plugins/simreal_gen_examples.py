"""One plugin of each kind."""

from dataclasses import replace

import numpy as np

from simreal_gen.plugins import (
    Arrangement,
    Array,
    Backend,
    Distribution,
    Draw,
    Effect,
    Frame,
    Labels,
    Randomizer,
    Scene,
    Uniform,
    boxes,
    ranged,
)


class Strap(Randomizer):
    """A strap runs above the parts, and hides some of them."""

    width_m: Distribution = ranged(Uniform(0.005, 0.02), "The strap's width.", low=0.001)

    def change_arrangement(self, arrangement: Arrangement, draw: Draw) -> Arrangement:
        low, high = arrangement.workspace
        width, y = draw.value(self, "width_m"), draw.note("y_m", draw.rng.uniform(low[1], high[1]))
        corners = [(low[0], y, high[2]), (high[0], y + width, high[2] + 0.001)]
        strap = boxes("strap", [corners], material="yellow_plastic")
        return replace(arrangement, objects=(*arrangement.objects, strap))


class Flicker(Effect):
    """Mains-driven lamps leave bands across a rolling shutter's image."""

    depth: Distribution = ranged(Uniform(0, 0.3), "How much the light varies.", low=0, high=1)
    bands: Distribution = ranged(Uniform(1, 6), "Bands from top to bottom.", low=0)

    def change_light(self, light: Array, frame: Frame, draw: Draw) -> Array:
        turns = np.linspace(0, draw.value(self, "bands"), light.shape[1], endpoint=False)
        phase = draw.note("phase", draw.rng.random())
        wave = np.sin(2 * np.pi * (turns + phase))
        return light * (1 + draw.value(self, "depth") * wave[:, None])


class Clay(Backend):
    """Plain colours under a lamp on the camera."""

    rolling_shutter = True  # It draws from the labels, so it is skewed as they are.
    ambient: Distribution = ranged(Uniform(0.1, 0.4), "Light from all round.", low=0, high=1)

    def render(self, scene: Scene, view: int, labels: Labels, draw: Draw) -> Array:
        colors = np.array([(0, 0, 0), *(material.color for material in labels.materials)])
        return colors.T[:, labels.ids] * (draw.value(self, "ambient") + np.abs(labels.normals[2]))
