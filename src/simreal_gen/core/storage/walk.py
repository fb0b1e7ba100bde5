"""Listing users' folders, and finding files whose names come from another machine."""

import os
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.phrases import listing

MAX_DEPTH = 16
MAX_ENTRIES = 5_000_000
_OS_JUNK = (
    *(".ds_store", "thumbs.db", "desktop.ini", "lost+found", "__macosx"),
    *("@eadir", "$recycle.bin", "system volume information"),
)


@dataclass(frozen=True)
class Walk:
    """The files below a folder, without hidden files and OS junk files."""

    root: Path
    files: list[Path]  # in natural order
    outputs: list[Path]  # of ours, and not entered: their `models/` are no further assets

    def skipped(self, files: Iterable[Path] = (), why: str = "") -> list[str]:
        """Return notes on the outputs that were not entered, and on `files` skipped for `why`."""
        groups = ((self.outputs, "written by simreal-gen"), (list(files), why))
        return [f"Skipped {self.names(paths)}: {cause}." for paths, cause in groups if paths]

    def names(self, paths: Iterable[Path]) -> str:
        """List the first few paths relative to the root, and how many more there are."""
        return listing((path.relative_to(self.root).as_posix() for path in paths), 3)


def walk(
    root: Path, max_entries: int = MAX_ENTRIES, is_output: Callable[[Path], bool] | None = None
) -> Walk:
    """List every file below a folder. A linked folder is entered once. A file lists itself.

    Generated sets are left out, and any other folder that `is_output`.
    """
    if not root.is_dir():
        return Walk(root.parent, [root] if root.exists() else [], [])
    files, outputs, seen = list[Path](), list[Path](), {os.path.realpath(root)}
    pending = deque([(root, 0)])
    while pending:
        folder, depth = pending.popleft()
        entries = _entries(folder)
        if depth > MAX_DEPTH or len(files) + len(seen) + len(entries) > max_entries:
            raise SimrealError(
                f"{root} is over {MAX_DEPTH} folders deep or holds over {max_entries:,} files. "
                "Name the folder of the files themselves."
            )
        # A folder keeps its own name if a link beside it leads there too.
        for entry in sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name)):
            path = folder / entry.name
            if entry.is_file(follow_symlinks=False) or os.path.isfile(path):
                files.append(path)
            elif not os.path.exists(path):
                files.append(path)  # a broken link, which its reader will name
            elif os.path.isdir(path) and (target := os.path.realpath(path)) not in seen:
                seen.add(target)
                if is_generated_set(path) or (is_output and is_output(path)):
                    outputs.append(path)
                else:
                    pending.append((path, depth + 1))
    return Walk(root, sorted(files, key=natural_order), outputs)


def walk_files(root: Path) -> list[Path]:
    """List every file below a folder, in natural order."""
    return walk(root).files


def children(folder: Path) -> list[Path]:
    """List a folder's entries without hidden and OS junk files. Empty if it is no folder."""
    entries = _entries(folder) if folder.is_dir() else []
    return sorted((folder / entry.name for entry in entries), key=natural_order)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return [e for e in found if not (e.name.startswith((".", "~$")) or is_os_junk(e.name))]
    except OSError as error:
        raise SimrealError(
            f"{folder}: cannot be listed ({error.strerror}). Check its permissions."
        ) from None


def is_os_junk(name: str) -> bool:
    """Return whether a name is one that file managers or file systems create by themselves."""
    return name.startswith("._") or name.lower() in _OS_JUNK


def is_generated_set(folder: Path) -> bool:
    """Return whether `run` wrote this folder."""
    try:
        with open(folder / "manifest.json", "rb") as file:
            return b'"generator_version"' in file.read(256)
    except OSError:
        return False


def natural_order(path: Path) -> tuple[list[int | str], str]:
    """Return a sort key that puts frame2 before frame10."""
    pieces = re.split(r"([0-9]+)", path.as_posix().casefold())
    return [int(p) if odd % 2 else p for odd, p in enumerate(pieces)], path.as_posix()


def folded(name: str) -> str:
    """Normalise a name, so that letter case and the encoding of accents do not matter."""
    return unicodedata.normalize("NFC", name).casefold()


def follow(folder: Path, relative: str) -> Path | None:
    """Resolve a relative path with either kind of slash and in any letter case, or return None."""
    path: Path | None = folder
    for step in re.split(r"[\\/]", relative):
        if step not in ("", "."):
            path = path and _child(path, step)
    return path


def _child(folder: Path, name: str) -> Path | None:
    try:
        if (folder / name).exists():
            return folder / name
        return next((p for p in sorted(folder.iterdir()) if folded(p.name) == folded(name)), None)
    except (OSError, ValueError):
        return None
