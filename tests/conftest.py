import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos, meshes, HDRIs and textures."""
    folder = os.environ.get("SIMREAL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set SIMREAL_DATA to its folder")
    return Path(folder).resolve()
