"""The keys that make a scene: one section for each factor."""

from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from simreal_gen.core.config.plugins import PluginHost
from simreal_gen.randomizers.camera.config import CameraConfig
from simreal_gen.randomizers.clutter import Clutter
from simreal_gen.randomizers.layout.belt import Belt
from simreal_gen.randomizers.layout.config import FURNITURE, Layout
from simreal_gen.randomizers.layout.shelf import Shelf
from simreal_gen.randomizers.lighting import Lighting
from simreal_gen.randomizers.materials.config import Materials
from simreal_gen.randomizers.physics import Physics


class SceneConfig(PluginHost):
    """The factors that make a scene."""

    class_weights: dict[str, Annotated[float, Field(gt=0, le=1e6)]] = Field(
        default_factory=dict,
        description="How often each class appears, by name or id, as in {bolt: 3}. They multiply "
        "the objects file's weights.",
    )
    layout: Layout = Field(
        default_factory=Layout.model_construct, description="The parts, and their bin or table."
    )
    physics: Physics = Field(
        default_factory=Physics.model_construct, description="How parts fall and settle."
    )
    clutter: Clutter = Field(
        default_factory=Clutter.model_construct, description="Unlabelled objects."
    )
    materials: Materials = Field(
        default_factory=Materials.model_construct, description="What things are made of."
    )
    lighting: Lighting = Field(
        default_factory=Lighting.model_construct, description="Environment and lamps."
    )
    camera: CameraConfig = Field(
        default_factory=CameraConfig.model_construct, description="Lens and viewpoints."
    )
    belt: Belt = Field(default_factory=Belt.model_construct, description="For layout.kind=belt.")
    shelf: Shelf = Field(
        default_factory=Shelf.model_construct, description="For layout.kind=shelf."
    )

    @property
    def idle_sections(self) -> set[str]:
        """The sections of other kinds of layout."""
        return set(FURNITURE) - {self.layout.kind}

    @model_serializer(mode="wrap")
    def _without_idle_sections(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """When the config is read again, their keys would turn them on."""
        return {key: value for key, value in dump(self).items() if key not in self.idle_sections}
