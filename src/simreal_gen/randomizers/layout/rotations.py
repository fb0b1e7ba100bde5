"""Rotations for placing objects. All are float64 (3, 3), from the model to the world."""

import math

import numpy as np

from simreal_gen.core.arrays import Array


def about_z(angle_rad: float) -> Array:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def about_y(angle_rad: float) -> Array:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


def facing_down(direction: Array, yaw_rad: float) -> Array:
    """Return the rotation that turns a direction of the model to -Z, then yaws about Z."""
    x, y, z = direction.tolist()
    pitch_rad = math.atan2(math.hypot(x, y), -z)
    return about_z(yaw_rad) @ about_y(pitch_rad) @ about_z(-math.atan2(y, x))


def any_yaw(rng: np.random.Generator) -> float:
    return rng.uniform(0, 2 * math.pi)


def any_rotation(rng: np.random.Generator) -> Array:
    """Draw a uniformly random rotation."""
    return facing_down(rng.normal(size=3), any_yaw(rng))


def any_resting(downs: Array, rng: np.random.Generator) -> Array:
    """Draw one of a solid's resting poses, with a random yaw."""
    return facing_down(downs[rng.integers(len(downs))], any_yaw(rng))


def tilted(rotation: Array, tilt_rad: float, rng: np.random.Generator) -> Array:
    """Tilt a rotation by an angle, in a random direction."""
    heading = about_z(any_yaw(rng))
    return heading @ about_y(tilt_rad) @ heading.T @ rotation
