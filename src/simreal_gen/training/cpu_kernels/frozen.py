"""Fuses a ResNet's frozen layers, for faster training on a CPU.

Modules change their class and keep their parameters, so the state dict stays as it is. Nothing is
kept from call to call, and a layer that is no longer frozen takes its usual way.
"""

from collections.abc import Callable
from typing import Any

import torch
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from simreal_gen.training.cpu_kernels import winograd_bfloat16
from simreal_gen.training.cpu_kernels.stem import FILTERS, SIDE, run_stem
from simreal_gen.training.cpu_kernels.stem_float32 import run_float32_stem
from simreal_gen.training.models.backbone import Backbone


def fuse_frozen_layers(backbone: Backbone) -> None:
    """Fold BatchNorm into the frozen blocks and fuse the stem, if they are a plain ResNet's."""
    for block in backbone.modules():
        if type(block) is BasicBlock and _is_plain(block):
            block.__class__ = _FoldingBlock
    if _has_plain_stem(backbone.body):
        backbone.body.__class__ = _OnePassStem


def _is_frozen(convolution: Any, norm: Any) -> bool:
    parameters = (*convolution.parameters(), *norm.parameters())
    return not norm.training and not any(each.requires_grad for each in parameters)


def _folded(convolution: Any, norm: Any) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the convolution with the BatchNorm folded in."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return convolution.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def _can_fold(convolution: Any, norm: Any) -> bool:
    kinds = isinstance(convolution, nn.Conv2d) and type(norm) is nn.BatchNorm2d
    return kinds and convolution.bias is None and _is_frozen(convolution, norm)


def _is_plain(block: Any) -> bool:
    extras = block.drop_block, block.aa, block.se, block.drop_path, block.downsample
    return (
        all(extra is None or type(extra) is nn.Identity for extra in extras)
        and _can_fold(block.conv1, block.bn1)
        and _can_fold(block.conv2, block.bn2)
    )


class _FoldingBlock(BasicBlock):
    def forward(self, x: Tensor) -> Tensor:
        if not _is_plain(self):
            return super().forward(x)
        inner = self.act1(self.conv1._conv_forward(x, *_folded(self.conv1, self.bn1)))
        return self.act2(self.conv2._conv_forward(inner, *_folded(self.conv2, self.bn2)).add_(x))


def _has_plain_stem(body: Any) -> bool:
    if type(body) is not FeatureListNet or list(body)[:4] != ["conv1", "bn1", "act1", "maxpool"]:
        return False
    if {"conv1", "bn1", "act1", "maxpool"} & set(body.return_layers) != {"act1"}:
        return False
    usual = (
        nn.Conv2d(3, FILTERS, SIDE, 2, 3, bias=False, device="meta"),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
    )
    return repr((body.conv1, body.act1, body.maxpool)) == repr(usual) and _can_fold(
        body.conv1, body.bn1
    )


def _stem_for(images: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
    count, channels, height, width = images.shape
    if count == 0 or channels != 3 or height % 4 or images.requires_grad:
        return None
    if torch.is_autocast_enabled("cpu"):
        return run_stem if width % 16 == 0 and winograd_bfloat16.is_fast() else None
    busy = count >= torch.get_num_threads()  # Each thread takes whole images.
    return run_float32_stem if busy and width % 32 == 0 and images.dtype == torch.float32 else None


class _OnePassStem(FeatureListNet):
    """A ResNet with a fused stem. Its stride-2 map is empty, as `Backbone` does not use it."""

    def forward(self, x: Tensor) -> list[Tensor]:  # type: ignore[override]
        run = _stem_for(x)
        if not (run and _is_frozen(self.conv1, self.bn1)):
            return super().forward(x)
        maps = [x.new_empty(0)]
        x = run(x, *_folded(self.conv1, self.bn1))
        for name, stage in list(self.items())[4:]:
            x = stage(x)
            if name in self.return_layers:
                maps.append(x)
        return maps
