import copy

import pytest
import torch
from torch import nn

from simreal_gen.training.winograd import use_winograd


def results(network, images, slopes):
    images = images.clone().requires_grad_()
    output = network(images)
    output.backward(slopes)
    return output, images.grad, network.weight.grad


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [(8, 8), (1, 1), (3, 14), (9, 5)])
def test_output_and_gradients_are_those_of_a_plain_convolution(size, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    layer = nn.Conv2d(96, 112, 3, padding=1, bias=False)
    exact = copy.deepcopy(layer).double()
    use_winograd(layer)
    assert type(layer) is not nn.Conv2d
    images, slopes = torch.randn(5, 96, *size), torch.randn(5, 112, *size)
    expected = results(exact, images.double(), slopes.double())
    for found, wanted in zip(results(layer, images, slopes), expected, strict=True):
        assert (found - wanted).abs().max() < 3e-5 * wanted.abs().max()


@pytest.mark.parametrize(
    "keys", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"bias": True}, {"out_channels": 104}]
)
def test_other_convolutions_are_left_alone(keys, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    usual = {"in_channels": 128, "out_channels": 96, "kernel_size": 3, "padding": 1, "bias": False}
    layer = nn.Conv2d(**usual | keys)
    use_winograd(layer)
    assert type(layer) is nn.Conv2d
