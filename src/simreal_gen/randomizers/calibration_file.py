"""Reading a camera's calibration as OpenCV, ROS and BOP store it, and as our own shards do."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from simreal_gen.core.errors import SimrealError
from simreal_gen.randomizers.calibration_text import read_document
from simreal_gen.scene.camera import Intrinsics, LensModel

# Names are compared without case and underscores. Of each row, the first that a file has is read.
_MATRIX = ("cam_K", "camera_matrix", "intrinsic_matrix", "K", "mtx")
_TERMS = ("cam_dist", "distortion_coefficients", "distortion_coeffs", "dist_coeffs", "dist_coeff")
_SHORT_TERMS = ("distortion", "dist", "D")
_MODEL = ("cam_dist_model", "distortion_model")
_SIZE = ("image_size", "camera_resolution", "resolution")
_STANDARD_MODELS = (
    "opencv",
    "none",
    "pinhole",
    "plumbbob",
    "rational",
    "radtan",
    "radial",
    "brown",
)
_FISHEYE_MODELS = ("fisheye", "opencvfisheye", "equidistant", "equi", "kannalabrandt", "kb4")


def _plain(name: object) -> str:
    return re.sub(r"[\s_-]", "", str(name)).lower()


class _Fields:
    """A file's keys, with errors that name the file."""

    def __init__(self, path: str, values: dict[Any, Any]) -> None:
        self.path = path
        self.values = {_plain(key): value for key, value in values.items()}

    def refuse(self, problem: str) -> SimrealError:
        return SimrealError(f"{self.path}: {problem}")

    def get(self, key: str) -> Any:
        return self.values.get(_plain(key))

    def first(self, *keys: str) -> str | None:
        return next((key for key in keys if self.get(key) not in (None, "")), None)

    def numbers(self, key: str, *counts: int) -> list[float]:
        value = self.get(key)
        if value is None:
            raise self.refuse(
                f"it has no {key!r}. A calibration needs width, height, and one camera's matrix: "
                "camera_matrix (OpenCV, ROS), K (ROS), or cam_K or fx, fy, cx and cy (BOP)."
            )
        if isinstance(value, dict):  # a matrix with its rows and columns
            value = _Fields(self.path, value).get("data")
        try:
            items = np.array(_split(value), object).ravel().tolist()
            numbers = [float(item) for item in items if not isinstance(item, bool)]
        except (TypeError, ValueError, OverflowError, RuntimeError):
            items, numbers = [value], []
        if len(numbers) != len(items) or len(items) not in counts or not np.isfinite(numbers).all():
            wanted = " or ".join(str(count) for count in counts if count)
            raise self.refuse(f"{key!r} must be {wanted} finite number(s), not {value!r:.60}.")
        return numbers

    def number(self, key: str) -> float:
        return self.numbers(key, 1)[0]


def _split(value: Any) -> Any:
    """XML parts numbers with spaces. ROS may print them as a Python tuple or array."""
    if not isinstance(value, str):
        return value
    listed = re.fullmatch(r"(?:array\((?:'d', )?)?[(\[]([^()\[\]]*)[)\]]\)?", value.strip())
    return (listed[1].replace(",", " ") if listed else value).split()


def read_calibration(path: str, size: tuple[int, int] | None = None) -> Intrinsics:
    """`size` stands in for a width and height that the file does not give."""
    document = read_document(path)
    if not isinstance(document, dict):
        raise SimrealError(
            f"{path}: expected an object with a camera matrix and an image size, as OpenCV, ROS "
            "or BOP write it."
        )
    if document and all(str(k).strip().isdigit() and type(v) is dict for k, v in document.items()):
        document = next(iter(document.values()))  # scene_camera.json: its first image
    fields = _Fields(path, document)
    fx, fy, cx, cy = _pinhole(fields)
    width, height = _image_size(fields, size)
    if min(fx, fy) < max(width, height) / 20:
        raise fields.refuse(
            f"the focal lengths {fx:g} and {fy:g} must be positive and in pixels. "
            "Divide millimetres by the pixel pitch, or multiply normalised values by the size."
        )
    if max(fx, fy) > 1e4 * max(width, height):
        raise fields.refuse(f"the focal lengths {fx:g} and {fy:g} are too long to be pixels.")
    if max(abs(cx) / width, abs(cy) / height) > 5 or max(cx, cy) <= 1 < min(width, height):
        raise fields.refuse(f"the principal point ({cx:g}, {cy:g}) must be in pixels.")
    return _as_published(fields, Intrinsics(width, height, fx, fy, cx, cy, *_distortion(fields)))


def _image_size(fields: _Fields, size: tuple[int, int] | None) -> tuple[int, int]:
    if fields.first("width", "height"):
        width, height = fields.number("width"), fields.number("height")
    elif fields.first("image_width", "image_height"):
        width, height = fields.number("image_width"), fields.number("image_height")
    elif key := fields.first(*_SIZE):
        width, height = fields.numbers(key, 2)
    elif size:
        width, height = size
    else:
        raise fields.refuse(
            "it gives no image size. Add width and height to it, or set "
            "camera.width and camera.height to the size that it was calibrated at."
        )
    if min(width, height) < 1 or width % 1 or height % 1:
        raise fields.refuse(f"{width:g} x {height:g} is no image size. Give whole pixels.")
    return int(width), int(height)


def _pinhole(fields: _Fields) -> list[float]:
    key = fields.first("cam_K", "fx", *_MATRIX)
    if key in (None, "fx"):
        return [fields.number(name) for name in ("fx", "fy", "cx", "cy")]
    fx, skew, cx, below, fy, cy, *last_row = fields.numbers(str(key), 9)
    if not any((fx, fy, cx, cy)):
        raise fields.refuse(f"{key} is all zeros, as for a camera that is not calibrated yet.")
    if below != 0 or last_row != [0, 0, 1]:
        raise fields.refuse(f"{key} must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], row by row.")
    if abs(skew) > 1e-4 * abs(fx):
        raise fields.refuse(f"{key} has a skew of {skew:g}. Calibrate with the skew fixed at 0.")
    return [fx, fy, cx, cy]


def lens_model(name: object) -> LensModel:
    """The model that a file means by this name. Raises ValueError for one that we lack."""
    if _plain(name) in _FISHEYE_MODELS:
        return "fisheye"
    if "fisheye" in _plain(name) or not _plain(name).startswith(_STANDARD_MODELS):
        raise ValueError(
            f"the lens model {name!r:.40} is not supported. Calibrate with OpenCV's standard, "
            "rational or fisheye model"
        )
    return "opencv"


def _stated_model(fields: _Fields) -> LensModel | None:
    if key := fields.first(*_MODEL):
        try:
            return lens_model(fields.get(key))
        except ValueError as error:
            raise fields.refuse(f"{error}.") from None
    if key := fields.first("fisheye_model", "fisheye"):  # as OpenCV's sample program writes it
        flag = _plain(fields.get(key))
        if flag not in ("0", "1", "false", "true"):
            raise fields.refuse(f"{key!r} must be 0 or 1, not {flag!r:.40}.")
        return "fisheye" if flag in ("1", "true") else "opencv"
    return None


def _distortion(fields: _Fields) -> tuple[tuple[float, ...], LensModel]:
    model, key = _stated_model(fields), fields.first(*_TERMS, *_SHORT_TERMS)
    if fields.first("xi"):
        raise fields.refuse("omnidirectional models are not supported. Use OpenCV's fisheye model.")
    terms = fields.numbers(key, 0, 4, 5, 8, 12, 14) if key else []
    if not terms:
        names = "k1 k2 k3 k4 p1 p2 k5 k6" if model == "fisheye" else "k1 k2 p1 p2 k3 k4 k5 k6"
        terms = [fields.number(name) if name in fields.values else 0.0 for name in names.split()]
        known = set(map(_plain, (*_TERMS, *_SHORT_TERMS, *_MODEL)))
        if unread := [name for name in fields.values if "dist" in name and name not in known]:
            raise fields.refuse(f"{unread[0]!r} is not read. Name the lens's terms cam_dist.")
        if key is None and fields.first("distortion_model") and not fields.first("k1"):
            raise fields.refuse("it has a distortion_model but no terms. It may be cut short.")
    elif model is None and key != "cam_dist" and len(terms) == 4 and any(terms):
        raise fields.refuse(
            f"the four terms of {key} may be a fisheye's or k1, k2, p1, p2. Add the key "
            "distortion_model, with the value equidistant or plumb_bob."
        )
    if max(map(abs, terms)) > 1e9:
        raise fields.refuse(f"no lens has a distortion term of {max(terms, key=abs):g}.")
    if model == "fisheye":
        if any(terms[4:]):
            raise fields.refuse("a fisheye has only the terms k1 to k4. Check the lens model.")
        return tuple(terms[:4]), model
    if any(terms[8:]):
        raise fields.refuse("thin-prism and tilt terms are not supported. Calibrate without them.")
    return tuple(terms[:8] if any(terms[5:]) else [*terms, 0.0][:5]), "opencv"


def _as_published(fields: _Fields, camera: Intrinsics) -> Intrinsics:
    """ROS calibrates the whole sensor, and may publish a region of it, or binned pixels."""
    if isinstance(region := fields.get("roi"), dict):
        roi, keys = _Fields(fields.path, region), ("x_offset", "y_offset", "width", "height")
        x, y, width, height = (int(roi.number(key)) if roi.first(key) else 0 for key in keys)
        if min(x, y, width, height) < 0 or x + width > camera.width or y + height > camera.height:
            raise fields.refuse("its roi does not lie within its width and height.")
        if width and height:
            camera = replace(camera, width=width, height=height, cx=camera.cx - x, cy=camera.cy - y)
    keys_of_bins = ("binning_x", "binning_y")
    across, down = (max(int(fields.number(k)), 1) if fields.first(k) else 1 for k in keys_of_bins)
    if across > camera.width or down > camera.height:
        raise fields.refuse(f"a binning of {across} x {down} leaves no pixel.")
    width, height = camera.width // across, camera.height // down
    return resized(replace(camera, width=width * across, height=height * down), width, height)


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
