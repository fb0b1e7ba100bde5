"""The `sensor` keys. Defaults span industrial cameras and webcams.

A normal range that is clipped at 0 leaves many images free of an effect and gives a few much of it.
"""

from pydantic import Field

from simreal_gen.augment.defocus import MAX_SIGMA_PX
from simreal_gen.augment.depth import DepthSensor
from simreal_gen.augment.isp import SRGB_GAMMA
from simreal_gen.core.distributions import (
    Constant,
    Distribution,
    LogUniform,
    Normal,
    Uniform,
)
from simreal_gen.core.section import Factor, ranged


class Sensor(Factor):
    """Optics, sensor and image processing, in the order in which light meets them."""

    enabled: bool = Field(True, description="False gives auto-exposed sRGB and exact depth.")

    haze: Distribution = ranged(
        Normal(0, 0.025), "Optical depth of the air between camera and parts.", low=0, high=3
    )
    motion_blur_px: Distribution = ranged(
        Normal(0, 2), "Length of the streak that a point leaves.", low=0, high=100
    )
    motion_angle_deg: Distribution = ranged(
        Uniform(0, 180), "Direction of the streak: 0 is across, 90 is down.", scaled=False
    )
    blur_px: Distribution = ranged(
        LogUniform(0.25, 0.8, nominal=0.4),
        "Standard deviation of the lens's blur where it is in focus.",
        low=0,
        high=MAX_SIGMA_PX,
    )
    defocus_px: Distribution = ranged(
        Normal(1, 1.2, nominal=0),
        "Standard deviation of the further blur at infinity, and at half the focus distance.",
        low=0,
        high=100,
    )
    focus_distance_m: Distribution | None = ranged(
        None, "Depth that is sharp. By default the parts' median, give or take 8 %.", low=0.001
    )
    chromatic_aberration_px: Distribution = ranged(
        Normal(0, 0.3),
        "How far red lies outside green, and blue inside, at the image's corner.",
        low=-3,
        high=3,
    )
    glare: Distribution = ranged(
        Normal(0, 0.035), "Share of light that the lens scatters widely.", low=0, high=0.9
    )
    vignetting: Distribution = ranged(
        Normal(0.15, 0.15, nominal=0.1), "Share of light lost at the corner.", low=0, high=0.95
    )
    dust_count: Distribution = ranged(
        Normal(0, 2), "Specks on the cover glass.", low=0, high=200, integer=True
    )
    dust_opacity: Distribution = ranged(
        LogUniform(0.04, 0.3), "Share of light that a speck takes, drawn for each.", low=0, high=1
    )

    exposure_error_ev: Distribution = ranged(
        Normal(0.15, 0.45, nominal=0),
        "Stops above what auto-exposure would choose.",
        low=-10,
        high=10,
    )
    color: Distribution = ranged(
        Constant("bayer"),
        "`bayer` gives RGB images and `mono` grey ones.",
        options=["bayer", "mono"],
    )
    red_gain: Distribution = ranged(
        Uniform(1.9, 2.4), "How much less sensitive red sites are than green ones.", low=1, high=8
    )
    blue_gain: Distribution = ranged(
        Uniform(1.5, 1.9), "How much less sensitive blue sites are than green ones.", low=1, high=8
    )
    shot_noise: Distribution = ranged(
        LogUniform(2e-5, 1e-3, nominal=1e-4),
        "Variance per unit of raw signal, where white is 1: one over the electrons at white.",
        low=0,
        high=0.1,
    )
    read_noise: Distribution | None = ranged(
        None,
        "Standard deviation of the raw signal in the dark. By default it follows `shot_noise`.",
        low=0,
        high=0.3,
    )
    pixel_gain_noise: Distribution = ranged(
        Uniform(0.002, 0.012, nominal=0.005),
        "Fixed pattern: the relative spread of the sites' sensitivities.",
        low=0,
        high=0.2,
    )
    column_noise: Distribution = ranged(
        Normal(0, 2e-4), "Fixed pattern: the spread of the columns' black levels.", low=0, high=0.1
    )

    white_balance: Distribution = ranged(
        Uniform(0.5, 1.0, nominal=0.8),
        "Share of the light's colour cast that auto white balance removes.",
        low=0,
        high=1,
    )
    warmth_error_ev: Distribution = ranged(
        Normal(0, 0.15), "Error of white balance: stops of red over blue.", low=-3, high=3
    )
    tint_error_ev: Distribution = ranged(
        Normal(0, 0.05), "Error of white balance: stops of green over both.", low=-3, high=3
    )
    saturation: Distribution = ranged(
        Normal(0.97, 0.12, nominal=1), "1 keeps colours as they are; 0 is grey.", low=0, high=2
    )
    gamma: Distribution = ranged(
        Uniform(2.0, 2.8, nominal=SRGB_GAMMA),
        "Exponent of the tone curve: 2.4 is sRGB and 1 is linear.",
        low=1,
        high=4,
    )
    contrast: Distribution = ranged(
        Uniform(0, 0.5, nominal=0.2),
        "S-curve after gamma: the slope at mid level is 1 + half of this.",
        low=-1,
        high=1,
    )
    sharpening: Distribution = ranged(
        Normal(0.3, 0.45, nominal=0.3), "Amount of unsharp masking.", low=0, high=5
    )

    depth: DepthSensor = Field(DepthSensor(), description="The depth camera.")
