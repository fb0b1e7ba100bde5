"""Keys of `run` that follow from others. These rules edit the merged settings before validation.

A preset is written, and `calibrate` fits its ranges, without knowing the user's other keys. So
their values give way where those rule them out. A value that the user gave never does.
"""

from pathlib import Path
from typing import Any

from simreal_gen.core.config import Layer, Setting, Settings
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.migrations import is_stored_config
from simreal_gen.randomizers.belt import renders_streaks
from simreal_gen.randomizers.layout import FURNITURE

# The photo does not move, so neither may the camera that is to line up with it.
_FIXED_CAMERA = {
    "views": 1,
    "camera.mount.jitter_m": 0,
    "camera.mount.jitter_deg": 0,
    "camera.focal_scale": 1,
    "camera.principal_shift": 0,
    "camera.distortion_scale": 1,
}


def add_implied_keys(settings: Settings) -> None:
    kind = _choose_layout(settings)
    pose, has_mount = settings.peek("layout.pose"), settings.peek("camera.mount.position_m")
    if kind in FURNITURE and pose and "piled" in pose.stated():
        _drop_suggested(settings, "layout.pose")
    if has_mount:
        _drop_suggested(settings, "camera.elevation_deg", "camera.distance_m")
    streaks = renders_streaks(kind, settings.peek("camera.exposure_ms"))
    if streaks and _is_fitted(settings.get("sensor.motion_blur_px")):
        settings["sensor.motion_blur_px"] = Setting(0)
    if (backgrounds := settings.peek("backgrounds")) is not None:
        keys = {"clutter.enabled": False} | _image_size(settings, Path(backgrounds))
        keys |= _FIXED_CAMERA if has_mount else {}
        _drop_suggested(settings, *keys)
        for key, value in keys.items():
            if key not in settings or settings[key].value is None:
                settings[key] = Setting(value, Layer({}, "from backgrounds=: "))


def _choose_layout(settings: Settings) -> str:
    """Set `layout.kind`: a key of `belt` or `shelf` turns a table into one, and `enabled` back."""
    kind = settings.peek("layout.kind")
    if kind is None:
        return ""  # Validation says what is wrong with it.
    stated = settings.get("layout.kind")
    disabled = [name for name in FURNITURE if settings.peek(f"{name}.enabled") is False]
    kind = "table" if kind in disabled else kind
    for name in FURNITURE:
        keys = [key for key in settings if key.startswith(f"{name}.")]
        # `layout.kind` on the command line wins over a file's keys of another kind.
        current = [key for key in keys if not stated or settings[key].rank >= stated.rank]
        if current and name not in disabled:
            if kind not in ("table", name):
                raise SimrealError(
                    f"{settings[current[0]].layer.origin}{current[0]} does not apply to "
                    f"layout.kind={kind}. Set layout.kind={name}, or leave that key out."
                )
            kind = name
        if settings.peek(f"{name}.enabled") is not None:
            del settings[f"{name}.enabled"]
    settings["layout.kind"] = Setting(kind)
    return kind


def _is_fitted(setting: Setting | None) -> bool:
    """Whether this is a range in a file from `calibrate`, and not in a set's copy of that."""
    if setting is None or not setting.layer.origin or "(" not in str(setting.value):
        return False
    keys = setting.layer.keys
    return keys.keys() >= {"tuned_on", "camera"} and not is_stored_config(dict(keys))


def _drop_suggested(settings: Settings, *keys: str) -> None:
    """Remove those of the keys that come from a preset or a fit."""
    for key in keys:
        if key in settings and (settings[key].layer.is_preset or _is_fitted(settings[key])):
            del settings[key]


def _image_size(settings: Settings, backgrounds: Path) -> dict[str, Any]:
    """The keys that give images the shape of the first background, unless a calibration does."""
    from simreal_gen.datasets.image_set import open_image_set

    if not (backgrounds.is_dir() or backgrounds.is_file()):
        raise SimrealError(
            f"backgrounds={backgrounds}: there is no such file or folder. Name an image, a "
            "folder of them or a video on this machine; record a live camera first."
        )
    photo = open_image_set(backgrounds, False, 1, purpose="learn")[0]
    if settings.peek("camera.calibration") is not None:
        return {}
    width, height = settings.peek("camera.width"), settings.peek("camera.height")
    scale = width / photo.width if width else (height or photo.height) / photo.height
    return {
        "camera.width": round(photo.width * scale),
        "camera.height": round(photo.height * scale),
    }
