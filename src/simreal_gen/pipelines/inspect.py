"""`inspect`: what is understood of a user's files, before hours are spent on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from simreal_gen.core.config import load_config
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.ray_job import refuse_ray_working_dir
from simreal_gen.core.section import Count, Section
from simreal_gen.core.storage.outputs import PAGE_MARK, require_replaceable


class InspectConfig(Section):
    objects: str | None = Field(
        None, description="A mesh file, a folder of them or an objects file, as for `run`."
    )
    unit: Literal["mm", "cm", "m", "in"] | None = Field(
        None, description="The unit of `objects`, as for `run`."
    )
    classes: str | None = Field(None, description="An earlier run whose class ids are kept.")
    real: str | None = Field(None, description="A set of photos, labelled or not, as for `gap`.")
    out: str = Field("out/inspect.html", description="The HTML file to write, or a folder for it.")
    n: Count = Field(24, ge=1, le=500, description="How many photos to decode and show.")

    @model_validator(mode="after")
    def _one_source(self) -> "InspectConfig":
        if (self.objects is None) == (self.real is None):
            raise ValueError("give either objects=PATH or real=PATH")
        if self.real is not None and (self.unit or self.classes):
            raise ValueError("unit= and classes= are for objects=; leave them out with real=")
        return self


@dataclass(frozen=True)
class InspectResult:
    out: Path
    classes: dict[int, str]
    sizes_mm: dict[str, tuple[float, ...]]  # of each part's box, by name; empty for photos
    warnings: tuple[str, ...]
    summary: str

    def __str__(self) -> str:
        return f"{self.summary}\nPictures: {self.out}"


def inspect(**keys: Any) -> InspectResult:
    """Read meshes or photos as the other commands would, and write a page of what was found.

    If a file would stop them, the page is still written, and `SimrealError` holds the summary.
    """
    config = load_config(InspectConfig, keys)
    if "://" in config.out:
        raise SimrealError(f"out={config.out}: name a local file.")
    out = Path(config.out)
    refuse_ray_working_dir(out)
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        out /= "inspect.html"
    require_replaceable(out, PAGE_MARK)
    if config.objects is not None:
        from simreal_gen.pipelines.inspect_objects import inspect_objects

        found, classes, sizes_mm = inspect_objects(config.objects, config.unit, config.classes)
    else:
        from simreal_gen.pipelines.inspect_real import inspect_real

        (found, classes), sizes_mm = inspect_real(str(config.real), config.n), {}
    found.write(out)
    result = InspectResult(out, classes, sizes_mm, tuple(found.warnings), found.text())
    if found.errors:
        raise SimrealError(f"not all of it can be used as it is.\n{result}")
    return result
