"""The result of an interface check, and advice on which keys to change."""

from dataclasses import dataclass, field
from typing import Any, Literal

# A fault makes the real score meaningless or hopeless; a warning costs accuracy.
Status = Literal["fault", "warning", "ok", "unchecked"]

# Every key that advice may name, by topic: the command that takes them, then the keys.
KEYS: dict[str, tuple[str, ...]] = {
    "image_size": ("run", "camera.width", "camera.height"),
    "calibration": ("run", "camera.calibration"),
    "distance": ("run", "camera.distance_m"),
    "viewpoint": ("run", "camera.elevation_deg", "camera.roll_deg", "layout.pose"),
    "unit": ("run", "unit"),
    "objects": ("run", "objects"),
    "mono": ("run", "sensor.color"),
    "brightness": ("run", "sensor.exposure_error_ev"),
    "contrast": ("run", "sensor.contrast", "sensor.gamma"),
    "saturation": ("run", "sensor.saturation"),
    "warmth": ("run", "sensor.warmth_error_ev"),
    "noise": ("run", "sensor.shot_noise"),
    "blur": ("run", "sensor.blur_px", "sensor.sharpening"),
    "occlusion": ("run", "layout.coverage", "layout.count", "clutter.count"),
    "parts": ("run", "layout.count"),
    "background": ("run", "distractors", "clutter.count", "textures"),
    "appearance": ("run", "materials.strength", "lighting.strength", "hdris"),
    "mix": ("run", "layout.mix", "materials.strength"),
    "more_images": ("run", "n"),
    "longer": ("train", "steps"),
    "architecture": ("train", "steps", "arch"),
    "training_boxes": ("train", "boxes"),
    "class_map": ("gap", "class_map"),
    "photos": ("gap", "real"),
}


@dataclass(frozen=True)
class Advice:
    text: str
    command: str
    keys: tuple[str, ...]
    values: dict[str, str] = field(default_factory=dict)  # of those keys for which one is known


def advise(topic: str, text: str, *values: object) -> Advice:
    """Return advice that names the command and the keys of a topic in `KEYS`.

    The `values` are those of its first keys.
    """
    command, *keys = KEYS[topic]
    return Advice(text, command, tuple(keys), dict(zip(keys, map(str, values), strict=False)))


@dataclass(frozen=True)
class Check:
    status: Status
    finding: str
    advice: Advice | None = None
    values: dict[str, Any] = field(default_factory=dict)
