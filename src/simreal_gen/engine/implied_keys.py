"""Sets and drops the keys of `run` that follow from other keys."""

from pathlib import Path
from typing import Any

from simreal_gen.core.config.load import (
    Layer,
    Setting,
    Settings,
)
from simreal_gen.core.config.migrations import is_stored_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.camera.mount import PLACE_KEYS
from simreal_gen.randomizers.layout.belt import renders_streaks
from simreal_gen.randomizers.layout.config import ROW_LAYOUTS

_OVERRULED_BY_SPARSE = ("layout.count", "layout.coverage", "layout.packing", "clutter.")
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
    """Set or drop the keys that follow from other keys, before validation.

    Presets and `calibrate` choose their values without knowing the user's other keys, so their
    values are dropped on a conflict. A value that the user gave is never dropped.
    """
    kind = _choose_layout(settings)
    pose = settings.peek("layout.pose")
    has_mount = any(settings.peek(f"camera.mount.{key}") for key in PLACE_KEYS)
    if kind in ROW_LAYOUTS and pose and "piled" in pose.stated():
        _drop_suggested(settings, "layout.pose")
    if has_mount:
        _drop_suggested(settings, "camera.elevation_deg", "camera.distance_m")
    if (settings.peek("frames") or 1) > 1:
        _drop_suggested(settings, "views")
        settings.setdefault("views", Setting(1))
    chosen = (key for key, setting in settings.items() if not setting.layer.is_preset)
    if any(key.startswith(_OVERRULED_BY_SPARSE) for key in chosen):
        _drop_suggested(settings, "layout.sparse")
    streaks = renders_streaks(kind, settings.peek("camera.exposure_ms"))
    if streaks and _is_fitted(settings.get("sensor.motion_blur_px")):
        settings["sensor.motion_blur_px"] = Setting(0)
    if (backgrounds := settings.peek("backgrounds")) is not None:
        keys = {"clutter.enabled": False} | _image_size(settings, Path(backgrounds))
        keys |= _FIXED_CAMERA if has_mount else {}
        if (packing := settings.peek("layout.packing")) and "layers" in packing.stated():
            keys["layout.separators"] = False  # They would be invisible, as clutter would.
        _drop_suggested(settings, *keys)
        for key, value in keys.items():
            if key not in settings or settings[key].value is None:
                settings[key] = Setting(value, Layer({}, "from backgrounds=: "))


def _choose_layout(settings: Settings) -> str:
    """Set and return `layout.kind`.

    A `belt.*` or `shelf.*` key turns a table into that kind, and `enabled=false` turns it back.
    """
    kind = settings.peek("layout.kind")
    if kind is None:
        return ""  # Validation says what is wrong with it.
    stated = settings.get("layout.kind")
    disabled = [name for name in ROW_LAYOUTS if settings.peek(f"{name}.enabled") is False]
    kind = "table" if kind in disabled else kind
    for name in ROW_LAYOUTS:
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
    """Return whether a setting is a range from a `calibrate` file, and not a set's copy of one."""
    if setting is None or not setting.layer.origin or "(" not in str(setting.value):
        return False
    keys = setting.layer.keys
    return keys.keys() >= {"tuned_on", "camera"} and not is_stored_config(dict(keys))


def _drop_suggested(settings: Settings, *keys: str) -> None:
    """Remove the keys whose values come from a preset or from `calibrate`."""
    for key in keys:
        if key in settings and (settings[key].layer.is_preset or _is_fitted(settings[key])):
            del settings[key]


def _image_size(settings: Settings, backgrounds: Path) -> dict[str, Any]:
    """Return the image size that matches the first background, unless a calibration sets it."""
    from simreal_gen.datasets.real.image_set import open_image_set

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
