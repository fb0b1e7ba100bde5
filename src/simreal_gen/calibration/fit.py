"""From a survey of frames to every finding."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.calibration.blur import fit_blur
from simreal_gen.calibration.depth import fit_depth
from simreal_gen.calibration.findings import Finding, around
from simreal_gen.calibration.forward import NOMINAL
from simreal_gen.calibration.jpeg import fit_jpeg
from simreal_gen.calibration.lens import fit_lens, stated_lens
from simreal_gen.calibration.noise import fit_noise, fit_sharpening
from simreal_gen.calibration.scene import fit_scene
from simreal_gen.calibration.survey import Frames, Survey
from simreal_gen.calibration.tones import fit_balance, fit_exposure
from simreal_gen.scene.camera import Intrinsics

_USUAL_FOV_DEG = 55
_NEVER = Finding(
    "All else",
    "Frames of an unknown scene do not tell the tone curve, saturation, vignetting, glare, "
    "defocus, motion blur, light, materials, or depth holes on shiny and dark surfaces.",
)


@dataclass(frozen=True, eq=False)
class Fit:
    findings: list[Finding]
    camera: Intrinsics | None
    class_colors: dict[str, str]  # by class name, as #rrggbb


def fit_all(frames: Frames, found: Survey) -> Fit:
    images = frames.images
    camera: Intrinsics | None
    if found.boards:
        lens, camera = fit_lens(found.boards, frames.size)
    else:
        lens, camera = stated_lens([item.intrinsics for item in images if item.intrinsics])
    fx = camera.fx if camera else max(frames.size) / 2 / math.tan(math.radians(_USUAL_FOV_DEG / 2))
    findings = [
        lens,
        *_fit_sensor(found, images.layout == "video"),
        *fit_depth(found.depths, fx),
        *fit_scene(images.labels, frames.size),
        _NEVER,
    ]
    colors = {
        images.classes.get(obj_id, str(obj_id)): "#"
        + np.median(seen, 0).astype("u1").tobytes().hex()
        for obj_id, seen in sorted(found.colors.items())
    }
    return Fit(findings, camera, colors)


def _fit_sensor(found: Survey, video: bool) -> list[Finding]:
    """Each fit runs the model with what the fits before it have found."""
    quality = int(np.median(found.qualities))
    mono = found.mono and bool(np.isfinite(found.flat_noise).any())  # Black tells no colour.
    color = "mono" if mono else "bayer"
    noise_at = partial(fit_noise, found.flat_noise, found.still_pairs, quality, color=color)
    sharpening = None
    if found.still_pairs and quality == UNCOMPRESSED and (rough := noise_at()).keys:
        sharpening = fit_sharpening(found.still_pairs, rough, color)
    blur = fit_blur(found.profiles, quality, color, sharpening)
    if sharpening is None:
        noise = noise_at(sharpening=blur.keys.get("sensor.sharpening", NOMINAL.sharpening).nominal)
    else:
        noise = noise_at(sharpening=sharpening)
        if noise.keys:
            noise.keys["sensor.sharpening"] = around([sharpening], 0.2, 0, 5)
    jpeg = fit_jpeg(found.qualities)
    if video and jpeg.plot is None:
        jpeg = Finding("JPEG", "The frames show no JPEG steps, and other codecs are not fitted.")
    return [noise, blur, fit_exposure(found.tones), fit_balance(found.tones, mono), jpeg]
