"""What every back end offers, and the `render.` keys."""

from typing import TYPE_CHECKING, Literal, Protocol

from pydantic import Field

from simreal_gen.core.arrays import Array
from simreal_gen.core.section import Count, Section

if TYPE_CHECKING:
    from simreal_gen.generators.hits import Hits
    from simreal_gen.scene.scene import Scene

BuiltinBackend = Literal["trace", "blenderproc", "replicator"]


class RenderConfig(Section):
    samples: Count | None = Field(
        None,
        ge=1,
        le=65536,
        description="Light samples: more is cleaner and slower. Default: the back end's own.",
    )
    timeout_s: float = Field(
        1800, gt=0, description="Deadline for one view. A job that passes it is tried again."
    )
    restart_scenes: Count = Field(
        50, ge=1, description="BlenderProc and Replicator start afresh after this many scenes."
    )
    python: str | None = Field(
        None, description="The Python of your own BlenderProc or Isaac Sim installation."
    )


class Renderer(Protocol):
    """Turns a scene into linear light."""

    def load(self, scene: "Scene") -> None:
        """Make this the scene that `render` draws."""

    def render(self, view: int, hits: "Hits") -> Array:
        """float32 (3, H, W): radiance at `scene.cameras[view]`, given that view's label pass."""

    def close(self) -> None:
        """Free processes and memory."""
