"""The albumentations stage: what happens to an image after it leaves the camera.

It has a fixed set of steps, none of them geometric, so labels stay true.
"""

import importlib
import os
import sys
from functools import cache
from typing import Any

import cv2
from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Choice, Distribution, Normal
from simreal_gen.core.config.draw import Draw
from simreal_gen.core.config.section import Factor, ranged

UNCOMPRESSED = 100
# Below this, albumentations' Gaussian has a single tap.
_MIN_BLUR_PX = 0.3

_TORCH_BRIDGE = "albumentations.pytorch"
_TORCH_TRANSFORMS = ("ToTensorV2", "ToTensor3D")


class Augment(Factor):
    """Blur, exposure and compression on the 8-bit image."""

    enabled: bool = Field(True, description="False skips this stage.")
    blur_px: Distribution = ranged(
        Normal(0, 0.45),
        "Standard deviation of a Gaussian blur; none under 0.3.",
        low=0,
        high=20,
    )
    brightness: Distribution = ranged(
        Normal(0, 0.02), "Added to every level, as a share of white.", low=-1, high=1
    )
    gain: Distribution = ranged(Normal(1, 0.05), "Multiplies every level.", low=0.1, high=2)
    jpeg_quality: Distribution = ranged(
        Choice([UNCOMPRESSED, 85, 75, 60, 40], weights=[75, 9, 8, 5, 3]),
        "Quality of a JPEG round trip, apart from how the image is stored; 100 for none.",
        low=1,
        high=UNCOMPRESSED,
        integer=True,
    )


def augment_image(image: Array, config: Augment, draw: Draw) -> Array:
    """Blur, brighten and compress a uint8 image, RGB (H, W, 3) or mono (H, W)."""
    steps = _draw_steps(config, draw)
    if not steps:
        return image
    albumentations = import_albumentations()
    # Without `strict`, albumentations swaps arguments that it rejects for its own defaults.
    transforms = [
        getattr(albumentations, name)(**arguments, p=1.0, strict=True)
        for name, arguments in steps.items()
    ]
    pipeline = albumentations.Compose(transforms, seed=draw.seed("albumentations"), strict=True)
    if image.ndim == 2 or "ImageCompression" not in steps:
        return pipeline(image=image)["image"].reshape(image.shape)
    # albumentations hands its array to OpenCV's encoder, which takes it for BGR.
    compressed = pipeline(image=cv2.cvtColor(image, cv2.COLOR_RGB2BGR))["image"]
    return cv2.cvtColor(compressed, cv2.COLOR_BGR2RGB)


def _draw_steps(config: Augment, draw: Draw) -> dict[str, dict[str, Any]]:
    """Draw the albumentations transforms to apply, and return their arguments by name.

    Each range is a single value, so the record says what was done.
    """
    steps: dict[str, dict[str, Any]] = {}
    if (sigma := draw.value(config, "blur_px")) >= _MIN_BLUR_PX:
        steps["GaussianBlur"] = {"sigma_limit": (sigma, sigma), "blur_limit": 0}
    brightness, contrast = draw.value(config, "brightness"), draw.value(config, "gain") - 1
    if brightness or contrast:
        steps["RandomBrightnessContrast"] = {
            "brightness_limit": (brightness, brightness),
            "contrast_limit": (contrast, contrast),
            "brightness_by_max": True,
            "ensure_safe_range": False,
        }
    if (quality := draw.value(config, "jpeg_quality")) < UNCOMPRESSED:
        steps["ImageCompression"] = {
            "compression_type": "jpeg",
            "quality_range": (quality, quality),
        }
    return steps


@cache
def import_albumentations() -> Any:
    """Import albumentations without its update check and without loading torch.

    Torch stays importable, and albumentations' tensor transforms load on first use.
    """
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    if "albumentations" in sys.modules or sys.modules.get("torch") is not None:
        return importlib.import_module("albumentations")
    # A None entry makes that import fail, which albumentations takes for "no torch installed".
    modules: dict[str, Any] = sys.modules
    modules[_TORCH_BRIDGE] = None
    try:
        albumentations = importlib.import_module("albumentations")
    finally:
        modules.pop(_TORCH_BRIDGE, None)
    vars(albumentations)["__getattr__"] = _torch_transform
    return albumentations


def _torch_transform(name: str) -> Any:
    if name != "pytorch" and name not in _TORCH_TRANSFORMS:
        raise AttributeError(f"module 'albumentations' has no attribute {name!r}")
    try:
        bridge = importlib.import_module(_TORCH_BRIDGE)
    except ImportError as error:
        raise AttributeError(f"albumentations.{name} needs torch") from error
    return bridge if name == "pytorch" else getattr(bridge, name)
