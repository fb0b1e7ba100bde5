"""Run a convolutional network over an image of any size in bounded memory."""

from collections.abc import Callable, Iterator

from torch import Tensor

TILE_PX = 1536
MARGIN_PX = 256


def run_tiled(
    network: Callable[[Tensor], list[Tensor]],
    image: Tensor,
    tile_px: int = TILE_PX,
    margin_px: int = MARGIN_PX,
) -> list[Tensor]:
    """The network's (1, C, h, w) maps for an (H, W, 3) image whose sides are multiples of 32.

    Maps are stitched, not detections: each cell comes from the one tile that has `margin_px` of
    context around it. So a part on a seam is neither cut in two nor found twice.
    """
    height, width = image.shape[:2]
    whole: list[Tensor] = []
    for rows, core_rows in _spans(height, tile_px, margin_px):
        for columns, core_columns in _spans(width, tile_px, margin_px):
            for index, part in enumerate(network(image[None, rows, columns])):
                stride = (rows.stop - rows.start) // part.shape[2]
                if index == len(whole):
                    whole.append(part.new_empty(*part.shape[:2], height // stride, width // stride))
                inner = _cells(core_rows, rows.start, stride)
                core = part[..., inner, _cells(core_columns, columns.start, stride)]
                whole[index][..., _cells(core_rows, 0, stride), _cells(core_columns, 0, stride)] = (
                    core
                )
    return whole


def _spans(length: int, tile_px: int, margin_px: int) -> Iterator[tuple[slice, slice]]:
    """Each tile along one axis, with the part of it that is used."""
    done = 0
    while done < length:
        start = max(done - margin_px, 0)
        stop = min(start + tile_px, length)
        used = stop if stop == length else stop - margin_px
        yield slice(start, stop), slice(done, used)
        done = used


def _cells(pixels: slice, origin: int, stride: int) -> slice:
    return slice((pixels.start - origin) // stride, (pixels.stop - origin) // stride)
