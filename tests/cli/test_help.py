"""`--help` and the config reference."""

import json
import sys

import pytest

from simreal_gen.cli import reference
from simreal_gen.cli.help import KEYS_FILE, command_help
from simreal_gen.pipelines.commands import COMMANDS
from tests.pipelines import runs


def test_the_generated_files_are_current(pytestconfig):
    for path, text in reference.generated_files().items():
        stored = (pytestconfig.rootpath / path).read_text("utf-8")
        assert stored.splitlines() == text.splitlines(), "run: python -m simreal_gen.cli.reference"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_fits_a_screen_and_a_half(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    lines = command_help(name).splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 100


def test_every_section_and_key_has_a_description():
    for name, own in json.loads(KEYS_FILE.read_text("utf-8")).items():
        texts = own["sections"] | {row["key"]: row["notes"] for row in own["rows"]}
        assert [key for key, text in texts.items() if not text.endswith(".")] == [], name


@pytest.mark.parametrize(
    ("line", "shown", "hidden"),
    [
        ("run", "\n  camera  ", "camera.width="),
        ("run scene=bin_pick", "\n  seed=0 ", "camera.width="),
        ("run camera", "camera.mount.roll_deg=0.0", "seed="),
        ("run camera.mount", "camera.mount.roll_deg=0.0", "camera.width="),
        ("run n", "n= (required)", "seed="),
        ("adapt", "simreal-gen run --help", "views="),
        ("adapt n", "n=1500", "(required)"),
        ("adapt adr", "adr.tolerance=", "rounds="),
        ("calibrate sensor", "A key marked ~", "real="),
    ],
)
def test_help_shows_the_section_that_is_asked_for(line, shown, hidden):
    name, *words = line.split()
    text = command_help(name, words)
    assert shown in text and hidden not in text


def test_no_commands_help_loads_a_heavy_library_or_a_stage():
    script = (
        "import sys; from simreal_gen.cli.main import main\n"
        f"assert not any(main([name, '--help']) for name in {list(COMMANDS)})\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    modules = runs.finish([sys.executable, "-c", script]).stderr.split()
    heavy = {"numpy", "numba", "cv2", "scipy", "trimesh", "ray", "torch", "fsspec", "PIL"}
    assert not heavy & set(modules)
    stages = {name.split(".")[1] for name in modules if name.startswith("simreal_gen.")}
    assert stages == {"cli", "core", "pipelines"}
