"""What each kind of object is made of when the config does not say."""

from functools import cache

from simreal_gen.core.distributions import Constant, Distribution
from simreal_gen.randomizers.arrangement import Placed
from simreal_gen.randomizers.finishes import OWN, PART_COLOR, TEXTURE
from simreal_gen.randomizers.variation import weighted

CARTON = "cardboard"  # the name of the built-in bin that has flaps

# For each kind of thing, the weights of its materials. The first is the nominal one.
WEIGHTS: dict[str, dict[str, float]] = {
    "part": {
        "grey_plastic": 12,
        "white_plastic": 14,
        "black_plastic": 13,
        "colored_plastic": 11,
        "steel": 17,
        "polished_steel": 6,
        "zinc": 8,
        "aluminium": 7,
        "brass": 4,
        "black_oxide": 5,
        "cast_iron": 3,
    },
    "bin": {
        "blue_plastic": 22,
        "grey_plastic": 20,
        "white_plastic": 12,
        "black_plastic": 9,
        "red_plastic": 4,
        "yellow_plastic": 3,
        "green_plastic": 3,
        "colored_plastic": 4,
        "zinc": 4,
        "steel": 3,
        "wood": 2,
        "rusty_metal": 2,
    },
    "carton": {"cardboard": 18, "white_plastic": 1, "packaging": 1},
    "floor": {
        "concrete": 22,
        "wood": 12,
        "grey_plastic": 10,
        "white_plastic": 6,
        "black_plastic": 5,
        "paint": 6,
        "steel": 6,
        "zinc": 3,
        "tread_plate": 7,
        "rusty_metal": 4,
        "rubber_mat": 7,
        "cardboard": 3,
        "tiles": 3,
        "packaging": 2,
        "collage": 4,
    },
    "ground": {
        "wood": 12,
        "white_plastic": 8,
        "grey_plastic": 5,
        "black_plastic": 4,
        "paint": 5,
        "concrete": 6,
        "steel": 3,
        "zinc": 2,
        "tread_plate": 2,
        "rusty_metal": 3,
        "rubber_mat": 4,
        "cardboard": 4,
        "fabric": 4,
        "tiles": 4,
        "packaging": 11,
        "collage": 16,
        "dead_leaves": 7,
    },
    "clutter": {
        "grey_plastic": 4,
        "white_plastic": 8,
        "black_plastic": 9,
        "colored_plastic": 15,
        PART_COLOR: 15,
        "packaging": 18,
        "collage": 7,
        "dead_leaves": 4,
        "cardboard": 4,
        "wood": 3,
        "fabric": 3,
        "steel": 4,
        "aluminium": 2,
        "brass": 1,
        "rusty_metal": 2,
        "rubber": 1,
    },
}
# A few scanned distractors would be learnt by heart if they always kept their colours.
_COLORED_CLUTTER = {OWN: 70, PART_COLOR: 10, "colored_plastic": 8, "packaging": 6, "collage": 6}
# The most that the user's textures take of each kind's draws.
_TEXTURE_SHARES = {"ground": 0.6, "floor": 0.6, "clutter": 0.3, "bin": 0.1}


def kind_of(placed: Placed, has_bin: bool) -> str:
    """Its key in `WEIGHTS`. Under a bin the ground is a shop's floor; else it may be any desk."""
    if placed.role == "ground" and has_bin:
        return "floor"
    return "carton" if (placed.role, placed.name) == ("bin", CARTON) else placed.role


@cache
def usual_material(kind: str, has_color: bool, textures: int) -> Distribution:
    """The choice for a mesh with or without colours, given the number of the user's textures."""
    if has_color:
        return weighted(OWN, _COLORED_CLUTTER) if kind == "clutter" else Constant(OWN)
    weights = dict(WEIGHTS[kind])
    # A handful of textures must not crowd out the many built-in ones.
    if share := _TEXTURE_SHARES.get(kind, 0) * (textures and (textures + 5) / (textures + 20)):
        weights[TEXTURE] = sum(weights.values()) * share / (1 - share)
    return weighted(next(iter(weights)), weights)
