import pytest


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, so that every file is really read."""
    monkeypatch.setenv("SIMREAL_CACHE", str(tmp_path / ".cache"))
