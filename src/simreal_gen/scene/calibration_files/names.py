"""The names that vendors give to a camera's parameters and lens models."""

import re
from typing import Literal

from simreal_gen.scene.camera import LensModel


def plain(name: object) -> str:
    """Drop case and punctuation from a name, for comparing it."""
    return re.sub(r"[\W_]", "", str(name)).lower()


def _by_name(rows: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    return {plain(name): row for names, row in rows.items() for name in names.split()}


def _of_image(*words: str) -> str:
    owners = ("image", "img", "im", "frame", "resolution")
    return " ".join(f"{owner}_{word}" for owner in owners for word in words)


# A layout names a field's numbers in order. A digit must be just that, and _ may be anything.
MATRIX = (
    "fx skew cx 0 fy cy 0 0 1",
    "fx skew cx _ 0 fy cy _ 0 0 1 _",
    "fx skew cx _ 0 fy cy _ 0 0 1 _ 0 0 0 1",
)
TRANSPOSED = ("fx 0 0 skew fy 0 cx cy 1",)
_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tau_x", "tau_y")
_FISHEYE_TERMS = ("k1", "k2", "k3", "k4", "p1", "p2", *_TERMS[6:])
TERMS, FISHEYE_TERMS = (
    tuple(" ".join(order[:count]) for count in (4, 5, 8, 12, 14))
    for order in (_TERMS, _FISHEYE_TERMS)
)

# The layouts that each field may have. How many numbers it holds picks one.
LAYOUTS = _by_name(
    {
        "cam_K camera_matrix intrinsic_matrix intrinsics_matrix K KK K_matrix mtx": MATRIX,
        "matrix M cam_matrix cam_mtx camera_mtx calibration_matrix": MATRIX,
        "intrinsics intrinsic camera_intrinsics cam_intr": ("fx fy cx cy", *MATRIX),
        "fx fu fl_x focal_x focal_length_x": ("fx",),
        "fy fv fl_y focal_y focal_length_y": ("fy",),
        "f fc focal focal_length": ("f", "fx fy"),
        "cx cu u0 ppx principal_point_x": ("cx",),
        "cy cv v0 ppy principal_point_y": ("cy",),
        "cc principal_point": ("cx cy",),
        "skew": ("skew",),
        "cam_dist distortion_coefficients distortion_coeffs distortion_coeff distortion": TERMS,
        "dist_coefficients dist_coeffs dist_coeff dist_coefs dist_coef dist disto D": TERMS,
        "coeffs coefficients kc": TERMS,
        "distortion_params": (*TERMS, "k1 k2 k3 k4 p1 p2"),  # the six are nerfstudio's
        "radial radial_distortion": ("k1", "k1 k2", "k1 k2 k3", "k1 k2 k3 k4", "k1 k2 k3 k4 k5 k6"),
        "tangential tangential_distortion": ("p1 p2",),
        **{term: (term,) for term in _TERMS},
        "width w nx resolution_x " + _of_image("width", "w", "cols"): ("width",),
        "height h ny resolution_y " + _of_image("height", "h", "rows"): ("height",),
        "camera_resolution resolution size DIM " + _of_image("size", "resolution", "dimensions"): (
            "width height",
        ),
        _of_image("shape"): ("height width", "height width _"),
    }
)
# These often mean something else, such as millimetres. They count only if nothing else says it.
VAGUE = {"m", "matrix", "f", "focal", "focallength", "w", "h", "nx", "ny", "size", "resolution"}
VAGUE |= {"dim", "framesize", "resolutionx", "resolutiony"}
REGION = ("roi", "binningx", "binningy")
PROJECTION = ("p", "projectionmatrix", "projection")

# Fields that must name a lens model, those that may name a product, and those that may be anything.
MODEL_FIELDS = ("camdistmodel", "distortionmodel", "distortiontype", "distmodel", "lensmodel")
PRODUCT_FIELDS = ("model", "cameramodel", "modeltype", "cameratype", "projectiontype")
KIND_FIELDS = ("type", "lens", "lenstype", "modelname", "projection", "projectionmodel")
FISHEYE_FLAGS = ("fisheyemodel", "fisheye", "isfisheye")

# "modified" is RealSense's variant of "opencv", and "pinhole" leaves the distortion open.
Model = Literal["opencv", "modified", "fisheye", "pinhole", "none"]
_MODELS: dict[Model, str] = {
    "opencv": "opencv full_opencv opencv_rational plumb_bob rational rational_polynomial radtan "
    "radtan8 radial simple_radial radial_tangential brown brown_conrady pinhole_radtan standard",
    "modified": "modified_brown_conrady inverse_brown_conrady",
    "fisheye": "fisheye opencv_fisheye equidistant equi pinhole_equi kannala_brandt kb4 "
    "kannala_brandt4 kannala_brandt8 simple_fisheye radial_fisheye simple_radial_fisheye",
    "pinhole": "pinhole simple_pinhole perspective",
    "none": "none",
}
_MODEL_OF = {plain(name): model for model, names in _MODELS.items() for name in names.split()}
_ENUM = re.compile(r"^(rs2distortion|distortion|(k4a)?calibrationlensdistortionmodel)")
REALSENSE_MODELS = {
    "0": "none",
    "1": "modified_brown_conrady",
    "2": "inverse_brown_conrady",
    "3": "ftheta",
    "4": "brown_conrady",
    "5": "kannala_brandt4",
}
# Tells a lens model that we lack from a product's name.
LENS_WORD = re.compile(
    "fisheye|omni|sphere|ucm|theta|division|poly|rational|radtan|brown|kannala|opencv|equi|prism"
    r"|telecentric|ortho|scaramuzza|cahv|spline|^(ds|mei|fov|kb\d)$"
)

PRODUCT = re.compile(
    r"\d.*[a-z]|[a-z].*\d|basler|zivid|logitech|realsense|kinect|orbbec|photoneo|flir|webcam"
)

# An unknown field of such a name could change a ray.
OPTICAL = re.compile(
    "dist(?!ance)|coef|radial|tangent|prism|tilt|skew|shear|fisheye|omni|kappa|polynom|affinity"
    "|stretch|flip|mirror|crop|binning|decimat|downsampl|imagerotation"
    r"|^(xi|alphac|beta|omega|[kpsd][xy]?\d|b[12]|cod[xy]|[xy]offset|offset[xy]|rotate)$"
)
# These only as one number: a stereo pair's R1 is a matrix, and a pose's rotation a vector.
OPTICAL_NUMBER = re.compile(r"[rt]\d|s|rotation")
# Words of fields that are about the fit, or derived from it. Those of a pose are for vectors.
STATISTICS = {"std", "stddev", "deviation", "deviations", "error", "errors", "covariance"}
SWITCHES = {"est", "estimate"}  # as a name's first word
DERIVED = {"num", "fix", "inv", "rms", "sigma", "version"}
POSE = re.compile("rot|quat|pos[ei]|trans|vec|extr|orient|colou?r|gain|balance|plane|^[qrt]$")
# Words that only group one camera's fields, and those that tell its cameras apart within a key.
GROUPING = {
    *("cam", "camera", "calib", "calibration", "info", "intrinsic", "intrinsics", "matrix"),
    *("lens", "model", "dist", "distortion", "coeffs", "coefficients", "radial", "tangential"),
    *("image", "size", "resolution", "param", "params", "parameters"),
}
COLOR = {"color", "colour", "rgb"}
TAGS = {"left", "right", "depth", "ir", *COLOR}


def model_named(name: object) -> Model | None:
    """Look up a lens model by a vendor's name for it. Return None if it is not supported."""
    return _MODEL_OF.get(_ENUM.sub("", plain(name)))


def lens_model(name: object) -> LensModel:
    """Look up the model that renders a lens. Raises ValueError if it is not supported."""
    if (model := model_named(name)) is None:
        raise ValueError(f"the lens model {name!r:.40} is not supported")
    return "fisheye" if model == "fisheye" else "opencv"
