"""What a run must share with the set that it continues."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from importlib.metadata import version
from operator import getitem
from typing import Any

from simreal_gen.core.aliases import hide_paths
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import Location
from simreal_gen.core.text import parse_yaml
from simreal_gen.datasets.format import CONFIG_NAME
from simreal_gen.datasets.manifest import Manifest
from simreal_gen.pipelines.defaults import LATEST
from simreal_gen.pipelines.run_config import RunConfig, deciding_keys, load_run_config
from simreal_gen.pipelines.scenes import CUSTOM

_SHOWN_DIFFERENCES = 12


def require_same(
    path: Location, there: Mapping[str, Any], here: Mapping[str, Any], fix: str = ""
) -> None:
    """Refuse to mix samples of two recipes in one set."""
    if not (lines := difference_lines(there, here)):
        return
    fix = fix or f"Choose another out=, or continue that set with {keys_to_continue(path)}"
    raise SimrealError("\n".join([f"{path} holds a set that was made differently:", *lines, fix]))


def difference_lines(
    there: Mapping[str, Any], here: Mapping[str, Any], unset: str = "(none)"
) -> list[str]:
    """For a message: the first keys that differ, with both values."""
    keys = _differences(there, here)
    lines = [
        f"  {key}: {there.get(key, unset)} there, {here.get(key, unset)} now"
        for key in keys[:_SHOWN_DIFFERENCES]
    ]
    if len(keys) > len(lines):
        lines.append(f"  and {len(keys) - len(lines)} more")
    return lines


def _differences(there: Mapping[str, Any], here: Mapping[str, Any]) -> list[str]:
    return [key for key in {**there, **here} if there.get(key) != here.get(key)]


def config_to_continue(keys: Mapping[str, Any], earlier: Manifest) -> RunConfig:
    """The keys over the version of the preset that the set was begun with.

    This refuses other keys before any slow step. The assets' hashes are compared later.
    """
    _require_version(earlier, version("simreal-gen"))
    config = load_run_config(keys, earlier.defaults_version or LATEST)
    here = {key: value for key, value in deciding_keys(config).items() if key in earlier.config}
    require_same(config.folder, {key: earlier.config[key] for key in here}, here)
    return config


def require_same_recipe(path: Location, earlier: Manifest, wanted: Manifest, fix: str = "") -> None:
    """A key that is newer than the set counts as having been at its default, before any preset."""
    _require_version(earlier, wanted.generator_version)
    there = earlier.recipe
    if new := [key for key in wanted.config if key not in earlier.config]:
        defaults = deciding_keys(load_run_config({"scene": CUSTOM, "n": 1}))
        there |= {key: defaults[key] for key in new if key in defaults}
    require_same(path, there, wanted.recipe, fix)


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


def has_users_edits(stored: str, new: str, manifest: Manifest) -> bool:
    """Whether writing `new` over a set's config.yaml would lose what no run put there.

    That is a comment, an added key, or a value that the set was not made with.
    """
    lost = set(stored.splitlines()) - set(new.splitlines())
    if not lost or any(re.search(r"(^|\s)#", line) for line in lost):
        return bool(lost)
    try:
        tree = parse_yaml(stored, CONFIG_NAME)
        if tree.keys() - parse_yaml(new, CONFIG_NAME).keys():
            return True
        for key, value in manifest.config.items():
            with suppress(KeyError):
                if hide_paths(reduce(getitem, key.split("."), tree)) != value:
                    return True
    except (SimrealError, AttributeError, TypeError):
        return True
    return False
