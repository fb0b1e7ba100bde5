"""The parent of the scripted child. Its pixels hold the scene's seed."""

import sys
from pathlib import Path

import numpy as np

from simreal_gen.generators.external.process import Launch
from simreal_gen.generators.external.renderer import ExternalRenderer
from simreal_gen.generators.renderer import RenderConfig


class ScriptedRenderer(ExternalRenderer):
    name = "scripted"

    def __init__(self, plan, actions="", **keys):
        plan.write_text(actions)
        launch = Launch(Path(__file__).parent, lambda to: [sys.executable, to / "child.py", plan])
        super().__init__(RenderConfig(**keys), launch)
        self.pids = []

    def render(self, view, hits):
        self.ids = hits.ids
        return super().render(view, hits)

    def start_child(self):
        self.pids.append(self.child.pid)
        self.call("start")

    def send_scene(self, scene):
        self.call("load", level=scene.seed)

    def request_view(self, scene, view, canvas):
        np.save(self.child.folder / "ids.npy", self.ids)
        return self.call("render")
