"""The `preview` command: write an HTML gallery of a set."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from simreal_gen.core.config.load import load_config
from simreal_gen.core.config.section import Count, Section
from simreal_gen.core.storage import Location, locate, refuse_ray_working_dir


class PreviewConfig(Section):
    data: str = Field(description="A folder or URL that `run` wrote, or is still writing.")
    out: str | None = Field(
        None, description="The HTML file to write. Default: <data>/preview.html."
    )
    n: Count = Field(24, ge=1, le=500, description="How many images to show.")


@dataclass(frozen=True)
class PreviewResult:
    out: Location

    def __str__(self) -> str:
        return f"Gallery: {self.out}"


def preview(**keys: Any) -> PreviewResult:
    """Write one self-contained page with overlays and label statistics."""
    from simreal_gen.reports.preview import write_preview

    config = load_config(PreviewConfig, keys)
    out = locate(config.out or config.data)
    refuse_ray_working_dir(out)
    if config.out is None or out.is_dir():
        out /= "preview.html"
    write_preview(locate(config.data), out, config.n)
    return PreviewResult(out)
