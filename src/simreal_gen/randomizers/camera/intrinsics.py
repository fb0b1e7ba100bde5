"""Draws each view's focal lengths, principal point and distortion."""

import logging
import math
from dataclasses import replace

import numpy as np

from simreal_gen.core.config.distributions import Uniform
from simreal_gen.core.config.draw import Draw, per_axis
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.log import silenced
from simreal_gen.randomizers.camera.config import MAX_SIDE, MIN_SIDE, CameraConfig
from simreal_gen.scene.calibration_files.read import read_calibration, resized
from simreal_gen.scene.camera import Intrinsics

log = logging.getLogger(__name__)

_USUAL_FOV_DEG = Uniform(35, 70, nominal=55)
_TERMS = ("k1", "k2", "p1", "p2")
# Rays are also cast a little outside the image, for anti-aliasing.
_MARGIN_PX = 2
# A fisheye's image may be a circle with black around it, if it reaches this far from the axis.
_LEAST_FISHEYE_DEG = 60


class IntrinsicsDrawer:
    """Draws intrinsics around a calibration if there is one, else around a pinhole camera."""

    def __init__(self, config: CameraConfig) -> None:
        self._config = config.model_copy(update={"fov_deg": config.fov_deg or _USUAL_FOV_DEG})
        self._calibrated: Intrinsics | None = None
        if config.calibration is None:
            self._size = _image_size(config, 640, 480)
        else:
            with silenced():  # A run shows the warnings once, as it prepares its assets.
                self._calibrated = given = calibrated_camera(config)
            self._size = given.width, given.height
            if given.model == "fisheye" and any((*config.p1.stated(), *config.p2.stated())):
                raise SimrealError(
                    f"{config.calibration} is a fisheye, which has no tangential terms. "
                    "Leave out camera.p1 and camera.p2."
                )
        self.nominal = nominal = self._drawn(Draw("nominal", strength=0))
        if not is_invertible(nominal):
            raise SimrealError(
                f"{config.calibration or 'camera.k1, k2, p1, p2'}: the distortion "
                f"{list(nominal.distortion)} folds back inside the image, so its corners have no "
                "rays. Use weaker terms, or calibrate with the board in the corners too."
            )

    def draw(self, draw: Draw) -> Intrinsics:
        """Draw one view's intrinsics, weakening the distortion until it is invertible."""
        drawn = intrinsics = self._drawn(draw)
        kept = 1.0
        while not is_invertible(intrinsics):
            kept = draw.note("distortion_kept", round(kept - 0.05, 2))
            intrinsics = replace(drawn, distortion=_scaled(drawn.distortion, kept))
        return intrinsics

    def _drawn(self, draw: Draw) -> Intrinsics:
        config, (width, height) = self._config, self._size
        base = self._calibrated
        if base is None:
            half_fov = math.radians(draw.value(config, "fov_deg")) / 2
            focal = max(width, height) / 2 / math.tan(half_fov)
            base = Intrinsics(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)
        terms = list(base.distortion)
        if not base.is_pinhole:
            terms = list(_scaled(base.distortion, draw.value(config, "distortion_scale")))
        for index, key in enumerate(_TERMS):
            terms[index] += draw.value(config, key)
        scale = draw.value(config, "focal_scale")
        across, down = per_axis(draw, config, "principal_shift", 2)
        return Intrinsics(
            width,
            height,
            base.fx * scale,
            base.fy * scale,
            base.cx + across * width,
            base.cy + down * height,
            tuple(terms),
            base.model,
        )


def calibrated_camera(config: CameraConfig) -> Intrinsics:
    """Read `camera.calibration` at the images' size. Another shape is cut from its middle."""
    path, asked = str(config.calibration), (config.width, config.height)
    given = read_calibration(path, asked, config.calibration_name, config.calibration_size)
    width, height = _image_size(config, given.width, given.height)
    scale = max(width / given.width, height / given.height)
    extra_x, extra_y = given.width - width / scale, given.height - height / scale
    if max(extra_x, extra_y) * min(scale, 1) <= 1 or None in asked:  # only rounding
        return resized(given, width, height)
    shapes = (
        f"{path} is for {given.width} x {given.height} pixels, and images are {width} x {height}"
    )
    if (width - height) * (given.width - given.height) < 0:
        raise SimrealError(
            f"{shapes}: the shape is turned. Swap camera.width and camera.height; "
            "camera.roll_deg or camera.mount.roll_deg turns the camera."
        )
    log.warning(
        f"{shapes}. They show its middle, as most cameras do for another shape. If yours "
        "does not, calibrate it at that size."
    )
    return replace(
        given,
        width=width,
        height=height,
        fx=given.fx * scale,
        fy=given.fy * scale,
        cx=(given.cx + 0.5 - extra_x / 2) * scale - 0.5,
        cy=(given.cy + 0.5 - extra_y / 2) * scale - 0.5,
    )


def _scaled(terms: tuple[float, ...], scale: float) -> tuple[float, ...]:
    """Scale the displacement that distortion coefficients cause.

    In the rational model, that is the difference between the numerator and the denominator.
    """
    if scale == 1:
        return terms
    if len(terms) == 4:  # a fisheye's
        return tuple(scale * term for term in terms)
    if scale == 0:
        return (0.0,) * 5
    k1, k2, p1, p2, k3, *below = terms
    k1, k2, k3 = (b + scale * (a - b) for a, b in zip((k1, k2, k3), below or [0] * 3, strict=True))
    return k1, k2, scale * p1, scale * p2, k3, *below


def _image_size(config: CameraConfig, width: int, height: int) -> tuple[int, int]:
    """Return the configured image size. A missing side follows the given aspect ratio."""
    size = (
        config.width or round(width * (config.height or height) / height),
        config.height or round(height * (config.width or width) / width),
    )
    if min(size) < MIN_SIDE or max(size) > MAX_SIDE:
        raise SimrealError(
            f"Images would be {size[0]} x {size[1]} pixels, but each side must be from "
            f"{MIN_SIDE} to {MAX_SIDE}. Set camera.width and camera.height."
        )
    return size


def is_invertible(intrinsics: Intrinsics) -> bool:
    """Return whether the distortion can be inverted all over the image, checked on a grid."""
    if intrinsics.is_pinhole:
        return True
    if intrinsics.model == "fisheye" and intrinsics.lens.reach_rad > math.radians(
        _LEAST_FISHEYE_DEG
    ):
        return True
    columns = np.linspace(-_MARGIN_PX, intrinsics.width - 1 + _MARGIN_PX, 9)
    rows = np.linspace(-_MARGIN_PX, intrinsics.height - 1 + _MARGIN_PX, 9)
    return bool(np.isfinite(intrinsics.unproject(np.dstack(np.meshgrid(columns, rows)))).all())
