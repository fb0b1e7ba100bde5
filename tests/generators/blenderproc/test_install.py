import sys

import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.backend import RenderConfig
from simreal_gen.generators.blenderproc import install
from simreal_gen.generators.blenderproc.backend import BlenderProcBackend
from simreal_gen.pipelines.setup import setup
from tests.generators.external.support import write_program


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / "my caché"))


@pytest.fixture
def python(tmp_path):
    """Plays Python 3.11, venv and pip. It fails at the step that the file `fail` names."""
    body = f"""
echo "$*" >> "{tmp_path}/calls"
if [ "$2" = "$(cat "{tmp_path}/fail" 2>/dev/null)" ]; then echo "it broke here"; exit 1; fi
case "$1 $2" in
"-m venv") rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python";;
*version_info*) echo "(3, 11)";;
esac"""
    return write_program(tmp_path / "python3.11", body)


def test_setup_builds_once(python, tmp_path):
    assert setup(backend="blenderproc", python=python).built
    calls = (tmp_path / "calls").read_text()
    assert "blenderproc==2.8.0 bpy==4.2.*" in calls
    assert not setup(backend="blenderproc", python=python).built
    assert (tmp_path / "calls").read_text() == calls


@pytest.mark.parametrize(("step", "advice"), [("pip", "network"), ("-c", "libxrender1")])
def test_a_broken_off_setup_counts_as_none_and_is_made_good(python, tmp_path, step, advice):
    (tmp_path / "fail").write_text(step)
    with pytest.raises(SimrealError, match=f"(?s){advice}.*it broke here"):
        setup(backend="blenderproc", python=python)
    with pytest.raises(SimrealError, match="simreal-gen setup backend=blenderproc"):
        BlenderProcBackend(config=RenderConfig()).check_installed()
    (tmp_path / "fail").unlink()
    assert setup(backend="blenderproc", python=python).built and install.is_installed()


def test_another_python_version_is_refused_with_a_way_to_get_the_right_one(tmp_path):
    newer = write_program(tmp_path / "python", 'echo "(3, 13)"')
    with pytest.raises(SimrealError, match=r"not Python 3\.11.*uv python install 3\.11"):
        setup(backend="blenderproc", python=newer)


def test_a_cache_that_cannot_be_written_is_named(tmp_path, python):
    (tmp_path / "my caché").write_text("a file")
    with pytest.raises(SimrealError, match="SIMREAL_CACHE"):
        setup(backend="blenderproc", python=python)


def test_a_wrong_render_python_is_named(tmp_path):
    cases = {
        str(tmp_path): "is not a program",
        write_program(tmp_path / "blender", "echo hello"): "did not answer as a Python",
        write_program(tmp_path / "bare", f'exec "{sys.executable}" -S "$@"'): "has no BlenderProc",
    }
    for path, words in cases.items():
        with pytest.raises(SimrealError, match=f"render.python: .*{words}"):
            BlenderProcBackend(config=RenderConfig(python=path)).check_installed()
