"""JSON records that simreal-gen stores, each with the version of its format."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.migrations import migrate

R = TypeVar("R", bound=BaseModel)


def parse_record(
    model: type[R], content: Any, path: object, version: int, *, kind: str, remedy: str
) -> R:
    """Migrate and validate a file's content. Errors say it is not `kind`, or advise `remedy`."""
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise SimrealError(f"{path} is not {kind}. Name another folder.")
    content = migrate(model.__name__, content, found, version, path) | {"format_version": version}
    try:
        return model.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise SimrealError(
            f"{path} is damaged ({place}: {problem['msg']}). Restore it, or {remedy}."
        ) from None
