"""Draws a depth camera's parameters, and measures a frame with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simreal_gen.augment.depth.config import DepthSensor
from simreal_gen.augment.depth.matching import Surfaces, WindowMatcher, model_depth
from simreal_gen.augment.depth.placement import color_from_depth, depth_lens
from simreal_gen.augment.depth.rays import InfraredScene
from simreal_gen.augment.depth.reflectance import finish_table
from simreal_gen.augment.depth.registration import register
from simreal_gen.augment.depth.stereo import StereoPair, start_stereo
from simreal_gen.augment.sensor.planes import packed
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import LogUniform
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.kernels.device import device_of
from simreal_gen.generators.pieces import has_clear
from simreal_gen.generators.rays.geometry import Geometry
from simreal_gen.generators.rays.hits import cast_view
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.frame import Frame

# People pick a camera to suit the distance: from close-range modules to wide bin-picking scanners.
_BASELINE_PER_DISTANCE = LogUniform(0.04, 0.15, nominal=0.08)
_BASELINE_LIMITS_M = (0.005, 0.3)
_infrared_scene = lru_cache(1)(InfraredScene)  # which a scene's views share


@dataclass(frozen=True, eq=False)
class RawDepth:
    """What a depth camera delivers before registration."""

    lens: Intrinsics
    color_from_depth: Array  # float64 (4, 4), metres
    depth_m: Array  # float32 (h, w): its own z; 0 for no reading
    infrared: Array | None = None  # uint8 (2, h, w): a stereo camera's own view, and its twin's
    twin_x_m: float = 0.0  # where that twin sits in its frame


class Depths(NamedTuple):
    """One image's readings, on the host."""

    registered_m: Array  # float32 (H, W): the colour camera's z; 0 for no reading
    raw: RawDepth


def start_depth(
    frame: Frame, config: DepthSensor, draw: Draw, distance_m: float
) -> Callable[[], Depths]:
    """Queue the depth camera on the frame's device, for parts at a distance. The result waits."""
    device, color = device_of(frame.labels.depth_m), frame.camera.intrinsics
    lens, pose = depth_lens(config, color), color_from_depth(config)
    own = Camera(lens, frame.camera.world_from_camera @ pose)
    if config.enabled and config.kind == "active_stereo":
        return _start_stereo(frame, own, pose, _draw_pair(config, draw, distance_m))
    if config.enabled:
        raw_m = registered_m = _model_depth(frame, own, config, draw, distance_m)
        if config.is_apart:
            registered_m = register(raw_m, lens, pose, color)
    else:
        raw_m = registered_m = frame.labels.depth_m
        if config.is_apart or lens != color:
            assert frame.scene
            raw_m = cast_view(Geometry(frame.scene, device), own).depth_m
    registered = device.fetch(registered_m)
    raw = None if raw_m is registered_m else device.fetch(raw_m)

    def finish() -> Depths:
        depth_m = registered()
        return Depths(depth_m, RawDepth(lens, pose, raw() if raw else depth_m))

    return finish


def _model_depth(
    frame: Frame, own: Camera, config: DepthSensor, draw: Draw, distance_m: float
) -> Array:
    labels, scene, device = frame.labels, frame.scene, device_of(frame.labels.depth_m)
    twin_x_m = _draw_twin_x_m(config, draw, distance_m)
    matcher = WindowMatcher(
        float(own.intrinsics.fx * abs(twin_x_m)),
        float(distance_m),
        -1 if twin_x_m > 0 else 1,
        int(draw.value(config, "window_px")),
        *(draw.value(config, key) for key in WindowMatcher._fields[4:]),
    )
    seen = Surfaces(packed(labels.ids, np.int32), packed(labels.depth_m), packed(labels.normals))
    if config.is_apart or (scene and any(map(has_clear, scene.instances))):
        assert scene, "a depth camera of its own needs the frame's scene"
        infrared, clear_holes = _infrared_scene(scene, device), draw.value(config, "clear_holes")
        if config.is_apart:
            seen = infrared.look(own, clear_holes)
        else:  # A window hides what one ray for 2 x 2 pixels leaves out.
            seen = infrared.look_through(own, clear_holes, seen, min(matcher.window_px, 2))
        finishes = infrared.stage.finishes
    else:
        finishes = device.upload(finish_table(labels.materials, scene))
    seeds = draw.seed("errors"), draw.seed("holes")
    return model_depth(seen, finishes, own.intrinsics.lens, matcher, seeds)


def _start_stereo(frame: Frame, own: Camera, pose: Array, pair: StereoPair) -> Callable[[], Depths]:
    assert frame.scene, "a stereo camera needs the frame's scene"
    matched = start_stereo(_infrared_scene(frame.scene, device_of(frame.labels.depth_m)), own, pair)

    def finish() -> Depths:
        raw = RawDepth(own.intrinsics, pose, *matched(), pair.twin_x_m)
        return Depths(register(raw.depth_m, raw.lens, pose, frame.camera.intrinsics), raw)

    return finish


def _draw_pair(config: DepthSensor, draw: Draw, distance_m: float) -> StereoPair:
    # A window of one pixel holds no pattern.
    window_px = max(int(draw.value(config, "window_px")), 3)
    twin_x_m, noise = _draw_twin_x_m(config, draw, distance_m), draw.value(config, "infrared_noise")
    return StereoPair(twin_x_m, float(distance_m), window_px, noise, draw.seed("errors"))


def _draw_twin_x_m(config: DepthSensor, draw: Draw, distance_m: float) -> float:
    """Draw the baseline, which is negative if the projector or twin sits on the left."""
    if (baseline_m := draw.value(config, "baseline_m")) is None:
        quantile = draw.quantile("baseline_m")
        ratio = _BASELINE_PER_DISTANCE.sample(quantile, draw.strength, 0.005, 0.5)
        baseline_m = float(np.clip(ratio * distance_m, *_BASELINE_LIMITS_M))
    side = 1 if draw.value(config, "projector_side") == "right" else -1
    return side * draw.note("baseline_m", baseline_m)
