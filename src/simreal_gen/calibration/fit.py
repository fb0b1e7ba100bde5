"""From a survey of frames to every finding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.calibration.blur import fit_blur
from simreal_gen.calibration.burst import refine_noise
from simreal_gen.calibration.depth import fit_depth
from simreal_gen.calibration.findings import Albedo, Finding
from simreal_gen.calibration.forward import NOMINAL, light_of_level
from simreal_gen.calibration.jpeg import fit_jpeg
from simreal_gen.calibration.lens import fit_lens, stated_lens
from simreal_gen.calibration.looks import PERCENTILES, Look, Sight
from simreal_gen.calibration.noise import fit_noise
from simreal_gen.calibration.scene import fit_scene, fit_span
from simreal_gen.calibration.survey import Frames, Survey
from simreal_gen.calibration.tones import Tones, fit_balance, fit_exposure
from simreal_gen.core.arrays import Array
from simreal_gen.core.distributions import Distribution
from simreal_gen.scene.camera import Intrinsics

TONES, OCCLUSION, COLOURS = "Tone curve and saturation", "Occlusion", "Colours of the classes"
_USUAL_FOV_DEG = 55
_NEEDS_SCENE = "Add scene= and objects= to fit that."


@dataclass(frozen=True, eq=False)
class Fit:
    findings: list[Finding]
    camera: Intrinsics | None
    class_colors: dict[str, str]  # by class name, as #rrggbb

    @property
    def keys(self) -> dict[str, Distribution]:
        return {key: value for finding in self.findings for key, value in finding.keys.items()}

    @property
    def albedos(self) -> dict[str, Albedo]:
        return {name: a for finding in self.findings for name, a in finding.albedos.items()}


def fit_all(frames: Frames, found: Survey, classes: Mapping[int, str]) -> Fit:
    """What the frames tell by themselves. `classes` names the labelled or detected parts."""
    images, cell = frames.images, found.cell
    camera: Intrinsics | None
    if found.boards:
        lens, camera = fit_lens(found.boards, frames.size)
    else:
        lens, camera = stated_lens([item.intrinsics for item in images if item.intrinsics])
    fx = camera.fx if camera else max(frames.size) / 2 / math.tan(math.radians(_USUAL_FOV_DEG / 2))
    layout = fit_scene(images.labels, frames.size)
    if cell.spans and not images.labels:
        # A detector misses hidden parts, so its boxes are not counted.
        layout = [fit_span(cell.spans), Finding("Parts and viewing angle", "They need labels.")]
    colors = {
        classes.get(obj_id, str(obj_id)): "#" + np.median(seen, 0).astype("u1").tobytes().hex()
        for obj_id, seen in cell.colors.items()
    }
    findings = [
        lens,
        *_fit_sensor(found, images.layout == "video"),
        *fit_depth(found.depths, fx),
        *layout,
        *_unmatched(cell),
    ]
    return Fit(findings, camera, colors)


def _unmatched(cell: Sight) -> list[Finding]:
    """What depends on the scene as much as on a key."""
    tones = f"They are judged against generated images. {_NEEDS_SCENE}"
    hidden = "It needs labels that say how much of each part shows."
    if len(cell.visible):
        hidden = f"{occlusion_text(cell.visible)} {_NEEDS_SCENE}"
    colors = "They need labelled frames, or model= to find the parts."
    if cell.colors:
        colors = f"A part's colour in a frame depends on the light. {_NEEDS_SCENE}"
    never = (
        "Frames of an unknown scene do not tell vignetting, glare, light, materials, or depth "
        "holes on shiny and dark surfaces."
    )
    topics = {TONES: tones, OCCLUSION: hidden, COLOURS: colors, "All else": never}
    return [Finding(*topic) for topic in topics.items()]


def occlusion_text(visible: Array) -> str:
    return (
        f"A part shows {100 * visible.mean():.0f} % of itself on average, and "
        f"{100 * (visible < 0.7).mean():.0f} % of parts show under 70 %."
    )


def _fit_sensor(found: Survey, video: bool) -> list[Finding]:
    """Each fit runs the model with what the fits before it have found."""
    quality = int(np.median(found.qualities))
    singles = [look.flat_noise for look in found.looks]
    mono = found.mono and bool(np.isfinite(singles).any())  # Black tells no colour.
    color = "mono" if mono else "bayer"
    noise_at = partial(fit_noise, singles, found.still_pairs, quality, color=color)
    exact = None
    if found.still_pairs and quality == UNCOMPRESSED and (rough := noise_at()).keys:
        exact = refine_noise(found.still_pairs, rough, color)
    sharpening = exact.keys["sensor.sharpening"].nominal if exact else None
    blur = fit_blur([look.edges for look in found.looks], quality, color, sharpening)
    noise = exact or noise_at(
        sharpening=blur.keys.get("sensor.sharpening", NOMINAL.sharpening).nominal
    )
    jpeg = fit_jpeg(found.qualities)
    if video and jpeg.plot is None:
        jpeg = Finding("JPEG", "The frames show no JPEG steps, and other codecs are not fitted.")
    tones = [_tones(look, noise) for look in found.cell_looks]
    return [noise, blur, fit_exposure(tones), fit_balance(tones, mono), jpeg]


def _tones(look: Look, noise: Finding) -> Tones:
    """The meter took the tone curve for the nominal one, which a burst may have put right."""
    tones = Tones(*look.tones.tolist())
    if "sensor.gamma" not in noise.keys:
        return tones
    curve = (noise.keys[f"sensor.{name}"].nominal for name in ("gamma", "contrast"))
    middle = round(look.levels[PERCENTILES.index(50)])
    stops = math.log2(light_of_level(*curve)[middle] / light_of_level()[middle])
    return tones._replace(exposure_ev=tones.exposure_ev + stops)
