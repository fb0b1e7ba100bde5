"""Panoramas of workshops: a room with lamps, windows and machines, seen from a bench."""

import numpy as np
from numpy.random import Generator

from simreal_gen.assets.textures.procedural.fields import any_color, hsv, noise
from simreal_gen.core.arrays import Array

_HEIGHT = 256


def room(rng: Generator) -> Array:
    """Render a random room as float32 (H, 2H, 3) linear radiance, laid out as a `Panorama`."""
    rays = _rays()
    low = np.array([-rng.uniform(2, 9), -rng.uniform(2, 9), -1.0], np.float32)
    high = np.array([rng.uniform(2, 9), rng.uniform(2, 9), rng.uniform(1.7, 5)], np.float32)
    exits = np.maximum(low[:, None] / rays, high[:, None] / rays)
    distance, axis = exits.min(axis=0), exits.argmin(axis=0)
    points = rays * distance
    ceiling, floor = (axis == 2) & (rays[2] > 0), (axis == 2) & (rays[2] < 0)
    radiance = np.empty((len(distance), 3), np.float32)
    radiance[ceiling] = _ceiling(rng, points[:, ceiling], high[2])
    radiance[floor] = _floor(rng, points[:, floor])
    daylight = rng.choice([0, 0.5, 1, 2.5])
    for normal, side in np.ndindex(2, 2):
        wall = (axis == normal) & ((rays[normal] > 0) == side)
        radiance[wall] = _wall(rng, points[1 - normal, wall], points[2, wall], high[2], daylight)
    for _ in range(rng.integers(10, 20)):
        _add_machine(rng, rays, distance, radiance, low, high)
    uneven = np.exp(0.22 * noise(rng, 2 * _HEIGHT, 3, 2.6)[:_HEIGHT, :, None])
    return radiance.reshape(_HEIGHT, 2 * _HEIGHT, 3) * uneven


def _rays() -> Array:
    """Return the float32 (3, H x 2H) unit direction of each pixel. None lies along an axis."""
    down = (np.arange(_HEIGHT)[:, None] + 0.5) / _HEIGHT * np.pi
    around = (0.5 - (np.arange(2 * _HEIGHT) + 0.5) / (2 * _HEIGHT)) * 2 * np.pi
    x, y = np.sin(down) * np.cos(around), np.sin(down) * np.sin(around)
    return np.stack([x, y, np.broadcast_to(np.cos(down), x.shape)], dtype=np.float32).reshape(3, -1)


def _bands(rng: Generator, position: Array, period: float, width: float) -> Array:
    return (position + rng.uniform(0, period)) % period < width


def _ceiling(rng: Generator, points: Array, height_m: float) -> Array:
    x, y = points[:2]
    shade = np.where(_bands(rng, x, rng.uniform(0.6, 3), 0.15), 0.4, 1.0)
    shade *= np.where(_bands(rng, y, rng.uniform(1, 5), 0.3), 0.55, 1.0)
    radiance = (rng.uniform(0.08, 0.45) * shade)[:, None] * hsv(rng.random(), 0.08, 1)
    # Tubes, unbroken strips, square panels or high-bay lamps.
    length, width = ((1.4, 0.14), (9.0, 0.12), (0.6, 0.6), (0.4, 0.4))[rng.integers(4)]
    pitch_x, pitch_y = 1.2 + height_m * rng.uniform(0.3, 0.9, 2)
    lit = _bands(rng, x, pitch_x, length) & _bands(rng, y, pitch_y, width)
    lit &= np.hypot(x, y) < 3.5 * height_m  # farther lamps are thinner than a pixel
    cover = min(length / pitch_x, 1) * width / pitch_y
    radiance[lit] = rng.uniform(0.5, 1.0) / cover * hsv(rng.uniform(0.1, 0.2), 0.06, 1)
    return radiance


def _floor(rng: Generator, points: Array) -> Array:
    x, y = points[:2]
    joints = _bands(rng, x, rng.uniform(0.5, 3), 0.04) | _bands(rng, y, rng.uniform(0.5, 3), 0.04)
    paint = hsv(rng.random(), rng.uniform(0, 0.35), rng.uniform(0.1, 0.35))
    radiance = np.where(joints, 0.5, 1.0)[:, None] * paint
    radiance[_bands(rng, y, rng.uniform(3, 8), 0.12)] = (0.55, 0.42, 0.04)
    return radiance


def _wall(rng: Generator, along: Array, up: Array, height_m: float, daylight: float) -> Array:
    paint = hsv(rng.random(), rng.uniform(0, 0.2), rng.uniform(0.2, 0.6))
    radiance = np.where(_bands(rng, along, rng.uniform(2, 5), 0.3), 0.45, 1.0)[:, None] * paint
    radiance[up < rng.uniform(-0.8, 0.5)] *= 0.2 + 0.6 * any_color(rng)
    if daylight and rng.random() < 0.6:
        period, sill = rng.uniform(2, 5), rng.uniform(0, 0.45) * height_m
        glass = _bands(rng, along, period, period * rng.uniform(0.4, 0.85))
        glass &= (up > sill) & (up < 0.85 * height_m)
        glass &= ~_bands(rng, along, 0.7, 0.07) & ~_bands(rng, up, 0.9, 0.07)
        sky = 0.4 + up[glass, None] / height_m
        radiance[glass] = daylight * rng.uniform(4, 12) * sky * (0.9, 0.97, 1.1)
    return radiance


def _add_machine(
    rng: Generator, rays: Array, distance: Array, radiance: Array, low: Array, high: Array
) -> None:
    """Stand a cabinet, a rack or a pillar on the floor, unless it would hold the viewer."""
    centre, half = rng.uniform(0.8 * low[:2], 0.8 * high[:2]), rng.uniform(0.15, 1.0, 2)
    if (np.abs(centre) < half + 0.7).all():
        return
    top = high[2] if half.max() < 0.35 else rng.uniform(-0.2, 1.6)
    first = np.array([*(centre - half), low[2]], np.float32)[:, None] / rays
    second = np.array([*(centre + half), top], np.float32)[:, None] / rays
    entries = np.minimum(first, second)
    entry = entries.max(axis=0)
    hit = (entry > 0) & (entry < np.minimum(np.maximum(first, second).min(axis=0), distance))
    distance[hit] = entry[hit]
    x, y, z = rays[:, hit] * entry[hit]
    paint = 0.04 + 0.8 * any_color(rng) ** 2.2
    panels = np.array([paint] * 5 + [0.1 * paint, any_color(rng) ** 2.2, any_color(rng) ** 2.2])
    layout = rng.integers(len(panels), size=(8, 8))
    column, row = np.floor((x + y) / rng.uniform(0.2, 0.7)), np.floor(z / rng.uniform(0.2, 0.6))
    light = np.array([*rng.uniform(0.3, 0.7, 2), 1.0])[entries[:, hit].argmax(axis=0)]
    radiance[hit] = panels[layout[row.astype(int) % 8, column.astype(int) % 8]] * light[:, None]
