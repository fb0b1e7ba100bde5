"""The worker's logic against a stand-in. None of this runs Isaac Sim."""

import json
import sys
from contextlib import closing
from pathlib import Path

import pytest

from simreal_gen.core.errors import SimrealError
from simreal_gen.generators.backend import RenderConfig
from simreal_gen.generators.conformance.suite import CHECKS, DISTORTED, run_check
from simreal_gen.generators.frames import FrameMaker
from simreal_gen.generators.registry import builtin_backend
from simreal_gen.generators.replicator.backend import ReplicatorBackend
from tests.generators.external.support import part_on_table, render, render_view, write_program

pytest.importorskip("pxr", reason="needs the `replicator` extra")
pytestmark = pytest.mark.slow

# What the stand-in can draw.
DRAWN = ("marker", "silhouettes", "furnace, matte", "lamp, inverse", "environment, backdrop")


def mock_config(folder, fault=""):
    variables = f'MOCK_FAULT="{fault}" PYTHONPATH="{Path(__file__).parent / "mock"}"'
    body = f'{variables} PYTHONDONTWRITEBYTECODE=1 exec "{sys.executable}" "$@"'
    return RenderConfig(python=write_program(folder / "python.sh", body))


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    config = mock_config(tmp_path_factory.mktemp("isaac"))
    with closing(FrameMaker(builtin_backend("replicator", config))) as maker:
        yield maker


@pytest.mark.parametrize(
    "check", [check for check in CHECKS if check.name.startswith(DRAWN)], ids=lambda c: c.name
)
def test_it_conforms_though_the_renderers_units_and_dome_differ(maker, check):
    outcome = run_check(check, maker)
    assert outcome.passed, str(outcome)


def test_it_asks_for_one_gpu_and_leaves_the_licence_alone(tmp_path, monkeypatch):
    for consent in ("OMNI_KIT_ACCEPT_EULA", "ACCEPT_EULA"):
        monkeypatch.delenv(consent, raising=False)
    scene = part_on_table(DISTORTED)
    with closing(ReplicatorBackend(config=mock_config(tmp_path))) as renderer:
        render(renderer, scene)
        child = renderer._child
        assert render_view(renderer, scene, 1).shape == (3, 72, 96)
        assert renderer._child is child
        launch = json.loads((child.folder / "launch.json").read_text())
    assert launch["multi_gpu"] is False and launch["headless"] is True
    assert "--/telemetry/enableAnonymousData=false" in launch["extra_args"]
    assert not any("EULA" in name for name in launch["environment"])


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("licence", r"(?s)accept the EULA.*once by hand"),
        ("empty masks", "id map was empty"),
        ("no panorama", "did not show the test panorama"),
    ],
)
def test_a_faulty_renderer_gives_an_error_and_no_image(tmp_path, monkeypatch, fault, words):
    monkeypatch.setattr("simreal_gen.generators.external.backend.ATTEMPTS", 1)
    renderer = ReplicatorBackend(config=mock_config(tmp_path, fault))
    with closing(renderer), pytest.raises(SimrealError, match=words):
        render(renderer, part_on_table())


def test_a_python_without_isaac_sim_gets_install_steps(tmp_path):
    bare = write_program(tmp_path / "python", f'exec "{sys.executable}" -S "$@"')
    with pytest.raises(SimrealError, match=r"(?s)has no Isaac Sim.*pip install"):
        ReplicatorBackend(config=RenderConfig(python=bare)).check_installed()
