"""`--help` and the config reference."""

import json
import sys
from types import SimpleNamespace

import pytest

from simreal_gen.cli import reference
from simreal_gen.cli.help import KEYS_FILE
from simreal_gen.core import extras
from simreal_gen.pipelines.commands import COMMANDS, missing_extra
from tests.pipelines import runs


def test_the_stored_keys_and_the_page_are_current(pytestconfig):
    rows, fix = reference.rows_by_command(), "run: python -m simreal_gen.cli.reference"
    page = pytestconfig.rootpath / reference.PAGE
    for file, text in ((KEYS_FILE, reference.keys_text(rows)), (page, reference.page_text(rows))):
        assert file.read_text("utf-8").splitlines() == text.splitlines(), fix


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


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ({"url": "file:///a", "dir_info": {}}, 'pip install ".[train]"'),
        ({"url": "file:///a.whl", "archive_info": {}}, '"simreal-gen[train] @ file:///a.whl"'),
        (
            {"url": "file:///a", "vcs_info": {"vcs": "git", "commit_id": "c0"}},
            '"simreal-gen[train] @ git+file:///a@c0"',
        ),
    ],
)
def test_the_install_line_names_where_the_package_came_from(monkeypatch, source, line):
    package = SimpleNamespace(read_text={"direct_url.json": json.dumps(source)}.get)
    monkeypatch.setattr(extras, "distribution", lambda _: package)
    assert line in str(missing_extra(ModuleNotFoundError(name="torch.nn")))
