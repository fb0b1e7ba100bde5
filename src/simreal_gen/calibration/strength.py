"""`strength` scales every range of a config, but a fitted range must be drawn as it was fitted."""

from functools import reduce

from simreal_gen.calibration.findings import rounded
from simreal_gen.calibration.fit import OCCLUSION, Fit
from simreal_gen.core.distributions import Distribution, Normal, Uniform
from simreal_gen.core.section import Bounds, bounds_of
from simreal_gen.randomizers.scene_config import SceneConfig


def at_strength(fit: Fit, scene: SceneConfig, overall: float) -> dict[str, Distribution]:
    """The keys that give the fitted ranges in this scene, as far as their bounds allow.

    `overall` is the strength of the factors that have none of their own.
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
