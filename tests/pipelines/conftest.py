import pytest

from tests.pipelines import runs


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A small set from the real command: one worker, relative paths, and no torch."""
    folder = tmp_path_factory.mktemp("reference")
    runs.write_parts(folder / "my parts [v2]")
    keys = runs.small_keys("my parts [v2]") | {"workers": 1, "out": "2024"}
    runs.finish([*runs.CLI, "run", *runs.words(keys)], cwd=folder, env=runs.without_torch(folder))
    return folder / "2024"
