"""Limits of mesh files, checked from what a file declares before its content fills the memory."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError

MAX_TRIANGLES = 2_000_000
MAX_FILE_BYTES = 512 * 2**20
MAX_NODES = 100_000  # of a scene or an assembly, with every instance counted
MAX_NODE_DEPTH = 100
MAX_XML_TAGS = 3 * MAX_TRIANGLES
_FIX = "Export it with a coarser tolerance, or decimate it."

Node = TypeVar("Node")


def check_triangles(path: Path, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise SimrealError(
            f"{path}: has {triangles:,} triangles; the limit is {MAX_TRIANGLES:,}. {_FIX}"
        )


def check_vertices(path: Path, vertices: int) -> None:
    if vertices > 3 * MAX_TRIANGLES:
        raise SimrealError(
            f"{path}: has {vertices:,} vertices; the limit is {3 * MAX_TRIANGLES:,}. {_FIX}"
        )


def descend(
    path: Path, roots: Iterable[Node], children: Callable[[Node], Iterable[Node]]
) -> Iterator[Node]:
    """Visit each node of a scene, depth first. A small file can place one part very often."""
    pending, seen = [iter(roots)], 0
    while pending:
        for node in pending[-1]:
            seen += 1
            if len(pending) > MAX_NODE_DEPTH or seen > MAX_NODES:
                raise _too_many_nodes(path)
            yield node
            pending.append(iter(children(node)))
            break
        else:
            pending.pop()


def check_assembly(path: Path, links: list[tuple[int, int]]) -> None:
    """`links` join each assembly of a STEP file to each use of a member."""
    members: dict[int, list[int]] = {}
    for whole, member in links:
        members.setdefault(whole, []).append(member)
    roots = members.keys() - {member for _, member in links} or members.keys()
    pending, seen = [(root, 1) for root in roots], 0
    while pending:
        whole, depth = pending.pop()
        seen += 1
        if depth > MAX_NODE_DEPTH or seen > MAX_NODES:
            raise _too_many_nodes(path)
        pending += [(member, depth + 1) for member in members.get(whole, ())]


def _too_many_nodes(path: Path) -> SimrealError:
    return SimrealError(
        f"{path}: its parts are nested over {MAX_NODE_DEPTH} deep or number over {MAX_NODES:,}. "
        "Join them into one, and export it again."
    )


# MERGED Numbers as mesh files write them. What is not one raises ValueError.
def parse_numbers(text: str, dtype: type = np.float64) -> Array:
    """Parse numbers that are set apart by white space."""
    if not text or text.isspace():
        return np.zeros(0, dtype)
    try:
        # Before version 2.3, NumPy only warns, and returns what came before the bad word.
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            return np.fromstring(text, dtype, sep=" ")
    except (ValueError, DeprecationWarning):
        pass
    if comma := re.search(r"[-+]?\d{1,20},\d{1,20}", text):
        raise ValueError(f"it has decimal commas, as in {comma[0]}, where points are needed")
    try:
        return np.array([dtype(word[0]) for word in re.finditer(r"\S+", text)])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"a number is damaged ({str(error)[:80]})") from None


def take(values: Array, indices: Array, what: str = "vertex") -> Array:
    """Look up `values[indices]`, where a negative index is as wrong as one past the end."""
    if indices.size and not 0 <= indices.min() <= indices.max() < len(values):
        raise ValueError(f"a face names a {what} that does not exist")
    return values[indices]


def unit_range(colors: Array) -> Array:
    """Scale (N, 3) colours of 8 bits, 16 bits or floating point to values from 0 to 1."""
    values = np.nan_to_num(colors.astype(np.float64))
    top = values.max(initial=0)
    white = 65535 if top > 255 else 255 if colors.dtype.kind in "iu" or top > 2 else 1
    return np.clip(values / white, 0, 1)
