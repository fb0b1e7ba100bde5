"""The `sensor.depth` keys."""

from typing import Literal, Self

from pydantic import Field, model_validator

from simreal_gen.core.config.distributions import Choice, Distribution, LogUniform, Uniform
from simreal_gen.core.config.section import Count, Section, ranged
from simreal_gen.randomizers.camera.config import MAX_SIDE, MIN_SIDE, Side
from simreal_gen.scene.calibration_files.poses import Pose
from simreal_gen.scene.units import Unit

LENS_KEYS = ("width", "height", "fov_deg", "calibration", "calibration_name", "calibration_size")


class DepthSensor(Section):
    """A depth camera that triangulates: stereo or structured light."""

    enabled: bool = Field(
        default=True, description="False stores exact depth beside the camera's image."
    )
    kind: Literal["model", "active_stereo"] = Field(
        "model",
        description="`model` works out a matcher's errors from the scene. `active_stereo` renders "
        "two views of projected dots and matches them, which is far slower.",
    )
    width: Count | None = Field(
        None, ge=MIN_SIDE, le=MAX_SIDE, description="Of its own image. Unset: its lens's."
    )
    height: Count | None = Field(
        None, ge=MIN_SIDE, le=MAX_SIDE, description="Of its own image. Unset: its lens's."
    )
    fov_deg: float | None = Field(
        None,
        ge=1,
        le=140,
        description="Its own lens, by the field of view across the longer side. Unset: its "
        "calibration, or the colour camera's lens.",
    )
    calibration: str | None = Field(None, description="Its own lens, as `camera.calibration`.")
    calibration_name: str | None = Field(None, description="Which of that file's cameras.")
    calibration_size: tuple[Side, Side] | None = Field(
        None, description="The [width, height] that it was calibrated at, if the file does not say."
    )
    color_from_depth: Pose = Field(
        None,
        description="Its pose in the colour camera's frame: 16 numbers row by row, or a file. "
        "Unset: the same place.",
    )
    pose_unit: Unit | None = Field(
        None, description="The unit of the pose's translation. Unset: the file's, or m."
    )
    pose_name: str | None = Field(None, description="Which of the file's poses, if it has several.")
    baseline_m: Distribution | None = ranged(
        None,
        "From the camera to its projector or twin. By default 4 to 15 % of the parts' distance.",
        low=0.001,
        high=5,
    )
    projector_side: Distribution = ranged(
        Choice(["right", "left"]),
        "Where the projector or twin sits. Shadows fall on the other side of a part.",
        options=["right", "left"],
    )
    window_px: Distribution = ranged(
        Choice([5, 3, 7, 9]),
        "Side of the matching window, which rounds small steps off and hides thin things.",
        options=range(1, 22, 2),
    )
    noise_px: Distribution = ranged(
        LogUniform(0.03, 0.2, nominal=0.08),
        "Standard deviation of disparity. That of depth is this x depth^2 / (fx x baseline).",
        low=0,
        high=5,
    )
    step_px: Distribution = ranged(
        Choice([1 / 32, 1 / 16, 1 / 8]), "Disparity is rounded to this; 0 for none.", low=0, high=4
    )
    flying_pixels: Distribution = ranged(
        LogUniform(0.005, 0.15, nominal=0.03),
        "Share of the window that reads between the two surfaces at a jump in depth.",
        low=0,
        high=1,
    )
    edge_holes: Distribution = ranged(
        Uniform(0.3, 1.0, nominal=0.6),
        "Chance of no reading at a jump in depth. At 1, faces tilted by over 73 degrees are lost.",
        low=0,
        high=1,
    )
    shiny_holes: Distribution = ranged(
        Uniform(0.0, 0.8, nominal=0.3),
        "How readily highlights, and tilted faces of smooth metal, are lost; 0 for never.",
        low=0,
        high=1,
    )
    dark_holes: Distribution = ranged(
        Uniform(0.0, 0.6, nominal=0.2),
        "How readily dark and far faces are lost. At 1, those that return under 2 % of white.",
        low=0,
        high=1,
    )
    clear_holes: Distribution = ranged(
        Uniform(0.2, 0.9, nominal=0.5),
        "How readily clear parts are lost: at 1 always. The rest shows what lies behind them.",
        low=0,
        high=1,
    )
    infrared_noise: Distribution = ranged(
        Uniform(0.7, 2.5, nominal=1.5),
        "With `active_stereo`: the noise of its images at their mean, in grey levels of 255.",
        low=0,
        high=50,
    )

    @property
    def is_apart(self) -> bool:
        """Whether it has a size, a lens or a place of its own."""
        return any(getattr(self, key) for key in (*LENS_KEYS, "color_from_depth"))

    @model_validator(mode="after")
    def _no_key_is_ignored(self) -> Self:
        if self.calibration is not None and self.fov_deg is not None:
            raise ValueError("the calibration sets the field of view; drop fov_deg or calibration")
        if self.calibration is None and (self.calibration_name or self.calibration_size):
            raise ValueError("calibration_name and calibration_size need a calibration")
        if self.color_from_depth is None and (self.pose_unit or self.pose_name):
            raise ValueError("pose_unit and pose_name need a pose in color_from_depth")
        return self
