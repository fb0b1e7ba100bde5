"""The keys that make a scene: one section for each factor."""

from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from simreal_gen.core.config.plugins import PluginHost
from simreal_gen.core.config.section import Section
from simreal_gen.randomizers.camera.config import CameraConfig
from simreal_gen.randomizers.clutter import Clutter
from simreal_gen.randomizers.layout.belt import Belt
from simreal_gen.randomizers.layout.config import ROW_LAYOUTS, Layout
from simreal_gen.randomizers.layout.shelf import Shelf
from simreal_gen.randomizers.lighting import Lighting
from simreal_gen.randomizers.materials.config import Materials
from simreal_gen.randomizers.physics import Physics


def _section(section: type[Section], description: str) -> Any:
    return Field(default_factory=section.model_construct, description=description)


class SceneConfig(PluginHost):
    """The factors that make a scene."""

    class_weights: dict[str, Annotated[float, Field(gt=0, le=1e6)]] = Field(
        default_factory=dict,
        description="How often each class appears, by name or id, as in {bolt: 3}. They multiply "
        "the objects file's weights.",
    )
    layout: Layout = _section(Layout, "The parts, and their bin or table.")
    physics: Physics = _section(Physics, "How parts fall and settle.")
    clutter: Clutter = _section(Clutter, "Unlabelled objects.")
    materials: Materials = _section(Materials, "What objects are made of.")
    lighting: Lighting = _section(Lighting, "Environment and lamps.")
    camera: CameraConfig = _section(CameraConfig, "Lens and viewpoints.")
    belt: Belt = _section(Belt, "For layout.kind=belt.")
    shelf: Shelf = _section(Shelf, "For layout.kind=shelf.")

    @property
    def idle_sections(self) -> set[str]:
        """The names of the sections that belong to another `layout.kind`."""
        return set(ROW_LAYOUTS) - {self.layout.kind}

    @model_serializer(mode="wrap")
    def _without_idle_sections(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave idle sections out of a dump, as loading their keys would turn them on."""
        return {key: value for key, value in dump(self).items() if key not in self.idle_sections}
