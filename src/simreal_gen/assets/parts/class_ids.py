"""Assigns class ids to parts by their names."""

import logging
import re
from collections.abc import Mapping, Sequence

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage import locate
from simreal_gen.core.storage.text import read_json

log = logging.getLogger(__name__)

MAX_ID = 999_999  # models are called obj_NNNNNN


def bop_number(name: str) -> int | None:
    """Return the number in a name of the form obj_NNNNNN."""
    match = re.fullmatch(r"(?i)obj_([0-9]{1,6})", name)
    return int(match[1]) if match else None


def assign_ids(
    names: Sequence[str], manifest: str | None, stated: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Assign ids: stated or from an earlier manifest, else by BOP's names, else from 1 up."""
    earlier, stated = earlier_classes(manifest), dict(stated or {})
    for name in sorted(stated.keys() & earlier.keys()):
        if stated[name] != earlier[name]:
            raise SimrealError(
                f"objects: {name} has id {stated[name]}, but {earlier[name]} in {manifest}. "
                "Make them agree, or leave out classes=."
            )
    _check_numbers(stated, earlier)
    taken = earlier | stated
    ids = {name: taken[name] for name in names if name in taken}
    new = [name for name in names if name not in taken]
    numbers = {name: number for name in new if (number := bop_number(name)) is not None}
    if all(bop_number(name) is not None for name in names if name not in stated):
        last = max([0, *numbers.values(), *taken.values()])
        for name in [name for name, number in numbers.items() if number == 0]:
            numbers[name] = last + 1
            log.info(f"objects: {name} gets id {last + 1}, since 0 is the background's.")
        _check_numbers(numbers, taken)
        ids |= numbers
    else:
        if numbers:
            log.warning("only some files are named obj_NNNNNN, so their numbers are no ids.")
        ids |= {name: n for n, name in enumerate(new, max(taken.values(), default=0) + 1)}
    if max(ids.values(), default=0) > MAX_ID:
        raise SimrealError(f"objects: new ids would pass {MAX_ID}. Give those parts an `id`.")
    if earlier and new:
        added = ", ".join(f"{name} ({ids[name]})" for name in new[:8]) + ", ..." * (len(new) > 8)
        log.info(f"classes: {len(new)} of {len(names)} parts are not in {manifest}: {added}.")
    return ids


def _check_numbers(numbers: dict[str, int], earlier: dict[str, int]) -> None:
    owners = {number: name for name, number in earlier.items()}
    for name, number in numbers.items():
        if number == 0:
            raise SimrealError(f"objects: {name} would get id 0, the background's. Number from 1.")
        if owners.setdefault(number, name) != name:
            raise SimrealError(
                f"objects: {name} and {owners[number]} would share id {number}. "
                "Rename one, or give it another id."
            )


def earlier_classes(manifest: str | None) -> dict[str, int]:
    """Read the class ids of an earlier set, including those that it reserves."""
    if manifest is None:
        return {}
    path = locate(manifest).expanduser()
    path = path / "manifest.json" if path.is_dir() else path
    content = read_json(path)
    entries = content.get("classes") if isinstance(content, dict) else None
    if isinstance(entries, list) and isinstance(content.get("reserved_classes"), list):
        entries = entries + content["reserved_classes"]
    if not isinstance(entries, list) or not entries or not all(map(_is_class, entries)):
        raise SimrealError(
            f'classes={manifest}: expected "classes": [{{"id": 1, "name": "bolt"}}, ...] with ids '
            "from 1 to 999999. Name the manifest.json of an earlier run."
        )
    ids = {entry["name"]: entry["id"] for entry in entries}
    if len(set(ids.values())) < len(entries):
        raise SimrealError(f"classes={manifest}: an id or a name occurs twice. Make each unique.")
    return ids


def _is_class(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        return False
    return type(entry.get("id")) is int and 1 <= entry["id"] <= MAX_ID
