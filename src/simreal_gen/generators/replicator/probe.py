"""Measures how a renderer reads USD's lights, which NVIDIA does not document for RTX."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.generators.conformance import light, props
from simreal_gen.generators.external.process import ChildFailure
from simreal_gen.generators.replicator.stage import Conventions
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.light import Environment
from simreal_gen.scene.scene import Instance, Scene

Shoot = Callable[[Scene, Conventions], Array]  # the first view, (h, w, 3)

_WIDE = Intrinsics(128, 128, 64.0, 64.0, 63.5, 63.5)
_NARROW = replace(_WIDE, fx=1280.0, fy=1280.0)


def measure_conventions(shoot: Shoot) -> Conventions:
    """Results are rounded, so that each new process arrives at the same ones."""
    found = Conventions(panorama_from_dome=np.eye(3))
    camera = Camera(_WIDE, np.eye(4))
    for _ in range(2):  # a first image far from 1 is coarse, as its pixels are half floats
        level = _level(shoot(Scene((), (camera,)), found), "an even dome light")
        found = replace(found, dome_intensity=_rounded(found.dome_intensity / level))
    turn = _fit_turn(shoot(Scene((), (camera,), Environment(light.compass())), found))
    found = replace(found, panorama_from_dome=turn, lamp_intensity=found.dome_intensity)
    level = _level(shoot(_lit_floor(), found), "a floor under a lamp")
    return replace(found, lamp_intensity=_rounded(found.lamp_intensity / level))


def _lit_floor() -> Scene:
    """A scene that should render as 1."""
    size_m, height_m = (0.8, 0.8), 1.5
    radiance = 2 / light.form_factor(size_m, height_m)
    lamp = props.lamp_at((0.0, 0.0, height_m), size_m, (radiance, radiance, radiance))
    floor = Instance(props.square(), props.ORIGIN, props.matte((0.5, 0.5, 0.5)))
    return Scene((floor,), (props.camera_at((0.0, 0.0, 0.5), _NARROW),), props.DARK, (lamp,))


def _level(image: Array, what: str) -> float:
    level = float(image.mean(dtype=np.float64))
    if not 0 < level < np.inf:
        raise ChildFailure(f"it rendered {what} as {level:g}")
    return level


def _fit_turn(image: Array) -> Array:
    """The rotation R for which the colour in direction d is (1 + R d) / 2."""
    pixels = np.indices(image.shape[:2])[::-1].reshape(2, -1).T.astype(np.float64)
    rays = _WIDE.unproject(pixels)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    shown = 2 * np.nan_to_num(image.reshape(-1, 3).astype(np.float64)) - 1
    fitted = np.linalg.lstsq(rays, shown, rcond=None)[0].T
    turn = np.rint(fitted)
    is_rotation = np.allclose(turn @ turn.T, np.eye(3)) and np.linalg.det(turn) > 0
    if not is_rotation or np.abs(fitted - turn).max() > 0.15:
        raise ChildFailure("its dome light did not show the test panorama in any upright pose")
    return turn


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
