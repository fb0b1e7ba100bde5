"""Back ends from other packages."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.draw import Draw, Streams
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.plugins import Loaded, Plugin, PluginHost

if TYPE_CHECKING:
    from simreal_gen.scene.frame import Labels
    from simreal_gen.scene.scene import Scene


class Backend(Plugin):
    """Turns a scene into linear light. Attributes that start with `_` may hold its state."""

    # True if `render` draws each pixel as its labels say, also where rows differ in time.
    rolling_shutter: ClassVar[bool] = False

    def check_installed(self) -> None:
        """Raise `SimrealError` if it cannot run here. Called before anything is written."""

    def load(self, scene: "Scene", draw: Draw) -> None:
        """Do the work that a scene's views share. `draw` is the scene's stream."""

    def render(self, scene: "Scene", view: int, labels: "Labels", draw: Draw) -> Array:
        """(3, H, W): linear RGB at `scene.cameras[view]`. `draw` is the view's stream."""
        raise NotImplementedError("a back end must define render")

    def close(self) -> None:
        """Free processes and memory."""


def chosen_backend(config: PluginHost, name: str) -> str | Loaded[Backend]:
    """The plugin that `backend=` names, or else the name of a built-in back end."""
    return next((each for each in config.load_plugins(Backend) if each.name == name), name)


def require_rolling_shutter(backend: str | Loaded[Backend]) -> None:
    if backend != "trace" and (isinstance(backend, str) or not backend.plugin.rolling_shutter):
        raise SimrealError(
            f"backend={getattr(backend, 'name', backend)} renders one instant, so its images would "
            "not match the labels of a rolling shutter. Set camera.readout_ms=0, or backend=trace."
        )


def load_scene(backend: Loaded[Backend], scene: "Scene", streams: Streams) -> None:
    backend.call("load", scene, streams.draw(backend.name, backend.plugin))


def render_view(
    backend: Loaded[Backend], scene: "Scene", view: int, labels: "Labels", streams: Streams
) -> Array:
    draw = streams.draw(backend.name, backend.plugin, view)
    light = backend.call("render", scene, view, labels, draw)
    return checked_light(backend, "render", light, (3, *labels.ids.shape))


def checked_light(source: Loaded, method: str, light: object, shape: tuple[int, ...]) -> Array:
    """A plugin's radiance as `Frame` holds it."""
    if not isinstance(light, np.ndarray) or light.shape != shape or light.dtype.kind != "f":
        raise source.fault(method, f"must return floats of shape {shape}, not {described(light)}")
    light = np.maximum(light, 0).astype(np.float32, order="C")
    if not np.isfinite(light).all():
        raise source.fault(method, "returned NaN or infinite light")
    return light


def described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"
