"""From a scene to frames: the label pass, and the chosen back end."""

import importlib
from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from simreal_gen.core.timing import Stopwatch
from simreal_gen.generators.geometry import Geometry
from simreal_gen.generators.hits import cast_view
from simreal_gen.generators.labels import label_view
from simreal_gen.generators.renderer import Backend, RenderConfig, Renderer
from simreal_gen.scene.camera import Camera, Intrinsics
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.mesh import Mesh
from simreal_gen.scene.scene import Instance, Scene


class FrameMaker:
    """Renders and labels one scene at a time."""

    def __init__(
        self, backend: Backend, config: RenderConfig, stopwatch: Stopwatch | None = None
    ) -> None:
        self._renderer: Renderer = _backend(backend).open_renderer(config)
        self._stopwatch = stopwatch or Stopwatch()

    def frames(self, scene: Scene, views: Sequence[int]) -> Iterator[Frame]:
        """A frame is the same whichever other views are asked for."""
        with self._stopwatch("bvh"):
            geometry = Geometry(scene)
        with self._stopwatch("render"):
            self._renderer.load(scene)
        for view in views:
            with self._stopwatch("primary rays"):
                hits = cast_view(geometry, scene.cameras[view])
            with self._stopwatch("labels"):
                labels = label_view(hits)
            with self._stopwatch("render"):
                radiance = self._renderer.render(view, hits)
            yield Frame(hits.camera, radiance, labels)

    def close(self) -> None:
        self._renderer.close()


def preflight(backend: Backend, config: RenderConfig) -> None:
    """Refuse a back end that is not installed, and compile kernels once for all workers."""
    _backend(backend).check_installed(config)
    corners = np.array([[-1, -1, 1], [1, -1, 1], [0, 1, 1]], np.float32)
    triangle = Mesh("preflight", corners, np.array([[0, 1, 2]], np.int32))
    camera = Camera(Intrinsics(8, 8, 4, 4, 3.5, 3.5), np.eye(4))
    scene = Scene((Instance(triangle, np.eye(4), obj_id=1),), (camera,))
    if backend == "trace":
        next(FrameMaker(backend, config).frames(scene, [0]))
    else:
        label_view(cast_view(Geometry(scene), camera))


def _backend(name: Backend) -> ModuleType:
    return importlib.import_module(f"simreal_gen.generators.{name}.renderer")
