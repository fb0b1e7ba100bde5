"""All that the author of a plugin needs. Like `simreal_gen`'s own names, these are public."""

from simreal_gen.augment.effects import Effect
from simreal_gen.core.distributions import (
    Choice,
    Constant,
    Distribution,
    LogUniform,
    Normal,
    Uniform,
)
from simreal_gen.core.draw import Draw
from simreal_gen.core.errors import SceneError, SimrealError
from simreal_gen.core.section import ranged
from simreal_gen.generators.backend import Backend
from simreal_gen.randomizers.arrangement import Arrangement, Placed
from simreal_gen.randomizers.furniture import boxes, moved
from simreal_gen.randomizers.plugin import Randomizer
from simreal_gen.scene.frame import Frame, Labels
from simreal_gen.scene.scene import Scene

__all__ = [
    "Arrangement",
    "Backend",
    "Choice",
    "Constant",
    "Distribution",
    "Draw",
    "Effect",
    "Frame",
    "Labels",
    "LogUniform",
    "Normal",
    "Placed",
    "Randomizer",
    "Scene",
    "SceneError",
    "SimrealError",
    "Uniform",
    "boxes",
    "moved",
    "ranged",
]
