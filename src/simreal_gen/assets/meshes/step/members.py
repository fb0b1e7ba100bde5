"""Finds the files in which a STEP assembly keeps its members (CAx-IF external references)."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from simreal_gen.assets.meshes.checks import MAX_FILE_BYTES
from simreal_gen.assets.meshes.step.syntax import STEP_SUFFIXES, Entities, step_text
from simreal_gen.core.storage.walk import follow

_WITH_DOCUMENTS = "PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS"
_PAPERS = re.compile(r"\.(pdf|txt|docx?|xlsx?|html?|dwg|dxf|png|jpe?g|tiff?)$", re.IGNORECASE)
_FILE_NAME = re.compile(r"\.(?=\d*[a-z])\w{2,10}(\.\d+)?$", re.IGNORECASE)


def named_files(file: Entities) -> dict[int, str]:
    """Map each document entity to its path, except for drawings and data sheets."""
    spellings: dict[int, list[str]] = defaultdict(list)
    for number in file.of("APPLIED_EXTERNAL_IDENTIFICATION_ASSIGNMENT"):
        name, _, source, documents = file[number]
        place = (file[source][0] or "").strip() if source else ""
        for document in documents:  # the source is the file's folder, or the file again
            in_folder = place and not _FILE_NAME.search(place)
            spellings[document] += [f"{place}/{name}" if in_folder else name, place]
    found = {}
    for document in file.of("DOCUMENT_FILE", "DOCUMENT"):
        names = [(name or "").strip() for name in [*spellings[document], *file[document][:2]]]
        names = [name for name in names if _FILE_NAME.search(name) and not _PAPERS.search(name)]
        if names:
            found[document] = min(names, key=lambda name: not is_step(name))
    return found


def is_step(name: str) -> bool:
    return name.lower().endswith(STEP_SUFFIXES)


def files_of_owners(file: Entities, names: dict[int, str]) -> dict[int, list[str]]:
    """Return the paths that are assigned to each product, definition, version or representation."""
    links: dict[int, list[int]] = defaultdict(list)
    for number in file.of("APPLIED_DOCUMENT_REFERENCE", "CC_DESIGN_SPECIFICATION_REFERENCE"):
        for owner in file[number][2]:
            links[owner].append(file[number][0])
    for number in file.of(_WITH_DOCUMENTS):
        for owner in (number, file[number][2]):
            links[owner] += file[number][4]
    for number in file.of("PROPERTY_DEFINITION_REPRESENTATION"):
        definition, representation = file[number]
        if file.is_a(definition, "^PROPERTY_DEFINITION$") and file[definition][2] in names:
            links[representation].append(file[definition][2])
    # A managed document is a product of its own, whose version holds the files.
    versions = {file[n][2]: file[n][3] for n in file.of("DOCUMENT_PRODUCT_EQUIVALENCE")}
    return {
        owner: [
            names[each]
            for document in documents
            for each in (document, *links.get(versions.get(document, 0), ()))
            if each in names
        ]
        for owner, documents in links.items()
    }


def locate(folder: Path, name: str) -> Path | None:
    """Find a member under its written path, or else beside the assembly, compressed or not."""
    last = PureWindowsPath(name).name
    path = first_file(folder, name, unquote(name), last, unquote(last), f"{last}Z")
    return path and Path(os.path.normpath(path))


def first_file(folder: Path, *names: str) -> Path | None:
    """Return the first of these paths from `folder` that is a file, in any letter case."""
    return next((path for name in names if (path := follow(folder, name)) and path.is_file()), None)


def member_files(path: Path, data: bytes) -> dict[str, Path | None]:
    """Find the member files of an assembly at any depth, keyed by their relative paths."""
    found: dict[str, Path | None] = {}
    pending = [path]
    while pending:
        whole = pending.pop()
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # its reader will say
            text = step_text(data if whole is path else read_member(whole))
            if "DOCUMENT" not in text.upper():
                continue
            for name in filter(is_step, named_files(Entities(text)).values()):
                member = locate(whole.parent, name)
                key = member and os.path.relpath(member, path.parent)
                if key and member and key != path.name and key not in found:
                    found[key] = member
                    pending.append(member)
    return found


def read_member(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
    return path.read_bytes()
