"""Puts rendered parts, with their shadows, onto a photo of the empty cell.

This is differential rendering (Debevec, SIGGRAPH 1998): the scene is rendered with and without
its parts, and the photo changes by as much as the render did.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from simreal_gen.augment.sensor.isp import SRGB_GAMMA
from simreal_gen.augment.sensor.metering import LUMA
from simreal_gen.augment.sensor.model import SensorConfig
from simreal_gen.core.arrays import Array
from simreal_gen.core.color import linear_to_bytes, srgb_to_linear
from simreal_gen.core.config.distributions import Constant
from simreal_gen.core.config.draw import Draw
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.material import Material
from simreal_gen.scene.scene import Scene

_LINEAR = srgb_to_linear(np.arange(256) / 255).astype(np.float32)
_EDGE_PX = 0.6  # about the renderers' pixel filter
_UNBENT = 0.5  # the share of a clear part that shows the photo; the rest stands for what it bends
_NOISE = 0.02  # two renders differ by this share where nothing has changed
# The photo has these already. On the parts alone they would leave a halo to find them by.
_IN_THE_PHOTO = {
    **dict.fromkeys(("haze", "glare", "vignetting", "dust_count", "chromatic_aberration_px"), 0),
    **dict.fromkeys(("motion_blur_px", "defocus_px", "white_balance", "contrast"), 0),
    **dict.fromkeys(("exposure_error_ev", "warmth_error_ev", "tint_error_ev"), 0),
    "saturation": 1,
    "gamma": SRGB_GAMMA,
}


@dataclass(frozen=True, eq=False)
class Backdrop:
    """The background photo of an image, and a mask of the rendered parts in front of it.

    The photo has passed through a real sensor, so only the parts go through the sensor model.
    """

    rgb: Array  # uint8 (H, W, 3): the photo with the parts' shadows
    rendered: Array  # float32 (H, W): 1 on the parts, falling to 0 just outside them

    @staticmethod
    def sensor(sensor: SensorConfig) -> SensorConfig:
        """Strip a sensor down to blur, noise and sharpening, which change no even area's level."""
        return sensor.model_copy(update={key: Constant(v) for key, v in _IN_THE_PHOTO.items()})

    def behind(self, image: Array) -> Array:
        """Put the photo around the parts of the sensor's image: colour or mono, uint8 or float."""
        photo = self.rgb if image.ndim == 3 else cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY)
        if image.dtype != np.uint8:
            photo = photo / np.float32(255)
        return cv2.blendLinear(image, photo, self.rendered, 1 - self.rendered)


class BackgroundPhoto:
    """A photo of the empty cell, taken to be sRGB, that parts are composited onto."""

    def __init__(self, rgb: Array) -> None:
        self._light = np.ascontiguousarray(_LINEAR[rgb].transpose(2, 0, 1))
        coarse = self._light[:, ::4, ::4].reshape(3, -1)
        # Without highlights, a photo is of a dark cell or is underexposed: split the difference.
        white = np.sqrt(np.clip(np.quantile(LUMA @ coarse, 0.99), 0.1, 1))
        self._albedo = np.clip(coarse.mean(axis=1) / white, 0.01, 0.85)

    def scenes(self, scene: Scene) -> tuple[Scene, Scene]:
        """Return the scene with and without parts. All else is matt, in the photo's colour."""
        red, green, blue = self._albedo.tolist()
        matt = Material((red, green, blue), roughness=1.0, specular=0.0, mesh_color=False)
        full = tuple(i if i.obj_id else replace(i, material=matt) for i in scene.instances)
        empty = tuple(instance for instance in full if not instance.obj_id)
        return replace(scene, instances=full), replace(scene, instances=empty)

    def compose(
        self, frame: Frame, empty: Frame, tint: Array, expose: Callable[[Array], Array]
    ) -> tuple[Frame, Backdrop]:
        """Put a frame's light on the photo, scaled so that white is 1. `tint` (3,) scales parts'.

        Both frames are sharp. `expose` adds motion blur to the parts and shadows, not to the photo.
        """
        labels, photo = frame.labels, self._light
        covers = np.zeros(len(labels.materials) + 1, np.float32)
        for part in labels.parts:
            covers[part.instance + 1] = 1 - _UNBENT * labels.materials[part.instance].transmission
        mask = covers[labels.ids]
        gain = self._gain(empty)[:, None, None]
        full, bare = frame.radiance * gain, empty.radiance * gain

        change = (full - bare) / np.maximum(bare, 1e-6)
        change *= np.clip(np.abs(change) / _NOISE - 1, 0, 1)
        cover = cv2.GaussianBlur(mask, (3, 3), _EDGE_PX)
        # A shadow takes its share of the photo's light. Light that parts throw is added.
        taken = cover - (1 - cover) * np.minimum(change, 0)
        added = cover * full * tint.astype(np.float32)[:, None, None]
        added += (1 - cover) * bare * np.maximum(change, 0)
        light = photo * np.maximum(1 - expose(taken), 0) + expose(added)
        rendered = cv2.GaussianBlur(cv2.dilate(np.ceil(mask), np.ones((3, 3), np.uint8)), (3, 3), 0)
        rendered = np.minimum(expose(np.stack([rendered] * 3))[0], 1)
        shadowed = np.ascontiguousarray(linear_to_bytes(light).transpose(1, 2, 0))
        return replace(frame, radiance=light), Backdrop(shadowed, rendered)

    def _gain(self, empty: Frame) -> Array:
        """Return the float32 (3,) RGB gains that match the empty render's mean to the photo's."""
        shown = empty.labels.ids[::4, ::4] > 0
        if not shown.any():
            return np.ones(3, np.float32)
        photo, render = (
            a[:, ::4, ::4][:, shown].mean(axis=1) for a in (self._light, empty.radiance)
        )
        # The floor keeps parts on a black photo lit, as the albedo's floor does in the render.
        return (np.maximum(photo, 0.005) / np.maximum(render, 1e-9)).astype(np.float32)


def draw_tint(sensor: SensorConfig, draw: Draw) -> Array:
    """Draw RGB gains (3,) for the parts against the photo: exposure and white-balance errors."""
    if not sensor.enabled:
        return np.ones(3)
    level, warmth, green = (
        draw.value(sensor, f"{k}_error_ev") for k in ("exposure", "warmth", "tint")
    )
    return np.exp2(level + np.array([warmth / 2 - green, 0, -warmth / 2 - green]))
