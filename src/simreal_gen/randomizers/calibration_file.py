"""Reading a camera's calibration: BOP's camera.json, and the camera.json of our own shards."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.text import read_json
from simreal_gen.scene.camera import Intrinsics

_MODELS = ("opencv", "none", "pinhole", "plumb_bob", "rational", "radtan", "radial", "brown")


@dataclass(frozen=True)
class _Fields:
    """A file's keys, with errors that name the file."""

    path: str
    values: dict[str, Any]

    def refuse(self, problem: str) -> SimrealError:
        return SimrealError(f"{self.path}: {problem}")

    def numbers(self, key: str, *counts: int) -> list[float]:
        value = self.values.get(key.lower())
        if value is None:
            raise self.refuse(
                f"it has no {key!r}. A calibration needs width, height, and either cam_K or "
                "fx, fy, cx and cy, as in BOP's camera.json."
            )
        try:
            items = np.array(value, object).ravel().tolist()
            numbers = [float(item) for item in items if not isinstance(item, bool)]
        except (TypeError, ValueError, OverflowError, RuntimeError):
            items = numbers = []
        if len(numbers) != len(items) or len(items) not in counts or not np.isfinite(numbers).all():
            wanted = " or ".join(map(str, counts))
            raise self.refuse(f"{key!r} must be {wanted} finite number(s), not {value!r:.60}.")
        return numbers

    def number(self, key: str) -> float:
        return self.numbers(key, 1)[0]


def read_calibration(path: str, size: tuple[int, int] | None = None) -> Intrinsics:
    """`size` stands in for a width and height that the file does not give."""
    document = read_json(path)
    if not isinstance(document, dict):
        raise SimrealError(f"{path}: expected an object with fx, fy, cx, cy, width and height.")
    values = _lower_keys(document)
    if values and all(key.isdigit() and isinstance(item, dict) for key, item in values.items()):
        values = _lower_keys(next(iter(values.values())))  # scene_camera.json: its first image
    if "width" not in values and "height" not in values:
        if size is None:
            raise SimrealError(
                f"{path}: it gives no image size. Add width and height to it, or set "
                "camera.width and camera.height to the size that it was calibrated at."
            )
        values |= {"width": size[0], "height": size[1]}
    fields = _Fields(path, values)
    width, height = fields.number("width"), fields.number("height")
    if min(width, height) < 1 or width % 1 or height % 1:
        raise fields.refuse(f"{width:g} x {height:g} is no image size. Give whole pixels.")
    fx, fy, cx, cy = _pinhole(fields)
    if min(fx, fy) < max(width, height) / 20:
        raise fields.refuse(
            f"the focal lengths {fx:g} and {fy:g} must be positive and in pixels. "
            "Divide millimetres by the pixel pitch, or multiply normalised values by the size."
        )
    if max(abs(cx) / width, abs(cy) / height) > 5 or max(cx, cy) <= 1 < min(width, height):
        raise fields.refuse(f"the principal point ({cx:g}, {cy:g}) must be in pixels.")
    return Intrinsics(int(width), int(height), fx, fy, cx, cy, _distortion(fields))


def _lower_keys(values: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in values.items()}


def _pinhole(fields: _Fields) -> list[float]:
    if "cam_k" not in fields.values:
        return [fields.number(key) for key in ("fx", "fy", "cx", "cy")]
    fx, skew, cx, below, fy, cy, *last_row = fields.numbers("cam_K", 9)
    if below != 0 or last_row != [0, 0, 1]:
        raise fields.refuse("cam_K must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], row by row.")
    if abs(skew) > 1e-4 * abs(fx):
        raise fields.refuse(f"cam_K has a skew of {skew:g}. Calibrate with the skew fixed at 0.")
    return [fx, fy, cx, cy]


def _distortion(fields: _Fields) -> tuple[float, ...]:
    values = fields.values
    model = str(values.get("cam_dist_model") or "opencv").lower()
    if "fisheye" in model or not model.startswith(_MODELS):
        raise fields.refuse(
            f"the lens model {model!r} is not supported. Calibrate with OpenCV's standard model."
        )
    if values.get("cam_dist") not in (None, []):
        terms = fields.numbers("cam_dist", 4, 5, 8, 12, 14)
    else:
        names = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
        terms = [fields.number(name) if name in values else 0.0 for name in names]
        if unread := [key for key in values if "dist" in key and not key.startswith("cam_dist")]:
            raise fields.refuse(f"{unread[0]!r} is not read. Name the lens's terms cam_dist.")
    if any(terms[8:]):
        raise fields.refuse("thin-prism and tilt terms are not supported. Calibrate without them.")
    return tuple(terms[:8] if any(terms[5:]) else [*terms, 0.0][:5])


def resized(intrinsics: Intrinsics, width: int, height: int) -> Intrinsics:
    """The same camera with its image scaled. Its edge, which stays put, is at -0.5."""
    if (width, height) == (intrinsics.width, intrinsics.height):
        return intrinsics
    across, down = width / intrinsics.width, height / intrinsics.height
    return replace(
        intrinsics,
        width=width,
        height=height,
        fx=intrinsics.fx * across,
        fy=intrinsics.fy * down,
        cx=(intrinsics.cx + 0.5) * across - 0.5,
        cy=(intrinsics.cy + 0.5) * down - 0.5,
    )
