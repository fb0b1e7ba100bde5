"""From a scene to frames: the label pass, and the chosen back end."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.draw import Streams
from simreal_gen.core.plugins import Loaded
from simreal_gen.core.timing import Stopwatch
from simreal_gen.generators.geometry import Geometry
from simreal_gen.generators.hits import Hits, cast_view
from simreal_gen.generators.labels import label_view
from simreal_gen.generators.plugin import Backend, load_scene, render_view, require_rolling_shutter
from simreal_gen.generators.renderer import RenderConfig, Renderer
from simreal_gen.generators.rolling import at_pose, cast_rolling
from simreal_gen.generators.streaks import add_streaks
from simreal_gen.scene.camera import Camera, Intrinsics, Shutter
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Instance, Scene

# Takes a float32 (3, H, W) image of one instant to its mean over the exposure.
Exposure = Callable[[Array], Array]


class FrameMaker:
    """Renders and labels one scene at a time."""

    def __init__(
        self,
        backend: str | Loaded[Backend],
        config: RenderConfig,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self._backend = backend
        self._renderer: Renderer | Loaded[Backend] = (
            _module(backend).open_renderer(config) if isinstance(backend, str) else backend
        )
        self._stopwatch = stopwatch or Stopwatch()

    def frames(
        self, scene: Scene, views: Sequence[int], streams: Streams | None = None
    ) -> Iterator[Frame]:
        """A frame is the same whichever other views are asked for. Plugins draw from `streams`."""
        for frame, expose in self.instants(scene, views, streams):
            with self._stopwatch("render"):
                radiance = expose(frame.radiance)
            yield replace(frame, radiance=radiance)

    def instants(
        self, scene: Scene, views: Sequence[int], streams: Streams | None = None
    ) -> Iterator[tuple[Frame, Exposure]]:
        """Each frame without motion blur, and the function that adds it."""
        streams = streams or Streams(scene.seed, 0)
        with self._stopwatch("bvh"):
            geometry = Geometry(scene)
        with self._stopwatch("render"):
            if isinstance(self._renderer, Loaded):
                load_scene(self._renderer, scene, streams)
            else:
                self._renderer.load(scene)
        for view in views:
            yield self._frame(geometry, view, streams)

    def _frame(self, geometry: Geometry, view: int, streams: Streams) -> tuple[Frame, Exposure]:
        scene, camera = geometry.scene, geometry.scene.cameras[view]
        shutter, velocities = _motion(scene, camera)
        with self._stopwatch("primary rays"):
            if shutter.readout_s:
                require_rolling_shutter(self._backend)
                hits = cast_rolling(geometry, camera, shutter.readout_s)
            else:
                hits = cast_view(geometry, camera)
        with self._stopwatch("labels"):
            labels = label_view(hits)
        with self._stopwatch("render"):
            if isinstance(self._renderer, Loaded):
                radiance = render_view(self._renderer, scene, view, labels, streams)
            else:
                shaded = at_pose(hits, velocities, shutter.readout_s) if hits.skewed else hits
                radiance = self._renderer.render(view, shaded)

        def expose(image: Array) -> Array:
            if shutter.exposure_s:
                image = add_streaks(image, hits, velocities, shutter)
            return image * _image_circle(hits) if camera.intrinsics.model == "fisheye" else image

        return Frame(camera, radiance, labels), expose

    def close(self) -> None:
        if isinstance(self._renderer, Loaded):
            self._renderer.call("close")
        else:
            self._renderer.close()


def _motion(scene: Scene, camera: Camera) -> tuple[Shutter, Array]:
    """The shutter, if anything moves, and float32 (ids, 3): velocities in the camera's frame."""
    velocities = np.zeros((len(scene.instances) + 1, 3), np.float32)
    if camera.shutter and scene.instances:
        own = np.array([instance.velocity_m_s for instance in scene.instances], float)
        velocities[1:] = (own - camera.velocity_m_s) @ camera.world_from_camera[:3, :3]
    return camera.shutter if camera.shutter and velocities.any() else Shutter(), velocities


def _image_circle(hits: Hits) -> Array:
    """bool (H, W): the pixels that have a ray. The others hold the axis in its place."""
    lens = hits.camera.intrinsics
    rows, columns = np.ogrid[: lens.height, : lens.width]
    on_axis = (np.abs(rows - lens.cy) < 1) & (np.abs(columns - lens.cx) < 1)
    return hits.crop(hits.planes.rays).any(axis=0) | on_axis


def preflight(backend: str | Loaded[Backend], config: RenderConfig, moving: bool = False) -> None:
    """Refuse a back end that is not installed, and compile kernels once for all workers."""
    if isinstance(backend, str):
        _module(backend).check_installed(config)
    else:
        backend.call("check_installed")
    corners = np.array([[-1, -1, 1], [1, -1, 1], [0, 1, 1]], np.float32)
    triangle = Mesh("preflight", corners, np.array([[0, 1, 2]], np.int32))
    camera = Camera(Intrinsics(8, 8, 4, 4, 3.5, 3.5), np.eye(4))
    scene = Scene((Instance(triangle, np.eye(4), obj_id=1),), (camera,))
    if backend == "trace":
        next(FrameMaker(backend, config).frames(scene, [0]))
    else:
        label_view(cast_view(Geometry(scene), camera))
    if moving:
        camera = replace(camera, shutter=Shutter(1, 1), velocity_m_s=(1, 0, 0))
        shutter, velocities = _motion(scene, camera)
        hits = cast_rolling(Geometry(scene), camera, shutter.readout_s)
        add_streaks(np.ones((3, 8, 8), np.float32), hits, velocities, shutter)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"simreal_gen.generators.{name}.renderer")
