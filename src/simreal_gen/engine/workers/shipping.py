"""Collect the files that workers on other machines need, and rewrite the paths to them.

These are the prepared assets that the driver has used, and every file that the config or the asset
index names. The user's files are copied into the node's cache under their absolute path.
"""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel

from simreal_gen.assets.library import AssetConfig, AssetIndex
from simreal_gen.assets.meshes.companions import find_companions
from simreal_gen.assets.meshes.load import SUFFIXES, MeshFile
from simreal_gen.assets.store import content_key, file_hash, used_entries
from simreal_gen.assets.textures.hdris import HdriFile
from simreal_gen.assets.textures.procedural import catalog
from simreal_gen.core.config.plugins import PluginChoice
from simreal_gen.core.config.section import accepts, walk_keys
from simreal_gen.core.errors import SimrealError
from simreal_gen.core.storage.cache import cache_root
from simreal_gen.core.storage.walk import walk
from simreal_gen.engine.config import RunConfig
from simreal_gen.engine.workers.node import SHIPPED_NAME, Chunk, ShippedFile

BATCH_BYTES = 16 * 2**20
MAX_FOLDER_FILES = 200_000
# Workers read these from the cache alone, and the sources may be far larger.
_PREPARED = (MeshFile, HdriFile)
# The index stands for the keys of the assets. `render.python` is each node's own.
_NOT_SHIPPED = {*AssetConfig.model_fields, "backgrounds", "out", "scene", "render", "ray"}


class Shipment:
    """The files to send to each node. The driver creates it after preparing the assets."""

    def __init__(self, config: RunConfig, assets: AssetIndex) -> None:
        self._config, self._assets = config, assets
        named: set[Path] = set()

        def note(path: Path) -> Path:
            named.add(path)
            return path

        self._with_paths(note)
        files = sorted({Path(os.path.abspath(f)) for path in named for f in _files_of(path)})
        hashes = {path: file_hash(path) for path in files}
        self._copies = Path(SHIPPED_NAME, content_key(list(map(str, files)), *hashes.values())[:24])
        names = {path: self._copies / path.relative_to("/") for path in files}
        for family, (_, variants) in catalog.FAMILIES.items():
            for variant in range(variants):
                catalog.load(family, variant)
        for path in used_entries():
            names[path], hashes[path] = path.relative_to(cache_root()), file_hash(path)
        self.files = [
            ShippedFile(str(name), path.stat().st_size, hashes[path])
            for path, name in names.items()
        ]
        self._sources = dict(zip(self.files, names, strict=True))

    def batches(self, files: list[ShippedFile]) -> Iterator[list[Chunk]]:
        """Yield the chunks of these files in order, in batches of about `BATCH_BYTES`."""
        batch, held = list[Chunk](), 0
        for shipped in files:
            path = self._sources[shipped]
            for offset in range(0, max(shipped.size_bytes, 1), BATCH_BYTES):
                try:
                    with open(path, "rb") as file:
                        data = os.pread(file.fileno(), BATCH_BYTES, offset)
                except OSError as error:
                    raise SimrealError(f"{path} cannot be read ({error.strerror}).") from None
                batch.append(
                    Chunk(shipped, offset, data, offset + BATCH_BYTES >= shipped.size_bytes)
                )
                if (held := held + len(data)) >= BATCH_BYTES:
                    yield batch
                    batch, held = [], 0
        if batch:
            yield batch

    def on_node(self, cache: Path) -> tuple[RunConfig, AssetIndex]:
        """Return the config and the asset index with their paths pointing into a node's cache."""
        root = cache / self._copies
        return self._with_paths(lambda path: root / os.path.normpath(path).lstrip("/"))

    def _with_paths(self, move: Callable[[Path], Path]) -> tuple[RunConfig, AssetIndex]:
        same = {key: getattr(self._config, key) for key in _NOT_SHIPPED}
        config = _relocated(self._config.model_copy(update=dict.fromkeys(same)), move)
        return config.model_copy(update=same), _relocated(self._assets, move)


def _relocated(value: Any, move: Callable[[Path], Path]) -> Any:
    """Return a copy with `move` applied to every existing absolute path in it, at any depth."""
    if isinstance(value, str | Path):
        is_path = os.path.isabs(value) and Path(value).name != ""
        is_path = is_path and (os.path.isfile(value) or os.path.isdir(value))
        return type(value)(move(Path(value))) if is_path else value
    if isinstance(value, PluginChoice):
        return _relocated_plugin(value, move)
    if isinstance(value, dict):
        return {key: _relocated(item, move) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_relocated(item, move) for item in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, BaseModel):
        moved = copy.copy(value)  # which keeps the record of the keys that were set
        vars(moved).update(_relocated(vars(value), move))
        if private := moved.__pydantic_private__:
            private.update(_relocated(private, move))
        return moved
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, *_PREPARED)):
        clone = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(clone, field.name, _relocated(getattr(value, field.name), move))
        return clone
    return value


def _relocated_plugin(choice: PluginChoice, move: Callable[[Path], Path]) -> PluginChoice:
    """Relocate a plugin's keys of the type `Path`. Other text may name a program on each node."""
    keys = copy.deepcopy(choice.keys)
    for key, field in walk_keys(type(choice.load().plugin)) if choice.enabled else ():
        *sections, last = key.split(".")
        section = reduce(lambda outer, name: outer.get(name) or {}, sections, keys)
        if accepts(field.annotation, PurePath) and last in section:
            section[last] = _relocated(section[last], move)
    return dataclasses.replace(choice, keys=keys)


def _files_of(path: Path) -> list[Path]:
    """List a folder's files, or a file together with those that it references if it is a mesh."""
    if not path.is_dir():
        if path.suffix.lower() not in SUFFIXES:
            return [path]
        return [path, *filter(None, find_companions(path, path.read_bytes()).files.values())]
    return [file for file in walk(path, MAX_FOLDER_FILES).files if file.is_file()]
