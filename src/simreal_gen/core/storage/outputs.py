"""Checks that keep a command from overwriting the user's files.

A command replaces only a file that carries its mark, and fills only a folder that is new, empty or
holds its record. The mark of a config, a card or a texture is a checksum, so an edit makes the file
the user's. Released versions wrote these same marks, so their wording must not change.
"""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.files import writing
from simreal_gen.core.storage.lease import DRAFTS_NAME, LEASE_NAME
from simreal_gen.core.storage.location import (
    Location,
    file_size,
    list_folder,
    read_range,
    write_file,
)
from simreal_gen.core.storage.walk import is_os_junk

GENERATOR = "simreal-gen"
_PAGE_TAG = f'<meta name="generator" content="{GENERATOR}">'.encode()
_CONFIG_LINE = "# From `simreal-gen {}`, which replaces it unless edited ({}).\n"
_CARD_LINE = "<!-- simreal-gen card, format 1. Once edited, it is left alone. {} -->\n"
_SHOWN_DIFFERENCES = 12


class Mark(NamedTuple):
    """A signature, such as a checksum, that shows a file to be ours and so safe to replace.

    `add` puts it into a file's content, and `is_in` looks for it in the first `read_bytes` bytes.
    """

    is_in: Callable[[bytes], bool]
    add: Callable[[bytes], bytes] = bytes  # By default, the content brings its mark along.
    read_bytes: int = 2**28


def checksum(content: bytes, digits: int = 64) -> str:
    return hashlib.sha256(content).hexdigest()[:digits]


def config_mark(command: str) -> Mark:
    """Return the mark of a YAML config: a first line with the command and a checksum."""

    def add(body: bytes) -> bytes:
        return _CONFIG_LINE.format(command, checksum(body, 12)).encode() + body

    return Mark(lambda data: not data.strip() or data == add(data.partition(b"\n")[2]), add)


def checksum_mark(digest: str | None) -> Mark:
    """Return the mark of a file whose SHA-256, or the start of it, is recorded elsewhere."""
    if not digest:
        return Mark(lambda data: False, read_bytes=0)
    return Mark(lambda data: checksum(data).startswith(str(digest)), read_bytes=2**63)


def _add_card_line(body: bytes) -> bytes:
    return body + _CARD_LINE.format(checksum(body, 16)).encode()


def _names_generator(data: bytes) -> bool:
    try:
        return bool(json.loads(data)["generator"] == GENERATOR)
    except (ValueError, KeyError, TypeError, RecursionError):
        return False


CARD_MARK = Mark(lambda data: data == _add_card_line(data.rpartition(b"<!--")[0]), _add_card_line)
PAGE_MARK = Mark(lambda data: not data or _PAGE_TAG in data, read_bytes=512)
RESULT_MARK = Mark(_names_generator)


def is_export_or_model(folder: Path) -> bool:
    """Return whether `export` or `train` wrote a folder, which then holds copies of the CAD."""
    marks = {"README.md": _CARD_LINE.partition(",")[0], "model.json": '"generator_version"'}
    for name, mark in marks.items():
        with suppress(OSError):
            if mark.encode() in read_range(folder / name, 0, 2**20):
                return True
    return False


def _exists(path: Location) -> bool:
    """Return whether a path exists, counting a broken link."""
    return os.path.lexists(path) if isinstance(path, Path) else path.exists()


def is_replaceable(path: Location, mark: Mark | None = None) -> bool:
    """Return whether `path` is free, or a file with the mark."""
    with writing(path):
        if mark and path.is_file():
            return mark.is_in(read_range(path, 0, min(file_size(path), mark.read_bytes)))
        return not _exists(path)


def require_replaceable(path: Location, mark: Mark | None = None) -> None:
    """Refuse a path that holds a file without the mark, or any file if no mark is given."""
    if not is_replaceable(path, mark):
        cause = (
            "this command did not write it, or it was edited" if mark else "would be overwritten"
        )
        raise SimrealError(f"{path} exists, and {cause}. Move it, or choose another out=.")


def write_output(path: Location, content: bytes, mark: Mark | None = None) -> None:
    """Write a file atomically with its mark, unless that would replace one of the user's."""
    require_replaceable(path, mark)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, mark.add(content) if mark else content)


def write_keeping_edits(path: Location, content: bytes, mark: Mark) -> None:
    """Write a file with its mark, first saving a version that the user edited as NAME.edited-N."""
    with writing(path):
        edited = path.read_bytes() if path.is_file() and not is_replaceable(path, mark) else None
    if edited and re.sub(rb"\A# From `.*\)\.\n", b"", edited) != content:
        keep_edited(path, edited)
    write_file(path, mark.add(content))


def keep_edited(path: Location, content: bytes) -> None:
    """Save a user's version of `path` beside it, as the first free NAME.edited-N."""
    stem = path.name.removesuffix(path.suffix)
    copies = (path.with_name(f"{stem}.edited-{n}{path.suffix}") for n in itertools.count(1))
    write_file(next(filter(is_replaceable, copies)), content)


def require_own_folder(path: Location, record: str | None, lock_name: str | None = None) -> bool:
    """Refuse a folder that holds files but not the file `record`. Return whether it holds that.

    With the `lock_name` that the caller gives to `hold`, the files which that makes do not count.
    """
    with writing(path):
        if _exists(path) and not path.is_dir():
            raise SimrealError(f"out={path} is a file. Name a new or empty folder.")
        if record and (path / record).exists():
            return True  # without a listing, which is slow for a huge set
        names = list_folder(path)
    own = (lock_name, LEASE_NAME, DRAFTS_NAME) if lock_name else ()
    others = sorted(name for name in names if name not in own and not is_os_junk(name))
    if others and record not in names:  # A running command may have written it just now.
        lacking = f" and no {record}" if record else ""
        raise SimrealError(
            f"out={path} holds other files ({', '.join(others[:3])}){lacking}. "
            "Name a new or empty folder."
        )
    return record in names


def require_same_keys(
    path: Location, what: str, there: Mapping[str, Any], here: Mapping[str, Any], fix: str
) -> None:
    """Refuse to resume `what` in a folder with other keys. A missing key counts as None."""
    lines = [
        f"  {key}: {there.get(key)} there, {here.get(key)} now"
        for key in {**there, **here}
        if there.get(key) != here.get(key)
    ]
    if len(lines) > _SHOWN_DIFFERENCES:
        lines[_SHOWN_DIFFERENCES:] = [f"  and {len(lines) - _SHOWN_DIFFERENCES} more"]
    if lines:
        head = f"{path} holds {what} that was made differently:"
        raise SimrealError("\n".join([head, *lines, fix]))
