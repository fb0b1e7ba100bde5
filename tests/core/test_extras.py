"""The advice on how to install a missing extra."""

import json
import sys
from types import SimpleNamespace

import pytest

from simreal_gen.core.extras import missing_extra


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
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: package)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    line = line.replace("PIP", "'/my env/python' -m pip install")
    line = line.replace("PATH", str(origin)).replace("URL", origin.as_uri())
    line = line.replace("QUOTED", origin.as_uri().removeprefix("file://"))
    assert str(missing_extra(ModuleNotFoundError(name="torch.nn"))).endswith(line)
