import importlib
import sys
import tomllib

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Make a package visible as pip would: a module, and a dist-info with entry points."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    modules = []

    def install(name, source, entries, version="1.0"):
        module, info = name.replace("-", "_"), site / f"{name.replace('-', '_')}-0.dist-info"
        info.mkdir(exist_ok=True)
        (site / f"{module}.py").write_text(source)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        lines = (f"{key} = {value}" for key, value in entries.items())
        (info / "entry_points.txt").write_text("\n".join(["[simreal_gen.plugins]", *lines]))
        modules.append(module)
        importlib.invalidate_caches()
        return site

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def examples(install, pytestconfig):
    """The folder on the path that holds examples/plugins."""
    folder = pytestconfig.rootpath / "examples/plugins"
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    source = (folder / "simreal_gen_examples.py").read_text()
    return install(project["name"], source, project["entry-points"]["simreal_gen.plugins"])
