"""Aliases that hide local paths and URLs in the files that users share.

An alias such as `local:5d41402abc4b` is a one-way hash of the path. The machine that wrote it keeps
a note of the path, and so can read the file as if the path were there.
"""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from simreal_gen.core.storage import is_url
from simreal_gen.core.storage.cache import cache_root
from simreal_gen.core.storage.files import write_atomically
from simreal_gen.core.storage.walk import is_generated_set

# A suffix says what to take beside the config where there is no note. "." is the set it lies in.
_ALIAS = re.compile(r"local:(?P<hash>[0-9a-f]{12})(?:/(?P<beside>[^/]+))?")
_HASH_ROUNDS = 50_000  # slow, as paths are easy to guess


@cache
def alias_of(place: str) -> str:
    """Return the alias of an absolute path or a URL, which is the same on every machine."""
    digest = hashlib.pbkdf2_hmac("sha256", os.fsencode(place), b"simreal-gen", _HASH_ROUNDS)
    return f"local:{digest.hex()[:12]}"


def hide_paths(value: Any, beside: Path | None = None) -> Any:
    """Replace absolute paths and URLs with aliases, at any depth, and note them on this machine.

    A file directly in the folder `beside` keeps its name, so that the folder can move.
    """

    def hide(text: str) -> str:
        if not (os.path.isabs(text) or is_url(text)):
            return text
        alias = alias_of(text)
        for note in _notes(alias.removeprefix("local:")):
            with suppress(OSError):
                if _noted(note) != text:
                    note.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(note, os.fsencode(text))
        return f"{alias}/{Path(text).name}" if Path(text).parent == beside else alias

    return _map_texts(hide, value)


def reveal_paths(value: Any, folder: str | None = None) -> Any:
    """Replace the aliases that this machine knows with their paths. `folder` holds their file."""

    def reveal(text: str) -> str:
        if not (alias := _ALIAS.fullmatch(text)):
            return text
        beside = folder and alias["beside"]
        if folder and beside == "." and (is_url(folder) or is_generated_set(Path(folder))):
            return folder
        noted = next(filter(None, map(_noted, _notes(alias["hash"]))), None)
        if folder and beside and beside != "." and not (noted and os.path.exists(noted)):
            return os.path.join(folder, beside)
        return noted or text

    return _map_texts(reveal, value)


def has_alias(value: Any) -> bool:
    texts: list[str] = []
    _map_texts(texts.append, value)
    return any(map(_ALIAS.fullmatch, texts))


def _notes(name: str) -> list[Path]:
    """Return the two paths of an alias's note, in the state folder and in the cache.

    A cache may be deleted, and a container may keep nothing but its cache.
    """
    return [
        root / "paths" / name
        for root in (platformdirs.user_state_path("simreal-gen"), cache_root())
    ]


def _noted(note: Path) -> str | None:
    """Read the path in a note, or return None if the note is missing or damaged."""
    with suppress(OSError):
        if alias_of(place := os.fsdecode(note.read_bytes())) == f"local:{note.name}":
            return place
    return None


def _map_texts(change: Callable[[str], Any], value: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _map_texts(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_texts(change, item) for item in value)
    return value
