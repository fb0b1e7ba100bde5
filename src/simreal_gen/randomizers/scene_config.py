"""The keys that make a scene: one section for each factor."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_serializer,
    model_validator,
)

from simreal_gen.core.config.plugins import PluginHost
from simreal_gen.core.config.section import Count, Section
from simreal_gen.core.config.shots import Shots
from simreal_gen.randomizers.camera.config import CameraConfig
from simreal_gen.randomizers.camera.path import CameraPath
from simreal_gen.randomizers.camera.rig_config import (
    MAX_CAMERAS,
    RigCamera,
    merged_cameras,
    section_of_camera,
)
from simreal_gen.randomizers.clutter import Clutter
from simreal_gen.randomizers.layout.belt import Belt
from simreal_gen.randomizers.layout.config import ROW_LAYOUTS, Layout
from simreal_gen.randomizers.layout.shelf import Shelf
from simreal_gen.randomizers.lighting import Lighting
from simreal_gen.randomizers.materials.config import Materials
from simreal_gen.randomizers.physics import Physics
from simreal_gen.randomizers.picking import BetweenViews


def _section(section: type[Section], description: str) -> Any:
    return Field(default_factory=section.model_construct, description=description)


class SceneConfig(PluginHost):
    """The factors that make a scene."""

    class_weights: dict[str, Annotated[float, Field(gt=0, le=1e6)]] = Field(
        default_factory=dict,
        description="How often each class appears, by name or id, as in {bolt: 3}. They multiply "
        "the objects file's weights.",
    )
    cameras: Mapping[str, RigCamera] = Field(default_factory=dict, max_length=MAX_CAMERAS)
    frames: Count = Field(
        1,
        ge=1,
        le=1000,
        description="Makes each view a video of this many frames. `views` is then 1 by default.",
    )
    fps: float = Field(30, ge=0.01, le=1e5, description="The video's frames a second.")
    layout: Layout = _section(Layout, "The parts, and their bin or table.")
    physics: Physics = _section(Physics, "How parts fall and settle.")
    clutter: Clutter = _section(Clutter, "Unlabelled objects.")
    materials: Materials = _section(Materials, "What objects are made of.")
    lighting: Lighting = _section(Lighting, "Environment and lamps.")
    camera: CameraConfig = _section(CameraConfig, "Lens and viewpoints.")
    between_views: BetweenViews = _section(BetweenViews, "New light, and fewer parts.")
    belt: Belt = _section(Belt, "For layout.kind=belt.")
    shelf: Shelf = _section(Shelf, "For layout.kind=shelf.")

    @property
    def rig(self) -> dict[str, CameraConfig]:
        """All keys of each camera, by its name. Without a rig that is `camera`, with no name."""
        return merged_cameras(self.camera, self.cameras) or {"": self.camera}

    @property
    def shots(self) -> Shots:
        return Shots(tuple(self.cameras) or ("",), self.frames)

    @model_validator(mode="after")
    def _cameras_fit(self) -> Self:
        rig = self.rig
        has_pose = any(each.mount.has_pose for each in rig.values())
        if self.camera.mount.has_pose and not has_pose:
            raise ValueError(
                "no camera is at camera.mount's pose, as `cameras` lists all that take images. "
                "To keep that one, add `main: {}` to them"
            )
        self.camera.mount.require_pose(has_pose, "camera")
        for name, own in self.cameras.items():
            own.mount.require_pose(rig[name].mount.has_pose, section_of_camera(name))
        for name, camera in rig.items():
            if self.frames == 1 and vars(camera.path) != vars(CameraPath.model_construct()):
                raise ValueError(
                    f"{section_of_camera(name)}.path needs a sequence, such as frames=30"
                )
        return self

    @field_serializer("cameras")
    def _own_keys(self, cameras: Mapping[str, RigCamera], info: SerializationInfo) -> Any:
        """Dump only the keys that were set, as the others would replace those of `camera`."""
        return {n: own.model_dump(mode=info.mode, exclude_unset=True) for n, own in cameras.items()}

    @property
    def idle_sections(self) -> set[str]:
        """The names of the sections that belong to another `layout.kind`."""
        return set(ROW_LAYOUTS) - {self.layout.kind}

    @model_serializer(mode="wrap")
    def _without_idle_sections(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave idle sections out of a dump, as loading their keys would turn them on."""
        return {key: value for key, value in dump(self).items() if key not in self.idle_sections}
