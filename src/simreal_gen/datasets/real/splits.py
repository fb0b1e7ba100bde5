"""Which split of a set to score when the user names only its root."""

import re
from collections.abc import Callable
from pathlib import Path

from simreal_gen.core.walk import children


def split_rank(name: str) -> int:
    """0 for a test split, 1 for validation, 3 for training and 2 for anything else."""
    words = set(re.findall("[a-z]+", name.lower()))
    if words & {"test", "testing"}:
        return 0
    if words & {"val", "valid", "validation"}:
        return 1
    return 3 if words & {"train", "training"} else 2


def label_files(path: Path, is_label: Callable[[Path], bool]) -> list[Path]:
    """Files that each label a whole split, in a folder or one level down; the best first."""
    if path.is_file():
        return [path] if is_label(path) else []
    files = list(filter(is_label, children(path)))
    files = files or [file for sub in children(path) for file in children(sub) if is_label(file)]
    return sorted(files, key=lambda file: split_rank(file.relative_to(path).as_posix()))


def choice_notes(files: list[Path]) -> list[str]:
    note = f"Took {files[0]} of {len(files)} annotation files; name a file for another."
    return [note] if len(files) > 1 else []
