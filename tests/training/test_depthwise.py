import copy

import pytest
import torch
from torch import nn

from simreal_gen.training.depthwise import use_fast_depthwise


@pytest.fixture(params=[1, 2])
def threads(request):
    usual = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(usual)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 48, 9, 13), (1, 16, 2, 3)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_output_and_gradients_are_those_of_torch_in_float64(shape, dtype, layout):
    torch.manual_seed(0)
    channels = shape[1]
    fast = nn.Conv2d(channels, channels, 7, padding=3, groups=channels, bias=shape[0] > 1)
    exact = copy.deepcopy(fast).double()
    use_fast_depthwise(fast.to(memory_format=layout))
    assert type(fast) is not nn.Conv2d
    images, slopes = (torch.randn(shape).contiguous(memory_format=layout) for _ in range(2))

    def results(layer, given):
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            output = layer(given.requires_grad_())
        wanted = [given, *layer.parameters()]
        return output, *torch.autograd.grad(output, wanted, slopes.to(output.dtype))

    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    for true, ours in zip(results(exact, images.double()), results(fast, images), strict=True):
        assert (ours - true).abs().max() < tolerance * true.abs().max()


def test_other_layers_are_left_alone():
    layers = nn.Sequential(
        nn.Conv2d(40, 40, 7, padding=3, groups=40),
        nn.Conv2d(16, 16, 7, padding=3),
        nn.Conv2d(16, 32, 7, padding=3, groups=16),
        nn.Conv2d(16, 16, 7, 2, 3, groups=16),
        nn.Conv2d(16, 16, 5, padding=2, groups=16),
        nn.Conv2d(16, 16, 7, padding=3, groups=16, padding_mode="reflect"),
    )
    use_fast_depthwise(layers)
    assert {type(layer) for layer in layers} == {nn.Conv2d}
