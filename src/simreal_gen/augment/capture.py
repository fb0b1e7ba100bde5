"""From a rendered frame to what a camera would have delivered."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import cv2
import numpy as np

from simreal_gen.augment.backdrop import Backdrop
from simreal_gen.augment.sensor.depth import measure_depth
from simreal_gen.augment.sensor.isp import develop
from simreal_gen.augment.sensor.metering import meter
from simreal_gen.augment.sensor.model import SensorConfig, photograph
from simreal_gen.augment.stage import Augment, augment_image
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.draw import Draw, Streams
from simreal_gen.core.machine import Stopwatch
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.frame import Frame, Labels


@dataclass(frozen=True, eq=False)
class Capture:
    """The image and the depth map that a camera delivers for one view."""

    rgb: Array  # uint8 (H, W, 3), or (H, W) from a mono sensor
    depth_m: Array | None  # float32 (H, W): z; 0 for no reading


def capture(
    frame: Frame,
    sensor: SensorConfig,
    augment: Augment,
    streams: Streams,
    view: int,
    stopwatch: Stopwatch | None = None,
    depth: bool = True,
    backdrop: Backdrop | None = None,
) -> Capture:
    """Run the sensor model and the albumentations stage. The frame is left as it is.

    With a `backdrop` the frame is already exposed, and only its parts pass through the sensor.
    """
    stopwatch = stopwatch or Stopwatch()
    depth_m = frame.labels.depth_m if depth else None
    with _one_opencv_thread():
        with stopwatch("sensor"):
            draw = streams.draw("sensor", sensor, view)
            metered = meter(frame)
            if backdrop:
                sensor, unexposed = backdrop.sensor(sensor), metered.thumbnail / metered.exposure
                metered = replace(metered, exposure=1.0, thumbnail=unexposed)
            if sensor.enabled:
                # All views of a scene show the same fixed pattern, as a burst would.
                pattern_seed = streams.draw("sensor", sensor).seed("fixed pattern")
                rgb = photograph(frame, sensor, draw, metered, pattern_seed)
            else:
                rgb = develop(frame.radiance, draw.note("exposure", metered.exposure))
            if backdrop:
                rgb = backdrop.behind(rgb)
        if depth and sensor.enabled and sensor.depth.enabled:
            with stopwatch("depth sensor"):
                depth_draw = Draw(f"depth/{draw.quantile('depth')!r}", draw.strength)
                draw.note("depth", depth_draw.record)
                depth_m = measure_depth(frame, sensor.depth, depth_draw, metered)
        if augment.enabled:
            with stopwatch("augment"):
                rgb = augment_image(rgb, augment, streams.draw("augment", augment, view))
    return Capture(rgb, depth_m)


def warm_up() -> None:
    """Compile every kernel, or load it from the cache."""
    size = 16
    ones = np.ones((3, size, size), np.float32)
    labels = Labels(np.zeros((size, size), np.int32), ones[0], ones, (), ())
    camera = Camera(Intrinsics(size, size, size, size, size / 2, size / 2), np.eye(4))
    sensor = SensorConfig.model_validate({"motion_blur_px": 2, "vignetting": 0.1, "sharpening": 1})
    augment = Augment.model_validate({"enabled": False})
    capture(Frame(camera, ones, labels), sensor, augment, Streams(0, 0), 0)


@contextmanager
def _one_opencv_thread() -> Iterator[None]:
    """Limit OpenCV to one thread within the block, as each core has a worker of its own."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)
