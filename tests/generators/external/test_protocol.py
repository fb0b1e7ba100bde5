import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.external.backend import check_ids
from simreal_gen.generators.external.scene_files import FileCache
from tests.generators.external.scripted.backend import ScriptedBackend
from tests.generators.external.support import (
    hits_of,
    is_running,
    part_on_table,
    render,
    render_view,
    wait_for,
)

SCENE = replace(part_on_table(), seed=7)


@pytest.fixture
def scripted(tmp_path):
    opened = []

    def open_one(actions="", **keys):
        opened.append(ScriptedBackend(tmp_path / "plan", actions, **keys))
        return opened[-1]

    yield open_one
    for renderer in opened:
        renderer.close()


@pytest.mark.parametrize("fault", ["crash", "raise", "small"])
def test_a_failed_child_is_replaced_and_gets_the_scene_again(scripted, fault):
    renderer = scripted(f"good {fault}")
    render(renderer, SCENE)
    assert (render_view(renderer, SCENE, 1) == 7).all()
    assert len(renderer._pids) == 2


@pytest.mark.parametrize("fault", ["empty", "partial", "stale"])
def test_a_frame_with_a_wrong_id_map_is_retried(scripted, fault):
    renderer = scripted(fault)
    assert (render(renderer, SCENE) == 7).all()
    assert len(renderer._pids) == 2


def test_an_id_map_that_stays_empty_is_an_error(scripted):
    with pytest.raises(SimrealError, match="id map was empty"):
        render(scripted("empty empty empty"), SCENE)


def test_edges_and_views_of_nothing_are_no_fault():
    ids = hits_of(SCENE).ids
    check_ids(np.roll(ids, 1, axis=0), ids, SCENE)
    check_ids(0 * ids, 0 * ids, SCENE)


@pytest.mark.slow
def test_a_hung_child_is_ended_and_the_view_retried(scripted):
    renderer = scripted("good hang", timeout_s=4)
    render(renderer, SCENE)
    hung, folder = psutil.Process(renderer._child.pid), renderer._child.folder
    assert (render_view(renderer, SCENE, 1) == 7).all()
    assert not is_running(hung) and not folder.exists()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise", ["status 1", "MemoryError: the card is full", "started"]),
        ("crash", ["signal 9"]),
        ("prompt", ["Do you accept?", "EOFError"]),
    ],
)
def test_the_error_holds_the_cause_and_the_childs_log(scripted, fault, words):
    renderer = scripted(f"{fault} " * 3)
    with pytest.raises(SimrealError) as error:
        render(renderer, SCENE)
    assert all(word in str(error.value) for word in words)
    assert (render(renderer, SCENE) == 7).all()


def test_a_flood_of_output_blocks_nothing_and_bad_pixels_are_cleaned(scripted):
    renderer = scripted("chatter nan")
    render(renderer, SCENE)
    assert len(renderer._child.log) < 1000
    image = render(renderer, SCENE)
    assert np.isfinite(image).all() and image.min() == 0 and len(renderer._pids) == 1


@pytest.mark.slow
def test_a_leaking_child_is_replaced_every_n_scenes(scripted):
    renderer, memory = scripted(restart_scenes=50), {}
    descriptors = psutil.Process().num_fds()
    for number in range(1, 501):
        assert render(renderer, replace(SCENE, seed=number))[0, 0, 0] == number
        memory[number] = psutil.Process(renderer._child.pid).memory_info().rss
    assert len(renderer._pids) == 10
    assert memory[50] > memory[1] + 40 * 2**20, "the child is meant to leak"
    assert memory[500] < 1.2 * memory[50]
    renderer.close()
    assert wait_for(lambda: psutil.Process().num_fds() <= descriptors, 10)


@pytest.mark.slow
@pytest.mark.parametrize("children_too", [False, True], ids=["alone", "as Ray ends a worker"])
def test_nothing_outlives_a_killed_parent(tmp_path, children_too):
    code = (
        "import sys, pathlib;"
        "from tests.generators.external.scripted.backend import ScriptedBackend;"
        "from tests.generators.external.support import part_on_table, render;"
        "render(ScriptedBackend(pathlib.Path(sys.argv[1]), 'hang'), part_on_table())"
    )
    root, hung = Path(__file__).parents[3], tmp_path / "plan.hung"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "plan"], cwd=root) as parent:
        try:
            assert wait_for(lambda: hung.exists() and hung.read_text(), 180)
            family = psutil.Process(parent.pid).children(recursive=True)
            if children_too:
                psutil.Process(parent.pid).suspend()
                for child in psutil.Process(parent.pid).children():
                    child.kill()
        finally:
            parent.kill()
    assert len(family) == 4  # the guard, its deputy, the child and its own child
    assert wait_for(lambda: not any(map(is_running, family)), 10)
    assert not Path(hung.read_text()).exists()


def test_the_file_cache_writes_once_and_drops_the_oldest_unused(tmp_path):
    files, written = FileCache(tmp_path, budget_bytes=25), []

    def put(key):
        return files.put(
            key, ".bin", lambda path: (written.append(key), path.write_bytes(b"x" * 10))
        )

    names = {key: put(key) for key in ("../a", "b", "c")}
    assert files.end_scene() == []  # all are in use, though over the budget
    put("../a")
    assert files.end_scene() == [names["b"]]
    put("b")
    assert written == ["../a", "b", "c", "b"]
    assert {path.name for path in tmp_path.iterdir()} == set(names.values())
