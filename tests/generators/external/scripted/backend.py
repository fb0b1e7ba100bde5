"""The parent of the scripted child. Its pixels hold the scene's seed."""

import sys
from pathlib import Path

import numpy as np

from simreal_gen.generators.backend import RenderConfig
from simreal_gen.generators.external.backend import ExternalBackend
from simreal_gen.generators.external.process import Launch


class ScriptedBackend(ExternalBackend):
    name = "scripted"

    def __init__(self, plan, actions="", **keys):
        plan.write_text(actions)
        super().__init__(config=RenderConfig(**keys))
        self._plan, self._pids = plan, []

    def find_launch(self):
        plan = self._plan
        return Launch(Path(__file__).parent, lambda to: [sys.executable, to / "child.py", plan])

    def render(self, scene, view, labels, draw):
        self._ids = labels.ids
        return super().render(scene, view, labels, draw)

    def start_child(self):
        self._pids.append(self._child.pid)
        self.call("start")

    def send_scene(self, scene):
        self.call("load", level=scene.seed)

    def request_view(self, scene, view, canvas):
        np.save(self._child.folder / "ids.npy", self._ids)
        return self.call("render")
