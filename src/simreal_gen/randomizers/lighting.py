"""The lighting factor: environment light, and a few area lamps that cast shadows."""

import math
from typing import TYPE_CHECKING

import numpy as np

from simreal_gen.core.arrays import Array, Rgb
from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Uniform
from simreal_gen.core.config.draw import Draw, brief, pick, spread, weighted
from simreal_gen.core.config.section import Factor, ranged
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.arrangement import Arrangement
from simreal_gen.scene.camera import look_at
from simreal_gen.scene.light import MAX_LAMPS, AreaLight, Environment, Panorama

if TYPE_CHECKING:
    from simreal_gen.assets.textures.library import TextureLibrary

# The rendered value of white, level ground, chosen so that 18 % grey comes out at 0.2.
_LEVEL = 0.2 / 0.18
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722])
_RGB_FROM_XYZ = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_KELVIN = (1800.0, 15000.0)


class Lighting(Factor):
    """Where light comes from, its colour, and how hard its shadows are."""

    environment: Distribution | None = ranged(
        None,
        "A built-in `room`, one of your `hdri` files, or `even` light. Unset: rooms and HDRIs.",
        options=("room", "hdri", "even"),
    )
    temperature_k: Distribution = ranged(
        LogUniform(3900, 8000, nominal=6500),
        "Colour temperature of the scene's light. 6500 is white.",
        low=_KELVIN[0],
        high=_KELVIN[1],
    )
    lamp_count: Distribution = ranged(
        Choice([0, 1, 2, 3], [2, 5, 2, 1], nominal=1),
        "The number of area lamps beside the environment. Each adds render time.",
        low=0,
        high=MAX_LAMPS,
        integer=True,
    )
    lamp_share: Distribution = ranged(
        Uniform(0.15, 0.85, nominal=0.5),
        "The lamps' share of the light on the ground: more gives darker shadows.",
        low=0,
        high=1,
    )
    lamp_size_deg: Distribution = ranged(
        LogUniform(4, 50, nominal=20),
        "A lamp's width as the parts see it: less gives sharper shadows.",
        low=0.5,
        high=90,
    )
    lamp_elevation_deg: Distribution = ranged(
        Uniform(28, 88, nominal=60), "A lamp's angle above the ground.", low=10, high=90
    )
    lamp_shift_mired: Distribution = ranged(
        Uniform(-45, 45, nominal=0),
        "A lamp's colour against the scene's, in millions over kelvin: above 0 is warmer.",
        low=-300,
        high=300,
    )


class LightingDrawer:
    """Draws an environment and lamps that light any arrangement to the same brightness."""

    def __init__(self, config: Lighting, library: "TextureLibrary") -> None:
        hdris = len(library.index.hdris)
        if config.environment is None:
            # A single HDRI must not crowd out the built-in rooms.
            usual = weighted("room", {"room": 8, "hdri": hdris and min(hdris + 2, 32)})
            config = config.model_copy(update={"environment": usual})
        elif "hdri" in config.environment.stated() and not hdris:
            raise SimrealError("lighting.environment=hdri means your own. Give hdris=FOLDER.")
        self._config = config
        self._library = library

    def draw(
        self, arrangement: Arrangement, draw: Draw
    ) -> tuple[Environment, tuple[AreaLight, ...]]:
        config = self._config
        temperature_k = draw.value(config, "temperature_k")
        lamp_draws = [draw.item("lamps") for _ in range(draw.value(config, "lamp_count"))]
        share = draw.value(config, "lamp_share") if lamp_draws else 0.0
        weights = [3 ** spread(lamp, "weight") for lamp in lamp_draws]
        radius_m = float(np.linalg.norm(np.abs(arrangement.workspace).max(axis=0)))
        radius_m = max(radius_m, 2 * arrangement.part_size_m)
        lamps = tuple(
            _draw_lamp(config, temperature_k, share * weight / sum(weights), radius_m, lamp)
            for weight, lamp in zip(weights, lamp_draws, strict=True)
        )
        rotation_deg = draw.note("rotation_deg", 180 * spread(draw, "rotation_deg"))
        gain = _rgb(light_color(temperature_k) * _LEVEL * (1 - share))
        environment = Environment(self._panorama(draw), gain, math.radians(rotation_deg))
        draw.record.update(brief(draw.record, 5))
        return environment, lamps

    def _panorama(self, draw: Draw) -> Panorama | None:
        kind, library = draw.value(self._config, "environment"), self._library
        if kind == "room":
            return library.room(draw.note("panorama", pick(draw, "room", library.variants("room"))))
        if kind == "hdri":
            number = pick(draw, "hdri", len(library.index.hdris))
            draw.note("panorama", f"hdri {number}")
            return library.hdri(number)
        return None


def _draw_lamp(
    config: Lighting, temperature_k: float, share: float, radius_m: float, draw: Draw
) -> AreaLight:
    """Draw a lamp aimed at the middle of the workspace, where it gives `share` of the light."""
    elevation = math.radians(draw.value(config, "lamp_elevation_deg"))
    azimuth = math.radians(draw.note("azimuth_deg", 45 + 180 * spread(draw, "azimuth_deg")))
    distance_m = draw.note("distance_m", radius_m * max(4 * 1.7 ** spread(draw, "distance"), 1.8))
    width_m = 2 * distance_m * math.tan(math.radians(draw.value(config, "lamp_size_deg")) / 2)
    # From a square panel to a tube. No part of a low lamp may dip under the ground.
    aspect = draw.note("aspect", 8 ** -min(abs(spread(draw, "aspect")), 1.5))
    size_m = width_m, min(width_m * aspect, 1.5 * distance_m * math.tan(elevation))
    level = math.cos(elevation)
    direction = np.array(
        [level * math.cos(azimuth), level * math.sin(azimuth), math.sin(elevation)]
    )
    # A camera looks along its +Z and a lamp shines along its -Z.
    pose = look_at(distance_m * direction, np.zeros(3)) * (1, -1, -1, 1)
    mired = 1e6 / temperature_k + draw.value(config, "lamp_shift_mired")
    color = light_color(min(max(1e6 / max(mired, 1), _KELVIN[0]), _KELVIN[1]))
    radiance = color * _LEVEL * draw.note("share", share) / _form_factor(pose, size_m)
    return AreaLight(pose, size_m, _rgb(radiance))


def _form_factor(world_from_light: Array, size_m: tuple[float, float]) -> float:
    """Return the form factor of a lamp from the ground at the origin (Lambert's formula)."""
    corners = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * size_m / 2
    rays = corners @ world_from_light[:3, :2].T + world_from_light[:3, 3]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    following = rays[[1, 2, 3, 0]]
    angles = np.arccos((rays * following).sum(axis=1))
    upward = (rays[:, 0] * following[:, 1] - rays[:, 1] * following[:, 0]) / np.sin(angles)
    return abs(float(angles @ upward)) / (2 * math.pi)


def light_color(temperature_k: float) -> Array:
    """Return a black body's linear RGB, (3,), with a luminance of 1 and 6500 K as white."""
    color = np.maximum(_black_body(temperature_k) / _black_body(6500.0), 0.01)
    return color / (color @ _LUMINANCE)


def _black_body(t: float) -> Array:
    """Return the linear RGB at `t` kelvin, by Krystek's fit to the Planckian locus in CIE 1960."""
    u = (0.860117757 + 1.54118254e-4 * t + 1.28641212e-7 * t * t) / (
        1 + 8.42420235e-4 * t + 7.08145163e-7 * t * t
    )
    v = (0.317398726 + 4.22806245e-5 * t + 4.20481691e-8 * t * t) / (
        1 - 2.89741816e-5 * t + 1.61456053e-7 * t * t
    )
    return _RGB_FROM_XYZ @ (1.5 * u / v, 1.0, (4 - u - 10 * v) / (2 * v))


def _rgb(color: Array) -> Rgb:
    red, green, blue = color.tolist()
    return red, green, blue
