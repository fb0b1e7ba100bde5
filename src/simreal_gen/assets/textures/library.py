"""The library of surface textures, wear maps and panoramas, both built-in and the user's."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from simreal_gen.assets.textures.hdris import HdriFile, find_hdris, load_hdri
from simreal_gen.assets.textures.sets import TextureFiles, find_textures, load_texture
from simreal_gen.core.arrays import Array
from simreal_gen.core.storage.cache import ByteLru
from simreal_gen.scene.light import Panorama
from simreal_gen.scene.material import Surface
from simreal_gen.scene.mesh import Texture

log = logging.getLogger(__name__)

MEMORY_BYTES = 256 * 2**20


@dataclass(frozen=True)
class TextureIndex:
    """The user's textures and HDRIs, without their pixels."""

    textures: tuple[TextureFiles, ...] = ()
    hdris: tuple[HdriFile, ...] = ()

    @property
    def hashes(self) -> dict[str, str]:
        """One hash for all textures and one for all HDRIs, of their contents in order."""
        groups: dict[str, Sequence[TextureFiles | HdriFile]]
        groups = {"textures": self.textures, "hdris": self.hdris}
        return {
            key: hashlib.sha256("".join(file.hash for file in files).encode()).hexdigest()
            for key, files in groups.items()
            if files
        }


def prepare_textures(
    textures: str | None, hdris: str | None, cell_textures: str | None = None
) -> TextureIndex:
    """Check the user's files and fill the cache, so that no bad file stops a run halfway."""
    if cell_textures and os.path.isdir(cell_textures) and not os.listdir(cell_textures):
        cell_textures = None  # Users are told to delete those that show a part.
    places = {"textures": textures, "cell_textures": cell_textures}
    found = (find_textures(key, at) for key, at in places.items() if at is not None)
    index = TextureIndex(sum(found, ()), () if hdris is None else find_hdris(hdris))
    if index.hdris:
        log.info(f"Reading {len(index.hdris)} HDRIs")
    for file in index.hdris:
        load_hdri(file)
    _catalog().fill_cache()
    return index


def _catalog() -> ModuleType:
    from simreal_gen.assets.textures.procedural import catalog

    return catalog


class TextureLibrary:
    """Loads textures and panoramas on first use, into an LRU cache of `memory_bytes`."""

    def __init__(self, index: TextureIndex, memory_bytes: int = MEMORY_BYTES) -> None:
        self.index = index
        self.cache = ByteLru(memory_bytes, _bytes)

    def variants(self, family: str) -> int:
        """Return a built-in family's number of variants. "wear" and "room" are families too."""
        return _catalog().FAMILIES[family][1]

    def surface(self, family: str, variant: int) -> Surface:
        return _surface(*self._builtin(family, variant))

    def wear(self, variant: int) -> Texture:
        key, maps = self._builtin("wear", variant)
        return Texture(key, maps["color"])

    def room(self, variant: int) -> Panorama:
        key, maps = self._builtin("room", variant)
        return Panorama(key, maps["radiance"])

    def texture(self, number: int) -> tuple[Surface, float]:
        """Load one of the user's textures, and the mean of its metalness map."""
        files = self.index.textures[number]
        maps = self.cache.get(files.hash, lambda: load_texture(files))
        return _surface(f"texture-{files.hash}", maps), float(maps["metallic"][0])

    def hdri(self, number: int) -> Panorama:
        file = self.index.hdris[number]
        maps = self.cache.get(file.hash, lambda: {"radiance": load_hdri(file)})
        return Panorama(f"hdri-{file.hash}", maps["radiance"])

    def _builtin(self, family: str, variant: int) -> tuple[str, dict[str, Array]]:
        catalog = _catalog()
        key = catalog.key_of(family, variant)
        return key, self.cache.get(key, lambda: catalog.load(family, variant))


def _bytes(maps: dict[str, Array]) -> int:
    return sum(array.nbytes for array in maps.values())


def _surface(key: str, maps: dict[str, Array]) -> Surface:
    roughness, normal = (
        Texture(f"{key}/{name}", maps[name]) if name in maps else None
        for name in ("roughness", "normal")
    )
    return Surface(key, Texture(f"{key}/color", maps["color"]), roughness, normal)
