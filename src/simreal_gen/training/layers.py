"""The building blocks of the compact detector's heads."""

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
