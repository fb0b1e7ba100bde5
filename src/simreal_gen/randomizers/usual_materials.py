"""What each kind of object is made of when the config does not say."""

from functools import cache

from simreal_gen.core.distributions import Constant, Distribution
from simreal_gen.randomizers.finishes import OWN, PART_COLOR, TEXTURE
from simreal_gen.randomizers.variation import weighted

# For each config key, the weights of its materials. The first is the nominal one.
WEIGHTS: dict[str, dict[str, float]] = {
    "parts": {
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
        "cardboard": 12,
        "zinc": 4,
        "steel": 3,
        "wood": 2,
        "rusty_metal": 2,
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
# The most that the user's textures take of each key's draws.
_TEXTURE_SHARES = {"ground": 0.6, "clutter": 0.3, "bin": 0.1}


@cache
def usual_material(key: str, has_color: bool, textures: int) -> Distribution:
    """The choice for a mesh with or without colours, given the number of the user's textures."""
    if has_color:
        return weighted(OWN, _COLORED_CLUTTER) if key == "clutter" else Constant(OWN)
    weights = dict(WEIGHTS[key])
    # A handful of textures must not crowd out the many built-in ones.
    if share := _TEXTURE_SHARES.get(key, 0) * (textures and (textures + 5) / (textures + 20)):
        weights[TEXTURE] = sum(weights.values()) * share / (1 - share)
    return weighted(next(iter(weights)), weights)
