"""Size limits and checked number parsing for the mesh readers.

Limits are tested on the counts that a file declares, before its content fills the memory.
"""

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
FIX_TOO_LARGE = "Export it with a coarser tolerance, or decimate it."

Node = TypeVar("Node")


def check_triangles(path: Path, triangles: int) -> None:
    if triangles > MAX_TRIANGLES:
        raise SimrealError(
            f"{path}: has {triangles:,} triangles; the limit is {MAX_TRIANGLES:,}. {FIX_TOO_LARGE}"
        )


def check_vertices(path: Path, vertices: int) -> None:
    if vertices > (limit := 3 * MAX_TRIANGLES):
        raise SimrealError(
            f"{path}: has {vertices:,} vertices; the limit is {limit:,}. {FIX_TOO_LARGE}"
        )


def descend(
    path: Path, roots: Iterable[Node], children: Callable[[Node], Iterable[Node]]
) -> Iterator[Node]:
    """Yield a scene's nodes depth first, and refuse too many or too deep a nesting."""
    pending, seen = [iter(roots)], 0
    while pending:
        for node in pending[-1]:
            seen += 1
            if len(pending) > MAX_NODE_DEPTH or seen > MAX_NODES:
                raise SimrealError(
                    f"{path}: its parts are nested over {MAX_NODE_DEPTH} deep or number over "
                    f"{MAX_NODES:,}. Join them into one, and export it again."
                )
            yield node
            pending.append(iter(children(node)))
            break
        else:
            pending.pop()


def check_assembly(path: Path, links: list[tuple[int, int]]) -> None:
    """Refuse a STEP assembly that is too large, given its (assembly, member) links."""
    members: dict[int, list[int]] = {}
    for whole, member in links:
        members.setdefault(whole, []).append(member)
    roots = members.keys() - {member for _, member in links} or members.keys()
    for _ in descend(path, roots, lambda whole: members.get(whole, ())):
        pass


def parse_numbers(text: str, dtype: type = np.float64) -> Array:
    """Parse numbers separated by white space. Raises ValueError for any other word."""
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
    """Return `values[indices]`. Raises ValueError for an index that is negative or too large."""
    if indices.size and not 0 <= indices.min() <= indices.max() < len(values):
        raise ValueError(f"a face names a {what} that does not exist")
    return values[indices]


def unit_range(colors: Array) -> Array:
    """Scale (N, 3) colours of 8 bits, 16 bits or floating point to values from 0 to 1."""
    values = np.nan_to_num(colors.astype(np.float64))
    top = values.max(initial=0)
    white = 65535 if top > 255 else 255 if colors.dtype.kind in "iu" or top > 2 else 1
    return np.clip(values / white, 0, 1)
