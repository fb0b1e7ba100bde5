"""The lighting factor: environment light, and random or given lamps that cast shadows."""

import math
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, model_validator

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Uniform
from simreal_gen.core.config.draw import Draw, brief, pick, spread, weighted
from simreal_gen.core.config.section import Factor, ranged
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.arrangement import Arrangement
from simreal_gen.randomizers.lamps import Lamp, as_rgb, build, dome, form_factor, ring_sides
from simreal_gen.scene.camera import look_at
from simreal_gen.scene.light import MAX_LAMPS, AreaLight, Environment, Panorama

if TYPE_CHECKING:
    from simreal_gen.assets.textures.library import TextureLibrary

# The rendered value of white, level ground, chosen so that 18 % grey comes out at 0.2.
_LEVEL = 0.2 / 0.18
# A white surface under this illuminance renders as 1.
_LUX_PER_UNIT = 1000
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
    lux: Distribution | None = ranged(
        None,
        "The illuminance of the ground under random lamps. It matters for a fixed "
        "`sensor.exposure`. Unset: 1111.",
        low=0.001,
        high=1e6,
    )
    lamps: tuple[Lamp, ...] = Field(
        (),
        description="Your cell's ring, bar, panel and dome lights, in place of the random lamps, "
        "as in [{kind: ring, on_camera: true}].",
    )
    ambient_share: Distribution = ranged(
        LogUniform(0.05, 0.4, nominal=0.15),
        "With `lamps`: the room's share of the light. A dome shuts the room out.",
        low=0,
        high=0.99,
    )

    @model_validator(mode="after")
    def _keys_agree(self) -> "Lighting":
        ring_sides(self.lamps)
        if self.lamps and self.lux is not None:
            raise ValueError("each of lighting.lamps has its own lux; leave out lighting.lux")
        if not self.lamps and self.ambient_share != Lighting.model_fields["ambient_share"].default:
            raise ValueError("ambient_share needs lighting.lamps; for random ones set lamp_share")
        return self


class LightingDrawer:
    """Draws an environment and lamps that light any arrangement to a known brightness."""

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
        self,
        arrangement: Arrangement,
        draw: Draw,
        world_from_camera: Array,
        is_closed: bool = False,
    ) -> tuple[Environment, tuple[AreaLight, ...]]:
        """Draw the environment and the lamps. Those on the camera are placed for this pose.

        In a cell that `is_closed`, lamps give all the light.
        """
        config = self._config
        temperature_k = draw.value(config, "temperature_k")
        if config.lamps:
            return self._given(temperature_k, world_from_camera, draw)
        lux = draw.value(config, "lux")
        level = _LEVEL if lux is None else lux / _LUX_PER_UNIT
        count = draw.value(config, "lamp_count")
        share = draw.value(config, "lamp_share") if count else 0.0
        if is_closed:
            count, share = draw.note("lamp_count", max(count, 1)), draw.note("lamp_share", 1.0)
        lamp_draws = [draw.item("lamps") for _ in range(count)]
        weights = [3 ** spread(lamp, "weight") for lamp in lamp_draws]
        radius_m = float(np.linalg.norm(np.abs(arrangement.workspace).max(axis=0)))
        radius_m = max(radius_m, 2 * arrangement.part_size_m)
        lamps = tuple(
            _draw_lamp(config, temperature_k, level, share * weight / sum(weights), radius_m, lamp)
            for weight, lamp in zip(weights, lamp_draws, strict=True)
        )
        environment = self._room(light_color(temperature_k) * level * (1 - share), draw)
        draw.record.update(brief(draw.record, 5))
        return environment, lamps

    def _given(
        self, temperature_k: float, world_from_camera: Array, draw: Draw
    ) -> tuple[Environment, tuple[AreaLight, ...]]:
        config, lights = self._config, list[AreaLight]()
        white, in_dome, total = _lamp_color(config, temperature_k, draw), np.zeros(3), 0.0
        for lamp in config.lamps:
            color = white if lamp.color is None else np.array(lamp.color)
            level = draw.item("lamps").value(lamp, "lux") / _LUX_PER_UNIT
            lit, total = level * color / (color @ _LUMINANCE), total + level
            if lamp.kind == "dome":
                in_dome += lit
            else:
                lights += build(lamp, lit, ring_sides(config.lamps), world_from_camera)
        if any(lamp.kind == "dome" for lamp in config.lamps):
            environment = Environment(dome(), as_rgb(in_dome))
        else:
            share = draw.value(config, "ambient_share")
            environment = self._room(light_color(temperature_k) * total * share / (1 - share), draw)
        draw.record.update(brief(draw.record, 5))
        return environment, tuple(lights)

    def _room(self, gain: Array, draw: Draw) -> Environment:
        rotation_deg = draw.note("rotation_deg", 180 * spread(draw, "rotation_deg"))
        return Environment(self._panorama(draw), as_rgb(gain), math.radians(rotation_deg))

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
    config: Lighting, temperature_k: float, level: float, share: float, radius_m: float, draw: Draw
) -> AreaLight:
    """Draw a lamp aimed at the middle of the workspace, where it gives `share` of `level`."""
    elevation = math.radians(draw.value(config, "lamp_elevation_deg"))
    azimuth = math.radians(draw.note("azimuth_deg", 45 + 180 * spread(draw, "azimuth_deg")))
    distance_m = draw.note("distance_m", radius_m * max(4 * 1.7 ** spread(draw, "distance"), 1.8))
    width_m = 2 * distance_m * math.tan(math.radians(draw.value(config, "lamp_size_deg")) / 2)
    # From a square panel to a tube. No part of a low lamp may dip under the ground.
    aspect = draw.note("aspect", 8 ** -min(abs(spread(draw, "aspect")), 1.5))
    size_m = width_m, min(width_m * aspect, 1.5 * distance_m * math.tan(elevation))
    flat = math.cos(elevation)
    direction = np.array([flat * math.cos(azimuth), flat * math.sin(azimuth), math.sin(elevation)])
    # A camera looks along its +Z and a lamp shines along its -Z.
    pose = look_at(distance_m * direction, np.zeros(3)) * (1, -1, -1, 1)
    color = _lamp_color(config, temperature_k, draw)
    radiance = color * level * draw.note("share", share) / form_factor(pose, size_m)
    return AreaLight(pose, size_m, as_rgb(radiance))


def _lamp_color(config: Lighting, temperature_k: float, draw: Draw) -> Array:
    mired = 1e6 / temperature_k + draw.value(config, "lamp_shift_mired")
    return light_color(min(max(1e6 / max(mired, 1), _KELVIN[0]), _KELVIN[1]))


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
