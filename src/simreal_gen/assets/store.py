"""The cache of prepared assets: named arrays, found by a key made from their source's content."""

import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from simreal_gen.core.arrays import Array
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.cache import cache_lock, cache_root, replacing
from simreal_gen.core.storage.files import sha256_of

FORMAT_VERSION = 1

Arrays = dict[str, Array]

_used: set[Path] = set()


def file_hash(path: str | Path) -> str:
    """Return the SHA-256 of a file's bytes, in hexadecimal."""
    try:
        return sha256_of(Path(path))
    except OSError as error:
        raise SimrealError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None


def content_key(*items: object) -> str:
    """Hash arrays, strings and numbers into a cache key."""
    digest = hashlib.sha256()
    for item in items:
        if isinstance(item, np.ndarray):
            digest.update(f"{item.dtype}{item.shape}".encode())
            digest.update(item.tobytes())
        else:
            digest.update(repr(item).encode())
        digest.update(b"\0")
    return digest.hexdigest()


def read_cached(kind: str, key: str) -> Arrays | None:
    """Return the arrays cached under a key, or None if they are absent or damaged."""
    return read_arrays(_entry(kind, key))


def read_arrays(path: Path) -> Arrays | None:
    """Read an .npz file. None if it is absent or damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.comment for member in archive.infolist()):
                return None  # A damaged length has swallowed the next members' records.
            return {name.removesuffix(".npy"): _read(archive, name) for name in archive.namelist()}
    except Exception:  # Damaged headers raise a dozen kinds, from SyntaxError to MemoryError.
        return None


def cached_arrays(kind: str, key: str, make: Callable[[], Arrays], required: bool = True) -> Arrays:
    """Return the arrays cached under a key. On a miss, only one process calls `make`.

    Failing to write them to the cache is an error only if they are `required` to be there.
    """
    if (arrays := read_cached(kind, key)) is not None:
        return arrays
    path = _entry(kind, key)
    with cache_lock(path.with_suffix(".lock")):
        if (arrays := read_cached(kind, key)) is None:
            arrays = {name: np.asarray(value) for name, value in make().items()}
            try:
                with replacing(path) as file:
                    np.savez(file, allow_pickle=False, **arrays)
            except OSError as error:
                if required:
                    raise SimrealError(
                        f"The cache in {cache_root()} cannot be written ({error.strerror}). "
                        "Free some space, or set SIMREAL_CACHE to a writable folder."
                    ) from None
        return arrays


def used_entries() -> list[Path]:
    """List the cache files that this process has read or made, which its workers may need."""
    return sorted(path for name in _used.copy() if (path := cache_root() / name).is_file())


def _entry(kind: str, key: str) -> Path:
    # Hashed, so that any text is a safe key.
    name = Path(f"assets-v{FORMAT_VERSION}", kind, f"{content_key(key)[:40]}.npz")
    _used.add(name)
    return cache_root() / name


def _read(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read()  # The checksum is tested at the end, which a damaged shape stops short of.
    return array
