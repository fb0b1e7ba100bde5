"""The list of checks and their limits, which are the same for every back end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from simreal_gen.generators.conformance import geometry, light, maps
from simreal_gen.generators.conformance.props import Render, matte
from simreal_gen.generators.frames import FrameMaker
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.material import Material
from simreal_gen.scene.scene import Scene


@dataclass(frozen=True)
class Check:
    name: str
    measure: Callable[[Render], float]
    limit: float
    unit: str = ""  # none for a fraction of the right value, or of white


@dataclass(frozen=True)
class Outcome:
    name: str
    error: float
    limit: float
    unit: str

    @property
    def passed(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        verdict = "pass" if self.passed else "FAIL"
        figures = f"error {self.error:.3f}, limit {self.limit:g} {self.unit}"
        return f"{verdict}  {self.name:<28}{figures}".rstrip()


_WHITE = (1.0, 1.0, 1.0)
_CAMERAS = {
    "off-centre": geometry.OFF_CENTRE,
    "non-square": geometry.NON_SQUARE,
    "distorted": geometry.DISTORTED,
}
_FURNACE_MATERIALS = {
    "matte": matte((0.8, 0.5, 0.2)),
    "plastic": Material(color=_WHITE, roughness=0.3),
    "rough metal": Material(color=_WHITE, roughness=0.7, metallic=1.0),
}
CHECKS = (
    *(
        Check(f"marker, {name}", partial(geometry.marker_error_px, intrinsics=camera), 0.25, "px")
        for name, camera in _CAMERAS.items()
    ),
    Check("silhouettes", geometry.silhouette_error, 0.02),
    *(
        Check(f"furnace, {name}", partial(light.furnace_error, material=material), 0.03)
        for name, material in _FURNACE_MATERIALS.items()
    ),
    Check("furnace, white bin", light.bounce_error, 0.05),
    Check("lamp, inverse square", light.inverse_square_error, 0.03),
    Check("lamp, shadow", light.shadow_error, 0.03),
    Check("lamp, in a mirror", light.mirror_error, 0.05),
    Check("environment, backdrop", light.backdrop_error, 0.02),
    Check("environment, as light", light.sky_light_error, 0.03),
    Check("mesh texture", maps.mesh_texture_error, 0.03),
    Check("vertex colours", maps.vertex_color_error, 0.03),
    Check("surface tiling", maps.surface_error, 0.03),
    Check("dirt and scratches", maps.wear_error, 0.03),
    Check("normal map", maps.normal_map_error, 0.03),
)


def run_check(check: Check, maker: FrameMaker) -> Outcome:
    """Render the check's scenes as `run` would, and measure them."""

    def render(scene: Scene) -> Frame:
        (frame,) = maker.frames(scene, [0])
        return frame

    return Outcome(check.name, float(check.measure(render)), check.limit, check.unit)
