"""Bake textures' wrap modes into their images, since the renderers only repeat."""

from dataclasses import replace

import numpy as np
from PIL import Image

from simreal_gen.assets.formats.pieces import MAX_TEXTURE_PX, REPEAT, Piece
from simreal_gen.core.arrays import Array


def make_repeating(pieces: list[Piece]) -> list[Piece]:
    """Give pieces images and finite coordinates that look the same when repeated."""
    pieces, groups = list(pieces), dict[object, list[int]]()
    for number, piece in enumerate(pieces):
        if piece.uv is not None:
            pieces[number] = replace(piece, uv=np.nan_to_num(piece.uv, posinf=0, neginf=0))
            if piece.wrap != REPEAT:
                groups.setdefault((id(piece.image), piece.wrap), []).append(number)
    for members in groups.values():
        group = [pieces[number] for number in members]
        uv = np.concatenate([np.asarray(piece.uv, np.float64) for piece in group])
        corners = np.concatenate([np.asarray(piece.uv)[piece.faces] for piece in group])
        pixels = np.asarray(group[0].image)[::-1]  # so that v runs along its rows
        for axis, mode in enumerate(group[0].wrap):
            along = corners[..., axis]
            if mode == "mirror" and not 0 <= along.min() <= along.max() <= 1:
                pixels = _fit(pixels, 2)
                pixels, uv[:, axis] = np.hstack([pixels, pixels[:, ::-1]]), uv[:, axis] / 2
            elif mode != "repeat":
                pixels, uv[:, axis] = _clamp(pixels, uv[:, axis], along)
            pixels = pixels.swapaxes(0, 1)
        image = Image.fromarray(pixels[::-1])
        uvs = np.split(uv, np.cumsum([len(piece.vertices) for piece in group]))
        for number, its_uv in zip(members, uvs, strict=False):
            pieces[number] = replace(pieces[number], uv=its_uv, image=image, wrap=REPEAT)
    return pieces


def _clamp(pixels: Array, u: Array, corners: Array) -> tuple[Array, Array]:
    """Draw the edge columns out as far as the triangles reach that also show the inside."""
    reaching = corners[(corners.max(axis=1) > 0) & (corners.min(axis=1) < 1)]
    low, high = (
        max(reaching.min(initial=0), -MAX_TEXTURE_PX),
        min(reaching.max(initial=1), MAX_TEXTURE_PX),
    )
    pixels = _fit(pixels, high - low)
    width = pixels.shape[1]
    # One more column keeps filtering from reaching round to the other edge.
    before, after = (int(np.ceil(beyond * width)) + 1 for beyond in (-low, high - 1))
    padded = np.pad(pixels, ((0, 0), (before, after), (0, 0)), mode="edge")
    return padded, (np.clip(u, low, high) * width + before) / padded.shape[1]


def _fit(pixels: Array, widths: float) -> Array:
    """Narrow an image until this many widths of it are within the limit."""
    size = min(pixels.shape[1], int(np.ceil(MAX_TEXTURE_PX / widths))), len(pixels)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))
