"""A `Renderer` that keeps a child process alive, replaces it, and checks what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.external.pinhole import Canvas, make_canvas
from simreal_gen.generators.external.process import ChildFailure, ChildProcess, Launch
from simreal_gen.generators.external.shelf import Shelf
from simreal_gen.generators.hits import Hits
from simreal_gen.generators.renderer import RenderConfig
from simreal_gen.scene.scene import Scene

ATTEMPTS = 3
# Parts are judged apart, as a table can fill nearly all of the image. The rest is judged leniently,
# as renderers may differ on which of two sheets in one plane is on top.
LEAST_ID_AGREEMENT = {"image": 0.5, "parts": 0.9}
# Fewer pixels than this can differ between two honest samplings of one view.
LEAST_JUDGED_PX = 16


class ExternalRenderer(ABC):
    """The child has the methods `start`, `load` and `render`; the last returns `rgb` and `ids`.

    The child starts, and gets the scene, when a view is first asked for. So a fresh child after a
    failure takes the same path as the first one.
    """

    name: str
    centred = False  # whether the renderer needs the principal point in the middle
    startup_s = 300.0
    advice = ""  # ends the error message

    def __init__(self, config: RenderConfig, launch: Launch) -> None:
        self.config = config
        self.child: ChildProcess | None = None
        self._launch = launch
        self._scene: Scene | None = None
        self._child_has_scene = False
        self._scenes_served = 0
        self._starting = False

    @abstractmethod
    def start_child(self) -> None:
        """Send `start` to a new child."""

    @abstractmethod
    def send_scene(self, scene: Scene) -> None:
        """Put the scene's files on `self.shelf` and send `load`."""

    @abstractmethod
    def request_view(self, scene: Scene, view: int, canvas: Canvas) -> Mapping[str, Array]:
        """Send `render`. Returns `rgb` (h, w, 3) and `ids` (h, w), as in `Labels.ids`."""

    def load(self, scene: Scene) -> None:
        if self._scenes_served >= self.config.restart_scenes:
            self.close()
        self._scene, self._child_has_scene = scene, False

    def render(self, view: int, hits: Hits) -> Array:
        assert self._scene is not None, "load a scene first"
        for _ in range(ATTEMPTS):
            try:
                return self._try_render(self._scene, view, hits)
            except ChildFailure as failure:
                cause, log = failure, self.child.log if self.child else ""
                self.close()
            except BaseException:
                self.close()  # its late reply would be taken for that of the next request
                raise
        message = (
            f"backend={self.name} failed {ATTEMPTS} times, each in a new process. The last time, "
            f"{cause}. Its log ends:\n{log or '(it printed nothing)'}\n{self.advice}"
        )
        raise SimrealError(message.rstrip())

    def close(self) -> None:
        if self.child is not None:
            self.child.close()
        self.child, self._child_has_scene, self._scenes_served = None, False, 0

    def call(self, method: str, **arguments: Any) -> dict[str, Array]:
        """One request, under its deadline."""
        assert self.child is not None
        timeout_s = self.config.timeout_s
        if self._starting:
            timeout_s = max(timeout_s, self.startup_s)
        return self.child.call(method, arguments, timeout_s)

    def _try_render(self, scene: Scene, view: int, hits: Hits) -> Array:
        canvas = make_canvas(scene.cameras[view].intrinsics, self.centred)
        if self.child is None:
            self.child = ChildProcess(self._launch)
            self.shelf = Shelf(self.child.folder)
            self._starting = True
            self.start_child()
            self._starting = False
        if not self._child_has_scene:
            self.send_scene(scene)
            self._child_has_scene = True
            self._scenes_served += 1
        reply = self.request_view(scene, view, canvas)
        size = (canvas.pinhole.height, canvas.pinhole.width)
        if reply["rgb"].shape != (*size, 3) or reply["ids"].shape != size:
            raise ChildFailure(f"it returned an image of shape {reply['rgb'].shape}, not {size}")
        check_ids(canvas.ids(reply["ids"]), hits.ids, scene)
        return canvas.radiance(reply["rgb"])


def check_ids(rendered: Array, labelled: Array, scene: Scene) -> None:
    """Refuse a frame that does not show what the labels say: an empty, partial or stale one."""
    if not rendered.any() and np.count_nonzero(labelled) >= LEAST_JUDGED_PX:
        raise ChildFailure("its id map was empty although objects are in view")
    as_float, window = labelled.astype(np.float32), np.ones((3, 3), np.uint8)
    interior = cv2.erode(as_float, window) == cv2.dilate(as_float, window)
    is_part = np.array([False, *(instance.obj_id > 0 for instance in scene.instances)])
    for what, judged in (("image", interior), ("parts", interior & is_part[labelled])):
        agrees = rendered[judged] == labelled[judged]
        if (
            np.count_nonzero(~agrees) >= LEAST_JUDGED_PX
            and agrees.mean() < LEAST_ID_AGREEMENT[what]
        ):
            raise ChildFailure(
                f"its id map matched the labels on only {agrees.mean():.0%} of the {what}"
            )
