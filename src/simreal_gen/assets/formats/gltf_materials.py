"""The base colour and opacity of glTF's materials."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from simreal_gen.assets.formats.gltf_buffers import Gltf, Json
from simreal_gen.assets.formats.pieces import Piece, Wrap
from simreal_gen.assets.formats.source import LEAST_OPACITY, Opacity
from simreal_gen.core.arrays import Array

IMAGE_EXTENSIONS = ("EXT_texture_webp", "EXT_texture_avif", "MSFT_texture_dds")
_WRAPS: dict[int, Wrap] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}

Attribute = Callable[[str], Array | None]  # a primitive's values of a name, for each corner


class Materials:
    def __init__(self, file: Gltf) -> None:
        self._file, self._image = file, cache(file.image)

    def paint(self, piece: Piece, primitive: Json, attribute: Attribute) -> Piece:
        """Colour a piece, and drop the faces that cannot be seen. glTF's colours are linear."""
        source, number = self._file.source, primitive.get("material")
        material = {} if number is None else self._file.item("materials", number)
        name = str(material.get("name") or f"material {number}")
        pbr = material.get("pbrMetallicRoughness", {})
        factor, info = pbr.get("baseColorFactor"), pbr.get("baseColorTexture")
        glossy = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness")
        if glossy is not None:
            factor, info = glossy.get("diffuseFactor"), glossy.get("diffuseTexture")
        cutoffs = {"MASK": material.get("alphaCutoff", 0.5), "BLEND": LEAST_OPACITY}
        cutoff, alpha = (
            cutoffs.get(material.get("alphaMode", ""), 0),
            [*(factor or []), 1, 1, 1, 1][3],
        )
        seen = np.full(len(piece.faces), alpha >= cutoff)
        if factor:
            piece = replace(piece, tint=np.clip(np.array(factor[:3], float), 0, 1))
        if (colors := attribute("COLOR_0")) is not None:
            piece = replace(piece, colors=np.clip(np.nan_to_num(colors[:, :3]), 0, 1))
            if colors.shape[1] == 4 and cutoff:
                seen = alpha * colors[piece.faces, 3].max(axis=1) >= cutoff
        if not seen.all():
            source.unseen.append(name)
            piece = replace(piece, faces=piece.faces[seen])
        if info and seen.any():
            return self._texture(piece, info, attribute, cutoff and cutoff / alpha, name)
        return piece

    def _texture(
        self, piece: Piece, info: Json, attribute: Attribute, cutoff: float, name: str
    ) -> Piece:
        source, texture = self._file.source, self._file.item("textures", info["index"])
        transform = info.get("extensions", {}).get("KHR_texture_transform", {})
        uv = attribute(f"TEXCOORD_{transform.get('texCoord', info.get('texCoord', 0))}")
        choices = [texture, *(texture.get("extensions", {}).get(e, {}) for e in IMAGE_EXTENSIONS)]
        number = next((each["source"] for each in choices if "source" in each), None)
        if uv is None or number is None:
            lack = "coordinates" if uv is None else "image in a format that is read"
            source.warnings.append(f"the texture of {name} has no {lack}, and is left out")
            return piece
        origin = self._image(number)
        if (image := source.image(origin, Opacity(origin, cutoff) if cutoff else None)) is None:
            return piece
        if transform:
            cos, sin = (f(transform.get("rotation", 0)) for f in (np.cos, np.sin))
            u, v = (uv * transform.get("scale", 1)).T
            uv = np.column_stack([cos * u + sin * v, cos * v - sin * u]) + transform.get(
                "offset", 0
            )
        sampler = self._file.item("samplers", texture["sampler"]) if "sampler" in texture else {}
        across, down = (_WRAPS[sampler.get(key, 10497)] for key in ("wrapS", "wrapT"))
        # glTF's v runs down the image.
        return replace(piece, uv=uv * (1, -1) + (0, 1), image=image, wrap=(across, down))
