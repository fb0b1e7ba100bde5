"""Any camera as a remap of a pinhole image with square pixels."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.camera import Intrinsics

# At this density the renderer's pixel filter and the bilinear remap together blur as much as the
# filter alone does at the camera's own density.
OVERSAMPLING = math.sqrt(2)
MIN_OVERSAMPLING = 0.7
MAX_PIXELS_RATIO = 8
# Sizes are rounded up to this, so that views with like lenses share the renderer's buffers.
SIZE_STEP = 16
MARGIN_PX = 2


@dataclass(frozen=True, eq=False)
class Canvas:
    """The image that a child renders, and where each of the camera's pixels lies in it."""

    pinhole: Intrinsics  # fx == fy, no distortion
    lookup: Array | None = None  # float32 (H, W, 2); None if the canvas is the camera's image

    def radiance(self, image: Array) -> Array:
        """Remap (h, w, 3) to the camera's float32 (3, H, W), black where it has no ray."""
        image = np.nan_to_num(image.astype(np.float32), nan=0.0, posinf=65504.0, neginf=0.0)
        image = np.maximum(image, 0)
        if self.lookup is not None:
            image = cv2.remap(image, self.lookup[..., 0], self.lookup[..., 1], cv2.INTER_LINEAR)
        return np.ascontiguousarray(image.transpose(2, 0, 1))

    def ids(self, ids: Array) -> Array:
        """Remap an (h, w) id map to the camera's (H, W), by the nearest pixel."""
        if self.lookup is None:
            return ids
        x, y = np.rint(self.lookup).astype(np.intp).transpose(2, 0, 1)
        return np.where(x >= 0, ids[y.clip(0), x.clip(0)], 0)


@lru_cache(maxsize=8)
def make_canvas(camera: Intrinsics, centred: bool) -> Canvas:
    """Choose the pinhole image that covers a camera. `centred` keeps its axis in the middle."""
    is_central = (camera.cx, camera.cy) == ((camera.width - 1) / 2, (camera.height - 1) / 2)
    if camera.is_pinhole and camera.fx == camera.fy and (is_central or not centred):
        return Canvas(camera)
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    rays = camera.unproject(pixels.astype(np.float64))[..., :2]
    low, high = np.nanmin(rays, axis=(0, 1)), np.nanmax(rays, axis=(0, 1))
    if centred:
        high = np.maximum(high, -low)
        low = -high
    focal = _focal_px(camera, high - low)
    size = np.ceil(((high - low) * focal + 1 + 2 * MARGIN_PX) / SIZE_STEP) * SIZE_STEP
    centre = (size - 1) / 2 - (low + high) / 2 * focal
    pinhole = Intrinsics(int(size[0]), int(size[1]), focal, focal, *centre.tolist())
    return Canvas(pinhole, np.nan_to_num(rays * focal + centre, nan=-8.0).astype(np.float32))


def _focal_px(camera: Intrinsics, extent: Array) -> float:
    native = max(camera.fx, camera.fy)
    affordable = math.sqrt(MAX_PIXELS_RATIO * camera.width * camera.height / (extent.prod() or 1))
    if affordable < MIN_OVERSAMPLING * native:
        raise SimrealError(
            "camera: this lens is too wide, or too far off centre, to be remapped from one "
            "pinhole image; use backend=trace, which follows the lens's own rays"
        )
    return min(OVERSAMPLING * native, affordable)
