"""Switches 3 x 3 convolutions to Winograd's algorithm, for faster training on a CPU.

This is F(4 x 4, 3 x 3) of Lavin and Gray (CVPR 2016), which torch has on GPUs only. A tile's
output is A' [(G w G') * (B' x B)] A, and the sum over channels is 36 matrix products.
"""

import torch
from torch import nn

from simreal_gen.core.kernels.simd.types import LANES
from simreal_gen.training.cpu_kernels import winograd_bfloat16
from simreal_gen.training.cpu_kernels.bfloat16 import PANEL
from simreal_gen.training.cpu_kernels.winograd_float32 import Float32Conv2d

_MIN_CHANNELS = 32  # with fewer, moving the tiles costs more than it saves
# Threads do not share the work of transforming the filters, so more of them gain little.
_MAX_THREADS = {torch.float32: 4, torch.bfloat16: 2}


def use_winograd(network: nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """Switch the layers that Winograd speeds up in `dtype`. Their parameters stay the same."""
    if torch.get_num_threads() > _MAX_THREADS[dtype]:
        return
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or not _is_plain_3x3(layer):
            continue
        channels = layer.in_channels, layer.out_channels
        if dtype == torch.float32:
            if all(n >= _MIN_CHANNELS and n % LANES == 0 for n in channels):
                layer.__class__ = Float32Conv2d
        elif winograd_bfloat16.is_fast() and all(n % PANEL == 0 for n in channels):
            layer.__class__ = winograd_bfloat16.Bfloat16Conv2d


def _is_plain_3x3(layer: nn.Conv2d) -> bool:
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
    return geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.padding_mode == "zeros"
