"""Runs all fits on the measurements of the frames."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from simreal_gen.augment.stage import UNCOMPRESSED
from simreal_gen.calibration.blur import fit_blur
from simreal_gen.calibration.depth import fit_depth
from simreal_gen.calibration.findings import Albedo, Finding, rounded
from simreal_gen.calibration.forward import NOMINAL, light_of_level
from simreal_gen.calibration.image_statistics import PERCENTILES, ImageStats, SetStats
from simreal_gen.calibration.jpeg import fit_jpeg
from simreal_gen.calibration.lens import fit_lens, stated_lens
from simreal_gen.calibration.noise import fit_noise, refine_noise
from simreal_gen.calibration.scene import fit_scene, fit_span
from simreal_gen.calibration.survey import Frames, Survey
from simreal_gen.calibration.tones import Tones, fit_balance, fit_exposure
from simreal_gen.core.arrays import Array
from simreal_gen.core.config.distributions import Distribution, Normal, Uniform
from simreal_gen.core.config.section import Bounds, bounds_of
from simreal_gen.randomizers.scene_config import SceneConfig
from simreal_gen.scene.camera import Intrinsics

TONES, OCCLUSION, COLORS = "Tone curve and saturation", "Occlusion", "Colours of the classes"
_DEFAULT_FOV_DEG = 55
_NEEDS_SCENE = "Add scene= and objects= to fit that."


@dataclass(frozen=True, eq=False)
class Fit:
    """The findings of all topics, with the lens and the classes' colours."""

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
    """Fit all that needs no generated images. `classes` names the labelled or detected parts."""
    images, cell = frames.images, found.cell
    camera: Intrinsics | None
    if found.boards:
        lens, camera = fit_lens(found.boards, frames.size)
    else:
        lens, camera = stated_lens([item.intrinsics for item in images if item.intrinsics])
    fx = (
        camera.fx if camera else max(frames.size) / 2 / math.tan(math.radians(_DEFAULT_FOV_DEG / 2))
    )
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
        *_scene_dependent(cell),
    ]
    return Fit(findings, camera, colors)


def _scene_dependent(cell: SetStats) -> list[Finding]:
    """Return unfitted findings for the topics that frames alone do not determine."""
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
    topics = {TONES: tones, OCCLUSION: hidden, COLORS: colors, "All else": never}
    return [Finding(*topic) for topic in topics.items()]


def occlusion_text(visible: Array) -> str:
    return (
        f"A part shows {100 * visible.mean():.0f} % of itself on average, and "
        f"{100 * (visible < 0.7).mean():.0f} % of parts show under 70 %."
    )


def _fit_sensor(found: Survey, video: bool) -> list[Finding]:
    """Fit noise, blur, exposure, colour balance and JPEG, each using the fits before it."""
    quality = int(np.median(found.qualities))
    singles = [stats.flat_noise for stats in found.stats]
    mono = found.mono and bool(np.isfinite(singles).any())  # Black tells no colour.
    color = "mono" if mono else "bayer"
    noise_at = partial(fit_noise, singles, found.still_pairs, quality, color=color)
    exact = None
    if found.still_pairs and quality == UNCOMPRESSED and (rough := noise_at()).keys:
        exact = refine_noise(found.still_pairs, rough, color)
    sharpening = exact.keys["sensor.sharpening"].nominal if exact else None
    blur = fit_blur([stats.edges for stats in found.stats], quality, color, sharpening)
    noise = exact or noise_at(
        sharpening=blur.keys.get("sensor.sharpening", NOMINAL.sharpening).nominal
    )
    jpeg = fit_jpeg(found.qualities)
    if video and jpeg.plot is None:
        jpeg = Finding("JPEG", "The frames show no JPEG steps, and other codecs are not fitted.")
    tones = [_tones(stats, noise) for stats in found.cell_stats]
    return [noise, blur, fit_exposure(tones), fit_balance(tones, mono), jpeg]


def _tones(stats: ImageStats, noise: Finding) -> Tones:
    """Return a frame's tones, with the exposure corrected for a tone curve fitted to a burst."""
    tones = Tones(*stats.tones.tolist())
    if "sensor.gamma" not in noise.keys:
        return tones
    curve = (noise.keys[f"sensor.{name}"].nominal for name in ("gamma", "contrast"))
    middle = round(stats.levels[PERCENTILES.index(50)])
    stops = math.log2(light_of_level(*curve)[middle] / light_of_level()[middle])
    return tones._replace(exposure_ev=tones.exposure_ev + stops)


def at_strength(fit: Fit, scene: SceneConfig, overall: float) -> dict[str, Distribution]:
    """Return the fitted ranges, scaled so that `strength` draws them as they were fitted.

    The keys' bounds may limit that. `overall` is the strength of the factors that have none of
    their own.
    """
    keys = fit.keys
    # Those of occlusion are the scene's own ranges, which are meant for its strength.
    for key in (key for one in fit.findings if one.topic != OCCLUSION for key in one.keys):
        *sections, name = key.split(".")
        bounds = bounds_of(type(reduce(getattr, sections, scene)), name)
        strength = getattr(scene, sections[0]).strength_or(overall)
        if bounds.scaled and strength not in (0, 1):
            keys[key] = _stretched(keys[key], 1 / strength, bounds)
    return keys


def _stretched(span: Distribution, factor: float, bounds: Bounds) -> Distribution:
    if isinstance(span, Uniform):
        ends = (span.sample(quantile, factor, bounds.low, bounds.high) for quantile in (0, 1))
        low, high = (round(end) if bounds.integer else rounded(end) for end in ends)
        return type(span)(low, high, span.nominal)
    if isinstance(span, Normal):
        mean = span.sample(0.5, factor, bounds.low, bounds.high)
        return Normal(rounded(mean), rounded(span.std * factor), span.nominal)
    return span
