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
    ("source", "installer", "line"),
    [
        ({"dir_info": {}}, "pip", 'In PATH, run: PIP ".[train]"'),
        ({"archive_info": {}}, "pip", 'Run: PIP "simreal-gen[train] @ URL"'),
        (
            {"vcs_info": {"vcs": "git", "commit_id": "c0"}},
            "pip",
            'Run: PIP "simreal-gen[train] @ git+file://localhostQUOTED@c0"',
        ),
        ({"url": "file:///gone.whl", "archive_info": {}}, "pip", "Run: PIP timm 'torch<3'"),
        (None, "uv", "Run: uv pip install --python '/my env/python' timm 'torch<3'"),
    ],
)
def test_the_install_line_names_this_python_and_where_the_package_came_from(
    monkeypatch, tmp_path, source, installer, line
):
    origin = tmp_path / "my downloads"
    origin.mkdir()
    files = {"INSTALLER": f"{installer}\n"}
    if source:
        files["direct_url.json"] = json.dumps({"url": origin.as_uri()} | source)
    requires = ["numpy", "s3fs; extra == 's3'", "timm; extra == 'train'"]
    package = SimpleNamespace(
        read_text=files.get, requires=[*requires, "torch<3; extra == 'train'"]
    )
    monkeypatch.setattr(extras, "distribution", lambda _: package)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    line = line.replace("PIP", "'/my env/python' -m pip install")
    line = line.replace("PATH", str(origin)).replace("URL", origin.as_uri())
    line = line.replace("QUOTED", origin.as_uri().removeprefix("file://"))
    assert str(missing_extra(ModuleNotFoundError(name="torch.nn"))).endswith(line)
