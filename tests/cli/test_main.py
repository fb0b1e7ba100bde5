import sys

import pytest

import simreal_gen
from simreal_gen.cli.main import main, parse_keys
from simreal_gen.core.keys import walk_keys
from simreal_gen.pipelines.commands import COMMANDS, command_config
from tests.pipelines import runs


def test_values_are_split_at_the_first_equals_sign():
    words = ["out=a=b", "+seed=1", "--n=3", "camera.k1=normal(0, 1, nominal=0)", "n=4"]
    expected = {"out": "a=b", "seed": "1", "n": "4", "camera.k1": "normal(0, 1, nominal=0)"}
    assert parse_keys(words) == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_on_every_key_and_a_python_function(name, capsys):
    assert main([name, "--help"]) == 0
    text = capsys.readouterr().out
    assert all(f"  {key}=" in text for key, _ in walk_keys(command_config(name)))
    assert getattr(simreal_gen, name).__name__ == name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "Did you mean run?"),
        ("scene=bin_pick", "Start with one of: run"),
        ("run", "scene= is missing"),
        ("run scene=bin n=1", "bin_pick, tabletop, conveyor, shelf, or a .yaml file"),
        ("run scene=bin_pick n 1", "'n' is not key=value"),
        ("run scene=bin_pick n=1 object=a", "Did you mean objects?"),
        ("run scene=bin_pick n=1 width=320", "Did you mean camera.width?"),
        ("run scene=bin_pick n=1e99", "n=1e99"),
        ("run scene=bin_pick n=1 outputs=[depth]", "needs rgb"),
        ("run scene=bin_pick n=1 objects=nowhere", "nowhere"),
        ("run scene=bin_pick n=1 out=nothing://bucket/set", "no driver"),
        ("run config=nothing.yaml", "nothing.yaml: no such file"),
        ("verify data=.", "has no manifest.json"),
        ("preview data=nowhere", "nowhere is not a folder"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(line, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_overview_loads_no_library():
    script = "import sys; from simreal_gen.cli.main import main; main([]); print(*sys.modules)"
    words = set(runs.finish([sys.executable, "-c", script]).stdout.split())
    assert set(COMMANDS) <= words
    assert not words & {"numpy", "pydantic", "ray", "torch"}


def test_a_missing_extra_names_its_install_line(tmp_path):
    command = [*runs.CLI, "predict", "model=m", "images=.", "out=o"]
    said = runs.finish(command, status=1, cwd=tmp_path, env=runs.without_torch(tmp_path)).stderr
    assert 'pip install ".[train]"' in said
