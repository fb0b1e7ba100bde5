"""Bakes what renderers do not support into meshes and textures: wrap modes and alpha cut-outs.

Renderers only repeat textures. Transparent areas are cut out of the geometry, so that masks and
depth have the holes too.
"""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from simreal_gen.assets.meshes.pieces import MAX_TEXTURE_PX, REPEAT, MeshPiece
from simreal_gen.core.arrays import Array

_MAX_NEW_TRIANGLES = 200_000  # for all of a file's holes
_FINEST_UV = 1 / 512
_PAINTED_PX = 256  # from this size on, the rim of a painted patch may lack a pixel
# The four parts of a triangle, among its corners and then the middles of its edges.
_QUARTERS = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]])


def make_repeating(pieces: list[MeshPiece]) -> list[MeshPiece]:
    """Bake clamped and mirrored wrap modes into images and UVs that look the same repeated."""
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
    """Pad an image with its edge columns as far as triangles that overlap it reach; remap `u`."""
    reaching = corners[(corners.max(axis=1) > 0) & (corners.min(axis=1) < 1)]
    low = max(reaching.min(initial=0), -MAX_TEXTURE_PX)
    high = min(reaching.max(initial=1), MAX_TEXTURE_PX)
    pixels = _fit(pixels, high - low)
    width = pixels.shape[1]
    # One more column keeps filtering from reaching round to the other edge.
    before, after = (int(np.ceil(beyond * width)) + 1 for beyond in (-low, high - 1))
    padded = np.pad(pixels, ((0, 0), (before, after), (0, 0)), mode="edge")
    return padded, (np.clip(u, low, high) * width + before) / padded.shape[1]


def _fit(pixels: Array, widths: float) -> Array:
    """Shrink an image's width until `widths` copies side by side fit the size limit."""
    size = min(pixels.shape[1], int(np.ceil(MAX_TEXTURE_PX / widths))), len(pixels)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))


class _Mask:
    """The opaque pixels of a repeating RGBA image, as a summed-area table."""

    def __init__(self, image: Image.Image) -> None:
        alpha = image.getchannel("A")
        if min(image.size) >= _PAINTED_PX:
            alpha = alpha.filter(ImageFilter.MaxFilter(3))
        self.rgb, self.size = image.convert("RGB"), np.array(image.size)
        seen = np.tile(np.asarray(alpha)[::-1].T > 0, (2, 2))
        self._sums = np.pad(seen.cumsum(0, np.int32).cumsum(1, np.int32), ((1, 0), (1, 0)))

    def share(self, uv: Array) -> Array:
        """Return the opaque fraction of the box around each of (N, corners, 2) UV polygons."""
        low = np.floor(uv.min(axis=1) * self.size + 1e-3)
        sides = np.clip(np.ceil(uv.max(axis=1) * self.size - 1e-3) - low, 1, self.size).astype(int)
        start = (low % self.size).astype(int)
        (left, bottom), (right, top), sums = start.T, (start + sides).T, self._sums
        seen = sums[right, top] - sums[left, top] - sums[right, bottom] + sums[left, bottom]
        return seen / sides.prod(axis=1)


def cut_holes(pieces: list[MeshPiece]) -> list[MeshPiece]:
    """Cut each piece whose image has an alpha channel. All images are RGB afterwards."""
    pieces, holed = list(pieces), dict[int, tuple[Image.Image, list[int]]]()
    for number, piece in enumerate(pieces):
        if piece.image is not None and piece.image.mode == "RGBA":
            holed.setdefault(id(piece.image), (piece.image, []))[1].append(number)
    for image, members in holed.values():
        mask, budget = _Mask(image), _MAX_NEW_TRIANGLES // len(holed) // len(members)
        for number in members:
            pieces[number] = _cut(pieces[number], mask, budget)
    return pieces


def _cut(piece: MeshPiece, mask: _Mask, budget: int) -> MeshPiece:
    """Subdivide the triangles that cross a hole's rim until they are small, and keep the opaque."""
    columns = [values for values in (piece.vertices, piece.uv, piece.colors) if values is not None]
    whole = np.hstack(columns)[piece.faces]  # (F, 3, position + uv + colour)
    triangles, face_of = whole, np.arange(len(whole))
    kept, kept_of, has_hole = [], [], np.zeros(len(whole), bool)
    while len(triangles):
        uv = triangles[..., 3:5]
        share = mask.share(uv)
        split = (share > 0) & (share < 1) & (np.ptp(uv, axis=1).max(axis=1) > _FINEST_UV)
        budget -= 3 * int(split.sum())
        split &= budget >= 0
        seen = mask.share(uv.mean(axis=1, keepdims=True)) > 0
        kept.append(triangles[seen & ~split])
        kept_of.append(face_of[seen & ~split])
        has_hole[face_of[~seen & ~split]] = True
        corners = triangles[split]
        points = np.hstack([corners, (corners + np.roll(corners, -1, axis=1)) / 2])
        triangles = points[:, _QUARTERS].reshape(-1, *whole.shape[1:])
        face_of = face_of[split].repeat(4)
    parts = np.concatenate(kept)[has_hole[np.concatenate(kept_of)]]
    rows = np.concatenate([whole[~has_hole], parts]).reshape(-1, whole.shape[2])
    return replace(
        piece,
        vertices=rows[:, :3],
        faces=np.arange(len(rows)).reshape(-1, 3),
        uv=rows[:, 3:5],
        colors=None if piece.colors is None else rows[:, 5:],
        image=mask.rgb,
    )
