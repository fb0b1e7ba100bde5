"""Cut away what a texture makes transparent, so that masks and depth have its holes too."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from simreal_gen.assets.formats.pieces import Piece
from simreal_gen.core.arrays import Array

MAX_NEW_TRIANGLES = 200_000  # for all of a file's holes
_FINEST_UV = 1 / 512
_PAINTED_PX = 256  # from this size on, the rim of a painted patch may lack a pixel
# The four parts of a triangle, among its corners and then the middles of its edges.
_QUARTERS = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]])


class _Mask:
    """Where a repeating RGBA image is seen."""

    def __init__(self, image: Image.Image) -> None:
        alpha = image.getchannel("A")
        if min(image.size) >= _PAINTED_PX:
            alpha = alpha.filter(ImageFilter.MaxFilter(3))
        self.rgb, self.size = image.convert("RGB"), np.array(image.size)
        seen = np.tile(np.asarray(alpha)[::-1].T > 0, (2, 2))
        self._sums = np.pad(seen.cumsum(0, np.int32).cumsum(1, np.int32), ((1, 0), (1, 0)))

    def share(self, uv: Array) -> Array:
        """Measure the seen share of the box around each of (N, corners, 2) coordinates."""
        low = np.floor(uv.min(axis=1) * self.size + 1e-3)
        sides = np.clip(np.ceil(uv.max(axis=1) * self.size - 1e-3) - low, 1, self.size).astype(int)
        start = (low % self.size).astype(int)
        (left, bottom), (right, top), sums = start.T, (start + sides).T, self._sums
        seen = sums[right, top] - sums[left, top] - sums[right, bottom] + sums[left, bottom]
        return seen / sides.prod(axis=1)


def cut_holes(pieces: list[Piece]) -> list[Piece]:
    """Cut each piece whose image has an alpha channel. All images are RGB afterwards."""
    pieces, holed = list(pieces), dict[int, tuple[Image.Image, list[int]]]()
    for number, piece in enumerate(pieces):
        if piece.image is not None and piece.image.mode == "RGBA":
            holed.setdefault(id(piece.image), (piece.image, []))[1].append(number)
    for image, members in holed.values():
        mask, budget = _Mask(image), MAX_NEW_TRIANGLES // len(holed) // len(members)
        for number in members:
            pieces[number] = _cut(pieces[number], mask, budget)
    return pieces


def _cut(piece: Piece, mask: _Mask, budget: int) -> Piece:
    """Quarter the triangles that cross a hole's rim until they are small, and keep the seen."""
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
