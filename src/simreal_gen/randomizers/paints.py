"""The materials that users state for classes and fixtures, in an objects file."""

from functools import cache

from simreal_gen.assets.part import Paint
from simreal_gen.core.distributions import Constant, Distribution, parse_distribution
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.section import Bounds
from simreal_gen.randomizers.finishes import FINISHES, TEXTURE, usual_spelling

MATERIAL_NAMES = tuple(name for name in FINISHES if name != TEXTURE)


def material_of(paint: Paint) -> Distribution:
    """A colour alone is plastic. Raises SimrealError for a name that is no material."""
    if paint.material is None:
        return Constant("colored_plastic")
    try:
        return _parsed(paint.material)
    except ValueError as error:
        raise SimrealError(f"{paint.origin}, material: {error}.") from None


@cache
def _parsed(text: str) -> Distribution:
    text = usual_spelling(text).strip()
    choices = parse_distribution(text if "(" in text else text.replace(" ", "_"))
    Bounds(options=MATERIAL_NAMES).check(choices)
    return choices
