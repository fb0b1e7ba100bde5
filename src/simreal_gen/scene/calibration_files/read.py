"""Reads one camera's intrinsics from a calibration file.

A field that could change the projection is either used or refused, never ignored.
"""

import logging
import math
import re
from dataclasses import replace
from itertools import product

from simreal_gen.core.errors import SimrealError
from simreal_gen.scene.calibration_files import names
from simreal_gen.scene.calibration_files.cameras import CameraEntry, Field, choose_camera
from simreal_gen.scene.calibration_files.names import LAYOUTS, Model, model_named, plain
from simreal_gen.scene.calibration_files.syntax import read_document
from simreal_gen.scene.camera import Intrinsics

log = logging.getLogger(__name__)

# The principal point's offset from the middle, as a share of the side. Lenses are within 0.05.
_ODD_OFFSET, _STALE_OFFSET = 0.1, 0.15
_STATE_SIZE = (
    "Write the width and height that it was calibrated at into it, or for generating set "
    "camera.calibration_size=[WIDTH,HEIGHT]"
)
_MAX_MODEL_ERROR_PX = 0.25
_FIX_MODEL = "Calibrate with OpenCV's standard, rational or fisheye model."


class _Unusable(Exception):
    """A fault in a calibration. `read_calibration` puts the file's name before the message."""


def read_calibration(
    path: str,
    size: tuple[int | None, int | None] = (None, None),
    name: str | None = None,
    calibrated_size: tuple[int, int] | None = None,
) -> Intrinsics:
    """Read the camera called `name`, or the only one.

    `size`, that of the images, picks among a file's sizes and stands in if it gives none.
    `calibrated_size` overrides both, and is trusted however far off centre the lens then is.
    """
    entry = choose_camera(read_document(path), path, name, size)
    try:
        model = _stated_model(entry)
        _refuse_unread(entry)
        values = _quantities(entry, model)
        camera = _pinhole(values, calibrated_size or _image_size(values, size))
        if calibrated_size is None and (doubt := _check_centre(camera, entry)):
            log.warning(f"{path}: {doubt}")
        return _as_published(entry, _with_distortion(camera, values, model, entry))
    except _Unusable as problem:
        raise SimrealError(f"{path}: {problem}") from None


def _stated_model(entry: CameraEntry) -> Model | None:
    stated = {model: field for field in entry.fields if (model := _model_in(field, entry))}
    stated.pop("pinhole", None)
    if len(stated) > 1:
        raise _Unusable(f"{' and '.join(map(str, stated.values()))} name different lens models.")
    return next(iter(stated), None)


def _model_in(field: Field, entry: CameraEntry) -> Model | None:
    """Return the lens model that a field names, if it is that kind of field."""
    value = re.sub(r"\.0$", "", str(field.value))
    if field.name in names.FISHEYE_FLAGS:
        if plain(value) not in ("0", "1", "false", "true"):
            raise _Unusable(f"{field} must be 0 or 1, not {value!r:.40}.")
        return "opencv" if field.is_unset else "fisheye"
    is_sure = field.name in names.MODEL_FIELDS or _names_its_terms(field)
    may_be_product = field.name in names.PRODUCT_FIELDS
    if not (is_sure or may_be_product or field.name in names.KIND_FIELDS):
        return None
    if entry.get("ppx") and (is_sure or may_be_product):
        value = names.REALSENSE_MODELS.get(value, value)
    model = model_named(value)
    is_product = names.PRODUCT.search(value.lower())
    is_lens = is_sure or names.LENS_WORD.search(plain(value)) or (may_be_product and not is_product)
    if model is None and is_lens:
        raise _Unusable(
            f"the lens model {value!r:.60} is not supported. {_FIX_MODEL}"
            + f" If {field} is the product's name, remove it." * (not is_sure)
        )
    return model


def _names_its_terms(field: Field) -> bool:
    """Return whether `distortion` holds a model's name, as RealSense prints it, not numbers."""
    is_text = isinstance(field.value, str) and field.value[0].isalpha() and field.numbers is None
    return field.name == "distortion" and is_text


def _refuse_unread(entry: CameraEntry) -> None:
    read = {*LAYOUTS, *names.REGION, *names.MODEL_FIELDS, *names.FISHEYE_FLAGS}
    read |= {*names.PRODUCT_FIELDS, *names.KIND_FIELDS}
    own_sections = {key for f in entry.fields if f.name in ("fx", "cx") for key in f.path}
    has_terms = any(LAYOUTS.get(f.name) == names.TERMS and not f.is_unset for f in entry.fields)
    for field in [*(field for field in entry.fields if field.name not in read), *entry.nearby]:
        if field.name in names.PROJECTION and len(field.numbers or ()) != 2:
            continue
        keys = [field.name, *(plain(key) for key in field.path[-2:-1] if key not in own_sections)]
        is_model = field.name in read and names.LENS_WORD.search(plain(field.value))
        is_optical = is_model or any(map(names.OPTICAL.search, keys))
        is_optical = is_optical or _looks_like_terms(field, has_terms)
        is_unscaled = re.search("binning|decimat|downsampl", field.name) and field.numbers == [1]
        if is_optical and not (field.is_unset or is_unscaled):
            raise _Unusable(
                f"{field} could change the rays, and is not understood. Give the lens as cam_K, "
                f"cam_dist and cam_dist_model, or remove {field} if it is not about the lens."
            )


def _looks_like_terms(field: Field, has_terms: bool) -> bool:
    """Return whether an unknown field may hold distortion coefficients.

    Beside a whole vector of them, other lists are such things as errors, and alpha is OpenCV's.
    """
    numbers = field.numbers or []
    if len(numbers) == 1 and names.OPTICAL_NUMBER.fullmatch(field.name):
        return True
    if has_terms:
        return False
    if field.name in ("alpha", "p"):
        return True
    is_small = len(numbers) in (4, 5, 8, 14) and any(0 < abs(number) < 1 for number in numbers)
    return is_small and not any(names.POSE.search(plain(key)) for key in field.path[-2:])


def _quantities(entry: CameraEntry, model: Model | None) -> dict[str, float]:
    """Gather the fields' numbers under our names, with the first pixel's centre at 0."""
    keys, is_matlab = {field.path[-1] for field in entry.fields}, _is_matlab(entry)
    values: dict[str, float] = {}
    sources: dict[str, Field] = {}
    for field in sorted(entry.fields, key=lambda field: field.name in names.VAGUE):
        if field.name not in LAYOUTS or field.numbers == [] or _names_its_terms(field):
            continue
        layouts = _layouts(field, model, is_matlab)
        if field.name in names.VAGUE and layouts[-1].split()[0] in values:
            continue
        for quantity, number in _unpacked(field, layouts):
            known, source = values.setdefault(quantity, number), sources.setdefault(quantity, field)
            if not math.isclose(known, number, rel_tol=5e-4, abs_tol=1e-4):
                raise _Unusable(
                    f"{source} gives {quantity} as {known:g}, and {field} as {number:g}. Keep one."
                )
    if "f" in values:
        if aspect := [f for f in entry.fields if "aspect" in f.name and f.numbers != [1]]:
            raise _Unusable(f"{aspect[0]} is not read. Give both fx and fy.")
        values = dict.fromkeys(("fx", "fy"), values["f"]) | values
    if missing := [quantity for quantity in ("fx", "fy", "cx", "cy") if quantity not in values]:
        raise _Unusable(
            f"it has no {missing[0]!r}. A calibration needs width, height, and a 3 x 3 matrix "
            "(camera_matrix, K or cam_K) or fx, fy, cx and cy. For a field of view alone, set "
            "camera.fov_deg."
        )
    first_centre = 1 if is_matlab else 0.5 if "fl_x" in keys else 0  # fl_x is nerfstudio's
    return values | {"cx": values["cx"] - first_centre, "cy": values["cy"] - first_centre}


def _is_matlab(entry: CameraEntry) -> bool:
    """Return whether the fields are MATLAB's, which counts from 1 and gives the height first."""
    fields = {field.path[-1]: field for field in entry.fields}
    if not fields.keys() & {"K", "IntrinsicMatrix", "PrincipalPoint"}:
        return False
    if "RadialDistortion" in fields or fields.keys() >= {"PrincipalPoint", "ImageSize"}:
        return True
    if "IntrinsicMatrix" in fields:
        return _is_transposed(fields["IntrinsicMatrix"])
    match [fields[key].numbers for key in ("K", "ImageSize") if key in fields]:
        case [[_, _, cx, _, _, cy, _, _, _], [first, second]]:
            return (cx > cy) == (second > first)
    return False


def _is_transposed(field: Field) -> bool:
    numbers = field.numbers or []
    return len(numbers) == 9 and not any(numbers[2:6:3]) and any(numbers[6:8])


def _layouts(field: Field, model: Model | None, is_matlab: bool) -> tuple[str, ...]:
    layouts = LAYOUTS[field.name]
    if layouts == names.TERMS or field.name == "distortionparams":
        return names.FISHEYE_TERMS + layouts[5:] if model == "fisheye" else layouts
    # Outside MATLAB's and Open3D's files, a transposed matrix may count from 0 or from 1.
    if (is_matlab or field.name == "intrinsicmatrix") and _is_transposed(field):
        return names.TRANSPOSED
    return ("height width",) if is_matlab and field.name == "imagesize" else layouts


def _unpacked(field: Field, layouts: tuple[str, ...]) -> list[tuple[str, float]]:
    numbers = _numbers(field, *(len(layout.split()) for layout in layouts))
    layout = next(row for row in map(str.split, layouts) if len(row) == len(numbers))
    pairs = list(zip(layout, numbers, strict=True))
    if "1" in layout and not any(numbers[:6]):
        raise _Unusable(f"{field} is all zeros, as for a camera that is not calibrated yet.")
    if any(quantity.isdigit() and number != int(quantity) for quantity, number in pairs):
        raise _Unusable(
            f"{field} must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], row by row. If it is MATLAB's, "
            "transpose it and take 1 from cx and cy."
        )
    return [(quantity, number) for quantity, number in pairs if quantity[0].isalpha()]


def _numbers(field: Field, *counts: int) -> list[float]:
    if (numbers := field.numbers) is None or len(numbers) not in counts:
        wanted = " or ".join(map(str, sorted(counts)))
        raise _Unusable(f"{field} must be {wanted} finite number(s), not {field.value!r:.60}.")
    return numbers


def _image_size(values: dict[str, float], size: tuple[int | None, int | None]) -> tuple[int, int]:
    stated = values.get("width"), values.get("height")
    width, height = size if stated == (None, None) else stated
    if width is None or height is None:
        raise _Unusable(f"it gives no image size. {_STATE_SIZE}.")
    if min(width, height) < 1 or width % 1 or height % 1:
        raise _Unusable(f"{width:g} x {height:g} is no image size. Give whole pixels.")
    return int(width), int(height)


def _pinhole(values: dict[str, float], size: tuple[int, int]) -> Intrinsics:
    (width, height), (fx, fy, cx, cy) = size, (values[name] for name in ("fx", "fy", "cx", "cy"))
    if min(fx, fy) < max(size) / 20:
        raise _Unusable(
            f"the focal lengths {fx:g} and {fy:g} must be positive and in pixels. "
            "Divide millimetres by the pixel pitch, or multiply normalised values by the size."
        )
    if max(fx, fy) > 1e4 * max(size):
        raise _Unusable(f"the focal lengths {fx:g} and {fy:g} are too long to be pixels.")
    if max(abs(cx) / width, abs(cy) / height) > 5 or max(cx, cy) <= 1 < min(size):
        raise _Unusable(f"the principal point ({cx:g}, {cy:g}) must be in pixels.")
    if abs(skew := values.get("skew", 0)) > 1e-4 * fx:
        raise _Unusable(f"it has a skew of {skew:g}. Calibrate with the skew fixed at 0.")
    return Intrinsics(width, height, fx, fy, cx, cy)


def _check_centre(camera: Intrinsics, entry: CameraEntry) -> str | None:
    """Refuse a matrix that is for another image size. Return a warning if it only may be."""
    width, height, x, y = camera.width, camera.height, camera.cx + 0.5, camera.cy + 0.5
    low, high = sorted((x / width - 0.5, y / height - 0.5))
    fix = f"{_STATE_SIZE}: [{width},{height}] if it is right as it is."
    if max(-low, high) <= _ODD_OFFSET:
        if abs(math.log(camera.fx / camera.fy)) < _ODD_OFFSET:
            return None
        return (
            f"fx = {camera.fx:g} and fy = {camera.fy:g} mean that pixels are not square, as if "
            f"the matrix had been stretched to another shape. {fix}"
        )
    doubt = (
        f"the principal point ({camera.cx:g}, {camera.cy:g}) is far from the middle of {width} x "
        f"{height} pixels, as if the matrix were for about {2 * x:.0f} x {2 * y:.0f}. {fix}"
    )
    # A crop moves the point any way. Another resolution moves it along both sides alike.
    is_scaled = low > _STALE_OFFSET or high < -_STALE_OFFSET
    is_turned = max(abs(x / height - 0.5), abs(y / width - 0.5)) < _ODD_OFFSET / 2
    if (is_scaled or is_turned) and not entry.get("camdistmodel"):  # ours have the right size
        raise _Unusable(doubt)
    return doubt


def _with_distortion(
    camera: Intrinsics, values: dict[str, float], model: Model | None, entry: CameraEntry
) -> Intrinsics:
    order = (names.FISHEYE_TERMS if model == "fisheye" else names.TERMS)[-1].split()
    terms = [values.get(term, 0.0) for term in order]
    vector = next((field for field in entry.fields if LAYOUTS.get(field.name) == names.TERMS), None)
    has_terms = vector or "k1" in values
    if model not in (None, "none") and entry.get("distortionmodel") and not has_terms:
        raise _Unusable("it has a distortion_model but no terms. It may be cut short.")
    if max(map(abs, terms)) > 1e9:
        raise _Unusable(f"no lens has a distortion term of {max(terms, key=abs):g}.")
    if model == "fisheye":
        if any(terms[4:]):
            raise _Unusable("a fisheye has only the terms k1 to k4. Check the lens model.")
        return replace(camera, distortion=tuple(terms[:4]), model="fisheye")
    if model == "none" and any(terms):
        raise _Unusable("its lens model is none, but it has distortion terms. Keep one of them.")
    is_four = vector and vector.name != "camdist" and len(vector.numbers or ()) == 4
    if model is None and is_four and any(terms):
        raise _Unusable(
            f"the four terms of {vector} may be a fisheye's or k1, k2, p1, p2. Add the key "
            "distortion_model, with the value equidistant or plumb_bob."
        )
    if values.get("k4") and "k5" not in values:
        raise _Unusable(
            "k4 without k5 may be a fisheye's term or that of r^8, which is not supported. For a "
            "fisheye, add distortion_model: equidistant; for OpenCV's rational model, k5 and k6."
        )
    if any(terms[8:]):
        raise _Unusable("thin-prism and tilt terms are not supported. Calibrate without them.")
    camera = replace(camera, distortion=tuple(terms[: 8 if any(terms[5:]) else 5]))
    if model == "modified" and (error_px := _modified_error_px(camera)) > _MAX_MODEL_ERROR_PX:
        raise _Unusable(
            f"its modified or inverse Brown-Conrady model is {error_px:.2g} pixels from OpenCV's "
            f"in the corners. {_FIX_MODEL}"
        )
    return camera


def _modified_error_px(camera: Intrinsics) -> float:
    """Estimate how far RealSense's Brown-Conrady variant is from OpenCV's in the corners."""
    k1, k2, p1, p2, k3, *_ = camera.distortion
    errors = []
    for column, row in product((0, camera.width), (0, camera.height)):
        x, y = (column - camera.cx) / camera.fx, (row - camera.cy) / camera.fy
        s = x * x + y * y
        radial = 1 + s * (k1 + s * (k2 + s * k3))
        errors.append(abs(2 * (radial**2 - 1) * (p1 * y + p2 * x)) * math.sqrt(s) * camera.fx)
    return max(errors)


def _as_published(entry: CameraEntry, camera: Intrinsics) -> Intrinsics:
    """Apply ROS's region of interest and binning, as ROS calibrates the whole sensor."""
    # Beside cv2.getOptimalNewCameraMatrix's matrix, a roi is of the undistorted image.
    is_optimal = any(re.match("new|optimal", field.name) for field in entry.fields)
    if (region := entry.get("roi")) and not (is_optimal or region.is_unset):
        if not isinstance(region.value, dict):
            raise _Unusable(f"{region} must have the keys x_offset, y_offset, width and height.")
        roi = {plain(k): Field((*region.path, k), plain(k), v) for k, v in region.value.items()}
        keys = ("xoffset", "yoffset", "width", "height")
        if other := [f for name, f in roi.items() if name not in (*keys, "dorectify")]:
            raise _Unusable(f"{other[0]} is not one of x_offset, y_offset, width and height.")
        x, y, width, height = (_whole(roi.get(key)) for key in keys)
        if min(x, y, width, height) < 0 or x + width > camera.width or y + height > camera.height:
            raise _Unusable("its roi does not lie within its width and height.")
        if width and height and (width, height) != (camera.width, camera.height):
            if entry.rectified and "dorectify" in roi and not roi["dorectify"].is_unset:
                raise _Unusable("a roi with do_rectify is not supported. Use the raw image.")
            camera = replace(camera, width=width, height=height, cx=camera.cx - x, cy=camera.cy - y)
    across, down = (max(_whole(entry.get(key)), 1) for key in ("binningx", "binningy"))
    if across > camera.width or down > camera.height:
        raise _Unusable(f"a binning of {across} x {down} leaves no pixel.")
    width, height = camera.width // across, camera.height // down
    return resized(replace(camera, width=width * across, height=height * down), width, height)


def _whole(field: Field | None) -> int:
    return int(_numbers(field, 1)[0]) if field else 0


def resized(intrinsics: Intrinsics, width: int, height: int) -> Intrinsics:
    """Scale intrinsics to another image size. The image's edge, at -0.5, stays in place."""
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
