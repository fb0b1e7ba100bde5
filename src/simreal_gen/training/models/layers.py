"""The building blocks of the compact detector's heads."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional


def block(inputs: int, outputs: int, dilation: int = 1, stride: int = 1) -> nn.Sequential:
    # BatchNorm, since GroupNorm's statistics would differ between crops, tiles and whole images.
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def lateral(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, stride, stride, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def output(inputs: int, outputs: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(layer.weight, std=0.01)
    assert layer.bias is not None
    nn.init.constant_(layer.bias, bias)
    return layer


def doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2, mode="bilinear")


def in_float32(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """A 1 x 1 layer. bfloat16 has 8 bits: too few to rank scores or to place a large box's side."""
    with torch.autocast(features.device.type, enabled=False):
        rows = features.permute(0, 2, 3, 1).float()
        return functional.linear(rows, layer.weight.flatten(1), layer.bias).permute(0, 3, 1, 2)


def by_cell(maps: Tensor) -> Tensor:
    """(B, C, h, w) to (B * h * w, C)."""
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])


# MERGED Run a convolutional network over an image of any size in bounded memory.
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


# MERGED Work on each of any number of boxes in bounded memory.
ROWS = 512


def in_chunks(function: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`function(*rows)`, for one whose output's row i depends on the inputs' row i alone."""
    if torch.jit.is_tracing():  # A trace would fix the number of chunks.
        return function(*rows)
    chunks = zip(*(each.split(ROWS) for each in rows), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks])
