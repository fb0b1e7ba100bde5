"""What a run must share with the set that it continues."""

import shlex
from importlib.metadata import version

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location
from simreal_gen.core.storage.outputs import require_same_keys
from simreal_gen.datasets.format import CONFIG_NAME
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.pipelines.run_config import RunConfig, deciding_keys


def require_same_config(config: RunConfig, earlier: Manifest) -> None:
    """Refuse other keys before any slow step. The assets' hashes are compared later."""
    _require_version(earlier, version("simreal-gen"))
    here = {key: value for key, value in deciding_keys(config).items() if key in earlier.config}
    there = {key: earlier.config[key] for key in here}
    require_same_keys(config.folder, "a set", there, here, _usual_fix(config.folder))


def require_same_recipe(path: Location, earlier: Manifest, wanted: Manifest, fix: str = "") -> None:
    _require_version(earlier, wanted.generator_version)
    require_same_keys(path, "a set", earlier.recipe, wanted.recipe, fix or _usual_fix(path))


def _usual_fix(path: Location) -> str:
    return f"Choose another out=, or continue that set with {keys_to_continue(path)}"


def _require_version(earlier: Manifest, ours: str) -> None:
    if earlier.generator_version != ours:
        raise SimrealError(
            f"This set was made by simreal-gen {earlier.generator_version}, and {ours} makes other "
            "images from the same keys. The set can still be read, exported and trained on. For "
            f"more images, choose another out= and seed=, or install {earlier.generator_version}."
        )


def keys_to_continue(path: Location) -> str:
    """For a shell. The stored config names the folder as it was, and the set may have moved."""
    return shlex.join([f"config={path / CONFIG_NAME}", f"out={path}"])
