from contextlib import closing
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil
import pytest

from simreal_gen.generators.backend import RenderConfig
from simreal_gen.generators.blenderproc import install
from simreal_gen.generators.blenderproc.backend import BlenderProcBackend
from simreal_gen.generators.conformance import props, suite
from simreal_gen.generators.external import process
from simreal_gen.generators.external.scene_files import FileCache
from simreal_gen.scene.frame import Frame
from simreal_gen.scene.light import Environment
from simreal_gen.scene.material import Material, Surface
from simreal_gen.scene.mesh import Texture
from simreal_gen.scene.scene import Instance, Scene
from tests.generators.external import support
from tests.generators.external.support import part_on_table, render, render_view

pytestmark = [support.needs_blenderproc, pytest.mark.slow]


@pytest.fixture(scope="module")
def renderer():
    renderer = BlenderProcBackend(config=RenderConfig(samples=4))
    with mock.patch.object(process, "LOG_LINES", 10**5), closing(renderer):
        yield renderer


def rich_scene(number, texture_px=32):
    """Its texture is its own."""
    pixels = np.random.default_rng(number).integers(0, 256, (texture_px, texture_px, 3), np.uint8)
    surface = Surface(f"noise {number}", Texture(f"noise {number} {texture_px}", pixels))
    scene = part_on_table()
    table = replace(scene.instances[0], material=Material(surface=surface))
    steel = Material(metallic=1.0, roughness=0.3)
    ball = Instance(props.ball(), props.moved(0.2, 0, 0.1), steel, 2, (0.2, 0.2, 0.2))
    lamps = (props.lamp_at((0.5, 0.5, 1), (0.3, 0.3), (9, 8, 7)),)
    instances = (table, scene.instances[1], ball)
    return Scene(instances, scene.cameras, Environment(props.compass()), lamps, seed=number)


def test_a_view_is_the_same_after_other_work_and_after_a_crash(renderer):
    scene = rich_scene(1)
    render(renderer, rich_scene(2))
    other_view = render(renderer, scene, 0)
    before = render_view(renderer, scene, 1)
    crashed = psutil.Process(renderer._child.pid)
    crashed.kill()
    after = render_view(renderer, scene, 1)
    assert renderer._child.pid != crashed.pid
    assert np.array_equal(before, after) and not np.array_equal(before, other_view)


def test_the_views_of_a_scene_share_one_bvh(renderer):
    scene = rich_scene(5)
    render(renderer, scene)
    builds = renderer._child.log.count("Building BVH")
    render_view(renderer, scene, 1)
    assert renderer._child.log.count("Building BVH") == builds > 0


def test_shared_meshes_and_images_are_sent_once(renderer):
    def files():
        return {
            path: path.stat().st_mtime_ns for path in renderer._files.folder.glob("?" * 32 + ".*")
        }

    render(renderer, rich_scene(3))
    before = files()
    render(renderer, rich_scene(4))
    assert len(files().items() - before.items()) == 1  # the new texture


def test_blender_frees_what_the_parent_drops(renderer):
    render(renderer, rich_scene(10))
    renderer._files, memory = FileCache(renderer._child.folder, budget_bytes=0), []
    for number in range(11, 25):
        render(renderer, rich_scene(number, texture_px=1536))
        memory.append(psutil.Process(renderer._child.pid).memory_info().rss)
    # Keeping the last eight textures would take 72 MB.
    assert min(memory[-3:]) - max(memory[3:6]) < 30 * 2**20


def test_an_inside_out_mesh_with_bad_triangles_is_shaded_like_a_clean_one(renderer):
    ball = props.ball()
    faces = np.vstack([ball.faces[:, ::-1], [[0, 0, 1], [2, 2, 2]]]).astype(np.int32)
    images = [
        render(
            renderer,
            Scene(
                (Instance(mesh, np.eye(4), props.matte()),),
                (props.camera_at((0, -2, 1)),),
                props.DARK,
                (props.lamp_at((2, -2, 2), (0.1, 0.1), (3000, 3000, 3000)),),
            ),
        )
        for mesh in (ball, replace(ball, key="inside out", faces=faces))
    ]
    assert images[0].max() > 0.5 and np.abs(images[0] - images[1]).mean() < 0.005


def test_a_normal_map_leans_the_same_way_on_a_back_face(renderer):
    def reversed_winding(scene):
        (item,) = scene.instances
        mesh = replace(item.mesh, key="back", faces=item.mesh.faces[:, ::-1])
        image = render(renderer, replace(scene, instances=(replace(item, mesh=mesh),)))
        return Frame(scene.cameras[0], image, None)

    assert suite.normal_map_error(reversed_winding) < 0.03


def test_a_scene_without_objects_shows_the_environment(renderer):
    scene = Scene((), (props.camera_at((0, 0, 1)),), Environment(gain=(0.5, 1, 2)))
    assert render(renderer, scene).mean(axis=(1, 2)) == pytest.approx((0.5, 1, 2), rel=0.02)


def test_a_stock_installation_runs_through_its_launcher(tmp_path, monkeypatch):
    monkeypatch.setattr(BlenderProcBackend, "stock", True)
    """The launcher is a stand-in, which runs the script in a grandchild on the wheel."""
    package = tmp_path / "site" / "blenderproc"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    blender = (
        "import os, runpy, sys, pathlib, bpy, start_wheel as wheel;"
        "bproc = wheel.import_blenderproc(pathlib.Path(sys.argv[2]));"
        "bproc.python.utility.SetupUtility.SetupUtility"
        ".check_if_setup_utilities_are_at_the_top(sys.argv[1]);"
        "bproc.init = lambda: wheel.initialise(bproc);"
        "runpy.run_path(sys.argv[1], run_name='__main__')"
    )
    (package / "__main__.py").write_text(
        "import os, subprocess, sys\n"
        "_, mode, script, option, scratch = sys.argv\n"
        "assert (mode, option) == ('run', '--temp-dir')\n"
        "del os.environ['PYTHONPATH']\n"
        f"subprocess.run([{str(install.python_path())!r}, '-c', {blender!r}, script, scratch])\n"
    )
    body = f'PYTHONPATH="{package.parent}" exec "{install.python_path()}" -S "$@"'
    python = support.write_program(tmp_path / "my python", body)
    with closing(BlenderProcBackend(config=RenderConfig(samples=4, python=python))) as stock:
        image = render(stock, part_on_table())
        (grandchild,) = psutil.Process(stock._child.pid).children()
        assert "depth_0000.exr" in stock._child.log
    assert image[:, 36, 48] == pytest.approx(1, abs=0.05)
    assert support.wait_for(lambda: not support.is_running(grandchild), 10)
