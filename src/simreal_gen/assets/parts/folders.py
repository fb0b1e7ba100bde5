"""Finds the meshes in a file or folder, and gives each part a name."""

import logging
import os
import unicodedata
from collections import Counter
from pathlib import Path

from simreal_gen.assets.meshes.load import FORMAT_NAMES, SECOND_CHOICES, SUFFIXES
from simreal_gen.assets.meshes.step.syntax import STEP_SUFFIXES
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.outputs import is_export_or_model
from simreal_gen.core.storage.walk import walk

log = logging.getLogger(__name__)

MAX_ENTRIES = 200_000
_UNSUPPORTED = {".stpx", ".iges", ".igs", ".sldprt", ".sldasm", ".ipt", ".iam", ".f3d"}
_UNSUPPORTED |= {".catpart", ".prt", ".x_t", ".jt", ".fcstd", ".3dm", ".3ds", ".off"}
_UNSUPPORTED |= {".fbx", ".blend", ".usd", ".usda", ".usdc", ".usdz", ".wrl"}
# Scanners and model libraries call every file by one of these, and name the folder instead.
_GENERIC_STEMS = ("textured", "textured_simple", "model", "mesh", "scene", "nontextured")


def find_meshes(source: str, key: str) -> dict[str, Path]:
    """Return each part's file by name, sorted. `key` is the config key that gave `source`."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if not source.strip() or not path.exists():
        fix = "Name the folder, without a pattern" if "*" in source else "Check the path"
        raise SimrealError(f"{key}={source}: no such file or folder. {fix}.")
    found = walk(path, MAX_ENTRIES, is_export_or_model)
    root, files = found.root, found.files
    for note in found.skipped():
        log.info(f"{key}: {note}")
    versions: dict[tuple[Path, str], list[Path]] = {}
    firsts: dict[str, Path] = {}  # each stem's most preferred file
    for file in sorted(files, key=_preference):
        if file.suffix.lower() in SUFFIXES or file.suffix.lower() in _UNSUPPORTED:
            stem = "" if file.stem.lower() in _GENERIC_STEMS else file.stem.casefold()
            folder, first = file.parent, firsts.setdefault(stem, file)
            suffixes = {first.suffix.lower(), file.suffix.lower()}
            is_twin = len(suffixes) > 1 and not suffixes <= set(STEP_SUFFIXES) and bool(stem)
            if is_twin and file.suffix.lower() in SECOND_CHOICES and (folder, stem) not in versions:
                folder = first.parent  # as with STEP/lid.step beside STL/lid.stl
            versions.setdefault((folder, stem), []).append(file)

    chosen = [best for best, *_ in versions.values() if best.suffix.lower() in SUFFIXES]
    unread = [best for best, *_ in versions.values() if best.suffix.lower() not in SUFFIXES]
    if not chosen:
        cause = f"{found.names(unread or files)} is in a format that is not read"
        raise SimrealError(
            f"{key}={source}: {cause if unread or path.is_file() else 'holds no mesh'}. "
            f"Export the parts as {FORMAT_NAMES}."
        )
    if unread:
        log.warning(f"{key}: skipped {found.names(unread)}. Export as {FORMAT_NAMES} to use it.")
    if twins := [best for best, *others in versions.values() if others and best not in unread]:
        log.info(f"{key}: where a part comes in several formats, using {found.names(twins)}.")
    if apart := [
        f for best, *others in versions.values() for f in others if f.parent != best.parent
    ]:
        log.warning(
            f"{key}: skipped {found.names(apart)}, as a mesh in another folder has that "
            "name. If it is another part, rename it."
        )
    return dict(sorted(zip(_names(chosen, root), chosen, strict=True)))


def _preference(file: Path) -> tuple[bool, bool, int, int, str]:
    suffix, stem = file.suffix.lower(), file.stem.lower()
    return (
        suffix not in SUFFIXES,
        suffix in SECOND_CHOICES,
        _GENERIC_STEMS.index(stem) if stem in _GENERIC_STEMS else 0,
        SUFFIXES.index(suffix) if suffix in SUFFIXES else 0,
        str(file),
    )


def _names(files: list[Path], root: Path) -> list[str]:
    """Name files by their stems, by their folders for generic stems, or by paths on a clash."""

    def short(file: Path) -> str:
        if file.stem.lower() not in _GENERIC_STEMS:
            return file.stem
        return file.parent.relative_to(root).as_posix() if file.parent != root else root.name

    def portable(name: str) -> str:
        # macOS stores accents decomposed, and an old archive's names may not be UTF-8 at all.
        return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))

    names = [portable(short(file)) for file in files]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else portable(file.relative_to(root).with_suffix("").as_posix())
        for name, file in zip(names, files, strict=True)
    ]
