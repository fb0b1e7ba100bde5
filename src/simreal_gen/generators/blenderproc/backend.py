"""The `blenderproc` back end."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.backend import Installation
from simreal_gen.generators.blenderproc import install
from simreal_gen.generators.blenderproc.describe import describe_scene
from simreal_gen.generators.external.backend import ExternalBackend
from simreal_gen.generators.external.interpreter import inspect_python
from simreal_gen.generators.external.pinhole import Canvas
from simreal_gen.generators.external.process import Launch
from simreal_gen.generators.external.shapes import FAR_M, NEAR_M, world_from_opengl_camera
from simreal_gen.scene.scene import Scene

DEFAULT_SAMPLES = 50  # with the denoiser, the recipe of BOP's training images
# BlenderProc's own limits (3, and none glossy) turn metal black where it mirrors metal, and
# darken pale bins. Paths mostly end by Russian roulette well before this.
BOUNCES = 8
_SCRIPTS = Path(__file__).parent / "child"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OIDN_NUM_THREADS": "1"}


class BlenderProcBackend(ExternalBackend):
    """BlenderProc on Blender's Cycles."""

    name = "blenderproc"
    startup_s = 1200.0  # `blenderproc run` downloads Blender and packages at its first start
    # For comparisons of speed: run as BlenderProc's own examples do, with its light settings,
    # and with its depth and class maps made for each frame.
    stock: ClassVar[bool] = False

    def setup(self, python: str | None) -> Installation:
        built = install.install(python)
        return Installation(str(install.python_path()), built)

    def find_launch(self) -> Launch:
        """Blender is a module if the interpreter has `bpy`; else `blenderproc run` provides it."""
        if self.config.python is None and not install.is_installed():
            raise SimrealError(
                "backend=blenderproc is not set up: run `simreal-gen setup backend=blenderproc`, "
                "or set render.python to the Python of your own BlenderProc installation"
            )
        python = inspect_python(
            self.config.python or str(install.python_path()), ("blenderproc", "bpy")
        )
        if "blenderproc" not in python.modules:
            raise SimrealError(
                f"render.python: {python.path} has no BlenderProc; install blenderproc=="
                f"{install.VERSION} there, or drop the key and run `simreal-gen setup "
                "backend=blenderproc`"
            )

        def command(folder: Path) -> list[str]:
            if "bpy" in python.modules:
                return [python.path, str(folder / "start_wheel.py")]
            script, scratch = str(folder / "start_stock.py"), str(folder / "tmp")
            return [python.path, "-m", "blenderproc", "run", script, "--temp-dir", scratch]

        return Launch(_SCRIPTS, command, _ONE_THREAD)

    def start_child(self) -> None:
        samples = self.config.samples or DEFAULT_SAMPLES
        self.call("start", samples=samples, bounces=BOUNCES, threads=1, stock=self.stock)

    def send_scene(self, scene: Scene) -> None:
        self.call("load", **describe_scene(scene, self._files))

    def request_view(self, scene: Scene, view: int, canvas: Canvas) -> Mapping[str, Array]:
        return self.call(
            "render",
            matrix=canvas.pinhole.matrix.tolist(),
            size=[int(canvas.pinhole.width), int(canvas.pinhole.height)],
            clip_m=[NEAR_M, FAR_M],
            pose=world_from_opengl_camera(scene.cameras[view]).tolist(),
            seed=(int(scene.seed) + int(view)) % 2**31,
        )
